"""The ensemble's learners: one diagonal AROW (Crammer, Kulesza and Dredze, 2009) a view.

Every host must derive the same table, so there is no fast-math: a sum either runs in order or is
of fixed-point integers, which add up alike at any vector width.
"""

from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numba import njit
from numpy.typing import NDArray

from filterd.classify.layout import CERTAINTY, HAM, SPAM, WEIGHT
from filterd.classify.tokens import Bounds, Slots

Table: TypeAlias = NDArray[np.float32]
Floats: TypeAlias = NDArray[np.float64]

# A view learns when its margin is under 1, and then aims well past that. Aiming at 1 itself
# makes more errors, and a fixed overshoot is unstable under wrong labels.
AIM = 4.0
_REGULARISER = 0.03
# A token's value is this plus the square of its lean, so that telling tokens learn faster.
_BASE_VALUE = np.float32(0.3)
_LEAN_PRIOR = 5

_ONE = np.float32(1)
_FIXED_POINT = np.float32(2**20)


@njit(cache=True, nogil=True, error_model="numpy")
def _read(table: Table, slots: Slots, hams: float, spams: float) -> tuple[Table, Table]:
    """Return each token's weight and its lean: Robinson's f, stretched to run from -1 to 1."""
    size = len(slots)
    ham, leans, weights = (
        np.empty(size, np.float32),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
    )
    # A loop this small keeps many cache misses in flight, and leaves the next one to vectorise.
    for index in range(size):
        slot = slots[index]
        ham[index], leans[index], weights[index] = (
            table[slot, HAM],
            table[slot, SPAM],
            table[slot, WEIGHT],
        )
    # Both classes count at the size of the smaller, as in `robinson`.
    hams, spams = max(hams, 1.0), max(spams, 1.0)
    per_ham, per_spam = np.float32(min(1, spams / hams)), np.float32(min(1, hams / spams))
    for index in range(size):
        good, bad = ham[index] * per_ham, leans[index] * per_spam
        leans[index] = (bad - good) / (bad + good + _ONE)
    return weights, leans


@njit(cache=True, nogil=True, error_model="numpy")
def _sum_up(weights: Table, leans: Table) -> tuple[float, float, float]:
    """Return one view's scale to unit length, its margin, and its mean signed square of leans."""
    length, margin, total = 1, 0, 0
    for index in range(len(leans)):
        lean = leans[index]
        value = _BASE_VALUE + lean * lean
        length += np.int32(value * value * _FIXED_POINT)  # type: ignore[assignment]
        margin += np.int32(value * weights[index] * _FIXED_POINT)  # type: ignore[assignment]
        total += np.int32(lean * abs(lean) * _FIXED_POINT)  # type: ignore[assignment]
    unit = float(_FIXED_POINT)
    scale = np.sqrt(unit / length)
    return scale, margin / unit * scale, total / unit / (len(leans) + _LEAN_PRIOR)


@njit(cache=True, nogil=True, error_model="numpy")
def log_odds(
    table: Table, slots: Slots, bounds: Bounds, hams: float, spams: float, voices: Floats
) -> float:
    """Weigh each view's margin by voices[view, 0] and its mean lean by voices[view, 1]."""
    weights, leans = _read(table, slots, hams, spams)
    total = 0.0
    for view in range(len(voices)):
        start, end = bounds[view], bounds[view + 1]
        _, margin, lean = _sum_up(weights[start:end], leans[start:end])
        total += voices[view, 0] * margin + voices[view, 1] * lean
    return total


def shares(
    table: Table, slots: Slots, bounds: Bounds, hams: float, spams: float, voices: Floats
) -> Floats:
    """Split `log_odds` among the tokens."""
    weights, leans = _read(table, slots, hams, spams)
    result = np.empty(len(slots))
    for (learned, counted), (start, end) in zip(voices, pairwise(bounds), strict=True):
        weight, lean = weights[start:end], leans[start:end]
        result[start:end] = learned * _sum_up(weight, lean)[0] * (_BASE_VALUE + lean**2) * weight
        result[start:end] += counted * lean * abs(lean) / (end - start + _LEAN_PRIOR)
    return result


@njit(cache=True, nogil=True, error_model="numpy")
def update(
    table: Table, slots: Slots, bounds: Bounds, hams: float, spams: float, sign: float, bar: float
) -> None:
    """Take a step toward spam (sign 1) or ham (-1) in each view whose margin is under `bar`."""
    weights, all_leans = _read(table, slots, hams, spams)
    for view in range(len(bounds) - 1):
        start, end = bounds[view], bounds[view + 1]
        own, leans = slots[start:end], all_leans[start:end]
        scale, margin, _ = _sum_up(weights[start:end], leans)
        if sign * margin >= bar:
            continue
        moves, variance = np.empty(len(own)), 0.0
        for index in range(len(own)):
            value = (_BASE_VALUE + leans[index] * leans[index]) * scale
            moves[index] = (1 - table[own[index], CERTAINTY]) * value
            variance += moves[index] * value
        gain = 1 / (variance + _REGULARISER)
        step = (sign * max(AIM, bar) - margin) * gain
        for index in range(len(own)):
            table[own[index], WEIGHT] += step * moves[index]
            table[own[index], CERTAINTY] += gain * moves[index] * moves[index]


@njit(cache=True, nogil=True)
def count(table: Table, slots: Slots, label: int, change: float) -> None:
    for slot in slots:
        table[slot, label] += change
