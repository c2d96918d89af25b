# cython: wraparound=False, cdivision=True, boundscheck=False
"""The ensemble's learners: one diagonal AROW (Crammer, Kulesza and Dredze, 2009) a view.

Every host must derive the same table, compiled or not. So all arithmetic is in doubles, in a fixed
order, and only what is stored is rounded to float32.
"""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence
from math import sqrt
from typing import TypeAlias

import cython

from filterd.classify import calibration, layout
from filterd.classify.layout import PHRASES, VIEWS, Totals
from filterd.classify.tokens import Tokens

Table: TypeAlias = "memoryview[float]"  # layout.COLUMNS values a slot
Slots: TypeAlias = "memoryview[int]"

# A view learns when its margin is under this, and then aims well past it. Aiming at the margin
# itself makes more errors, and a fixed overshoot is unstable under wrong labels.
USUAL_MARGIN = 2.0
_AIM = cython.declare(cython.double, 4.0)
_REGULARISER = cython.declare(cython.double, 0.03)
# A token's value is this plus the square of its lean, so that telling tokens learn faster.
_BASE_VALUE = cython.declare(cython.double, 0.3)
# The value falls with the share of mail that has the token. Otherwise each lesson would move the
# scores of all mail, through the tokens that all mail has.
_COMMONNESS = cython.declare(cython.double, 3.0)
_UNSEEN_MESSAGES = cython.declare(cython.double, 0.5)  # pull a rare token's lean toward zero
_UNSEEN_TOKENS = cython.declare(cython.double, 5)  # and the means over a short message

_COLUMNS = cython.declare(cython.long, layout.COLUMNS)
_HAM = cython.declare(cython.long, layout.HAM)
_SPAM = cython.declare(cython.long, layout.SPAM)
_WEIGHT = cython.declare(cython.long, layout.WEIGHT)
_CERTAINTY = cython.declare(cython.long, layout.CERTAINTY)


@cython.final
@cython.cclass
class _View:
    """One view's learner. Its methods take the slots of a message's tokens in that view."""

    table = cython.declare(cython.float[::1])
    number: cython.long
    weight: cython.double
    lean_weight: cython.double
    spam_only_weight: cython.double
    is_learning: cython.bint
    # In a lean, both classes count at the size of the smaller, as in `robinson`.
    per_ham: cython.double
    per_spam: cython.double
    ham_share: cython.double  # what one message adds to a token's commonness
    spam_share: cython.double

    def __init__(self, table: Table, number: int, seen: Totals) -> None:
        view, trust = VIEWS[number], calibration.trust(seen)
        self.table, self.number, self.is_learning = table, number, view.weight > 0
        self.weight = trust * view.weight
        self.lean_weight = trust * view.lean_weight
        self.spam_only_weight = trust * view.spam_only_weight
        hams: cython.double = max(seen.ham, 1)
        spams: cython.double = max(seen.spam, 1)
        self.per_ham, self.per_spam = min(1.0, spams / hams), min(1.0, hams / spams)
        self.ham_share, self.spam_share = _COMMONNESS / (hams + 2), _COMMONNESS / (spams + 2)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def lean(self, row: cython.long) -> cython.double:
        """Return Robinson's f for a slot, stretched from -1 (only in ham) to 1 (only in spam)."""
        good = self.table[row + _HAM] * self.per_ham
        bad = self.table[row + _SPAM] * self.per_spam
        return (bad - good) / (bad + good + _UNSEEN_MESSAGES)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def value(self, row: cython.long, lean: cython.double) -> cython.double:
        in_ham = self.table[row + _HAM] * self.ham_share
        in_spam = self.table[row + _SPAM] * self.spam_share
        return (_BASE_VALUE + lean * lean) / (1 + in_ham + in_spam)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def counted(self, row: cython.long, lean: cython.double) -> cython.double:
        """Return what a token's counts say. Spam-only tokens find near-copies of reported spam."""
        is_spam_only: cython.long = (self.table[row + _HAM] <= 0) & (self.table[row + _SPAM] > 0)
        return self.lean_weight * lean * abs(lean) + self.spam_only_weight * is_spam_only

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def pull(
        self, slot: cython.long, per_margin: cython.double, per_count: cython.double
    ) -> cython.double:
        row = slot * _COLUMNS
        lean = self.lean(row)
        margin = self.value(row, lean) * self.table[row + _WEIGHT]
        return per_margin * margin + per_count * self.counted(row, lean)

    @cython.cfunc
    @cython.locals(slots=cython.uint[::1])
    def sum_up(self, slots: Slots) -> tuple[cython.double, cython.double, cython.double]:
        """Return the scale to unit length, the learner's margin, and the mean of `counted`."""
        length: cython.double = 1e-9
        margin: cython.double = 0
        counted: cython.double = 0
        for index in range(len(slots)):
            row = slots[index] * _COLUMNS
            lean = self.lean(row)
            value = self.value(row, lean)
            length += value * value
            margin += value * self.table[row + _WEIGHT]
            counted += self.counted(row, lean)
        scale: cython.double = 1 / sqrt(length)
        return scale, margin * scale, counted / (len(slots) + _UNSEEN_TOKENS)

    @cython.cfunc
    @cython.locals(slots=cython.uint[::1])
    def factors(self, slots: Slots) -> tuple[cython.double, cython.double]:
        """Return the arguments with which `pull` gives a token's share of the sum."""
        scale, _, _ = self.sum_up(slots)
        return self.weight * scale, 1 / (len(slots) + _UNSEEN_TOKENS)

    @cython.cfunc
    @cython.locals(slots=cython.uint[::1])
    def update(self, slots: Slots, sign: cython.double, wanted: cython.double) -> None:
        scale, margin, _ = self.sum_up(slots)
        if sign * margin >= wanted:
            return
        distance = sign * max(_AIM, wanted) - margin
        variance: cython.double = 0
        for index in range(len(slots)):
            row = slots[index] * _COLUMNS
            value = self.value(row, self.lean(row)) * scale
            certainty: cython.double = self.table[row + _CERTAINTY]
            variance += (1 - certainty) * value * value
        gain = 1 / (variance + _REGULARISER)
        for index in range(len(slots)):
            row = slots[index] * _COLUMNS
            certainty = self.table[row + _CERTAINTY]
            move = (1 - certainty) * self.value(row, self.lean(row)) * scale
            self.table[row + _WEIGHT] = self.table[row + _WEIGHT] + distance * gain * move
            self.table[row + _CERTAINTY] = certainty + gain * move * move


@cython.final
@cython.cclass
class Learner:
    """Reads and updates a table, in the views for which `seen` says how much they have counted."""

    table = cython.declare(cython.float[::1])
    views: dict[int, _View]
    fetched: cython.double  # kept only so that the compiler keeps the reads

    def __init__(self, table: Table, seen: Mapping[int, Totals]) -> None:
        if len(table) != layout.SLOTS * _COLUMNS:  # with this, every token's slot is in range
            raise ValueError("not a token table")
        self.table = table
        self.views = {number: _View(table, number, totals) for number, totals in seen.items()}

    def margins(self, tokens: Tokens) -> list[float]:
        """Return each view's part of the sum."""
        slots = cython.declare(cython.uint[::1], tokens.slots)
        self.fetch(slots)
        margins = []
        view: _View
        for view in self.views.values():
            _, margin, counted = view.sum_up(_of_view(slots, tokens.bounds, view.number))
            margins.append(view.weight * margin + counted)
        return margins

    def shares(self, tokens: Tokens) -> list[float]:
        """Split the sum among the tokens."""
        shares = []
        view: _View
        for view in self.views.values():
            own = cython.declare(cython.uint[::1], tokens.of_view(view.number))
            per_margin, per_count = view.factors(own)
            for index in range(len(own)):
                shares.append(view.pull(own[index], per_margin, per_count))
        return shares

    def strongest(self, tokens: Tokens, number: int, most: cython.long) -> dict[int, float]:
        """Return the slots of one view with the largest shares, and those shares."""
        view: _View = self.views[number]
        slots = cython.declare(cython.uint[::1], tokens.of_view(number))
        per_margin, per_count = view.factors(slots)
        # An insertion sort, in which few tokens get past the weakest of those chosen so far.
        sizes = cython.declare(cython.float[::1], array("f", bytes(4 * most)))
        chosen = cython.declare(cython.uint[::1], array("I", bytes(4 * most)))
        for index in range(len(slots)):
            size: cython.double = abs(view.pull(slots[index], per_margin, per_count))
            at: cython.long = most - 1
            if size > sizes[at]:
                while at and size > sizes[at - 1]:
                    sizes[at], chosen[at] = sizes[at - 1], chosen[at - 1]
                    at -= 1
                sizes[at], chosen[at] = size, slots[index]
        shares = {}
        for at in range(most):
            if sizes[at]:
                shares[chosen[at]] = view.pull(chosen[at], per_margin, per_count)
        return shares

    def update(self, tokens: Tokens, sign: cython.double, wanted: cython.double) -> None:
        """Step toward spam (sign 1) or ham (-1) in each view whose margin is under `wanted`."""
        slots = cython.declare(cython.uint[::1], tokens.slots)
        self.fetch(slots)
        view: _View
        for view in self.views.values():
            if view.is_learning:
                view.update(_of_view(slots, tokens.bounds, view.number), sign, wanted)

    def count(self, tokens: Tokens, label: cython.long, change: cython.double) -> None:
        slots = cython.declare(cython.uint[::1], tokens.slots)
        for number in self.views:
            own = cython.declare(cython.uint[::1], _of_view(slots, tokens.bounds, number))
            for index in range(len(own)):
                self.table[own[index] * _COLUMNS + label] += change

    def best_run(self, phrases: Sequence[int]) -> tuple[float, int, int]:
        """Find the run of words that pulls hardest toward spam, by Kadane's algorithm.

        Each word has two slots in `phrases`. Return the run's pull, first word and end.
        """
        view: _View = self.views[PHRASES]
        slots = cython.declare(cython.uint[::1], phrases)
        self.fetch(slots)
        best: cython.double = 0
        total: cython.double = 0
        start = best_start = best_end = 0
        for word in range(len(slots) // 2):
            for index in range(2 * word, 2 * word + 2):
                row = slots[index] * _COLUMNS
                lean = view.lean(row)
                total += view.value(row, lean) * self.table[row + _WEIGHT] + lean * abs(lean)
            if total <= 0:
                total, start = 0, word + 1
            elif total > best:
                best, best_start, best_end = total, start, word + 1
        return best, best_start, best_end

    @cython.cfunc
    @cython.locals(slots=cython.uint[::1])
    def fetch(self, slots: Slots) -> None:
        """Bring the rows into the cache. A loop this small keeps many reads in flight at once."""
        total: cython.double = 0
        for index in range(len(slots)):
            total += self.table[slots[index] * _COLUMNS]
        self.fetched = total


@cython.cfunc
@cython.locals(slots=cython.uint[::1])
@cython.returns(cython.uint[::1])
def _of_view(slots: Slots, bounds: list[int], number: cython.long) -> Slots:
    start: cython.long = bounds[number]
    end: cython.long = bounds[number + 1]
    return slots[start:end]
