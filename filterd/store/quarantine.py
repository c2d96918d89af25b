"""Messages that were held back, whole, with their envelopes."""

import json
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filterd.errors import UnavailableError
from filterd.mail.envelope import Envelope
from filterd.mail.excerpt import Excerpt
from filterd.mail.identity import content_identity
from filterd.mail.scan import Data
from filterd.mail.text import printable
from filterd.store.database import Database, DiskFullError, Row, marks
from filterd.store.events import Events
from filterd.store.files import open_private
from filterd.store.held import Delivery, Held, HeldError, NoSuchMessageError, addresses
from filterd.store.held_for import HeldFor
from filterd.store.held_search import described, matching
from filterd.store.history import History

_CHUNK = 1024 * 1024
_AT_ONCE = 200  # messages in a transaction
# How long a release locks a message. After a crash, the lock ends by this timeout.
CLAIM_SECONDS = 600
UNDO_SECONDS = 600
_COLUMNS = (
    "id, received, size, indicator, verdict, subject, author, lesson_identity, forwarded,"
    " refusal, envelope, unconfirmed"
)
_MARKER = "releasing"
_CONSOLE = "the console"  # who acts, if no user does
_UNFINISHED = "outcome unknown: the release is under way, or was cut short"


class Deletion(NamedTuple):
    rcpts: tuple[str, ...]  # the RCPT arguments for which a message was deleted
    is_kept: bool  # whether `restore` can bring it back


Deleted = dict[str, Deletion]  # by the message's id


class _FullError(UnavailableError):
    pass


def new_id() -> str:
    return secrets.token_hex(6)


class Quarantine:
    def __init__(
        self, database: Database, capacity: int, state_dir: Path, history: History
    ) -> None:
        self._db = database
        self._history = history
        self._state_dir = state_dir
        self.events = Events(database)
        self.held_for = HeldFor(database)
        self.capacity = capacity
        # What of a body a search finds. None by default, as it would slow down a large quarantine.
        self.searched_body: Callable[[Data], str] = lambda _: ""

    def add(
        self,
        message_id: str,
        envelope: Envelope,
        data: Data,
        excerpt: Excerpt,
        indicator: float,
        verdict: str,
        *,
        is_forwarded: bool = False,
    ) -> None:
        """Return only once the message is on disk."""
        row = described(envelope, data, excerpt.subject.decode(), self.searched_body(data)) | {
            "id": message_id,
            "received": time.time(),
            "size": len(data),
            "indicator": indicator,
            "verdict": verdict,
            "forwarded": int(is_forwarded),
            "envelope": json.dumps(envelope._asdict()),
            "identity": "",
            "refusal": "",
            "claimed_until": 0,
        }
        while True:
            try:
                return self._insert(row, envelope, data)
            except (_FullError, DiskFullError):
                if not self._erase_deleted(time.time()):  # new mail comes before an undo
                    raise

    def reindex(self) -> bool:
        """Describe anew some of the messages that format 1 stored. Tell whether any were left."""
        query = f"SELECT {_COLUMNS} FROM messages WHERE lesson_identity = '' AND deleted + 0 = 0"
        rows = {}
        for held in map(_held, self._db.query(f"{query} LIMIT {_AT_ONCE}")):
            with suppress(NoSuchMessageError):
                data = self.content(held)
                rows[held.id] = described(
                    held.envelope, data, held.subject, self.searched_body(data)
                )
        if rows:
            with self._db.transaction():
                for held in self.get_all(list(rows)):  # as they are now
                    self._set_rcpts(held, held.envelope.rcpts, **rows[held.id])
        return bool(rows)

    def get(self, message_id: str) -> Held:
        rows = self._db.query(
            f"SELECT {_COLUMNS} FROM messages WHERE id = ? AND deleted = 0", printable(message_id)
        )
        if not rows:
            raise NoSuchMessageError(message_id)
        return _held(rows[0])

    def get_all(self, ids: Sequence[str]) -> list[Held]:
        """Return those of these messages that are held, in the same order."""
        query = f"SELECT {_COLUMNS} FROM messages WHERE id IN ({marks(ids)}) AND deleted + 0 = 0"
        rows = {row[0]: row for row in self._db.query(query, *map(printable, ids))} if ids else {}
        return [_held(rows[message_id]) for message_id in ids if message_id in rows]

    def subjects(self, ids: Sequence[str]) -> dict[str, str]:
        """Return the subjects of those of these messages that are held."""
        if not ids:
            return {}
        query = f"SELECT id, subject FROM messages WHERE id IN ({marks(ids)}) AND deleted + 0 = 0"
        return dict(self._db.query(query, *map(printable, ids)))

    def content(self, held: Held) -> bytes:
        return b"".join(self.chunks(held))

    def chunks(self, held: Held) -> Iterator[bytes]:
        """Yield the content a chunk at a time. No transaction stays open between two."""
        number = size = 0
        while size < held.size:
            query = "SELECT data FROM chunks WHERE id = ? AND number = ?"
            rows = self._db.query(query, held.id, number)
            if not rows:
                raise NoSuchMessageError(held.id)
            number, size = number + 1, size + len(rows[0][0])
            yield rows[0][0]

    def search(self, words: str = "", limit: int = 2**31 - 1, offset: int = 0) -> list[Held]:
        """Return, newest first, the messages that match. `held_search` has the syntax."""
        condition, patterns = matching(words)
        rows = self._db.query(
            f"SELECT {_COLUMNS} FROM messages WHERE {condition}"
            " ORDER BY received DESC LIMIT ? OFFSET ?",
            *(*patterns, limit, offset),
        )
        return [_held(row) for row in rows]

    def count(self, words: str = "") -> int:
        condition, patterns = matching(words)
        query = f"SELECT count(*) FROM messages WHERE {condition}"
        return int(self._db.query(query, *patterns)[0][0])

    def size(self) -> int:
        deleted = "SELECT coalesce(sum(size), 0) FROM messages WHERE deleted > 0"
        return int(self._db.query(f"SELECT held_bytes - ({deleted}) FROM state")[0][0])

    def delete(
        self,
        message_id: str,
        user: str | None = None,
        *,
        only: Collection[str] = (),
        undoable: bool = False,
    ) -> Deleted:
        """Delete for all recipients, or `only` for some. If `undoable`, `restore` can undo it.

        `user` is who runs a command, or a recipient. That leaves an event for the daemon's log.
        """

        def write(may_keep: bool) -> Deleted:
            held = self._get_unclaimed(message_id)
            rcpts = held.rcpts_of(only)
            if remaining := tuple(rcpt for rcpt in held.envelope.rcpts if rcpt not in rcpts):
                self._set_rcpts(held, remaining)
                detail = f"for {','.join(addresses(rcpts))}"
                self._history.note([held.id], "deleted", user or _CONSOLE, detail)
            else:
                self._delete_whole([held], user or _CONSOLE, may_keep)
            if user:
                self.events.add("deleted", id=held.id, user=user)
            return {held.id: Deletion(rcpts, may_keep or bool(remaining))}

        return self._deleting(write, undoable)

    def delete_matching(self, words: str, until: float, *, undoable: bool = False) -> Deleted:
        """Delete what matches and had come by this time, but for any that is being released."""
        condition, patterns = matching(words)
        query = f"SELECT id FROM messages WHERE {condition} AND received <= ?"
        left = [message_id for (message_id,) in self._db.query(query, *patterns, until)]

        def write(may_keep: bool) -> Deleted:
            rows = self._db.query(
                f"SELECT {_COLUMNS} FROM messages WHERE id IN ({marks(left[-_AT_ONCE:])})"
                " AND deleted + 0 = 0 AND claimed_until + 0 < ?",  # `+ 0`: look up by id
                *(*left[-_AT_ONCE:], time.time()),
            )
            messages = [_held(row) for row in rows]
            self._delete_whole(messages, _CONSOLE, may_keep)
            return {held.id: Deletion(held.envelope.rcpts, may_keep) for held in messages}

        deleted: Deleted = {}
        while left:
            deleted |= self._deleting(write, undoable)
            del left[-_AT_ONCE:]
        return deleted

    def restore(self, deleted: Deleted, user: str | None = None) -> list[str]:
        """Undo a deletion, once, and return the ids of the messages that were still there."""
        ids, restored = list(deleted), []
        for start in range(0, len(ids), _AT_ONCE):
            page = ids[start : start + _AT_ONCE]
            query = f"SELECT {_COLUMNS} FROM messages WHERE id IN ({marks(page)})"
            with self._db.transaction():
                rows = self._db.query(f"{query} AND claimed_until + 0 < ?", *page, time.time())
                found = [_held(row) for row in rows]
                for held in found:
                    rcpts = (*held.envelope.rcpts, *deleted[held.id].rcpts)
                    self._set_rcpts(held, rcpts, deleted=0)
                    if user:
                        self.events.add("restored", id=held.id, user=user)
                self._history.note([held.id for held in found], "restored", user or _CONSOLE)
            restored += [held.id for held in found]
        return restored

    def expire(self, before: float) -> Iterator[Held]:
        """Delete the messages that came before this time, and yield each."""
        while self._erase_deleted(time.time() - UNDO_SECONDS):
            pass
        query = (
            f"SELECT {_COLUMNS} FROM messages"
            " WHERE deleted = 0 AND received < ? AND claimed_until < ?"
        )

        def write() -> list[Held]:
            rows = self._db.query(f"{query} LIMIT {_AT_ONCE}", before, time.time())
            expired = [_held(row) for row in rows]
            self._remove(expired)
            self._history.note([held.id for held in expired], "expired")
            return expired

        while self._db.query(f"{query} LIMIT 1", before, time.time()):
            yield from self._db.write_even_if_full(write)

    def claim(
        self, message_id: str, rcpts: Collection[str], identity: str, *, force: bool = False
    ) -> Held:
        """Take the sole right to release a message, on all hosts. Give it back with `settle`.

        Until then `rcpts` count as unconfirmed, so that no fault can lead to a second copy.
        `identity` is that of its content, by which the filter knows it meanwhile.
        Return the message as it was before.
        """

        def write() -> Held:
            held = self._get_unclaimed(message_id)
            if held.is_forwarded:
                raise HeldError(held.id, "was forwarded when it came, so it is not sent again")
            if not set(rcpts) <= set(held.envelope.rcpts):
                raise HeldError(held.id, "has just been released to some recipients")
            if not force and (unknown := [rcpt for rcpt in rcpts if rcpt in held.unconfirmed]):
                raise HeldError(
                    held.id,
                    f"may have reached {', '.join(addresses(unknown))} already;"
                    " see the next hop's log, and then delete it or run"
                    f" `filterd quarantine release --force {held.id}`",
                )
            self._update(
                held.id,
                claimed_until=time.time() + CLAIM_SECONDS,
                refusal=_UNFINISHED,
                identity=identity,
                unconfirmed=json.dumps(sorted({*held.unconfirmed, *rcpts})),
            )
            return held

        return self._db.write_even_if_full(write)

    def settle(self, held: Held, delivery: Delivery, user: str | None = None) -> None:
        """End a release; the message stays for any who have not had it. `user` as in `delete`."""
        remaining = tuple(rcpt for rcpt in held.envelope.rcpts if rcpt not in delivery.delivered)
        unconfirmed = sorted(
            {*held.unconfirmed, *delivery.unconfirmed}.difference(delivery.delivered)
        )

        def write() -> None:
            if remaining:
                self._set_rcpts(
                    held,
                    remaining,
                    claimed_until=0,
                    refusal=printable("; ".join(delivery.refusals)),
                    unconfirmed=json.dumps(unconfirmed),
                )
            else:
                self._remove([held])
            for name, fields in delivery.log_fields():
                self._history.note([held.id], name, user or _CONSOLE, f"to {fields['recipients']}")
                if user:
                    self.events.add(name, id=held.id, **fields, user=user)

        self._db.write_even_if_full(write)

    @contextmanager
    def announcing_release(self, held: Held, identity: str) -> Iterator[None]:
        """Keep an empty file in the state directory, for `is_release_announced`."""
        marker = self._state_dir / f"{_MARKER}-{identity}-{held.id}"
        with suppress(OSError):  # without it, the message may merely arrive tagged
            os.close(open_private(marker))
        try:
            yield
        finally:
            with suppress(OSError):
                marker.unlink()

    def is_release_announced(self, data: Data) -> bool:
        """Tell, without the database, whether this host may be releasing such a message."""
        try:
            markers = [name for name in os.listdir(self._state_dir) if name.startswith(_MARKER)]
        except OSError:
            return False
        return bool(markers) and content_identity(data) in " ".join(markers)

    def is_being_released(self, envelope: Envelope, data: Data) -> bool:
        """Tell a released message that meets the filter again.

        Nothing in the message says so, so there is nothing to forge, and the pass ends with the
        release.
        """
        rows = self._db.query(
            f"SELECT {_COLUMNS} FROM messages WHERE claimed_until > ? AND identity = ?",
            *(time.time(), content_identity(data)),
        )
        return any(
            held.envelope.sender == envelope.sender
            and set(envelope.recipients) <= set(held.envelope.recipients)
            for held in map(_held, rows)
        )

    def _insert(self, row: dict[str, object], envelope: Envelope, data: Data) -> None:
        with self._db.transaction():
            if not self._db.run(
                "UPDATE state SET held_bytes = held_bytes + ? WHERE held_bytes + ? <= ?",
                *(len(data), len(data), self.capacity),
            ):
                raise _FullError(
                    "the quarantine is full; delete messages or raise quarantine.max_megabytes"
                )
            columns, values = ", ".join(row), list(row.values())
            self._db.run(f"INSERT INTO messages ({columns}) VALUES ({marks(values)})", *values)
            self.held_for.set(str(row["id"]), envelope.rcpts)
            # One statement for each chunk, because the timeout applies to each statement.
            for number, start in enumerate(range(0, len(data), _CHUNK)):
                chunk = data[start : start + _CHUNK]
                self._db.run("INSERT INTO chunks VALUES (?, ?, ?)", row["id"], number, chunk)

    def _update(self, message_id: str, **columns: object) -> int:
        changes = ", ".join(f"{name} = ?" for name in columns)
        return self._db.run(
            f"UPDATE messages SET {changes} WHERE id = ?", *columns.values(), message_id
        )

    def _set_rcpts(self, held: Held, rcpts: tuple[str, ...], **columns: object) -> None:
        envelope = json.dumps(held.envelope._replace(rcpts=rcpts)._asdict())
        if self._update(held.id, envelope=envelope, **columns):
            self.held_for.set(held.id, rcpts)

    def _deleting(self, write: Callable[[bool], Deleted], undoable: bool) -> Deleted:
        """On a full disk, room matters more than an undo."""
        if undoable:
            with suppress(DiskFullError), self._db.transaction():
                return write(True)
        return self._db.write_even_if_full(lambda: write(False))

    def _delete_whole(self, messages: list[Held], user: str, may_keep: bool) -> None:
        if may_keep:
            for held in messages:
                self._set_rcpts(held, (), deleted=time.time())
        else:
            self._remove(messages)
        self._history.note([held.id for held in messages], "deleted", user)

    def _erase_deleted(self, before: float) -> bool:
        """Erase some of the messages that are only kept for an undo. Tell whether any were due."""
        query = f"SELECT {_COLUMNS} FROM messages WHERE deleted > 0 AND deleted <= ? LIMIT ?"
        if not self._db.query(query, before, 1):
            return False
        self._db.write_even_if_full(
            lambda: self._remove([_held(row) for row in self._db.query(query, before, _AT_ONCE)])
        )
        return True

    def _get_unclaimed(self, message_id: str) -> Held:
        held = self.get(message_id)
        if self._db.query(
            "SELECT 1 FROM messages WHERE id = ? AND claimed_until > ?", held.id, time.time()
        ):
            raise HeldError(held.id, "is being released already")
        return held

    def _remove(self, messages: list[Held]) -> None:
        for held in messages:
            if self._db.run("DELETE FROM messages WHERE id = ?", held.id):
                self._db.run("DELETE FROM chunks WHERE id = ?", held.id)
                self._db.run("DELETE FROM held_for WHERE id = ?", held.id)
                self._db.run("UPDATE state SET held_bytes = held_bytes - ?", held.size)


def _held(row: Row) -> Held:
    *plain, forwarded, refusal, envelope, unconfirmed = row
    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(envelope).items()}
    last = Envelope(**fields), tuple(json.loads(unconfirmed))  # type: ignore[arg-type]
    return Held._make([*plain, bool(forwarded), refusal, *last])
