"""The ensemble's learners: one diagonal AROW (Crammer, Kulesza and Dredze, 2009) a view.

Every host must derive the same table, so there is no fast-math: a sum either runs in order or is
of fixed-point integers, which add up alike at any vector width.
"""

from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from filterd.classify.layout import CERTAINTY, HAM, SLOTS, SPAM, WEIGHT, Totals
from filterd.classify.tokens import MOST_TOKENS, Bounds, Slots, Tokens
from filterd.compiler import compiled, inner, unchecked, unsigned

Table: TypeAlias = NDArray[np.float32]
Floats: TypeAlias = NDArray[np.float64]

# A view learns when its margin is under 1, and then aims well past that. Aiming at 1 itself
# makes more errors, and a fixed overshoot is unstable under wrong labels.
_AIM = 4.0
_REGULARISER = 0.03
# A token's value is this plus the square of its lean, so that telling tokens learn faster.
_BASE_VALUE = np.float32(0.3)
_LEAN_PRIOR = 5
# A lesson is repeated, with these bars, until its message is this far on the right side.
_LANDED = 3.5
_INSISTENCE = (4.0, 6.0, 9.0, 14.0)

_ONE = np.float32(1)
_FIXED_POINT = np.float32(2**20)

# Scratch: each token's weight, its lean (Robinson's f, stretched from -1 to 1), and a spare row.
_WEIGHTS, _LEANS, _SPARE = range(3)
_SCRATCH = np.empty((3, MOST_TOKENS), np.float32)


def log_odds(table: Table, tokens: Tokens, lessons: Totals, voices: Floats) -> float:
    """Weigh each view's margin by voices[view, 0] and its mean lean by voices[view, 1]."""
    return _log_odds(table, *tokens, *lessons, voices, _SCRATCH)


def shares(table: Table, tokens: Tokens, lessons: Totals, voices: Floats) -> Floats:
    """Split `log_odds` among the tokens."""
    read, result = np.empty((3, len(tokens.slots)), np.float32), np.empty(len(tokens.slots))
    _log_odds(table, *tokens, *lessons, voices, read)
    for (learned, counted), (start, end) in zip(voices, pairwise(tokens.bounds), strict=True):
        weight, lean, _ = read[:, start:end]
        value = _BASE_VALUE + lean**2
        result[start:end] = learned * value * weight / (np.linalg.norm(value) or 1)
        result[start:end] += counted * lean * abs(lean) / (end - start + _LEAN_PRIOR)
    return result


def learn(
    table: Table, tokens: Tokens, label: int, earlier: Tokens, lessons: Totals, voices: Floats
) -> None:
    """Learn and count a message, and go over an earlier one of the other class."""
    _learn(table, *tokens, label, *earlier, *lessons, voices, _SCRATCH)


@compiled
def count(table: Table, slots: Slots, label: int, change: float) -> None:
    for index in range(len(slots)):
        table[slots[index], label] += change


@compiled
def _learn(
    table: Table,
    slots: Slots,
    bounds: Bounds,
    label: int,
    earlier_slots: Slots,
    earlier_bounds: Bounds,
    hams: int,
    spams: int,
    voices: Floats,
    read: Table,
) -> None:
    sign = 1.0 if label == SPAM else -1.0
    _update(table, slots, bounds, hams, spams, sign, 1.0, read)
    _update(table, earlier_slots, earlier_bounds, hams, spams, -sign, 1.0, read)
    count(table, slots, label, 1.0)
    hams, spams = hams + (label == HAM), spams + (label == SPAM)
    for bar in _INSISTENCE:
        if sign * _log_odds(table, slots, bounds, hams, spams, voices, read) >= _LANDED:
            break
        _update(table, slots, bounds, hams, spams, sign, bar, read)


@compiled
def _log_odds(
    table: Table, slots: Slots, bounds: Bounds, hams: int, spams: int, voices: Floats, read: Table
) -> float:
    _read(table, slots, hams, spams, read)
    total = 0.0
    for view in range(len(voices)):
        _, margin, lean = _sum_up(read, bounds[view], bounds[view + 1])
        total += voices[view, 0] * margin + voices[view, 1] * lean
    return total


@inner
def _update(
    table: Table,
    slots: Slots,
    bounds: Bounds,
    hams: int,
    spams: int,
    sign: float,
    bar: float,
    read: Table,
) -> None:
    """Take a step toward spam (sign 1) or ham (-1) in each view whose margin is under `bar`."""
    _read(table, slots, hams, spams, read)
    for view in range(len(bounds) - 1):
        start, end = bounds[view], bounds[view + 1]
        scale, margin, _ = _sum_up(read, start, end)
        if sign * margin < bar:
            _step(table, slots, read, start, end, scale, sign * max(_AIM, bar) - margin)


@inner
def _step(
    table: Table, slots: Slots, read: Table, start: int, end: int, scale: float, distance: float
) -> None:
    variance = 0.0
    for index in range(start, end):
        value = _value(read[_LEANS, index]) * scale
        variance += (1 - table[slots[index], CERTAINTY]) * value * value
    gain = 1 / (variance + _REGULARISER)
    for index in range(start, end):
        move = (1 - table[slots[index], CERTAINTY]) * (_value(read[_LEANS, index]) * scale)
        table[slots[index], WEIGHT] += distance * gain * move
        table[slots[index], CERTAINTY] += gain * move * move


@inner
def _value(lean: np.float32) -> np.float32:
    return _BASE_VALUE + lean * lean


@unchecked
def _read(table: Table, slots: Slots, hams: int, spams: int, read: Table) -> None:
    if len(table) != SLOTS or len(slots) > read.shape[1]:
        raise IndexError
    # A loop this small keeps many cache misses in flight, and leaves the next one to vectorise.
    for index in range(len(slots)):
        slot = slots[index]
        ham, spam, weight = table[slot, HAM], table[slot, SPAM], table[slot, WEIGHT]
        read[_SPARE, index], read[_LEANS, index], read[_WEIGHTS, index] = ham, spam, weight
    # Both classes count at the size of the smaller, as in `robinson`.
    hams, spams = max(hams, 1), max(spams, 1)
    per_ham, per_spam = np.float32(min(1, spams / hams)), np.float32(min(1, hams / spams))
    for index in range(len(slots)):
        good, bad = read[_SPARE, index] * per_ham, read[_LEANS, index] * per_spam
        read[_LEANS, index] = (bad - good) / (bad + good + _ONE)


@unchecked
def _sum_up(read: Table, start: int, end: int) -> tuple[float, float, float]:
    """Return one view's scale to unit length, its margin, and its mean signed square of leans."""
    length, margin, total = 1, 0, 0
    for offset in range(end - start):
        index = unsigned(start + offset)
        weight, lean = read[_WEIGHTS, index], read[_LEANS, index]
        value = _value(lean)
        length += np.int32(value * value * _FIXED_POINT)  # type: ignore[assignment]
        margin += np.int32(value * weight * _FIXED_POINT)  # type: ignore[assignment]
        total += np.int32(lean * abs(lean) * _FIXED_POINT)  # type: ignore[assignment]
    unit = float(_FIXED_POINT)
    scale = np.sqrt(unit / length)
    return scale, margin / unit * scale, total / unit / (end - start + _LEAN_PRIOR)
