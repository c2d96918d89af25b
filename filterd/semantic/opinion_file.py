"""The regression on disk. Like the token table, it is derived from the lessons."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from filterd.semantic.regression import Regression
from filterd.store.files import OPINION_FILE, replacing


class Fitted(NamedTuple):
    model_stamp: str
    position: tuple[str, int]
    keys: list[int]  # for each vector, a hash of the text from which it came
    regression: Regression


class _Stored(msgspec.Struct):
    model_stamp: str
    position: tuple[str, int]
    keys: list[int]
    size: int
    vectors: bytes
    coefficients: bytes
    neutral: float
    weight: float


def write(state_dir: Path, fitted: Fitted) -> None:
    vectors, coefficients, neutral, weight = fitted.regression
    arrays = vectors.tobytes(), coefficients.tobytes()
    stored = _Stored(
        fitted.model_stamp, fitted.position, fitted.keys, vectors.shape[1], *arrays, neutral, weight
    )
    with replacing(state_dir / OPINION_FILE, durable=True) as file:
        file.write(msgspec.msgpack.encode(stored))


def read(state_dir: Path, model_stamp: str) -> Fitted | None:
    """Return None if there is no file that is whole and was made with this model."""
    try:
        stored = msgspec.msgpack.decode((state_dir / OPINION_FILE).read_bytes(), type=_Stored)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    if stored.model_stamp != model_stamp:
        return None
    vectors = np.frombuffer(stored.vectors, np.float32).reshape(-1, stored.size)
    coefficients = np.frombuffer(stored.coefficients, np.float32)
    regression = Regression(vectors, coefficients, stored.neutral, stored.weight)
    return Fitted(model_stamp, stored.position, stored.keys, regression)
