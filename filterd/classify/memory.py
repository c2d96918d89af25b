"""Large arrays of zeros, which take memory only where they are written."""

from __future__ import annotations

import mmap
from array import array
from contextlib import suppress
from typing import Literal


def integers(code: Literal["I", "q", "Q"], size: int, *, large_pages: bool = False) -> memoryview:
    return _zeros(size * array(code).itemsize, large_pages).cast(code)


def floats(code: Literal["f", "d"], size: int, *, large_pages: bool = False) -> memoryview[float]:
    return _zeros(size * array(code).itemsize, large_pages).cast(code)


def _zeros(size: int, large_pages: bool) -> memoryview:
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    if large_pages:  # they make scattered reads faster, on Linux
        with suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)
