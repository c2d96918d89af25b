"""Messages that were held back, whole, with their envelopes."""

import json
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filterd.mail.envelope import Envelope
from filterd.mail.excerpt import Excerpt
from filterd.mail.identity import content_identity
from filterd.mail.scan import Data
from filterd.mail.text import printable
from filterd.store.database import Database, DiskFullError
from filterd.store.events import Events
from filterd.store.held import Delivery, Held, HeldError, NoSuchMessageError, addresses
from filterd.store.held_rows import HeldRows, QuarantineFullError
from filterd.store.held_search import search_columns, search_condition
from filterd.store.history import History
from filterd.store.markers import Markers

_AT_ONCE = 200  # messages in a transaction
# How long a release locks a message. After a crash, the lock ends by this timeout.
CLAIM_SECONDS = 600
UNDO_SECONDS = 600
_CONSOLE = "the console"  # who acts, if no user does
_UNFINISHED = "outcome unknown: the release is under way, or was cut short"


class Deletion(NamedTuple):
    rcpts: tuple[str, ...]  # the RCPT arguments for which a message was deleted
    is_kept: bool  # whether `restore` can bring it back


Deleted = dict[str, Deletion]  # by the message's id


def new_id() -> str:
    return os.urandom(6).hex()


class Quarantine:
    def __init__(
        self, database: Database, capacity: int, state_dir: Path, history: History
    ) -> None:
        self._db = database
        self._history = history
        self._rows = HeldRows(database)
        self._announced = Markers(state_dir / "releasing")
        self.events = Events(database)
        self.held_for, self.chunks = self._rows.held_for, self._rows.chunks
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
        columns = search_columns(
            envelope, data, excerpt.subject.decode(), self.searched_body(data)
        ) | {
            "received": time.time(),
            "indicator": indicator,
            "verdict": verdict,
            "forwarded": int(is_forwarded),
            "identity": "",
            "refusal": "",
            "claimed_until": 0,
        }
        while True:
            try:
                with self._db.transaction():
                    return self._rows.insert(message_id, envelope, data, self.capacity, **columns)
            except (QuarantineFullError, DiskFullError):
                if not self._erase_deleted(time.time()):  # new mail comes before an undo
                    raise

    def reindex(self) -> bool:
        """Describe anew some of the messages that format 1 stored. Tell whether any were left."""
        rows = {}
        for held in self._rows.where("lesson_identity = '' AND deleted + 0 = 0 LIMIT ?", _AT_ONCE):
            with suppress(NoSuchMessageError):
                data = self.content(held)
                rows[held.id] = search_columns(
                    held.envelope, data, held.subject, self.searched_body(data)
                )
        if rows:
            with self._db.transaction():
                for held in self.get_all(list(rows)):  # as they are now
                    self._rows.set_rcpts(held, held.envelope.rcpts, **rows[held.id])
        return bool(rows)

    def get(self, message_id: str) -> Held:
        if not (found := self.get_all([message_id])):
            raise NoSuchMessageError(message_id)
        return found[0]

    def get_all(self, ids: Sequence[str]) -> list[Held]:
        """Return those of these messages that are held, in the same order."""
        found = {held.id: held for held in self._rows.among(ids, "deleted + 0 = 0")}
        return [found[message_id] for message_id in ids if message_id in found]

    def content(self, held: Held) -> bytes:
        return b"".join(self.chunks(held))

    def search(self, words: str = "", limit: int = 2**31 - 1, offset: int = 0) -> list[Held]:
        """Return, newest first, the messages that match. `held_search` has the syntax."""
        condition, patterns = search_condition(words)
        order = "ORDER BY received DESC LIMIT ? OFFSET ?"
        return self._rows.where(f"{condition} {order}", *patterns, limit, offset)

    def count(self, words: str = "") -> int:
        condition, patterns = search_condition(words)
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
                self._rows.set_rcpts(held, remaining)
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
        condition, patterns = search_condition(words)
        query = f"SELECT id FROM messages WHERE {condition} AND received <= ?"
        left = [message_id for (message_id,) in self._db.query(query, *patterns, until)]

        def write(may_keep: bool) -> Deleted:
            is_free = "deleted + 0 = 0 AND claimed_until + 0 < ?"
            messages = self._rows.among(left[-_AT_ONCE:], is_free, time.time())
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
            with self._db.transaction():
                found = self._rows.among(page, "claimed_until + 0 < ?", time.time())
                for held in found:
                    rcpts = (*held.envelope.rcpts, *deleted[held.id].rcpts)
                    self._rows.set_rcpts(held, rcpts, deleted=0)
                    if user:
                        self.events.add("restored", id=held.id, user=user)
                self._history.note([held.id for held in found], "restored", user or _CONSOLE)
            restored += [held.id for held in found]
        return restored

    def expire(self, before: float) -> Iterator[Held]:
        """Delete the messages that came before this time, and yield each."""
        while self._erase_deleted(time.time() - UNDO_SECONDS):
            pass
        self._announced.expire(CLAIM_SECONDS)
        is_due = "deleted = 0 AND received < ? AND claimed_until < ? LIMIT ?"

        def write() -> list[Held]:
            expired = self._rows.where(is_due, before, time.time(), _AT_ONCE)
            self._rows.remove(expired)
            self._history.note([held.id for held in expired], "expired")
            return expired

        while self._rows.where(is_due, before, time.time(), 1):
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
            self._rows.update(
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
                self._rows.set_rcpts(
                    held,
                    remaining,
                    claimed_until=0,
                    refusal=printable("; ".join(delivery.refusals)),
                    unconfirmed=json.dumps(unconfirmed),
                )
            else:
                self._rows.remove([held])
            for name, fields in delivery.log_fields():
                self._history.note([held.id], name, user or _CONSOLE, f"to {fields['recipients']}")
                if user:
                    self.events.add(name, id=held.id, **fields, user=user)

        self._db.write_even_if_full(write)

    @contextmanager
    def announcing_release(self, held: Held, identity: str) -> Iterator[None]:
        """Keep a marker, for `is_release_announced`."""
        with ExitStack() as stack:
            with suppress(OSError):  # without it, the message may merely arrive tagged
                stack.enter_context(self._announced.keeping(f"{identity}-{held.id}"))
            yield

    def is_release_announced(self, data: Data) -> bool:
        """Tell, without the database, whether this host may be releasing such a message."""
        names = self._announced.names()
        return bool(names) and content_identity(data) in " ".join(names)

    def is_being_released(self, envelope: Envelope, data: Data) -> bool:
        """Tell whether this is a message that is being released, and meets the filter again.

        Nothing in the message says so, so there is nothing to forge, and the pass ends with the
        release.
        """
        claimed = self._rows.where(
            "claimed_until > ? AND identity = ?", time.time(), content_identity(data)
        )
        return any(
            held.envelope.sender == envelope.sender
            and set(envelope.recipients) <= set(held.envelope.recipients)
            for held in claimed
        )

    def _deleting(self, write: Callable[[bool], Deleted], undoable: bool) -> Deleted:
        """On a full disk, room matters more than an undo."""
        if undoable:
            with suppress(DiskFullError), self._db.transaction():
                return write(True)
        return self._db.write_even_if_full(lambda: write(False))

    def _delete_whole(self, messages: list[Held], user: str, may_keep: bool) -> None:
        if may_keep:
            for held in messages:
                self._rows.set_rcpts(held, (), deleted=time.time())
        else:
            self._rows.remove(messages)
        self._history.note([held.id for held in messages], "deleted", user)

    def _erase_deleted(self, before: float) -> bool:
        """Erase some of the messages that are only kept for an undo. Tell whether any were due."""
        is_due = "deleted > 0 AND deleted <= ? LIMIT ?"
        if not self._rows.where(is_due, before, 1):
            return False
        self._db.write_even_if_full(
            lambda: self._rows.remove(self._rows.where(is_due, before, _AT_ONCE))
        )
        return True

    def _get_unclaimed(self, message_id: str) -> Held:
        held = self.get(message_id)
        if self._db.query(
            "SELECT 1 FROM messages WHERE id = ? AND claimed_until > ?", held.id, time.time()
        ):
            raise HeldError(held.id, "is being released already")
        return held
