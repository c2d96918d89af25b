"""Running totals in memory that forked processes share."""

import mmap
import threading
from bisect import bisect_left

from filterd.policy.decision import VERDICTS

OUTCOMES = ("deliver", "quarantine", "reject", "defer", "refused")
ERRORS = ("scoring", "relay", "store", "internal", "worker")
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, float("inf"))

_NAMES = (*VERDICTS, *OUTCOMES, *ERRORS, *SECONDS, "seconds", "heartbeat")
_COLUMN = {name: column for column, name in enumerate(_NAMES)}


class Counters:
    """Each process writes its own row, which its successor takes over."""

    def __init__(self, rows: int = 1) -> None:
        self.row = 0
        self._values = memoryview(mmap.mmap(-1, rows * len(_NAMES) * 8)).cast("d")
        self._lock = threading.Lock()

    def count_message(self, verdict: str, outcome: str, seconds: float) -> None:
        """Only the event loop calls this, so it needs no lock."""
        values, start = self._values, self.row * len(_NAMES)
        values[start + _COLUMN[verdict]] += 1
        values[start + _COLUMN[outcome]] += 1
        values[start + _COLUMN[SECONDS[0]] + bisect_left(SECONDS, seconds)] += 1
        values[start + _COLUMN["seconds"]] += seconds

    def count_error(self, kind: str) -> None:
        with self._lock:
            self._values[self.row * len(_NAMES) + _COLUMN[kind]] += 1

    def beat(self, row: int, now: float) -> None:
        self._values[row * len(_NAMES) + _COLUMN["heartbeat"]] = now

    def each(self, name: str | float) -> list[float]:
        return list(self._values[_COLUMN[name] :: len(_NAMES)])

    def total(self, name: str | float) -> float:
        return sum(self.each(name))
