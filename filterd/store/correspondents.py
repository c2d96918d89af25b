"""Hashes that say whom the site's users have written to. `checks/replies.py` makes them.

The database shares them between hosts. Each host has a copy in a file, which all its workers read
and write directly, so that no message waits for the database.
"""

import os
import struct
import threading
import time
import weakref
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from filterd.store.database import Database
from filterd.store.files import open_private

KEPT_DAYS = 90

_DAY = 86400
_MICROSECONDS = 10**6
_MOST_UNSAVED = 100_000
_ROWS_AT_ONCE = 10_000
# The file is a hash table of 16 MiB. A hash's low bits choose a bucket of eight entries. An entry
# holds the other bits, and in place of the low ones the day, so that one write changes both.
_LOW = (1 << 18) - 1
_ENTRY = struct.Struct("<Q")
_BUCKET = struct.Struct("<8Q")


def _first_kept_day() -> int:
    return int(time.time() // _DAY) - KEPT_DAYS + 1


class Correspondents:
    """Hashes have 63 bits."""

    def __init__(self, database: Database, state_dir: Path) -> None:
        self._db = database
        self._file = _HashFile(state_dir / "correspondents.db")
        self._lock = threading.Lock()
        self._unsaved: set[int] = set()
        self._epoch, self._fetched_until, self._expired_before = "", 0, 0

    def __contains__(self, key: int) -> bool:
        return self._file.day_of(key) >= _first_kept_day()

    def add(self, keys: Iterable[int]) -> None:
        """This host knows them at once, and the others once `save` has run."""
        today = int(time.time() // _DAY)
        new = [key for key in keys if self._file.day_of(key) < today]
        with self._lock:
            self._unsaved.update(new[: _MOST_UNSAVED - len(self._unsaved)])
        for key in new:
            self._file.put(key, today)

    def save(self) -> None:
        with self._lock:
            keys = self._unsaved.copy()
        if not keys:
            return
        with self._db.transaction():
            # Times only ever rise, whatever the hosts' clocks say, so `fetch` can follow them.
            ((last,),) = self._db.query("SELECT coalesce(max(written), 0) FROM correspondents")
            first = max(last + 1, int(time.time() * _MICROSECONDS))
            self._db.run_many(
                "INSERT INTO correspondents VALUES (?, ?)"
                " ON CONFLICT (hash) DO UPDATE SET written = excluded.written",
                [(key, written) for written, key in enumerate(keys, first)],
            )
        with self._lock:
            self._unsaved -= keys

    def fetch(self) -> None:
        """Copy the next rows into this host's file. A restore changes the epoch: start again."""
        ((epoch,),) = self._db.query("SELECT epoch FROM state")
        if epoch != self._epoch:
            self._epoch, self._fetched_until = epoch, _first_kept_day() * _DAY * _MICROSECONDS
        for key, written in self._db.query(
            "SELECT hash, written FROM correspondents WHERE written > ? ORDER BY written LIMIT ?",
            *(self._fetched_until, _ROWS_AT_ONCE),
        ):
            self._file.put(key, written // (_DAY * _MICROSECONDS))
            self._fetched_until = written

    def expire(self) -> None:
        """Does its work once a day."""
        if (day := _first_kept_day()) == self._expired_before:
            return
        self._file.erase_before(day)
        old, limit = "FROM correspondents WHERE written < ?", day * _DAY * _MICROSECONDS
        if self._db.query(f"SELECT 1 {old} LIMIT 1", limit):
            self._db.write_even_if_full(lambda: self._db.run(f"DELETE {old}", limit))
        self._expired_before = day


class _HashFile:
    """Needs no lock: two writers seldom choose the same entry, and `fetch` puts back the loser."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def day_of(self, key: int) -> int:
        """Return the day on which the hash was last put, or 0."""
        found = self._read(key)
        if _ENTRY.pack(key)[3:] not in found:  # as for most hashes
            return 0
        return max((e & _LOW for e in _BUCKET.unpack(found) if e ^ key <= _LOW), default=0)

    def put(self, key: int, day: int) -> None:
        """In a full bucket, the oldest entry gives way."""
        entries = _BUCKET.unpack(self._read(key))
        old = min(entries, key=lambda entry: (entry ^ key > _LOW, entry & _LOW))
        if old ^ key > _LOW or old & _LOW < day:
            offset = (key & _LOW) * _BUCKET.size + entries.index(old) * _ENTRY.size
            os.pwrite(self._descriptor, _ENTRY.pack(key & ~_LOW | day), offset)

    def erase_before(self, day: int) -> None:
        step = 65536
        for start in range(0, os.fstat(self._descriptor).st_size, step):
            piece = os.pread(self._descriptor, step, start).ljust(step, b"\0")
            if piece.count(0) == step:
                continue
            for number, (entry,) in enumerate(_ENTRY.iter_unpack(piece)):
                if entry and entry & _LOW < day:
                    os.pwrite(self._descriptor, bytes(_ENTRY.size), start + number * _ENTRY.size)

    def _read(self, key: int) -> bytes:
        """Return the bucket of a hash."""
        found = os.pread(self._descriptor, _BUCKET.size, (key & _LOW) * _BUCKET.size)
        return found.ljust(_BUCKET.size, b"\0")

    @cached_property
    def _descriptor(self) -> int:
        os.close(open_private(self._path))
        descriptor = os.open(self._path, os.O_RDWR | os.O_NOFOLLOW | os.O_CLOEXEC)
        weakref.finalize(self, os.close, descriptor)
        return descriptor
