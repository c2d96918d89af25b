"""Kernel ridge regression from vectors to labels, weighted by how well it does on the lessons."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filterd.semantic.encoder import Vectors

_SHARPNESS = 3.0
_RIDGE = 0.3
_CAUTION = 0.09  # of a prediction, from -1 for ham to 1 for spam
_FULL_WEIGHT = 3.0  # log-odds
# It counts from the first of these shares of the labels' variance explained, fully at the second.
_USELESS, _SKILLED = 0.3, 0.7
_HALF_TRUSTED = 20  # lessons of the rarer class


class Regression(NamedTuple):
    vectors: Vectors
    coefficients: Vectors
    neutral: float  # the prediction midway between those for ham and for spam
    weight: float  # from 0 to 1

    def log_odds(self, vector: Vectors) -> float:
        prediction = float(_similarity(self.vectors @ vector) @ self.coefficients)
        return (
            _FULL_WEIGHT * self.weight * min(max(prediction - self.neutral - _CAUTION, -1.0), 1.0)
        )


def fit(vectors: Vectors, is_spam: NDArray[np.bool_]) -> Regression:
    rarer = min(is_spam.sum(), (~is_spam).sum())
    if not rarer:
        return Regression(vectors, np.zeros(len(vectors), np.float32), 0.0, 0.0)
    labels = np.where(is_spam, 1, -1).astype(np.float32)
    kernel = _similarity(vectors @ vectors.T)
    kernel[np.diag_indices_from(kernel)] += _RIDGE
    inverse = np.linalg.inv(kernel)
    coefficients = inverse @ labels
    # The error on each lesson if it had been left out, which this regression has in closed form.
    errors = coefficients / inverse.diagonal()
    classes = errors[is_spam], errors[~is_spam]
    neutral = -float(sum(own.mean() for own in classes)) / 2
    explained = 1 - sum((own**2).mean() for own in classes) / 2
    skill = min(max((explained - _USELESS) / (_SKILLED - _USELESS), 0.0), 1.0)
    return Regression(
        vectors, coefficients, neutral, float(skill * rarer / (rarer + _HALF_TRUSTED))
    )


def _similarity(cosines: Vectors) -> Vectors:
    return np.asarray(np.exp(_SHARPNESS * (cosines - 1)), np.float32)
