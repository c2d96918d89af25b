"""The pages of held mail: the list, and one message."""

import time
from functools import partial

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from filterd.errors import FilterdError, InputError
from filterd.frontends.smtp.release import ReleaseError
from filterd.mail.scan import Data
from filterd.store.held import HeldError, NoSuchMessageError, addresses
from filterd.web.bulk import act_on_all, notice_of
from filterd.web.console import console_of, page_in
from filterd.web.notices import Line, Notice, counted
from filterd.web.pages import NextPage, form_action, in_turn, page, place_in
from filterd.web.preview import Shown

_PAGE = 50
_DONE = {
    "release": "Released and learned as ham",
    "delete": "Deleted",
    "ham": "Learned as ham",
    "spam": "Learned as spam",
}
_PREVIEW_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
# Under `dev`, a link may open a new tab or an application.
_FOR_LINKS = "allow-popups allow-popups-to-escape-sandbox"


def _list_page(request: Request) -> Response:
    console, words = console_of(request), request.query_params.get("q", "")
    quarantine, now = console.store.quarantine, time.time()
    total = quarantine.count(words)
    number, pages = page_in(request, total, _PAGE)
    messages = quarantine.search(words, _PAGE, (number - 1) * _PAGE)
    return page(
        request,
        "messages.html",
        messages=messages,
        taught=console.labels_of(messages),
        place=place_in(request, "q", "page"),
        words=words,
        total=total,
        number=number,
        pages=pages,
        now=now,
    )


def _act_on_list(request: Request, form: FormData) -> NextPage:
    console, action = console_of(request), str(form.get("action"))
    ids = [str(message_id) for message_id in form.getlist("id")]
    if action == "undo":
        notice = _undo(request, form)
    elif action == "delete-all":
        notice = _delete_all(request, form)
    elif action in _DONE and ids:
        result = act_on_all(console, ids, partial(console.act, action, undoable=True))
        notice = notice_of(_DONE[action], result, _predicate)
    else:
        notice = Notice.of("Tick some messages first.")
    return NextPage("/messages", place_in(request, "q", "page"), notice)


def _predicate(error: FilterdError) -> str:
    return f" {error.predicate}" if isinstance(error, HeldError | ReleaseError) else f": {error}"


def _delete_all(request: Request, form: FormData) -> Notice:
    """Mail that came after the page was made has not been seen, and stays."""
    try:
        until = float(str(form.get("until")))
    except ValueError:
        raise InputError("the form does not say when its page was made") from None
    words = request.query_params.get("q", "")
    deleted = console_of(request).delete_matching(words, until, undoable=True)
    return Notice(Line(f"Deleted: {counted(len(deleted), 'message')}."), deleted=deleted)


def _undo(request: Request, form: FormData) -> Notice:
    console = console_of(request)
    earlier = console.notices.get(form.get("notice")) or Notice()
    # Only once: by a second time, the message may have been released to these recipients.
    deleted, earlier.deleted = earlier.deleted, {}
    return Notice.of_undo(deleted, console.restore(deleted))


def _message_page(request: Request) -> Response:
    console = console_of(request)
    place = place_in(request, "q", "page")
    try:
        held, data = console.open(request.path_params["id"])
    except NoSuchMessageError:  # as after Back from its release
        return page(request, "gone.html", 404, id=request.path_params["id"], place=place)
    return page(
        request,
        "message.html",
        held=held,
        recipients=addresses(held.envelope.rcpts),
        shown=Shown(data),
        view=request.query_params.get("view", ""),
        place=place,
        why=console.explain(data, held.id),
        taught=console.learning.label_of(data),
        sandbox=_FOR_LINKS if console.is_dev else "",
    )


def _act_on_message(request: Request, form: FormData) -> NextPage:
    console, action = console_of(request), str(form.get("action"))
    message_id, place = request.path_params["id"], place_in(request, "q", "page")
    here = NextPage(f"/messages/{message_id}", place | place_in(request, "view"))
    if action == "undo":
        notice = _undo(request, form)
        return here._replace(notice=notice) if notice.done else NextPage("/messages", place, notice)
    try:
        held = console.store.quarantine.get(message_id)
    except NoSuchMessageError:
        return NextPage(
            "/messages", place, Notice.of("That message was already released or deleted.")
        )
    chosen = [str(address) for address in form.getlist("to")]
    notice, takes_it = Notice(ticked=set(chosen)), action in ("release", "delete")
    try:
        if takes_it and not chosen:
            raise HeldError(held.id, "stays as it is: tick at least one recipient")
        notice.deleted = console.act(action, message_id, chosen, undoable=True)
    except FilterdError as error:
        notice.problems.append(Line("", [held.subject], _predicate(error)))
        return here._replace(notice=notice)
    notice.done = Line(f"{_DONE[action]}: ", [held.subject], ".")
    if not takes_it:
        return here._replace(notice=notice)
    taken = set(held.rcpts_of(chosen))
    others = addresses([rcpt for rcpt in held.envelope.rcpts if rcpt not in taken])
    if not others:
        return NextPage("/messages", place, notice)
    how = "Released only to" if action == "release" else "Deleted only for"
    learned = ", and learned as ham" * (action == "release")
    notice.done = Line(f"{how} {', '.join(chosen)}{learned}. It stays for {', '.join(others)}.")
    return here._replace(notice=notice)


def _preview(request: Request) -> Response:
    console = console_of(request)
    data = console.open(request.path_params["id"])[1]
    return preview_response(data, with_links=console.is_dev)


def preview_response(data: Data, *, with_links: bool) -> Response:
    html = Shown(data).safe_html(with_links=with_links)
    sandbox = f"sandbox {_FOR_LINKS}" if with_links else "sandbox"
    policy = f"{sandbox}; {_PREVIEW_POLICY}; frame-ancestors 'self'"
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


ROUTES = [
    Route("/messages", _list_page),
    Route("/messages", form_action(_act_on_list), methods=["POST"]),
    Route("/messages/{id}", in_turn(_message_page)),
    Route("/messages/{id}", form_action(_act_on_message), methods=["POST"]),
    Route("/messages/{id}/preview", in_turn(_preview)),
]
