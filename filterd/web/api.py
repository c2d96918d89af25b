"""The JSON API under /api/v1."""

from collections.abc import Callable
from typing import Annotated, Literal, TypeVar

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from filterd.errors import FilterdError, InputError
from filterd.mail.mailbox import one_message
from filterd.policy.status import read_status
from filterd.store.tallies import this_hour
from filterd.web.console import CLUES, Console, as_label, console_of, number_in
from filterd.web.preview import Shown

T = TypeVar("T")


class _Release(msgspec.Struct, forbid_unknown_fields=True):
    recipients: list[str] = []


class _Bulk(msgspec.Struct, forbid_unknown_fields=True):
    action: Literal["release", "delete", "ham", "spam"]
    ids: Annotated[list[str], msgspec.Meta(max_length=1000)]


def _endpoint(handle: Callable[[Console, Request, bytes], object]) -> Callable[..., object]:
    async def endpoint(request: Request) -> Response:
        result = await run_in_threadpool(handle, console_of(request), request, await request.body())
        return result if isinstance(result, Response) else JSONResponse(result)

    return endpoint


def _parsed(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"the request's JSON: {error}") from None


def _status(console: Console, *_: object) -> object:
    tallies = console.store.tallies.since(this_hour() - 23)
    return read_status(console.store).as_json() | {"tallies": [t._asdict() for t in tallies]}


def _list(console: Console, request: Request, _: bytes) -> object:
    words, quarantine = request.query_params.get("q", ""), console.store.quarantine
    found = quarantine.search(
        words, number_in(request, "limit", 100, 1000), number_in(request, "offset", 0)
    )
    return {"messages": [held.as_json() for held in found], "total": quarantine.count(words)}


def _show(console: Console, request: Request, _: bytes) -> object:
    held, data = console.open(request.path_params["id"])
    shown = Shown(data)
    return held.as_json() | {
        "headers": shown.fields,
        "text": shown.text,
        "html": shown.html,
        "links": shown.links,
        "attachments": [
            {"number": number, "name": name, "type": part.form.media_type}
            for number, (name, part) in enumerate(shown.attachments)
        ],
        "why": console.explain(data).as_json(CLUES),
    }


def _download(console: Console, request: Request, _: bytes) -> Response:
    return console.download(request.path_params["id"], request.path_params.get("number"))


def _delete(console: Console, request: Request, _: bytes) -> object:
    console.act("delete", request.path_params["id"])
    return {"deleted": request.path_params["id"]}


def _release(console: Console, request: Request, body: bytes) -> object:
    console.act("release", request.path_params["id"], _parsed(body, _Release).recipients)
    return {"released": request.path_params["id"]}


def _bulk(console: Console, _: Request, body: bytes) -> object:
    order, done, failed = _parsed(body, _Bulk), [], {}
    for message_id in order.ids:
        try:
            console.act(order.action, message_id)
            done.append(message_id)
        except FilterdError as error:
            failed[message_id] = str(error)
    return {"done": done, "failed": failed}


def _score(console: Console, _: Request, body: bytes) -> object:
    return console.explain(one_message(body)).as_json(CLUES)


def _train(console: Console, request: Request, body: bytes) -> object:
    label, message_id = as_label(request.query_params.get("label")), request.path_params.get("id")
    data = console.open(message_id)[1] if message_id else one_message(body)
    outcome, before, after = console.correct(data, label, "api")
    return {"outcome": outcome, "before": before.as_json(), "after": after.as_json()}


ROUTES = [
    Route(f"/api/v1{path}", _endpoint(handle), methods=[method])
    for method, path, handle in (
        ("GET", "/status", _status),
        ("GET", "/messages", _list),
        ("POST", "/messages", _bulk),
        ("GET", "/messages/{id}", _show),
        ("DELETE", "/messages/{id}", _delete),
        ("GET", "/messages/{id}/raw", _download),
        ("GET", "/messages/{id}/attachments/{number:int}", _download),
        ("POST", "/messages/{id}/release", _release),
        ("POST", "/messages/{id}/train", _train),
        ("POST", "/score", _score),
        ("POST", "/train", _train),
    )
]
