"""The pages of held mail: the list, and one message."""

import time

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from filterd.errors import FilterdError, InputError
from filterd.frontends.smtp.release import ReleaseError
from filterd.store.held import HeldError, NoSuchMessageError, addresses
from filterd.store.quarantine import UNDO_SECONDS
from filterd.web.bulk import Report, act_on_all
from filterd.web.console import console_of, page_in
from filterd.web.notices import Line, Notice, counted
from filterd.web.pages import Next, form_action, in_turn, page, place_in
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


def _act_on_list(request: Request, form: FormData) -> Next:
    console, action = console_of(request), str(form.get("action"))
    ids = [str(message_id) for message_id in form.getlist("id")]
    if action == "undo":
        notice = _undo(request, form)
    elif action == "delete-all":
        notice = _delete_all(request, form)
    elif action in _DONE and ids:
        notice = _told(action, act_on_all(console, action, ids, undoable=True))
    else:
        notice = Notice.of("Tick some messages first.")
    return Next("/messages", place_in(request, "q", "page"), notice)


def _told(action: str, report: Report) -> Notice:
    notice = Notice(ticked={*report.failed, *report.untried}, deleted=report.deleted)
    if report.done:
        subjects = [report.subjects.get(message_id, "") for message_id in report.done]
        count = f"{counted(len(subjects), 'message')}, " if len(subjects) > 1 else ""
        notice.done = Line(f"{_DONE[action]}: {count}", subjects, ".")
    gone = [key for key, error in report.failed.items() if isinstance(error, NoSuchMessageError)]
    for message_id, error in report.failed.items():
        if message_id not in gone:
            notice.problems.append(_problem(report.subjects.get(message_id, ""), error))
    if gone:
        notice.problems.append(
            Line(f"Already released or deleted: {counted(len(gone), 'message')}.")
        )
    if untried := [report.subjects[key] for key in report.untried if key in report.subjects]:
        notice.problems.append(Line("Not tried after that, and still held: ", untried, "."))
    return notice


def _problem(subject: str, error: FilterdError) -> Line:
    if isinstance(error, HeldError | ReleaseError):
        return Line("", [subject], f" {error.predicate}")
    return Line("", [subject], f": {error}")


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
    restored = console.restore(deleted)
    notice = Notice(Line(f"Restored: {counted(len(restored), 'message')}.") if restored else None)
    if not restored or len(restored) < len(deleted):
        why = f"deleted mail is kept for {UNDO_SECONDS // 60} minutes, and only while there is room"
        notice.problems.append(Line(f"Too late to undo{' the rest' * bool(restored)}: {why}."))
    return notice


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


def _act_on_message(request: Request, form: FormData) -> Next:
    console, action = console_of(request), str(form.get("action"))
    message_id, place = request.path_params["id"], place_in(request, "q", "page")
    here = Next(f"/messages/{message_id}", place | place_in(request, "view"))
    if action == "undo":
        notice = _undo(request, form)
        return here._replace(notice=notice) if notice.done else Next("/messages", place, notice)
    try:
        held = console.store.quarantine.get(message_id)
    except NoSuchMessageError:
        return Next("/messages", place, Notice.of("That message was already released or deleted."))
    chosen = [str(address) for address in form.getlist("to")]
    notice, takes_it = Notice(ticked=set(chosen)), action in ("release", "delete")
    try:
        if takes_it and not chosen:
            raise HeldError(held.id, "stays as it is: tick at least one recipient")
        notice.deleted = console.act(action, message_id, chosen, undoable=True)
    except FilterdError as error:
        notice.problems.append(_problem(held.subject, error))
        return here._replace(notice=notice)
    notice.done = Line(f"{_DONE[action]}: ", [held.subject], ".")
    if not takes_it:
        return here._replace(notice=notice)
    taken = set(held.rcpts_of(chosen))
    others = addresses([rcpt for rcpt in held.envelope.rcpts if rcpt not in taken])
    if not others:
        return Next("/messages", place, notice)
    how = "Released only to" if action == "release" else "Deleted only for"
    learned = ", and learned as ham" * (action == "release")
    notice.done = Line(f"{how} {', '.join(chosen)}{learned}. It stays for {', '.join(others)}.")
    return here._replace(notice=notice)


def _preview(request: Request) -> Response:
    console = console_of(request)
    html = Shown(console.open(request.path_params["id"])[1]).safe_html(with_links=console.is_dev)
    sandbox = f"sandbox {_FOR_LINKS}" if console.is_dev else "sandbox"
    policy = f"{sandbox}; {_PREVIEW_POLICY}; frame-ancestors 'self'"
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


ROUTES = [
    Route("/messages", _list_page),
    Route("/messages", form_action(_act_on_list), methods=["POST"]),
    Route("/messages/{id}", in_turn(_message_page)),
    Route("/messages/{id}", form_action(_act_on_message), methods=["POST"]),
    Route("/messages/{id}/preview", in_turn(_preview)),
]
