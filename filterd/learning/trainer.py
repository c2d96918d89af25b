"""Bringing a model up to date with the lessons."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, repeat
from typing import TypeAlias

from filterd.classify.layout import HAM, SPAM
from filterd.classify.model import Model
from filterd.classify.tokens import Tokens, tokenize
from filterd.learning.order import Step, TrainingOrder
from filterd.mail.excerpt import Excerpt
from filterd.parallel import Runner, in_turn
from filterd.store.lessons import Lessons, Position, decompressed
from filterd.store.table_file import Snapshot

# Wraps the numbers of the steps, to show how far long work is.
Progress: TypeAlias = Callable[[range], Iterable[int]]
_Read: TypeAlias = dict[int, tuple[Excerpt, Tokens]]  # by the lesson's sequence number
_Page: TypeAlias = tuple[list[Step], dict[int, bytes]]  # with the stored excerpts that they need

_FETCHED_AT_ONCE = 64
# Half of the rehearsals are of recent lessons, so the tokens of this many pages of steps are kept.
_PAGES_KEPT = 6
# So many lessons are learned in a small part of a second. More is a derivation.
_BRIEF = 500
# In place of the epoch, this marks a table that is not a function of the lessons.
_PROVISIONAL = "provisional"


class _LessonsRemovedError(Exception):
    pass


class _TooManyStepsError(Exception):
    pass


class Trainer:
    def __init__(self, lessons: Lessons, runner: Runner = in_turn) -> None:
        self._lessons, self._runner = lessons, runner
        # The order is kept between calls, with the position that it has planned up to.
        self._plan: tuple[Position, TrainingOrder] | None = None
        self._too_far_behind: Position | None = None

    def advance(self, snapshot: Snapshot | None, progress: Progress = iter) -> Snapshot:
        """Learn what `snapshot` lacks. Its model may be changed, so it must not be in use."""
        while True:
            target = self._lessons.position()
            if snapshot and snapshot.position == target:
                return snapshot
            if not snapshot or not _leads_to(snapshot.position, target):
                snapshot = Snapshot(Model(), Position(target.epoch, 0))
                snapshot.model.add_imports(counts for _, counts in self._lessons.imports())
            try:
                return self._learn(snapshot, target, progress)
            except _LessonsRemovedError:
                snapshot = None

    def advance_briefly(self, snapshot: Snapshot | None) -> Snapshot | None:
        """As `advance`, but return None if it would take long."""
        target = self._lessons.position()
        if snapshot and snapshot.position == target:
            return snapshot
        if not snapshot or not _leads_to(snapshot.position, target):
            is_small = target.seq <= _BRIEF and not any(self._lessons.totals()[1])
            return self.advance(None) if is_small else None
        if snapshot.position == self._too_far_behind:
            return None
        try:
            return self._learn(snapshot, target, iter, _BRIEF)
        except _TooManyStepsError:
            self._too_far_behind = snapshot.position
        except _LessonsRemovedError:
            pass
        return None

    def advance_provisionally(self, snapshot: Snapshot) -> Snapshot:
        """Learn new lessons on top of a table that has to be derived afresh, to serve until then.

        Whole mailboxes are left to the derivation, since unshuffled they would tilt the table.
        """
        model, position = snapshot
        last = self._lessons.position().seq
        entries = list(self._lessons.entries(position.seq, last))
        sizes = Counter(entry.batch for entry in entries)
        entries = [entry for entry in entries if sizes[entry.batch] <= _BRIEF][-_BRIEF:]
        if not entries and position.seq <= last:  # `restore` may take the numbers back
            return snapshot
        newest = [self._lessons.search.undoubted(k, len(entries), newest=True) for k in (HAM, SPAM)]
        excerpts = self._lessons.excerpts([*(x.seq for x in entries), *newest[HAM], *newest[SPAM]])
        for entry in entries:
            # A replaced lesson stays counted, because this table may never have counted it.
            if excerpt := excerpts.get(entry.seq):
                others = newest[1 - entry.label]
                rehearsed = excerpts.get(others[entry.seq % len(others)]) if others else None
                model.learn(excerpt, entry.label, rehearsed)
        return Snapshot(model, Position(_PROVISIONAL, last))

    def _learn(
        self, snapshot: Snapshot, target: Position, progress: Progress, most: float = math.inf
    ) -> Snapshot:
        model, position = snapshot
        plan, self._plan = self._plan, None
        order = plan[1] if plan and _leads_to(plan[0], position) else TrainingOrder()
        order.learned = position.seq  # another process may have learned some since the last call
        for entry in self._lessons.entries(order.last, target.seq):
            order.add(entry)
        self._check(target)
        restarts, size, steps = order.take()
        if size > most:
            raise _TooManyStepsError
        if restarts:
            model = Model(imported_table=model.imported_table, imported=model.imported)
        for _, (step, read) in zip(progress(range(size)), self._read(steps, target), strict=True):
            seq, label, rehearses, replaces = step
            if replaces:
                model.uncount(read[replaces][1], 1 - label)
            excerpt, tokens = read[seq]
            model.learn_tokens(excerpt, tokens, label, read[rehearses][1] if rehearses else None)
        self._plan = target, order
        return Snapshot(model, target)

    def _read(self, steps: Iterator[Step], target: Position) -> Iterator[tuple[Step, _Read]]:
        """Yield each step with the excerpts and tokens of the lessons that it names."""
        read: _Read = {}
        recent: deque[_Read] = deque()
        for (page, _), new in self._runner(_tokenized, self._pages(steps, target)):
            read |= new
            yield from zip(page, repeat(read))
            recent.append(new)
            for seq in recent.popleft() if len(recent) > _PAGES_KEPT else ():
                del read[seq]

    def _pages(self, steps: Iterator[Step], target: Position) -> Iterator[_Page]:
        recent: deque[set[int]] = deque(maxlen=_PAGES_KEPT)
        while page := list(islice(steps, _FETCHED_AT_ONCE)):
            seqs = {seq for s in page for seq in (s.seq, s.rehearses, s.replaces) if seq}
            recent.append(seqs.difference(*recent))
            stored = self._lessons.stored_excerpts(list(recent[-1]))
            if len(stored) < len(recent[-1]):
                self._check(target)
            yield page, stored

    def _check(self, target: Position) -> None:
        if self._lessons.position().epoch != target.epoch:
            raise _LessonsRemovedError


def _tokenized(page: _Page) -> _Read:
    excerpts = {seq: decompressed(data) for seq, data in page[1].items()}
    return {seq: (excerpt, tokenize(excerpt)) for seq, excerpt in excerpts.items()}


def _leads_to(position: Position, target: Position) -> bool:
    return position.epoch == target.epoch and position.seq <= target.seq
