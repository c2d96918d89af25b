"""Every scored message, and what became of it."""

import secrets
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import msgspec

from filterd.classify.layout import LABELS
from filterd.errors import InputError, NotFoundError
from filterd.mail.excerpt import Excerpt
from filterd.store import word_index
from filterd.store.database import Database, Row, marks
from filterd.store.findings import KeptFindings
from filterd.store.history_entry import Entry, Event, Record
from filterd.store.word_index import Query

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# What one process holds while the database is down. Excerpts may fill only half of it, so that
# a long outage first costs the chance to teach, and only then the record.
BUFFER_BYTES = 64 * 1024 * 1024
AT_ONCE = 1000  # rows in a transaction, or in a page of results
END = 2**63 - 1  # above every key
_FEW = 10
_ROW_OVERHEAD = 300  # bytes of the Python objects
# A key is the time in microseconds, and then so many bits of the id.
_ID_BITS = 10


class _Unsaved(msgspec.Struct, gc=False):
    row: tuple[int, str, bytes]  # key, words and entry
    excerpt: tuple[int, bytes] | None
    size: int


class History:
    """New entries wait in memory, so that no message waits for the database."""

    def __init__(self, database: Database, keep_days: float) -> None:
        self._db = database
        self.keep_days = keep_days
        self._encoder = msgspec.msgpack.Encoder()
        self._packer = zstd.ZstdCompressor(level=-1)
        self._lock = threading.Lock()
        self._saving = threading.Lock()
        self._unsaved: deque[_Unsaved] = deque()
        self._unsaved_bytes = 0
        self._dropped = 0

    def add(self, entry: Entry, excerpt: Excerpt | None = None) -> None:
        """With the excerpt, the message can be taught later."""
        key = _key_at(entry.received) | int(entry.id, 16) % (1 << _ID_BITS)
        words, packed = entry.words(), b""
        with self._lock:
            if self._unsaved_bytes >= BUFFER_BYTES:
                self._dropped += 1
                return
            if excerpt and self._unsaved_bytes < BUFFER_BYTES // 2:
                packed = self._packer.compress(excerpt.pack(), self._packer.FLUSH_FRAME)
            encoded = self._encoder.encode(entry)
            size = _ROW_OVERHEAD + len(words) + len(encoded) + len(packed)
            self._unsaved.append(
                _Unsaved((key, words, encoded), (key, packed) if packed else None, size)
            )
            self._unsaved_bytes += size

    def save(self) -> None:
        """Write the entries that wait. After a fault they wait on, and none is written twice."""
        with self._saving:
            for left in range(len(self._unsaved), 0, -AT_ONCE):
                with self._lock:
                    batch = list(islice(self._unsaved, min(left, AT_ONCE)))
                with self._db.transaction():
                    self._insert("history", sorted([row.row for row in batch]))
                    self._insert(
                        "history_excerpts", sorted([x.excerpt for x in batch if x.excerpt])
                    )
                with self._lock:
                    self._unsaved_bytes -= sum([self._unsaved.popleft().size for _ in batch])
                if self._db.engine.dialect == "sqlite":  # its cache has pages that nobody will read
                    self._db.run("PRAGMA shrink_memory")

    @property
    def waiting(self) -> int:
        return len(self._unsaved)

    def take_lost(self, *, is_stopping: bool) -> int:
        """Return how many entries found no room since the last call, or will never be saved."""
        with self._lock:
            lost, self._dropped = self._dropped, 0
            return lost + len(self._unsaved) * is_stopping

    def note(self, message_ids: Sequence[str], name: str, user: str = "", detail: str = "") -> None:
        """Record what happened to messages later. Call in the transaction that makes it so."""
        if self.keep_days:
            event = time.time(), name, user, detail
            rows = [(secrets.token_hex(8), message_id, *event) for message_id in message_ids]
            self._db.insert_new("history_events", rows)

    def search(
        self, words: str = "", *, since: float = 0, before: int = END, limit: int = AT_ONCE
    ) -> list[Record]:
        """Return the newest messages that have all the words. `before` is a record's key."""
        query = Query.parse(words)
        if words.strip() and not query.phrases:
            raise InputError("the history is searched by letters and digits, and this has none")
        return self._records(word_index.find(self._db, query, _key_at(since), before, limit))

    def get(self, message_id: str) -> Record:
        # Other mail can quote an id, as a complaint or a bounce does.
        before, query = END, Query.parse(message_id)
        while query.phrases and (rows := word_index.find(self._db, query, 0, before, _FEW)):
            if own := [row for row in rows if _entry(row).id == message_id]:
                return self._records(own)[0]
            before = rows[-1][0]
        raise NotFoundError(f"the history has no message {message_id}; it may have expired")

    def other_copies(self, record: Record) -> list[Record]:
        """Return the records of the same message for its other recipients."""
        found = []
        for message_id in record.entry.other_copies:
            with suppress(NotFoundError):
                found.append(self.get(message_id))
        return found

    def excerpt(self, record: Record) -> Excerpt:
        rows = self._db.query("SELECT data FROM history_excerpts WHERE key = ?", record.key)
        if not rows:
            raise InputError(
                f"the history keeps no text of message {record.entry.id}, as of all ham;"
                " teach its copy from the recipient's mailbox"
            )
        return Excerpt.unpack(zstd.decompress(rows[0][0]))

    def expire(self) -> bool:
        """Delete a batch of what is older than `keep_days`, and return whether more may be due."""
        cutoff = time.time() - self.keep_days * 86400
        query = "SELECT key FROM history WHERE key < ? ORDER BY key LIMIT ?"
        keys = self._db.query(query, _key_at(cutoff), AT_ONCE)
        old_events = "SELECT id FROM history_events WHERE happened < ? LIMIT ?"

        def write() -> None:
            for table in ("history_excerpts", "history") if keys else ():
                self._db.run(f"DELETE FROM {table} WHERE key <= ?", *keys[-1])
            self._db.run(f"DELETE FROM history_events WHERE id IN ({old_events})", cutoff, AT_ONCE)
            if self._db.engine.dialect == "sqlite" and not self._db.query(query, END, 1):
                # The words of deleted rows otherwise stay until new rows make the index merge.
                self._db.run("INSERT INTO history_words (history_words) VALUES ('delete-all')")

        events = self._db.query(old_events, cutoff, AT_ONCE)
        if keys or events:
            self._db.write_even_if_full(write)
        return AT_ONCE in (len(keys), len(events))

    def _insert(self, table: str, rows: Sequence[Row]) -> None:
        """In powers of two: SQLite keeps a statement for each size, along with its last values."""
        while rows:
            size = min(1 << len(rows).bit_length() - 1, 256)
            self._db.insert_new(table, rows[:size])
            rows = rows[size:]

    def _records(self, rows: list[Row]) -> list[Record]:
        if not rows:
            return []
        entries = {row[0]: _entry(row) for row in rows}
        keys, ids = list(entries), [entry.id for entry in entries.values()]
        query = f"SELECT key FROM history_excerpts WHERE key IN ({marks(keys)})"
        teachable = {key for (key,) in self._db.query(query, *keys)}
        lesson_keys = {key: entry.lesson_key() for key, entry in entries.items()}
        taught = self._taught(list(lesson_keys.values()))
        later = defaultdict(list)
        for message_id, *event in self._db.query(
            "SELECT message, happened, name, who, detail FROM history_events"
            f" WHERE message IN ({marks(ids)})",
            *ids,
        ):
            later[message_id].append(Event(*event))
        findings = KeptFindings(self._db).by_id(ids)
        records = []
        for key, entry in entries.items():
            lessons = [x for x in taught[lesson_keys[key]] if x.happened >= entry.received]
            events = sorted(later[entry.id] + lessons)
            records.append(Record(key, entry, events, key in teachable, findings.get(entry.id)))
        return records

    def _taught(self, keys: list[str]) -> defaultdict[str, list[Event]]:
        """Read the lessons themselves, so that every way of teaching and undoing shows."""
        events = defaultdict(list)
        for *found, taught, label, user, way, state in self._db.query(
            "SELECT identity, fingerprint, taught, label, reporter, way, state FROM lessons"
            f" WHERE identity IN ({marks(keys)}) OR fingerprint IN ({marks(keys)})",
            *(keys * 2),
        ):
            how = ", ".join(filter(None, [way, "waits for approval" * (state == "waiting")]))
            detail = f"as {LABELS[label]} ({how})" if how else f"as {LABELS[label]}"
            for key in found:
                events[key].append(Event(taught, "taught", user, detail))
        return events


def _entry(row: Row) -> Entry:
    return msgspec.msgpack.decode(row[1], type=Entry)


def _key_at(seconds: float) -> int:
    return min(int(max(seconds, 0) * 1e6) << _ID_BITS, END)
