"""One action on many held messages."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from filterd.errors import FilterdError, UnavailableError
from filterd.frontends.smtp.release import ReleaseError
from filterd.store.quarantine import Deleted
from filterd.web.console import Console


@dataclass
class Report:
    """Each message is named by its id."""

    subjects: dict[str, str] = field(default_factory=dict)  # of those that were held
    done: list[str] = field(default_factory=list)
    failed: dict[str, FilterdError] = field(default_factory=dict)
    untried: list[str] = field(default_factory=list)
    deleted: Deleted = field(default_factory=dict)


def act_on_all(console: Console, action: str, ids: Iterable[str], *, undoable: bool) -> Report:
    """Stop at an outage of the next hop or the database, where each message would wait as long."""
    report, left = Report(), list(dict.fromkeys(ids))
    with suppress(UnavailableError):  # the action will meet it too
        report.subjects = console.store.quarantine.subjects(left)
    while left:
        message_id = left.pop(0)
        try:
            report.deleted |= console.act(action, message_id, undoable=undoable)
            report.done.append(message_id)
        except FilterdError as error:
            report.failed[message_id] = error
            if _is_outage(error):
                break
    report.untried = left
    return report


def _is_outage(error: FilterdError) -> bool:
    if isinstance(error, ReleaseError):
        return error.is_outage
    return isinstance(error, UnavailableError)
