"""Messages that were held back, whole, with their envelopes."""

import json
import os
import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filterd.errors import InputError, NotFoundError, UnavailableError
from filterd.mail.envelope import Envelope, address_of
from filterd.mail.excerpt import Excerpt
from filterd.mail.identity import content_identity
from filterd.mail.scan import Data
from filterd.mail.text import printable
from filterd.period import timestamp
from filterd.store.database import Database, Row, marks
from filterd.store.events import Events
from filterd.store.files import open_private
from filterd.store.history import History

_CHUNK = 1024 * 1024
# How long a release locks a message. After a crash, the lock ends by this timeout.
CLAIM_SECONDS = 600
_COLUMNS = "id, received, size, indicator, verdict, subject, refusal, envelope, unconfirmed"
_INSERTED = (
    "id, received, size, indicator, verdict, subject, search,"
    " identity, refusal, claimed_until, envelope, unconfirmed"
)
_MARKER = "releasing"
_CONSOLE = "the console"  # who acts, if no user of a command does
_UNFINISHED = "outcome unknown: the release is under way, or was cut short"


class NoSuchMessageError(NotFoundError):
    def __init__(self, message_id: str) -> None:
        super().__init__(f"no message {message_id} is held; it may have been released or deleted")


class Held(NamedTuple):
    id: str
    received: float
    size: int
    indicator: float
    verdict: str
    subject: str
    refusal: str  # why the last release did not succeed
    envelope: Envelope  # with the recipients that have not had it yet
    unconfirmed: tuple[str, ...] = ()  # those of its RCPT arguments that may have had it after all

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.id,
            "received": timestamp(self.received),
            "client": printable(self.envelope.client),
            "sender": printable(self.envelope.sender),
            "recipients": [printable(address) for address in self.envelope.recipients],
            "subject": self.subject,
            "size": self.size,
            "indicator": self.indicator,
            "verdict": self.verdict,
            "refusal": self.refusal,
        }


class Delivery(NamedTuple):
    """How a release ended, by RCPT argument."""

    delivered: list[str]
    unconfirmed: list[str]  # the next hop was sent the whole message, and did not reply
    refusals: list[str]

    def log_fields(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield the name and fields of each event that the log should show."""
        for name, rcpts in (("released", self.delivered), ("release-unknown", self.unconfirmed)):
            if rcpts:
                yield name, {"recipients": ",".join(addresses(rcpts))}


def addresses(rcpts: Collection[str]) -> list[str]:
    return [printable(address_of(rcpt)) for rcpt in rcpts]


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
        self.capacity = capacity

    def add(
        self,
        message_id: str,
        envelope: Envelope,
        data: Data,
        excerpt: Excerpt,
        indicator: float,
        verdict: str,
    ) -> None:
        """Return only once the message is on disk."""
        subject = printable(excerpt.subject.decode())
        author = excerpt.field("from")
        search = printable(" ".join([envelope.sender, author, *envelope.recipients, subject]))
        row = (
            *(message_id, time.time(), len(data), indicator, verdict, subject, search.casefold()),
            *("", "", 0, json.dumps(envelope._asdict()), "[]"),
        )
        with self._db.transaction():
            if not self._db.run(
                "UPDATE state SET held_bytes = held_bytes + ? WHERE held_bytes + ? <= ?",
                *(len(data), len(data), self.capacity),
            ):
                raise UnavailableError(
                    "the quarantine is full; delete messages or raise quarantine.max_megabytes"
                )
            self._db.run(f"INSERT INTO messages ({_INSERTED}) VALUES ({marks(row)})", *row)
            # One statement for each chunk, because the timeout applies to each statement.
            for number, start in enumerate(range(0, len(data), _CHUNK)):
                chunk = data[start : start + _CHUNK]
                self._db.run("INSERT INTO chunks VALUES (?, ?, ?)", message_id, number, chunk)

    def get(self, message_id: str) -> Held:
        rows = self._db.query(
            f"SELECT {_COLUMNS} FROM messages WHERE id = ?", printable(message_id)
        )
        if not rows:
            raise NoSuchMessageError(message_id)
        return _held(rows[0])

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
        """Return, newest first, the messages with every word in sender, recipients or subject."""
        condition, patterns = _matching(words)
        rows = self._db.query(
            f"SELECT {_COLUMNS} FROM messages {condition} ORDER BY received DESC LIMIT ? OFFSET ?",
            *(*patterns, limit, offset),
        )
        return [_held(row) for row in rows]

    def count(self, words: str = "") -> int:
        condition, patterns = _matching(words)
        found: int = self._db.query(f"SELECT count(*) FROM messages {condition}", *patterns)[0][0]
        return found

    def size(self) -> int:
        held_bytes: int = self._db.query("SELECT held_bytes FROM state")[0][0]
        return held_bytes

    def delete(self, message_id: str, user: str | None = None) -> None:
        """`user` is who runs a command, which leaves an event for the daemon's log."""

        def write() -> None:
            held = self._get_unclaimed(message_id)
            self._remove([held])
            self._history.note([held.id], "deleted", user or _CONSOLE)
            if user:
                self.events.add("deleted", id=held.id, user=user)

        self._db.write_even_if_full(write)

    def expire(self, before: float) -> Iterator[Held]:
        """Delete the messages that came before this time, and yield each."""
        query = f"SELECT {_COLUMNS} FROM messages WHERE received < ? AND claimed_until < ?"

        def write() -> list[Held]:
            rows = self._db.query(f"{query} LIMIT 200", before, time.time())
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
            if not set(rcpts) <= set(held.envelope.rcpts):
                raise InputError(f"message {held.id} has just been released to some recipients")
            if not force and (unknown := [rcpt for rcpt in rcpts if rcpt in held.unconfirmed]):
                raise InputError(
                    f"message {held.id} may have reached {', '.join(addresses(unknown))} already;"
                    " see the next hop's log, and then delete it or run"
                    f" `filterd quarantine release --force {held.id}`"
                )
            self._db.run(
                "UPDATE messages SET claimed_until = ?, refusal = ?, identity = ?, unconfirmed = ?"
                " WHERE id = ?",
                *(time.time() + CLAIM_SECONDS, _UNFINISHED, identity),
                *(json.dumps(sorted({*held.unconfirmed, *rcpts})), held.id),
            )
            return held

        return self._db.write_even_if_full(write)

    def settle(self, held: Held, delivery: Delivery, user: str | None = None) -> None:
        """End a release; the message stays for any who have not had it. `user` as in `delete`."""
        remaining = tuple(rcpt for rcpt in held.envelope.rcpts if rcpt not in delivery.delivered)
        unconfirmed = sorted({*held.unconfirmed, *delivery.unconfirmed}.intersection(remaining))

        def write() -> None:
            if remaining:
                self._db.run(
                    "UPDATE messages SET claimed_until = 0, refusal = ?, envelope = ?,"
                    " unconfirmed = ? WHERE id = ?",
                    printable("; ".join(delivery.refusals)),
                    json.dumps(held.envelope._replace(rcpts=remaining)._asdict()),
                    *(json.dumps(unconfirmed), held.id),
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

    def _get_unclaimed(self, message_id: str) -> Held:
        held = self.get(message_id)
        if self._db.query(
            "SELECT 1 FROM messages WHERE id = ? AND claimed_until > ?", held.id, time.time()
        ):
            raise InputError(f"message {held.id} is being released already")
        return held

    def _remove(self, messages: list[Held]) -> None:
        for held in messages:
            if self._db.run("DELETE FROM messages WHERE id = ?", held.id):
                self._db.run("DELETE FROM chunks WHERE id = ?", held.id)
                self._db.run("UPDATE state SET held_bytes = held_bytes - ?", held.size)


def _held(row: Row) -> Held:
    *plain, envelope, unconfirmed = row
    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(envelope).items()}
    return Held._make([*plain, Envelope(**fields), tuple(json.loads(unconfirmed))])  # type: ignore[arg-type]


def _matching(words: str) -> tuple[str, list[str]]:
    escapes = str.maketrans({"!": "!!", "%": "!%", "_": "!_"})
    patterns = [f"%{printable(w).casefold().translate(escapes)}%" for w in words.split()[:10]]
    condition = " AND ".join(["search LIKE ? ESCAPE '!'"] * len(patterns))
    return f"WHERE {condition}" if patterns else "", patterns
