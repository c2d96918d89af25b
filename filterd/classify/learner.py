# cython: wraparound=False, cdivision=True, boundscheck=False
"""The ensemble's learners: one diagonal AROW (Crammer, Kulesza and Dredze, 2009) a view.

Every host must derive the same table, compiled or not. So all arithmetic is in doubles, in a fixed
order, and only what is stored is rounded.

Indexes go unchecked: the tokenizer's slots are within the table, and `Table.gather` checks that
they fit the scratch space.
"""

from __future__ import annotations

import threading
from array import array
from collections.abc import Sequence
from math import sqrt

import cython

from filterd.classify import calibration
from filterd.classify.layout import HAM, PHRASES, SLOTS, VIEWS, Totals
from filterd.classify.memory import floats, integers
from filterd.classify.table import Table
from filterd.classify.tokens import Tokens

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
_WEIGHTS = [(view.weight, view.lean_weight, view.spam_only_weight) for view in VIEWS]

# From its low end, a row has 20 bits for the number of ham lessons with the token, 20 for the spam
# lessons, and 24 for the token's weight, in steps. Each stops at the end of its range.
_MOST_COUNTED = cython.declare(cython.long, (1 << 20) - 1)
_MOST_STEPS = cython.declare(cython.long, (1 << 23) - 1)
_ONE_SPAM = cython.declare(cython.long, 1 << 20)
_ONE_STEP = cython.declare(cython.long, 1 << 40)
_WEIGHT_STEP = cython.declare(cython.double, 2.0**-17)

# Scratch space with an item for each token of one message, for whoever holds the lock.
_LOCK = threading.Lock()
_GATHERED = integers("q", SLOTS)
_ROWS = cython.declare(cython.longlong[::1], _GATHERED)
_VALUES = cython.declare("double[::1]", floats("d", SLOTS))
_LEANS = cython.declare("double[::1]", floats("d", SLOTS))
_SPARE = cython.declare("double[::1]", floats("d", SLOTS))


@cython.final
@cython.cclass
class _View:
    """One view's learner. It works on the gathered rows from `start` to `end`."""

    number: cython.long
    is_learning: cython.bint
    weight: cython.double
    lean_weight: cython.double
    spam_only_weight: cython.double
    # In a lean, both classes count at the size of the smaller, as in `robinson`.
    per_ham: cython.double
    per_spam: cython.double
    ham_share: cython.double  # what one message adds to a token's commonness
    spam_share: cython.double
    # What `sum_up` found.
    start: cython.long
    end: cython.long
    scale: cython.double  # to unit length
    per_token: cython.double
    margin: cython.double

    def __init__(self, number: int, seen: Totals) -> None:
        trust: cython.double = calibration.trust(seen)
        self.weight, self.lean_weight, self.spam_only_weight = _WEIGHTS[number]
        self.number, self.is_learning = number, self.weight > 0
        self.weight *= trust
        self.lean_weight *= trust
        self.spam_only_weight *= trust
        hams: cython.double = seen.ham or 1
        spams: cython.double = seen.spam or 1
        self.per_ham, self.per_spam = min(1.0, spams / hams), min(1.0, hams / spams)
        self.ham_share, self.spam_share = _COMMONNESS / (hams + 2), _COMMONNESS / (spams + 2)

    @cython.cfunc
    def weigh(self, start: cython.long, end: cython.long) -> None:
        """Find the leans and the values. With no sums and no branches, this loop is vectorized."""
        per_ham, per_spam = self.per_ham, self.per_spam
        ham_share, spam_share = self.ham_share, self.spam_share
        base, unseen = _BASE_VALUE, _UNSEEN_MESSAGES
        for index in range(start, end):
            ham, spam = _ham_of(_ROWS[index]), _spam_of(_ROWS[index])
            good, bad = ham * per_ham, spam * per_spam
            # This is Robinson's f, stretched from -1 (only in ham) to 1 (only in spam).
            lean = (bad - good) / (bad + good + unseen)
            _LEANS[index] = lean
            _VALUES[index] = (base + lean * lean) / (1 + ham * ham_share + spam * spam_share)

    @cython.cfunc
    def sum_up(self, start: cython.long, end: cython.long) -> cython.double:
        """Weigh the view's tokens of a message, and return its part of the ensemble's sum."""
        self.weigh(start, end)
        length: cython.double = 1e-9
        pull: cython.double = 0
        lean: cython.double = 0
        spam_only: cython.long = 0
        for index in range(start, end):
            length += _VALUES[index] * _VALUES[index]
            pull += _pull(index)
            lean += _squared_lean(index)
            spam_only += _is_spam_only(index)
        self.start, self.end, self.scale = start, end, 1 / sqrt(length)
        self.per_token = 1 / (end - start + _UNSEEN_TOKENS)
        self.margin = pull * _WEIGHT_STEP * self.scale
        return self.part(pull, lean, spam_only)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def share(self, index: cython.long) -> cython.double:
        """After `sum_up`, return one token's part of the sum."""
        return self.part(_pull(index), _squared_lean(index), _is_spam_only(index))

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def part(self, pull: cython.double, lean: cython.double, only: cython.long) -> cython.double:
        counted = self.lean_weight * lean + self.spam_only_weight * only
        return self.weight * _WEIGHT_STEP * self.scale * pull + self.per_token * counted


@cython.final
@cython.cclass
class Learner:
    """Reads and updates a table, in the views for which `seen` says how much they have counted."""

    table: Table
    views: list[_View]
    written: array[int] | None  # each slot that is written is added to it

    def __init__(
        self, table: Table, seen: dict[int, Totals], written: array[int] | None = None
    ) -> None:
        self.table, self.written = table, written
        self.views = [_View(number, totals) for number, totals in seen.items()]

    def margins(self, tokens: Tokens) -> list[float]:
        """Return each view's part of the sum."""
        with _LOCK:
            return self.sum_up(tokens)

    def shares(self, tokens: Tokens) -> list[float]:
        """Split the sum among the tokens."""
        shares = []
        view: _View
        with _LOCK:
            self.sum_up(tokens)
            for view in self.views:
                for index in range(view.start, view.end):
                    shares.append(view.share(index))
        return shares

    def strongest(self, tokens: Tokens, number: int, most: cython.long) -> dict[int, float]:
        """Return the slots of one view with the largest shares, and those shares."""
        view: _View = self.views[number]
        slots = tokens.of_view(number)
        # An insertion sort, in which few tokens get past the weakest of those chosen so far.
        sizes = cython.declare(cython.float[::1], array("f", bytes(4 * most)))
        chosen = cython.declare(cython.uint[::1], array("I", bytes(4 * most)))
        with _LOCK:
            self.table.gather(slots, _GATHERED)
            view.sum_up(0, len(slots))
            for index in range(view.end):
                size: cython.double = abs(view.share(index))
                at: cython.long = most - 1
                if size > sizes[at]:
                    while at and size > sizes[at - 1]:
                        sizes[at], chosen[at] = sizes[at - 1], chosen[at - 1]
                        at -= 1
                    sizes[at], chosen[at] = size, index
            shares = {}
            for at in range(most):
                if sizes[at]:
                    shares[slots[chosen[at]]] = view.share(chosen[at])
            return shares

    def counts(self, slots: Sequence[int]) -> tuple[list[float], list[float]]:
        """Return how many ham lessons and how many spam lessons had each token."""
        ham: list[float] = []
        spam: list[float] = []
        with _LOCK:
            self.table.gather(slots, _GATHERED)
            for index in range(len(slots)):
                ham.append(_ham_of(_ROWS[index]))
                spam.append(_spam_of(_ROWS[index]))
        return ham, spam

    def best_run(self, phrases: Sequence[int]) -> tuple[float, int, int]:
        """Find the run of words that pulls hardest toward spam, by Kadane's algorithm.

        Each word has two slots in `phrases`. Return the run's pull, first word and end.
        """
        view: _View = self.views[PHRASES]
        size: cython.long = len(phrases)
        best: cython.double = 0
        total: cython.double = 0
        start: cython.long = 0
        end: cython.long = 0
        with _LOCK:
            self.table.gather(phrases, _GATHERED)
            view.weigh(0, size)
            for word in range(size // 2):
                pull = (_pull(2 * word) + _pull(2 * word + 1)) * _WEIGHT_STEP
                total += pull + _squared_lean(2 * word) + _squared_lean(2 * word + 1)
                total = (total + abs(total)) * 0.5  # at least 0, without a branch
                _SPARE[word] = total
                if total > best:
                    best, end = total, word + 1
            start = end
            while start and _SPARE[start - 1] > 0:
                start -= 1
        return best, start, end

    def update(self, tokens: Tokens, sign: cython.double, wanted: cython.double) -> list[float]:
        """Step toward spam (sign 1) or ham (-1) in each view whose margin is under `wanted`.

        Return the `margins` from before.
        """
        view: _View
        with _LOCK:
            before = self.sum_up(tokens)
            for view in self.views:
                if view.is_learning and sign * view.margin < wanted:
                    self.step(view, tokens.slots, sign * max(_AIM, wanted) - view.margin)
        return before

    def count(self, tokens: Tokens, label: int, change: cython.long) -> None:
        slots = cython.declare(cython.uint[::1], tokens.slots)
        rows = cython.declare(cython.longlong[::1], self.writable_rows())
        one: cython.long = 1 if label == HAM else _ONE_SPAM
        most = _MOST_COUNTED * one
        last = most if change > 0 else 0
        view: _View
        for view in self.views:
            start: cython.long = tokens.bounds[view.number]
            end: cython.long = tokens.bounds[view.number + 1]
            for index in range(start, end):
                if rows[slots[index]] & most != last:
                    rows[slots[index]] += change * one
            self.note_written(tokens.slots, start, end)

    @cython.cfunc
    def sum_up(self, tokens: Tokens) -> list[float]:
        self.table.gather(tokens.slots, _GATHERED)
        bounds: list[int] = tokens.bounds
        margins = []
        view: _View
        for view in self.views:
            margins.append(view.sum_up(bounds[view.number], bounds[view.number + 1]))
        return margins

    @cython.cfunc
    def step(self, view: _View, all_slots: array[int], distance: cython.double) -> None:
        """After `sum_up`, move a view's margin by nearly that distance."""
        slots = cython.declare(cython.uint[::1], all_slots)
        rows = cython.declare(cython.longlong[::1], self.writable_rows())
        certainties = cython.declare(cython.float[::1], self.table.certainties)
        start, end, scale = view.start, view.end, view.scale
        for index in range(start, end):
            _SPARE[index] = certainties[slots[index]]
        variance: cython.double = 0
        for index in range(start, end):
            value = _VALUES[index] * scale
            variance += (1 - _SPARE[index]) * value * value
        gain = 1 / (variance + _REGULARISER)
        steps_a_move = distance * gain / _WEIGHT_STEP
        most, one_step = _MOST_STEPS, _ONE_STEP
        for index in range(start, end):
            move = (1 - _SPARE[index]) * (_VALUES[index] * scale)
            certainties[slots[index]] = _SPARE[index] + gain * move * move
            row: cython.long = _ROWS[index]
            # Cutting off the fraction rounds to the nearest step while the number is positive.
            lifted = cython.cast(cython.long, _steps_of(row) + steps_a_move * move + (most + 0.5))
            steps = min(max(lifted - most, -most), most)
            rows[slots[index]] = steps * one_step | row & one_step - 1
        self.note_written(all_slots, start, end)

    @cython.cfunc
    def writable_rows(self) -> memoryview[int]:
        if self.table.changes:
            raise TypeError("this table is shared, so only a copy of it can learn")
        return self.table.rows

    @cython.cfunc
    def note_written(self, slots: array[int], start: cython.long, end: cython.long) -> None:
        if self.written is not None:
            self.written.extend(slots[start:end])


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _pull(index: cython.long) -> cython.double:
    """Return a token's value times its weight in steps."""
    return _VALUES[index] * _steps_of(_ROWS[index])


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _squared_lean(index: cython.long) -> cython.double:
    return _LEANS[index] * abs(_LEANS[index])


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_spam_only(index: cython.long) -> cython.long:
    """Tokens that only spam has had find near-copies of reported spam."""
    return (_ham_of(_ROWS[index]) == 0) & (_spam_of(_ROWS[index]) > 0)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _ham_of(row: cython.long) -> cython.int:
    return row & 0xFFFFF


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _spam_of(row: cython.long) -> cython.int:
    return row >> 20 & 0xFFFFF


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _steps_of(row: cython.long) -> cython.int:
    return row >> 40
