# cython: wraparound=False
"""The token table in memory: a row and a certainty for each slot.

Scoring reads only the rows, and all of a host's processes share one copy of them. So that a new
lesson does not need a new copy, the rows that lessons have changed since are laid over it.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import cython

from filterd.classify.layout import SLOTS
from filterd.classify.memory import floats, integers


class Changes(NamedTuple):
    """The new contents of some slots."""

    slots: memoryview[int]
    rows: memoryview[int]
    certainties: memoryview[float]


class Table:
    """A table that has `changes` is only for reading. Its `copy` can learn."""

    def __init__(
        self,
        rows: memoryview[int],
        certainties: memoryview[float],
        changes: Sequence[Changes] = (),
    ) -> None:
        if not len(rows) == len(certainties) == SLOTS:  # with this, every token's slot is in range
            raise ValueError("not a token table")
        self.rows, self.certainties, self.changes = rows, certainties, changes
        self._overlay = _Overlay(changes) if changes else None

    @classmethod
    def empty(cls) -> Table:
        return cls(integers("q", SLOTS, large_pages=True), floats("f", SLOTS, large_pages=True))

    def copy(self) -> Table:
        table = Table.empty()
        table.rows[:], table.certainties[:] = self.rows, self.certainties
        rows = cython.declare(cython.longlong[::1], table.rows)
        certainties = cython.declare(cython.float[::1], table.certainties)
        for change in self.changes:
            slots = cython.declare(cython.uint[::1], change.slots)
            new_rows = cython.declare(cython.longlong[::1], change.rows)
            new_certainties = cython.declare(cython.float[::1], change.certainties)
            for index in range(len(slots)):
                rows[slots[index]] = new_rows[index]
                certainties[slots[index]] = new_certainties[index]
        return table

    def changes_at(self, changed: Sequence[int]) -> Changes:
        slots = array("I", dict.fromkeys(changed))
        rows = array("q", map(self.rows.__getitem__, slots))
        certainties = array("f", map(self.certainties.__getitem__, slots))
        return Changes(memoryview(slots), memoryview(rows), memoryview(certainties))

    @cython.boundscheck(False)
    def gather(self, wanted: Sequence[int], into: memoryview[int]) -> None:
        """Copy the rows of the tokenizer's slots to the start of an array."""
        slots = cython.declare(cython.uint[::1], wanted)
        rows = cython.declare(cython.longlong[::1], self.rows)
        found = cython.declare(cython.longlong[::1], into)
        if len(slots) > len(found):
            raise IndexError
        # A loop this small keeps many reads of memory in flight at once.
        for index in range(len(slots)):
            found[index] = rows[slots[index]]
        overlay: _Overlay = self._overlay  # type: ignore[assignment]
        if overlay is not None:
            for index in range(len(slots)):
                place = overlay.place(slots[index])
                found[index] = found[index] * (place == 0) | overlay.rows[place]


@cython.final
@cython.cclass
class _Overlay:
    """The changed rows in the order of their slots, after a row of zero."""

    rows = cython.declare(cython.longlong[::1])
    # For each 32 slots, a bit for each changed one, and above those bits the place of the first.
    groups = cython.declare(cython.longlong[::1])

    def __init__(self, changes: Sequence[Changes]) -> None:
        self.groups = integers("q", (SLOTS + 31) // 32)
        for change in changes:
            slots = cython.declare(cython.uint[::1], change.slots)
            for index in range(len(slots)):
                self.groups[slots[index] >> 5] |= _bit_of(slots[index])
        size: cython.long = 1
        for index in range(len(self.groups)):
            bits: cython.long = self.groups[index]
            self.groups[index] = size << 32 | bits
            size += _count_bits(bits)
        self.rows = integers("q", size)
        for change in changes:
            slots = change.slots
            rows = cython.declare(cython.longlong[::1], change.rows)
            for index in range(len(slots)):
                self.rows[self.place(slots[index])] = rows[index]

    @cython.cfunc
    @cython.inline
    @cython.boundscheck(False)
    @cython.exceptval(check=False)
    def place(self, slot: cython.long) -> cython.long:
        """Return where a slot's row is, or 0 if it is unchanged."""
        group: cython.long = self.groups[slot >> 5]
        bit = _bit_of(slot)
        return ((group >> 32) + _count_bits(group & bit - 1)) * (group & bit != 0)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _bit_of(slot: cython.long) -> cython.long:
    one: cython.long = 1
    return one << (slot & 31)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _count_bits(bits: cython.long) -> cython.long:
    """Add up 32 bits in twos, then fours, then bytes."""
    bits -= bits >> 1 & 0x55555555
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333)
    return (bits + (bits >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24 & 0xFF
