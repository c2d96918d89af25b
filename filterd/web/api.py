"""The JSON API under /api/v1."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Annotated, Literal, TypeVar

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from filterd import limits
from filterd.classify.layout import Label
from filterd.errors import InputError, NotFoundError, UnavailableError
from filterd.mail.mailbox import one_message
from filterd.mail.scan import Data
from filterd.mail.spool import Spool, TooLargeError
from filterd.mail.text import decode
from filterd.store.held import addresses
from filterd.store.tallies import this_hour
from filterd.web.bulk import act_on_all
from filterd.web.console import CLUES, Console, as_label, console_of, number_in
from filterd.web.history_api import list_history, show_record, train_record
from filterd.web.lessons_api import Change, change_lessons, list_lessons
from filterd.web.preview import Shown

T = TypeVar("T")


class _Release(msgspec.Struct, forbid_unknown_fields=True):
    recipients: list[str] = []


class _Bulk(msgspec.Struct, forbid_unknown_fields=True):
    action: Literal["release", "delete", "ham", "spam"]
    ids: Annotated[list[str], msgspec.Meta(max_length=1000)]


def _endpoint(handle: Callable[[Console, Request, Data], object]) -> Callable[..., object]:
    async def endpoint(request: Request) -> Response:
        console = console_of(request)
        body = await _body(console, request)
        may_be_large = len(body) > limits.IN_MEMORY or handle in _OPEN_HELD_MAIL
        run = console.in_turn if may_be_large else run_in_threadpool
        result = await run(handle, console, request, body)
        return result if isinstance(result, Response) else JSONResponse(result)

    return endpoint


async def _body(console: Console, request: Request) -> Data:
    """A large body waits for its turn in a temporary file."""
    with closing(Spool(console.pipeline.settings.state_dir)) as spool:
        async for chunk in request.stream():
            spool.write(chunk)
        try:
            return spool.read()
        except TooLargeError:
            raise HTTPException(413, "The message is larger than the limit of 150 MiB.") from None
        except OSError as error:
            raise UnavailableError(f"cannot spool the request: {error.strerror}") from None


def _parsed(body: Data, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(decode(body[:]) or "{}", type=kind)
    except msgspec.DecodeError as error:
        raise InputError(f"the request's JSON: {error}") from None


def _status(console: Console, *_: object) -> object:
    tallies = console.store.tallies.since(this_hour() - 23)
    return console.status().as_json() | {"tallies": [t._asdict() for t in tallies]}


def _list(console: Console, request: Request, _: Data) -> object:
    words, quarantine = request.query_params.get("q", ""), console.store.quarantine
    found = quarantine.search(
        words, number_in(request, "limit", 100, 1000), number_in(request, "offset", 0)
    )
    return {"messages": [held.as_json() for held in found], "total": quarantine.count(words)}


def _delete_matching(console: Console, request: Request, body: Data) -> object:
    """A search that was given wrongly must not pass for none, which deletes all."""
    given = request.query_params
    if body or set(given) - {"q"} or not given.get("q", "all").strip():
        raise InputError("give a search as `q` in the query, or nothing at all to delete all mail")
    return {"deleted": len(console.delete_matching(given.get("q", ""), time.time()))}


def _id_to_read(console: Console, request: Request) -> str:
    """`latest` stands for the newest message that matches `q`."""
    if request.path_params["id"] != "latest":
        return str(request.path_params["id"])
    words = request.query_params.get("q", "")
    for held in console.store.quarantine.search(words, 1):
        return held.id
    raise NotFoundError("no message matches this search" if words else "no message is held")


def _show(console: Console, request: Request, _: Data) -> object:
    held, data = console.open(_id_to_read(console, request))
    shown = Shown(data)
    return held.as_json() | {
        "to": shown.field("to"),
        "cc": shown.field("cc"),
        "bcc": shown.blind_copies(addresses(held.envelope.rcpts)),
        "headers": shown.fields,
        "text": shown.text,
        "html": shown.html,
        "links": [link.url for link in shown.links],
        "link_texts": [link.text for link in shown.links],
        "attachments": [
            {"number": number, "name": name, "type": part.headers.media_type}
            for number, (name, part) in enumerate(shown.attachments)
        ],
        "why": console.explain(data, held.id).as_json(CLUES),
    }


def _download(console: Console, request: Request, _: Data) -> Response:
    return console.download(_id_to_read(console, request))


def _attachment(console: Console, request: Request, _: Data) -> Response:
    return console.download_attachment(_id_to_read(console, request), request.path_params["number"])


def _delete(console: Console, request: Request, _: Data) -> object:
    console.act("delete", request.path_params["id"])
    return {"deleted": request.path_params["id"]}


def _release(console: Console, request: Request, body: Data) -> object:
    console.act("release", request.path_params["id"], _parsed(body, _Release).recipients)
    return {"released": request.path_params["id"]}


def _bulk(console: Console, _: Request, body: Data) -> object:
    bulk = _parsed(body, _Bulk)
    report = act_on_all(console, bulk.ids, lambda message_id: console.act(bulk.action, message_id))
    failed = {message_id: str(error) for message_id, error in report.failed.items()}
    untried = dict.fromkeys(report.untried, "not tried: the next hop or the database is down")
    return {"done": report.done, "failed": failed | untried}


def _score(console: Console, _: Request, body: Data) -> object:
    return console.explain(one_message(body)).as_json(CLUES)


def _train(console: Console, request: Request, body: Data) -> object:
    return _teach(console, as_label(request.query_params.get("label")), one_message(body))


def _train_held(console: Console, request: Request, _: Data) -> object:
    label = as_label(request.query_params.get("label"))
    return _teach(console, label, console.open(request.path_params["id"])[1])


def _teach(console: Console, label: Label, data: Data) -> object:
    return console.correct(data, label, "api").as_json()


def _change_lessons(console: Console, _: Request, body: Data) -> object:
    return change_lessons(console, _parsed(body, Change))


_OPEN_HELD_MAIL = (_show, _attachment, _train_held)

ROUTES = [
    Route(f"/api/v1{path}", _endpoint(handle), methods=[method])
    for method, path, handle in (
        ("POST", "/score", _score),
        ("POST", "/train", _train),
        ("GET", "/status", _status),
        ("GET", "/messages", _list),
        ("POST", "/messages", _bulk),
        ("DELETE", "/messages", _delete_matching),
        ("GET", "/messages/{id}", _show),
        ("DELETE", "/messages/{id}", _delete),
        ("GET", "/messages/{id}/raw", _download),
        ("GET", "/messages/{id}/attachments/{number:int}", _attachment),
        ("POST", "/messages/{id}/release", _release),
        ("POST", "/messages/{id}/train", _train_held),
        ("GET", "/history", list_history),
        ("GET", "/history/{id}", show_record),
        ("POST", "/history/{id}/train", train_record),
        ("GET", "/lessons", list_lessons),
        ("POST", "/lessons", _change_lessons),
    )
]
