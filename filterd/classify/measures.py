"""How good a set of scores is. A higher score means more like spam."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Scores: TypeAlias = NDArray[np.float64]

_RESAMPLES = 500


def roc_error(ham: Scores, spam: Scores) -> float:
    """Return (1-ROCA)%: the share of ham and spam pairs ranked wrongly, ties counting half."""
    return _RankedPairs(ham, spam).error(np.ones(len(ham)), np.ones(len(spam)))


def roc_error_interval(ham: Scores, spam: Scores) -> tuple[float, float]:
    """Return a 95% bootstrap interval, the same each time."""
    pairs, random = _RankedPairs(ham, spam), np.random.default_rng(0)

    def drawn(size: int) -> Scores:
        return np.bincount(random.integers(size, size=size), minlength=size).astype(float)

    errors = [pairs.error(drawn(len(ham)), drawn(len(spam))) for _ in range(_RESAMPLES)]
    low, high = np.percentile(errors, [2.5, 97.5])
    return float(low), float(high)


class _RankedPairs:
    def __init__(self, ham: Scores, spam: Scores) -> None:
        ranked = np.sort(spam)
        self._below = np.searchsorted(ranked, ham, "left")
        self._not_above = np.searchsorted(ranked, ham, "right")

    def error(self, ham_weights: Scores, spam_weights: Scores) -> float:
        running = np.concatenate(([0], np.cumsum(spam_weights)))
        wrong = (ham_weights * (running[self._below] + running[self._not_above])).sum() / 2
        return float(100 * wrong / (ham_weights.sum() * running[-1]))


def cut_for(ham: Scores, ham_lost: float) -> float:
    """Return the lowest score that at most this percentage of the ham reaches."""
    allowed = min(math.floor(len(ham) * ham_lost / 100 + 1e-9), len(ham) - 1)
    return math.nextafter(float(np.sort(ham)[-1 - allowed]), math.inf)


def spam_missed(ham: Scores, spam: Scores, ham_lost: float) -> float:
    return float(100 * np.mean(spam < cut_for(ham, ham_lost)))


def roc_curve(ham: Scores, spam: Scores) -> tuple[Scores, Scores]:
    """Return the percentages of ham lost and of spam missed, at each cut."""
    cuts = np.unique(np.concatenate((ham, spam)))
    lost = 100 - 100 * np.searchsorted(np.sort(ham), cuts) / len(ham)
    return lost, 100 * np.searchsorted(np.sort(spam), cuts) / len(spam)
