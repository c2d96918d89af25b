"""The rules by which the lessons of one command join those that are stored."""

import secrets
import time
from collections.abc import Sequence

from filterd.classify.layout import LABELS
from filterd.learning.allowance import Allowances
from filterd.learning.lesson import Lesson, Outcome
from filterd.store.history_entry import fingerprint, heading_of
from filterd.store.lesson_search import Record, Stance, State
from filterd.store.lessons import Lessons, NewLesson

_CHANGES = ("learned", "relabelled")


class Batch:
    def __init__(self, lessons: Lessons) -> None:
        self._lessons = lessons
        self._number = secrets.randbits(63)
        self.allowances: Allowances | None = None  # without them, reports count as confirmed
        self.correctors: set[tuple[str, int]] = set()  # the users and labels that changed scores

    def insert(
        self, lessons: Sequence[Lesson], excerpts: Sequence[bytes], *, in_bulk: bool
    ) -> list[Outcome]:
        """Call in a transaction, with the lessons' compressed excerpts.

        Stops after a report that makes earlier ones suspect, and so may return fewer outcomes.
        """
        identities = [lesson.identity for lesson in lessons]
        self._seq = self._lessons.position().seq
        self._records = self._lessons.search.on(identities)
        self._retired = self._lessons.retired(identities) if in_bulk else set()
        self._new: list[NewLesson] = []
        self._retiring: list[tuple[str, int]] = []
        self._answered: list[int] = []
        self._withdrawn: list[int] = []
        outcomes = []
        for lesson, excerpt in zip(lessons, excerpts, strict=True):
            outcomes.append(self._add(lesson, excerpt, in_bulk))
            if self.allowances and self.allowances.suspects:
                break
        self._lessons.retire(self._retiring)
        self._lessons.append(self._new)
        self._lessons.confirm_as_spare(self._answered)
        self._lessons.delete(self._withdrawn)
        # A mailbox that is read again every night must not undo the user's later reports.
        self._lessons.settlements.add(
            [
                (x.user, x.identity, x.settlement, not in_bulk or outcome in _CHANGES)
                for x, outcome in zip(lessons, outcomes, strict=False)
                if x.settlement
            ]
        )
        return outcomes

    def _add(self, lesson: Lesson, excerpt: bytes, in_bulk: bool) -> Outcome:
        identity, user, label = lesson.identity, lesson.user, LABELS.index(lesson.label)
        records = self._records[identity]
        present = next((r for r in reversed(records) if r.state == "learned"), None)
        waiting = [r for r in records if r.state == "waiting" and r.label == label]
        if (identity, label) in self._retired:
            return "overruled" if present and present.label != label else "known"
        for record in list(records):
            if (record.state, record.user, record.label) == ("waiting", user, 1 - label):
                records.remove(record)
                self._withdrawn.append(record.seq)
        if present and present.label == label:
            if present.user and not any((r.user, r.label) == (user, label) for r in records):
                self._append(lesson, excerpt, "spare", "agrees" if user else "")
            # A user's agreement must not outlast `forget --user`.
            if not in_bulk and not user:
                self._retiring.append((identity, 1 - label))
            return "known"
        if any(r.user == user for r in waiting):
            return "waiting"
        stance: Stance = "confirmed" if user else ""
        if user and self.allowances and not waiting:
            if self.allowances.is_personal(lesson):
                stance, waits = "personal", True
            else:
                stance, waits = self.allowances.weigh(user, label, lesson.excerpt, present)
            if waits:
                self._append(lesson, excerpt, "waiting", stance)
                return "waiting"
        for record in waiting:
            records[records.index(record)] = record._replace(state="spare")
            self._answered.append(record.seq)
        if present or not in_bulk:
            self._retiring.append((identity, 1 - label))
        if present and in_bulk:
            self._retired.add((identity, 1 - label))
        self._append(lesson, excerpt, "learned", stance, present.seq if present else None)
        return "relabelled" if present else "learned"

    def _append(
        self,
        lesson: Lesson,
        excerpt: bytes,
        state: State,
        stance: Stance,
        replaces: int | None = None,
    ) -> None:
        self._seq += 1
        label, taught = LABELS.index(lesson.label), lesson.taught or time.time()
        origin = lesson.source, lesson.user, lesson.way
        record = Record(self._seq, label, lesson.identity, taught, *origin, state, stance)
        self._records[lesson.identity].append(record)
        mark = fingerprint(*heading_of(lesson.excerpt))
        self._new.append(NewLesson(record, self._number, replaces, excerpt, mark))
        if lesson.user and self.allowances:
            self.allowances.add(record, lesson.excerpt)
            if state == "learned" and stance != "agrees":
                self.correctors.add((lesson.user, record.label))
