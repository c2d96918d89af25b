"""How many messages got each verdict and indicator, by the hour. No mail text is kept."""

import threading
import time
from collections import Counter
from typing import NamedTuple

from filterd.store.database import Database

BINS = 20
KEPT_HOURS = 30 * 24


class Tally(NamedTuple):
    hour: int  # since the epoch
    verdict: str
    bin: int  # of the indicator
    messages: int


def this_hour() -> int:
    return int(time.time() // 3600)


class Tallies:
    """Counts in memory, so that no message waits for the database."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._lock = threading.Lock()
        self._unsaved: Counter[tuple[int, str, int]] = Counter()

    def add(self, verdict: str, indicator: float) -> None:
        with self._lock:
            self._unsaved[this_hour(), verdict, min(int(indicator * BINS), BINS - 1)] += 1

    def save(self) -> None:
        with self._lock:
            counts = self._unsaved.copy()
        if not counts:
            return
        with self._db.transaction():
            self._db.run_many(
                "INSERT INTO tallies VALUES (?, ?, ?, ?) ON CONFLICT (hour, verdict, bin)"
                " DO UPDATE SET count = tallies.count + excluded.count",
                [(*key, count) for key, count in counts.items()],
            )
            self._db.run("DELETE FROM tallies WHERE hour < ?", this_hour() - KEPT_HOURS)
        with self._lock:
            self._unsaved -= counts

    def since(self, hour: int) -> list[Tally]:
        rows = self._db.query("SELECT hour, verdict, bin, count FROM tallies WHERE hour >= ?", hour)
        return list(map(Tally._make, rows))
