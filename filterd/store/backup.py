"""Backups. One is a SQLite file with the store's own tables, whichever engine it came from."""

import glob
import os
import secrets
import shutil
import sqlite3
import tempfile
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path

from filterd.errors import InputError, UnavailableError
from filterd.store.database import Database, marks, new_epoch
from filterd.store.engines import Sqlite, connect_sqlite
from filterd.store.schema import HISTORY_TABLES, TABLES

_SQLITE_MAGIC = b"SQLite format 3\0"
_QUARANTINE = ("messages", "chunks", "held_for")  # all have the message's id first
_FROM_TRAFFIC = ("tallies", "correspondents")  # a new daemon fills these by itself
# Present rows stay, so that a restore neither breaks the links in digests nor revives revoked ones.
_MERGED = (*HISTORY_TABLES, "digests", "digest_keys")
_PIECE = 8 * 1024 * 1024


class _Scratch(Sqlite):
    """An open database whose file has no name, so that no kill can leave private mail behind."""

    def __init__(self, connection: sqlite3.Connection, name: Path) -> None:
        super().__init__(None)
        self._connection = connection
        self.name = str(name)

    def connect(self, timeout: float) -> sqlite3.Connection:
        return self._connection


def write_backup(database: Database, path: Path) -> None:
    """Copy one consistent state, while the daemon goes on writing."""
    if Path(database.engine.name).resolve() == path.resolve() or path.is_dir():
        raise InputError(
            f"{path} is {'a folder' if path.is_dir() else 'the database itself'}; name a new file"
        )
    if path.exists() and not _is_sqlite(path):
        raise InputError(f"{path} exists and is not a backup; name a new file")
    _remove_leftovers(path)
    # SQLite opens only a file with a name, so the name goes while the file is still empty.
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.part-")
    with open(descriptor, "rb"):
        try:
            connection = connect_sqlite(name)
            connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        finally:
            Path(name).unlink(missing_ok=True)
        with (
            closing(Database(_Scratch(connection, path))) as copy,
            copy.transaction(),
            database.transaction(write=False),
        ):
            _copy(database, copy)
        _move_into_place(descriptor, path)


def restore_backup(path: Path, database: Database, *, replace: bool) -> int:
    """Load a backup of any format so far, wholly or not at all.

    The history, the state of digests and the mail that is held now stay as they are.
    Return how much is held.
    """
    with closing(_open_copy(path)) as backup, database.transaction(), database.long_work():
        # Mail that is only kept for an undo must not pass for held, or its backup would be skipped.
        for table in reversed(_QUARANTINE):
            database.run(
                f"DELETE FROM {table} WHERE id IN (SELECT id FROM messages WHERE deleted > 0)"
            )
        replaced = [table for table in TABLES if table not in _MERGED]
        in_use = any(
            database.query(f"SELECT 1 FROM {t} LIMIT 1") for t in replaced if t not in _FROM_TRAFFIC
        )
        if in_use and not replace:
            raise InputError(
                f"{database.engine.name} already holds lessons or mail; add --replace to put the"
                " backup's lessons in place of those. Quarantined mail is kept"
            )
        for table in replaced:
            if table not in _QUARANTINE:
                database.run(f"DELETE FROM {table}")
        held = {message_id for (message_id,) in database.query("SELECT id FROM messages")}
        _copy(backup, database, held)
    return len(held)


def _is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def _open_copy(path: Path) -> Database:
    """Opening an older format migrates it, so work on a copy."""
    if not _is_sqlite(path):
        raise InputError(f"{path} is not a filterd backup")
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as original:
        _check(original, path)
        connection = connect_sqlite("")
        try:
            original.backup(connection)
        except sqlite3.Error as error:
            raise UnavailableError(
                f"cannot copy {path}: {error}; set TMPDIR to a folder with room for it"
            ) from None
    copy = Database(_Scratch(connection, path))
    copy.run("UPDATE messages SET claimed_until = 0 WHERE claimed_until > 0")
    return copy


def _check(connection: sqlite3.Connection, path: Path) -> None:
    try:
        is_whole = connection.execute("PRAGMA quick_check").fetchone() == ("ok",)
        is_ours = connection.execute(Sqlite.has_state).fetchone()[0]
    except sqlite3.Error:
        is_whole = is_ours = False
    if not is_whole or not is_ours:
        raise InputError(
            f"{path} is {'not a filterd backup' if is_whole else 'damaged or cut short'}"
        )


def _copy(source: Database, target: Database, skipped_messages: Collection[str] = ()) -> None:
    for table, key in TABLES.items():
        # Page by key, so that a large quarantine is never in memory at once.
        columns, size = ", ".join(key), 16 if table == "chunks" else 1000
        skipped = skipped_messages if table in _QUARANTINE else ()
        rows = source.query(f"SELECT * FROM {table} ORDER BY {columns} LIMIT {size}")
        while rows:
            wanted = [row for row in rows if row[0] not in skipped]
            if table in _MERGED:
                target.insert_new(table, wanted)
            else:
                target.run_many(f"INSERT INTO {table} VALUES ({marks(rows[0])})", wanted)
            rows = source.query(
                f"SELECT * FROM {table} WHERE ({columns}) > ({marks(key)})"
                f" ORDER BY {columns} LIMIT {size}",
                *rows[-1][: len(key)],
            )
    target.run(
        "UPDATE state SET epoch = ?, last_seq = ?,"
        " held_bytes = (SELECT coalesce(sum(size), 0) FROM messages)",
        *(new_epoch(), source.query("SELECT last_seq FROM state")[0][0]),
    )


def _move_into_place(source: int, path: Path) -> None:
    """A file that has lost its name cannot get one again, but one made with O_TMPFILE can."""
    draft = path.with_name(f"{path.name}.part-{secrets.token_hex(4)}")
    try:
        target = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except (OSError, AttributeError):  # NFS has no such files, nor have systems other than Linux
        target = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
    try:
        with open(target, "wb") as file:
            # From the end, cutting the source short, so that the disk need not hold both.
            for start in reversed(range(0, os.fstat(source).st_size, _PIECE)):
                file.seek(start)
                file.write(os.pread(source, _PIECE, start))
                os.ftruncate(source, start)
            file.flush()
            os.fsync(target)
            if not os.fstat(target).st_nlink:
                # Any src_dir_fd makes Python call linkat, which alone follows the link in /proc.
                os.link(f"/proc/self/fd/{target}", draft, src_dir_fd=target)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _remove_leftovers(path: Path) -> None:
    """Remove the drafts of backups that were killed while theirs had a name."""
    for draft in path.parent.glob(f"{glob.escape(path.name)}.part-{'?' * 8}"):
        with suppress(OSError):
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
