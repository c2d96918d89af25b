"""The API's calls on lessons."""

from typing import Annotated, Literal

import msgspec
from starlette.requests import Request

from filterd.errors import InputError
from filterd.learning.review import select
from filterd.web.console import Console, number_in
from filterd.web.lessons import searched


class Change(msgspec.Struct, forbid_unknown_fields=True):
    action: Literal["approve", "drop", "undo"]
    ids: Annotated[list[int], msgspec.Meta(max_length=1000)] | None = None
    user: str | None = None
    since: str | None = None


def list_lessons(console: Console, request: Request, _: object) -> object:
    review, selection = console.learning.review, searched(request)
    found = review.page(
        selection, number_in(request, "limit", 100, 1000), number_in(request, "offset", 0)
    )
    return {"lessons": [lesson.as_json() for lesson in found], "total": review.count(selection)}


def change_lessons(console: Console, change: Change) -> object:
    if change.user is None and change.ids is None:
        raise InputError("name the lessons, with `user` or `ids`")
    review = console.learning.review
    selection = select(change.user, change.since, change.ids, only_waiting=change.action != "undo")
    review.check(selection)
    if change.action == "approve":
        return {"approved": review.approve(selection)}
    return review.undo(selection)._asdict()
