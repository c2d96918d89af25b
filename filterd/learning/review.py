"""The administrator's view of the lessons: listing, approving and undoing them."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from filterd import log, period
from filterd.classify.layout import LABELS, Label
from filterd.errors import InputError
from filterd.learning.batch import Batch
from filterd.learning.lesson import Lesson, user_name
from filterd.store.lesson_search import Record
from filterd.store.lesson_search import Selection as Selection
from filterd.store.lessons import AT_ONCE, Lessons, compressed


class Listed(NamedTuple):
    id: int
    time: float
    label: Label
    state: str  # learned or waiting
    user: str
    way: str
    subject: str
    source: str
    stance: str

    def as_json(self) -> dict[str, object]:
        return self._asdict() | {"time": period.timestamp(self.time)}


class Undone(NamedTuple):
    forgotten: int
    dropped: int  # reports that were waiting
    restored: int  # lessons that the forgotten ones had replaced, or that repeated them


def select(
    user: str | None,
    since: str | None,
    ids: Sequence[int] | None = None,
    *,
    only_waiting: bool = False,
) -> Selection:
    """Read a selection as a person gives it."""
    if user is not None and not user_name(user):
        raise InputError("the user's address is empty")
    if ids and (len(ids) > AT_ONCE or not all(0 < number < 2**62 for number in ids)):
        raise InputError(f"give up to {AT_ONCE} ids, as they are listed")
    start = 0 if since is None else period.since(since)
    return Selection(
        user and user_name(user), start, only_waiting, None if ids is None else (*ids,)
    )


class Review:
    def __init__(self, lessons: Lessons, on_unsettled: Callable[[], None]) -> None:
        self._on_unsettled = on_unsettled
        self._lessons = lessons
        self._search = lessons.search

    def count(self, selection: Selection) -> int:
        return self._search.count(selection)

    def check(self, selection: Selection) -> None:
        """Refuse ids that name nothing, before any is acted on."""
        found = {r.seq for r in self._search.find(selection, AT_ONCE)} if selection.ids else set()
        if missing := [number for number in selection.ids or () if number not in found]:
            kind = "waiting report" if selection.only_waiting else "lesson"
            raise InputError(
                f"there is no {kind} {missing[0]}; it may have been dealt with already"
            )

    def page(self, selection: Selection, limit: int, offset: int) -> list[Listed]:
        """Return lessons that are in use or wait, newest first."""
        return self._listed(self._search.find(selection, limit, offset))

    def all(self, selection: Selection) -> Iterator[Listed]:
        records = self._search.find(selection, AT_ONCE)
        while records:
            yield from self._listed(records)
            records = self._search.find(selection, AT_ONCE, before=records[-1].seq)

    def approve(self, selection: Selection) -> int:
        """Learn the selected reports that wait, and return how many there were."""
        waiting = selection._replace(only_waiting=True)
        seqs = [record.seq for record in self._search.every(waiting)]
        batch, approved = Batch(self._lessons), 0
        for start in range(0, len(seqs), AT_ONCE):
            with self._lessons.transaction():
                page = self._search.every(waiting._replace(ids=(*seqs[start : start + AT_ONCE],)))
                if lessons := self._lessons_of(page):
                    self._lessons.delete([record.seq for record in page])
                    batch.insert(lessons, compressed(x.excerpt for x in lessons), in_bulk=False)
            approved += len(page)
        log.event("reports-approved", user=selection.user or "-", count=approved)
        return approved

    def undo(self, selection: Selection, *, keep_repeats: bool = False) -> Undone:
        """Erase the selected lessons and what they settled, and put back those that they replaced.

        Other users' equal reports go with lessons that are named by id, unless `keep_repeats`.
        """
        with_repeats = selection.ids is not None and not keep_repeats
        with self._lessons.erasing():
            records = self._search.every(selection)
            dropped = sum(record.state == "waiting" for record in records)
            forgotten = self._search.count(selection) - dropped
            restored = self._withdraw(records, with_repeats=with_repeats)
            unsettled = self._lessons.settlements.remove(selection)
            self._lessons.delete([record.seq for record in records])
        if unsettled:
            self._on_unsettled()
        undone = Undone(forgotten, dropped, restored)
        log.event("lessons-undone", user=selection.user or "-", **undone._asdict())
        return undone

    def suspend(self, user: str, seqs: list[int]) -> set[str]:
        """In a transaction, make learned reports wait. Return the identities of their messages."""
        pages = (tuple(seqs[start : start + AT_ONCE]) for start in range(0, len(seqs), AT_ONCE))
        records = [r for page in pages for r in self._search.every(Selection(user, ids=page))]
        self._withdraw(records, with_repeats=False)
        self._lessons.set_waiting([record.seq for record in records])
        return {record.identity for record in records}

    def _withdraw(self, records: list[Record], *, with_repeats: bool) -> int:
        """Let spare lessons take over from these. Return how many did."""
        if not any(record.state == "learned" for record in records):
            return 0
        self._lessons.start_epoch()  # which leaves one learned lesson on each message
        going = {record.seq for record in records}
        restored, unretired, repeats = [], [], []
        for on_message in self._search.on([record.identity for record in records]).values():
            present = next((r for r in on_message if r.state == "learned"), None)
            if not present or present.seq not in going:
                continue
            spares = [r for r in on_message if r.state == "spare" and r.seq not in going]
            if with_repeats:
                repeats += [r.seq for r in spares if r.label == present.label]
                spares = [r for r in spares if r.label != present.label]
            if spares:
                restored.append(spares[-1].seq)
            if not spares or spares[-1].label != present.label:
                unretired.append((present.identity, 1 - present.label))
        self._lessons.delete(repeats)
        self._lessons.restore(restored, unretired)
        return len(restored)

    def _lessons_of(self, records: list[Record]) -> list[Lesson]:
        excerpts = self._lessons.excerpts([r.seq for r in records])
        return [
            Lesson(LABELS[r.label], excerpts[r.seq], r.source, r.identity)._replace(
                user=r.user, way=r.way, taught=r.taught
            )
            for r in records
        ]

    def _listed(self, records: list[Record]) -> list[Listed]:
        excerpts = self._lessons.excerpts([r.seq for r in records])
        return [
            Listed(
                *(r.seq, r.taught, LABELS[r.label], r.state, r.user, r.way),
                *(excerpts[r.seq].subject.decode(), r.source, r.stance),
            )
            for r in records
            if r.seq in excerpts  # unless it was forgotten meanwhile
        ]
