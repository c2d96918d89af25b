"""One action on many held messages."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from filterd.errors import FilterdError, UnavailableError
from filterd.frontends.smtp.release import ReleaseError
from filterd.store.held import NoSuchMessageError
from filterd.store.quarantine import Deleted
from filterd.web.console import Console
from filterd.web.notices import Line, Notice, counted


@dataclass
class BulkResult:
    """Each message is named by its id."""

    subjects: dict[str, str] = field(default_factory=dict)  # of those that were held
    done: list[str] = field(default_factory=list)
    failed: dict[str, FilterdError] = field(default_factory=dict)
    untried: list[str] = field(default_factory=list)
    deleted: Deleted = field(default_factory=dict)


def act_on_all(console: Console, ids: Iterable[str], act: Callable[[str], Deleted]) -> BulkResult:
    """Stop at an outage of the next hop or the database, where each message would wait as long."""
    result, left = BulkResult(), list(dict.fromkeys(ids))
    with suppress(UnavailableError):  # the action will meet it too
        result.subjects = {held.id: held.subject for held in console.store.quarantine.get_all(left)}
    while left:
        message_id = left.pop(0)
        try:
            result.deleted |= act(message_id)
            result.done.append(message_id)
        except FilterdError as error:
            result.failed[message_id] = error
            if _is_outage(error):
                break
    result.untried = left
    return result


def notice_of(what: str, result: BulkResult, predicate: Callable[[FilterdError], str]) -> Notice:
    """Say `what` was done. `predicate` words a failure, to follow the message's subject."""
    notice = Notice(ticked={*result.failed, *result.untried}, deleted=result.deleted)
    if result.done:
        subjects = [result.subjects.get(message_id, "") for message_id in result.done]
        count = f"{counted(len(subjects), 'message')}, " if len(subjects) > 1 else ""
        notice.done = Line(f"{what}: {count}", subjects, ".")
    gone = [key for key, error in result.failed.items() if isinstance(error, NoSuchMessageError)]
    for message_id, error in result.failed.items():
        if message_id not in gone:
            subject = result.subjects.get(message_id, "")
            notice.problems.append(Line("", [subject], predicate(error)))
    if gone:
        notice.problems.append(
            Line(f"Already released or deleted: {counted(len(gone), 'message')}.")
        )
    if untried := [result.subjects[key] for key in result.untried if key in result.subjects]:
        notice.problems.append(Line("Not tried after that, and still held: ", untried, "."))
    return notice


def _is_outage(error: FilterdError) -> bool:
    if isinstance(error, ReleaseError):
        return error.is_outage
    return isinstance(error, UnavailableError)
