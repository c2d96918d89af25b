"""The ensemble's learners: one diagonal AROW (Crammer, Kulesza and Dredze, 2009) a view.

Sums run in a fixed order without fast-math, so that every host derives the same table.
"""

from typing import TypeAlias

import numpy as np
from numba import njit
from numpy.typing import NDArray

from filterd.classify.layout import CERTAINTY, HAM, SPAM, WEIGHT
from filterd.classify.tokens import Bounds, Slots

Table: TypeAlias = NDArray[np.float32]
Floats: TypeAlias = NDArray[np.float64]

# A view learns when its margin is under 1, and then aims well past that. Aiming at 1 itself
# makes a third more errors, and a fixed overshoot is unstable under wrong labels.
AIM = 3.0
_REGULARISER = 0.03
# A token's value is this plus the square of its lean, so that telling tokens learn faster.
_BASE_VALUE = 0.4
_LEAN_PRIOR = 5


@njit(cache=True, nogil=True, error_model="numpy")
def lean(ham: float, spam: float, hams: float, spams: float) -> float:
    """Robinson's f, stretched to run from -1 (only in ham) to 1 (only in spam)."""
    toward, away, n = spam * max(hams, 1.0), ham * max(spams, 1.0), ham + spam
    return (toward - away) * n / ((toward + away) * (n + 1) + 1e-9)


@njit(cache=True, nogil=True, error_model="numpy")
def _gather(table: Table, slots: Slots) -> Table:
    """Copy the rows first: a loop this small keeps many cache misses in flight at once."""
    rows = np.empty((4, len(slots)), np.float32)
    for index in range(len(slots)):
        for column in range(4):
            rows[column, index] = table[slots[index], column]
    return rows


@njit(cache=True, nogil=True, error_model="numpy")
def _read_view(
    table: Table, slots: Slots, hams: float, spams: float
) -> tuple[Table, Floats, Floats, float, float, float]:
    """Return the rows, the tokens' leans and values, the values' scale, margin and mean lean."""
    rows = _gather(table, slots)
    leans, values = np.empty(len(slots)), np.empty(len(slots))
    for index in range(len(slots)):
        pull = lean(np.float64(rows[HAM, index]), np.float64(rows[SPAM, index]), hams, spams)
        leans[index] = pull * abs(pull)
        values[index] = _BASE_VALUE + pull * pull
    length, margin, total = 1e-9, 0.0, 0.0
    for index in range(len(slots)):
        length += values[index] * values[index]
        margin += values[index] * rows[WEIGHT, index]
        total += leans[index]
    scale = 1 / np.sqrt(length)
    return rows, leans, values, scale, margin * scale, total / (len(slots) + _LEAN_PRIOR)


@njit(cache=True, nogil=True, error_model="numpy")
def log_odds(
    table: Table, slots: Slots, bounds: Bounds, hams: float, spams: float, voices: Floats
) -> float:
    """Weigh each view's margin by voices[view, 0] and its mean lean by voices[view, 1]."""
    total = 0.0
    for view in range(len(voices)):
        reading = _read_view(table, slots[bounds[view] : bounds[view + 1]], hams, spams)
        total += voices[view, 0] * reading[4] + voices[view, 1] * reading[5]
    return total


@njit(cache=True, nogil=True, error_model="numpy")
def shares(
    table: Table, slots: Slots, bounds: Bounds, hams: float, spams: float, voices: Floats
) -> Floats:
    """Split `log_odds` among the tokens."""
    result = np.empty(len(slots))
    for view in range(len(voices)):
        start, end = bounds[view], bounds[view + 1]
        rows, leans, values, scale, _, _ = _read_view(table, slots[start:end], hams, spams)
        for index in range(end - start):
            learned = voices[view, 0] * values[index] * scale * rows[WEIGHT, index]
            counted = voices[view, 1] * leans[index] / (end - start + _LEAN_PRIOR)
            result[start + index] = learned + counted
    return result


@njit(cache=True, nogil=True, error_model="numpy")
def update(
    table: Table, slots: Slots, bounds: Bounds, hams: float, spams: float, sign: float, bar: float
) -> None:
    """Take a step toward spam (sign 1) or ham (-1) in each view whose margin is under `bar`."""
    for view in range(len(bounds) - 1):
        own = slots[bounds[view] : bounds[view + 1]]
        rows, _, values, scale, margin, _ = _read_view(table, own, hams, spams)
        if sign * margin >= bar:
            continue
        variance = 0.0
        for index in range(len(own)):
            variance += (1 - rows[CERTAINTY, index]) * (values[index] * scale) ** 2
        gain = 1 / (variance + _REGULARISER)
        step = (sign * max(AIM, bar) - margin) * gain
        for index in range(len(own)):
            move = (1 - rows[CERTAINTY, index]) * values[index] * scale
            table[own[index], WEIGHT] += step * move
            table[own[index], CERTAINTY] += gain * move * move


@njit(cache=True, nogil=True)
def count(table: Table, slots: Slots, label: int, change: float) -> None:
    for slot in slots:
        table[slot, label] += change
