"""Backups. One is a SQLite file with the store's own tables, whichever engine it came from."""

import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from filterd.errors import InputError
from filterd.store.database import Database, marks, new_epoch
from filterd.store.engines import Sqlite
from filterd.store.schema import TABLES

_SQLITE_MAGIC = b"SQLite format 3\0"


def write_backup(database: Database, path: Path) -> None:
    """Copy one consistent state, while the daemon goes on writing."""
    if Path(database.engine.name).resolve() == path.resolve() or path.is_dir():
        raise InputError(
            f"{path} is {'a folder' if path.is_dir() else 'the database itself'}; name a new file"
        )
    if path.exists() and not _is_sqlite(path):
        raise InputError(f"{path} exists and is not a backup; name a new file")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f"{path.name}.part-") as folder:
        draft = Path(folder, "backup")
        with closing(Database(Sqlite(draft))) as copy:
            with database.transaction(write=False), copy.transaction():
                _copy(database, copy)
            copy.run("PRAGMA journal_mode = DELETE")  # one file, synced
        os.replace(draft, path)


def restore_backup(path: Path, database: Database, *, replace: bool) -> None:
    """Load a backup of any format so far, wholly or not at all."""
    if not _is_sqlite(path):
        raise InputError(f"{path} is not a filterd backup")
    # Opening an older format migrates it, so work on a copy.
    with tempfile.TemporaryDirectory() as folder:
        engine = Sqlite(Path(shutil.copyfile(path, Path(folder, "backup"))))
        engine.name = str(path)
        _check(engine)
        with closing(Database(engine)) as backup, database.transaction():
            in_use = any(
                database.query(f"SELECT 1 FROM {t} LIMIT 1") for t in TABLES if t != "tallies"
            )
            if in_use and not replace:
                raise InputError(
                    f"{database.engine.name} already holds lessons or mail;"
                    " add --replace to put the backup in their place"
                )
            for table in TABLES:
                database.run(f"DELETE FROM {table}")
            _copy(backup, database)


def _is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def _check(engine: Sqlite) -> None:
    try:
        with closing(engine.connect(1)) as connection:
            is_whole = connection.execute("PRAGMA quick_check").fetchone() == ("ok",)
            is_ours = connection.execute(engine.has_state).fetchone()[0]
    except engine.errors:
        is_whole = is_ours = False
    if not is_whole or not is_ours:
        raise InputError(
            f"{engine.name} is {'not a filterd backup' if is_whole else 'damaged or cut short'}"
        )


def _copy(source: Database, target: Database) -> None:
    for table, key in TABLES.items():
        # Page by key, so that a large quarantine is never in memory at once.
        columns, size = ", ".join(key), 16 if table == "chunks" else 1000
        rows = source.query(f"SELECT * FROM {table} ORDER BY {columns} LIMIT {size}")
        while rows:
            target.run_many(f"INSERT INTO {table} VALUES ({marks(rows[0])})", rows)
            rows = source.query(
                f"SELECT * FROM {table} WHERE ({columns}) > ({marks(key)})"
                f" ORDER BY {columns} LIMIT {size}",
                *rows[-1][: len(key)],
            )
    last_seq, held_bytes = source.query("SELECT last_seq, held_bytes FROM state")[0]
    target.run(
        "UPDATE state SET epoch = ?, last_seq = ?, held_bytes = ?",
        new_epoch(),
        last_seq,
        held_bytes,
    )
    target.run("UPDATE messages SET claimed_until = 0 WHERE claimed_until > 0")
