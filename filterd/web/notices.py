"""What a form's action did. The browser is sent on to a page that tells it.

So Back and reload repeat nothing, and since the text stays here, no link can put words on a page.
"""

import secrets
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Self, TypeVar

from filterd.pipeline.on_demand import Correction
from filterd.store.quarantine import UNDO_SECONDS, Deleted

T = TypeVar("T")


class Line(NamedTuple):
    """A sentence, with the subjects of some messages in it."""

    before: str
    subjects: Sequence[str] = ()
    after: str = ""


@dataclass
class Notice:
    done: Line | None = None
    problems: list[Line] = field(default_factory=list)
    ticked: Collection[str] | None = None  # the values of the checkboxes to show ticked
    deleted: Deleted = field(default_factory=dict)  # what an undo would restore

    @property
    def may_undo(self) -> bool:
        return any(deletion.is_kept for deletion in self.deleted.values())

    @classmethod
    def of(cls, error: Exception | str) -> Self:
        return cls(problems=[Line(str(error))])

    @classmethod
    def of_undo(cls, deleted: Deleted, restored: list[str]) -> Self:
        notice = cls(Line(f"Restored: {counted(len(restored), 'message')}.") if restored else None)
        if not restored or len(restored) < len(deleted):
            minutes = UNDO_SECONDS // 60
            why = f"deleted mail is kept for {minutes} minutes, and only while there is room"
            notice.problems.append(Line(f"Too late to undo{' the rest' * bool(restored)}: {why}."))
        return notice

    @classmethod
    def of_lesson(cls, correction: Correction, label: object) -> "Notice":
        outcome, before, after = correction
        if outcome == "ignored":
            return cls.of("That is a digest of held mail, which is never learned.")
        change = f"the indicator was {before.indicator:.4f} and is {after.indicator:.4f}"
        return cls(
            Line(f"{'Already known' if outcome == 'known' else 'Learned'} as {label}: {change}.")
        )


class Recent(Generic[T]):
    """The last so many values, in memory, under keys that cannot be guessed."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._values: dict[str, T] = {}
        self._lock = threading.Lock()

    def add(self, value: T) -> str:
        key = secrets.token_urlsafe(12)
        with self._lock:
            self._values[key] = value
            if len(self._values) > self._most:
                del self._values[next(iter(self._values))]
        return key

    def get(self, key: object) -> T | None:
        return self._values.get(str(key))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
