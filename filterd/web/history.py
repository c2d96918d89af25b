"""The console's pages of the history."""

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from filterd.errors import InputError, NotFoundError
from filterd.web.console import console_of
from filterd.web.history_api import search, teach
from filterd.web.notices import Notice
from filterd.web.pages import NextPage, form_action, page, place_in

_PAGE = 50
_PERIODS = {"": "Any time", "1h": "Last hour", "1d": "Last day", "7d": "Last week"}


def _place(request: Request) -> dict[str, str]:
    return place_in(request, "q", "since", "before")


def _list_page(request: Request) -> Response:
    try:
        (records, older), errors = search(request, _PAGE), []
    except InputError as error:
        records, older, errors = [], None, [str(error)]
    values = {"records": records, "older": older, "place": _place(request), "periods": _PERIODS}
    return page(request, "history.html", 400 if errors else 200, errors=errors, **values)


def _record_page(request: Request) -> Response:
    store = console_of(request).store
    record = store.history.get(request.path_params["id"])
    try:
        held = store.quarantine.get(record.entry.id)
    except NotFoundError:
        held = None
    values = {"record": record, "held": held, "others": store.history.other_copies(record)}
    return page(request, "history_record.html", 200, place=_place(request), **values)


def _teach(request: Request, form: FormData) -> NextPage:
    try:
        notice = Notice.of_lesson(teach(request, form.get("action")), form.get("action"))
    except InputError as error:
        notice = Notice.of(error)
    return NextPage(f"/history/{request.path_params['id']}", _place(request), notice)


ROUTES = [
    Route("/history", _list_page),
    Route("/history/{id}", _record_page),
    Route("/history/{id}", form_action(_teach), methods=["POST"]),
]
