"""The order in which lessons are learned, and what is rehearsed with each.

It depends on nothing but the list of lessons, so every host and every rebuild gets the same
table, whether the lessons arrive one at a time or all at once.

People teach a folder of ham and then a folder of spam, and an online learner leans toward what
it saw last. Two things undo that. Each lesson rehearses an earlier one of the other class. And
once lessons taught in bulk or in long runs of one label add up to a twentieth of all, learning
starts over with everything so far, the rest of that bulk included, in shuffled order.
"""

import heapq
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple, Self

from filterd.store.lessons import Entry

_RECENT = 100  # half of the rehearsals are of this many newest lessons
_LONG_RUN = 200
_SMALL_BATCH = 10  # a few reports that come together are not a mailbox
_SHUFFLE_SHARE = 0.05
_SHUFFLE_AT_LEAST = 20


class Step(NamedTuple):
    seq: int
    label: int
    rehearses: int | None
    replaces: int | None


class Plan(NamedTuple):
    restarts: bool  # from an empty table
    size: int
    steps: Iterator[Step]  # made as they are taken, so that memory does not grow with the lessons


class _Pool(NamedTuple):
    """The lessons of one class, in order. A key is 64 bits of a hash, and serves to shuffle."""

    seqs: "array[int]"
    keys: "array[int]"

    @classmethod
    def empty(cls) -> Self:
        return cls(array("q"), array("Q"))

    def add(self, seq: int, key: int) -> None:
        self.seqs.append(seq)
        self.keys.append(key)

    def without(self, seq: int) -> "_Pool":
        at = bisect_left(self.seqs, seq)
        return _Pool(self.seqs[:at] + self.seqs[at + 1 :], self.keys[:at] + self.keys[at + 1 :])

    def by_key(self, size: int, label: int) -> Iterator[tuple[int, int, int]]:
        """Give the key, sequence number and label of the first `size` lessons, sorted."""
        order = array("I", sorted(range(size), key=self.keys.__getitem__))
        return ((self.keys[at], self.seqs[at], label) for at in order)

    def pick(self, key: int) -> int | None:
        if not self.seqs:
            return None
        reach = min(len(self.seqs), _RECENT) if key & 1 else len(self.seqs)
        return self.seqs[-1 - (key >> 1) % reach]


class TrainingOrder:
    """Takes every lesson in order, and plans the steps for those after `learned`."""

    def __init__(self) -> None:
        self.last = self.learned = 0
        self._pools = [_Pool.empty(), _Pool.empty()]
        self._label = self._run = self._place_in_batch = self._one_sided = 0
        self._batch: int | None = None
        self._is_shuffled_batch = False
        # A pool is only ever appended to, so a pool and a length are a snapshot of it.
        self._to_shuffle: list[tuple[_Pool, int]] = []
        self._steps: list[Step] = []

    def add(self, entry: Entry) -> None:
        seq, label, identity, _, replaces = entry
        key = int(identity[:16], 16)
        is_new = seq > self.learned
        if self._starts_over(entry) and is_new:
            self._to_shuffle = [(pool, len(pool.seqs)) for pool in self._pools]
            self._steps.clear()
        if replaces:
            self._pools[1 - label] = self._pools[1 - label].without(replaces)
        if is_new:
            self._steps.append(Step(seq, label, self._pools[1 - label].pick(key), replaces))
        self._pools[label].add(seq, key)
        self.last = seq

    def take(self) -> Plan:
        """Return the steps not yet taken."""
        pools, steps = self._to_shuffle, self._steps
        self._to_shuffle, self._steps = [], []
        size = sum(size for _, size in pools) + len(steps)
        return Plan(bool(pools), size, chain(_shuffled(pools), steps))

    def _starts_over(self, entry: Entry) -> bool:
        in_bulk = entry.batch == self._batch
        self._run = self._run + 1 if entry.label == self._label else 1
        self._label, self._batch = entry.label, entry.batch
        self._place_in_batch = self._place_in_batch + 1 if in_bulk else 1
        self._one_sided += self._place_in_batch > _SMALL_BATCH or self._run > _LONG_RUN
        hams, spams = (len(pool.seqs) for pool in self._pools)
        due = self._one_sided >= max(_SHUFFLE_AT_LEAST, _SHUFFLE_SHARE * (hams + spams))
        self._is_shuffled_batch = bool(hams and spams) and (
            due or (in_bulk and self._is_shuffled_batch)
        )
        if self._is_shuffled_batch:
            self._one_sided = 0
        return self._is_shuffled_batch


def _shuffled(pools: list[tuple[_Pool, int]]) -> Iterator[Step]:
    ordered = [pool.by_key(size, label) for label, (pool, size) in enumerate(pools)]
    seen = _Pool.empty(), _Pool.empty()
    for key, seq, label in heapq.merge(*ordered):
        yield Step(seq, label, seen[1 - label].pick(key), None)
        seen[label].add(seq, key)
