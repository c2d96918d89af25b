"""What users' reports have settled. `checks/settlements.py` says what the rows mean.

The database shares them between hosts. Each host has their hashes in a file, which its workers
read, so that no message waits for the database.
"""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from filterd.checks.addresses import hash_of
from filterd.checks.settlements import Settlement, hashes_of, mailbox_name
from filterd.store.database import Database, marks
from filterd.store.files import make_folder, replacing
from filterd.store.lesson_search import AT_ONCE, Selection

KEPT_FOR_A_USER = 1000

_VERSION_SIZE = 64
_ADD = "INSERT INTO settlements VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (reporter, identity) DO "
_REPLACE = (
    "UPDATE SET party = excluded.party, kind = excluded.kind, author = excluded.author,"
    " taught = excluded.taught"
)


class SettlementRows:
    """One for each report, so that undoing a report brings back what held before it."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, reports: Sequence[tuple[str, str, Settlement, bool]]) -> None:
        """Call in a transaction, with the user, the identity, and whether to replace a row."""
        if not reports:
            return
        now = time.time()
        for number, (user, identity, settlement, replaces) in enumerate(reports):
            row = user, identity, *settlement, now + number * 1e-6, mailbox_name(user)
            self._db.run(_ADD + (_REPLACE if replaces else "NOTHING"), *row)
        users = {report[0] for report in reports}
        for user in users:
            self._db.run(
                "DELETE FROM settlements WHERE reporter = ? AND taught <= (SELECT taught"
                " FROM settlements WHERE reporter = ? ORDER BY taught DESC LIMIT 1 OFFSET ?)",
                *(user, user, KEPT_FOR_A_USER),
            )
        self._rehash(set(map(mailbox_name, users)))

    def remove(self, selection: Selection) -> int:
        """Call in a transaction, while the selected lessons still exist."""
        where, values = selection.where()
        if selection.only_waiting:  # a dropped report still counts for its own user
            return 0
        if selection.ids is not None:
            where = (
                f"(reporter, identity) IN (SELECT reporter, identity FROM lessons WHERE {where})"
            )
        return self._delete(where, *values)

    def remove_on(self, identities: Sequence[str]) -> None:
        """Call in a transaction."""
        for start in range(0, len(identities), AT_ONCE):
            page = identities[start : start + AT_ONCE]
            self._delete(f"identity IN ({marks(page)})", *page)

    def exists(self, selection: Selection) -> bool:
        """The selection must name no ids or states."""
        where, values = selection.where()
        return bool(self._db.query(f"SELECT 1 FROM settlements WHERE {where} LIMIT 1", *values))

    def is_junked_by_another(self, party: str, user: str) -> bool:
        query = "SELECT 1 FROM settlements WHERE party = ? AND reporter != ? AND kind != 'rescued'"
        return bool(self._db.query(f"{query} LIMIT 1", party, user))

    def version(self) -> str:
        """Differs after any change. A restore changes the epoch."""
        return "{} {}".format(*self._db.query("SELECT epoch, settled FROM state")[0])

    def hashes(self) -> dict[int, bytes]:
        return dict(self._db.query("SELECT mailbox_hash, hashes FROM settlement_hashes"))

    def _delete(self, where: str, *values: object) -> int:
        rows = self._db.query(f"SELECT mailbox FROM settlements WHERE {where}", *values)
        if rows:
            self._db.run(f"DELETE FROM settlements WHERE {where}", *values)
            self._rehash({mailbox for (mailbox,) in rows})
        return len(rows)

    def _rehash(self, mailboxes: set[str]) -> None:
        """Hashes are stored by mailbox, so that one user's report leaves the others' alone."""
        query = "SELECT party, kind, author FROM settlements WHERE mailbox = ? ORDER BY taught"
        for mailbox in mailboxes:
            key = hash_of(mailbox)
            self._db.run("DELETE FROM settlement_hashes WHERE mailbox_hash = ?", key)
            if rows := self._db.query(query, mailbox):
                hashes = hashes_of(mailbox, map(Settlement._make, rows))
                self._db.run("INSERT INTO settlement_hashes VALUES (?, ?)", key, hashes)
        self._db.run("UPDATE state SET settled = settled + 1")


class SettlementFile:
    """The version of the rows and the size of the rest, and then the hashes in MessagePack."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "settlements"
        self._name = str(self._path)
        self._read: tuple[object, dict[int, bytes]] = None, {}

    def current(self) -> dict[int, bytes]:
        """Costs one `stat` unless the file has been replaced."""
        if not self._read[1] and not os.access(self._name, os.F_OK):  # cheaper than an exception
            return {}
        try:
            status = os.stat(self._name)
            if (stamp := (status.st_ino, status.st_mtime_ns)) != self._read[0]:
                self._read = stamp, msgspec.msgpack.decode(self._path.read_bytes()[_VERSION_SIZE:])
        except (FileNotFoundError, msgspec.DecodeError):  # the daemon writes it again in a second
            self._read = None, {}
        return self._read[1]

    def has(self, version: str) -> bool:
        try:
            with self._path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size - _VERSION_SIZE
                return file.read(_VERSION_SIZE) == _heading(version, size)
        except FileNotFoundError:
            return False

    def write(self, version: str, hashes: dict[int, bytes]) -> None:
        if not hashes:
            self._path.unlink(missing_ok=True)
            return
        packed = msgspec.msgpack.encode(hashes)
        make_folder(self._path.parent)
        with replacing(self._path) as file:
            file.write(_heading(version, len(packed)) + packed)


def _heading(version: str, size: int) -> bytes:
    return f"{version} {size}".encode().ljust(_VERSION_SIZE)
