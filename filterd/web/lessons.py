"""The page of lessons, where the administrator approves, drops and undoes users' reports."""

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from filterd.errors import InputError
from filterd.learning.review import Selection, select
from filterd.mail.legible import legible
from filterd.web.console import console_of, page_in
from filterd.web.notices import Line, Notice
from filterd.web.pages import NextPage, form_action, page, place_in

_PAGE = 50
_SEARCH = ("user", "since", "waiting")
_ACTIONS = {"approve": "Approved", "drop": "Dropped", "undo": "Undone"}
_NOTICES = {
    "approved": "Approved",
    "forgotten": "Undone",
    "dropped": "Dropped",
    "restored": "Restored",
}


def searched(request: Request) -> Selection:
    user, since, waiting = (request.query_params.get(name) or None for name in _SEARCH)
    return select(user, since, only_waiting=waiting not in (None, "0", "false"))


def _list(request: Request) -> Response:
    error, confirming = "", request.query_params.get("confirm")
    console = console_of(request)
    review = console.learning.review
    try:
        selection = searched(request)
    except InputError as bad:
        selection, error = Selection(ids=()), str(bad)
    total = review.count(selection)
    number, pages = page_in(request, total, _PAGE)
    return page(
        request,
        "lessons.html",
        400 if error else 200,
        lessons=review.page(selection, _PAGE, (number - 1) * _PAGE),
        search=place_in(request, *_SEARCH),
        waiting=console.store.lessons.search.waiting(),
        total=total,
        total_waiting=review.count(selection._replace(only_waiting=True)),
        number=number,
        pages=pages,
        confirming=confirming if confirming in _ACTIONS and selection.user and total else "",
        errors=[error] if error else [],
    )


def _act(request: Request, form: FormData) -> NextPage:
    """A button is named for its action. Its value is a lesson's id, `all`, or `all` confirmed."""
    review = console_of(request).learning.review
    action = next((name for name in _ACTIONS if name in form), "")
    value, place = str(form.get(action, "")), place_in(request, *_SEARCH, "page")
    try:
        selection = searched(request)
        if value.isdecimal() and len(value) < 19:
            selection = Selection(ids=(int(value),))
        elif not selection.user or value not in ("all", "confirmed"):
            raise InputError("choose a lesson, or search for a user")
        elif value == "all":
            return NextPage("/lessons", place | {"confirm": action})
        if action != "undo":
            selection = selection._replace(only_waiting=True)
        review.check(selection)
    except InputError as error:
        return NextPage("/lessons", place, Notice.of(error))
    subjects = [legible(x.subject) for x in review.page(selection, 1, 0)] if selection.ids else []
    if action == "approve":
        done = {"approved": review.approve(selection)}
    else:
        done = review.undo(selection)._asdict()
    if subjects:
        restored = " The lesson that it replaced is back." if done.get("restored") else ""
        return NextPage(
            "/lessons", place, Notice(Line(f"{_ACTIONS[action]}: ", subjects, f".{restored}"))
        )
    told = " ".join(f"{_NOTICES[name]}: {count:,}." for name, count in done.items() if count)
    return NextPage("/lessons", place, Notice(Line(told or "There was nothing left to do.")))


ROUTES = [Route("/lessons", _list), Route("/lessons", form_action(_act), methods=["POST"])]
