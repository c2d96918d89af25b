"""A recipient's pages: the list, and one message. Only a POST changes anything."""

from dataclasses import dataclass

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from filterd.digest.mailbox import Done, Mailbox, RefusedError
from filterd.digest.rendering import templates
from filterd.errors import FilterdError
from filterd.web import bulk, pages
from filterd.web.console import console_of, page_in
from filterd.web.messages import preview_response
from filterd.web.notices import Line, Notice
from filterd.web.pages import NextPage, form_action, in_turn, place_in
from filterd.web.preview import Shown

_PAGE = 50


@dataclass
class _OwnNotice(Notice):
    """Only its owner is shown it, or can undo what it tells."""

    owner: str = ""
    lessons: tuple[int, ...] = ()


def _mailbox(request: Request) -> Mailbox:
    mailbox: Mailbox = request.state.mailbox
    return mailbox


def _notice(request: Request, key: object) -> _OwnNotice:
    notice, mailbox = console_of(request).notices.get(key), getattr(request.state, "mailbox", None)
    is_own = isinstance(notice, _OwnNotice) and mailbox and notice.owner == mailbox.address
    return notice if is_own else _OwnNotice()  # type: ignore[return-value]


def page(request: Request, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    return pages.page(
        *(request, templates.get_template(template), status),
        root=request.state.root,
        home=getattr(request.state, "home", ""),
        notice=_notice(request, request.query_params.get("notice")),
        **values,
    )


def _list_page(request: Request) -> Response:
    mailbox = _mailbox(request)
    ids = mailbox.ids()
    number, count = page_in(request, len(ids), _PAGE)
    return page(
        request,
        "list.html",
        address=mailbox.address,
        items=mailbox.items(ids[(number - 1) * _PAGE : number * _PAGE]),
        total=len(ids),
        place=place_in(request, "page"),
        number=number,
        pages=count,
    )


def _message_page(request: Request) -> Response:
    mailbox = _mailbox(request)
    item, data = mailbox.open(request.path_params["id"])
    return page(
        request,
        "held.html",
        address=mailbox.address,
        item=item,
        shown=Shown(data),
        may_allow=mailbox.may_allow(item, data),
        has_blocked_attachment=mailbox.has_blocked_attachment(data),
        view=request.query_params.get("view", ""),
        place=place_in(request, "page"),
    )


def _preview(request: Request) -> Response:
    return preview_response(_mailbox(request).open(request.path_params["id"])[1], with_links=False)


def _act(request: Request, form: FormData) -> NextPage:
    mailbox, action = _mailbox(request), form.get("action")
    message_id = request.path_params.get("id")
    ids = [message_id] if message_id else [str(x) for x in form.getlist("id")[:_PAGE]]
    if action == "undo":
        notice = _undo(mailbox, _notice(request, form.get("notice")))
    elif action == "release" and ids:
        notice = _release(mailbox, ids)
    elif action == "allow" and message_id:
        notice = _allow(mailbox, message_id)
    elif action == "delete" and ids:
        notice = _notice_of("Deleted as spam", mailbox.delete(ids))
    else:
        notice = _OwnNotice.of("Tick some messages first.")
    notice.owner = mailbox.address
    if message_id and mailbox.items([message_id]):
        return NextPage(
            f"{request.state.home}/{message_id}", place_in(request, "page", "view"), notice
        )
    return NextPage(request.state.home, place_in(request, "page"), notice)


def _release(mailbox: Mailbox, ids: list[str]) -> _OwnNotice:
    return _notice_of(f"Released to {mailbox.address}", mailbox.release(ids))


def _allow(mailbox: Mailbox, message_id: str) -> _OwnNotice:
    if not mailbox.allow(message_id):
        return _OwnNotice.of("This sender cannot be allowed, so nothing was done.")
    notice = _release(mailbox, [message_id])
    allowed = "Later mail from this sender will be delivered to you."
    notice.done = notice.done._replace(after=f". {allowed}") if notice.done else Line(allowed)
    return notice


def _notice_of(what: str, done: Done) -> _OwnNotice:
    return _OwnNotice(**vars(bulk.notice_of(what, done.result, _predicate)), lessons=done.lessons)


def _predicate(error: FilterdError) -> str:
    """What the next hop or the database said is for the log: it names hosts and other people."""
    if isinstance(error, RefusedError):
        return f" {error}."
    return " is still held, because the mail system did not take it. Try again later."


def _undo(mailbox: Mailbox, earlier: _OwnNotice) -> _OwnNotice:
    # Only once: by a second time, the message may have been released.
    deleted, lessons, earlier.deleted, earlier.lessons = earlier.deleted, earlier.lessons, {}, ()
    return _OwnNotice.of_undo(deleted, mailbox.undo(deleted, lessons) if deleted else [])


ROUTES = [
    Route("/{token}", _list_page),
    Route("/{token}", form_action(_act), methods=["POST"]),
    Route("/{token}/{id}", in_turn(_message_page)),
    Route("/{token}/{id}", form_action(_act), methods=["POST"]),
    Route("/{token}/{id}/preview", in_turn(_preview)),
]
