"""What differs between SQLite and PostgreSQL."""

import os
import re
import sqlite3
import threading
import time
from pathlib import Path
from typing import Any, Protocol

from filterd.errors import MissingExtraError, SettingsError
from filterd.store.files import open_private


class Engine(Protocol):
    name: str  # safe to show
    errors: tuple[type[Exception], ...]
    blob: str
    placeholder: str
    begin_write: tuple[str, ...]  # excludes every other writer until the commit
    begin_snapshot: tuple[str, ...]
    has_state: str
    erase_deleted: str

    def connect(self, patience: float) -> Any:
        """Return a DB-API connection in autocommit mode that waits so long for a lock."""

    def describe(self, error: Exception) -> str: ...


class Sqlite:
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
    blob = "BLOB"
    placeholder = "?"
    begin_write: tuple[str, ...] = ("BEGIN IMMEDIATE",)
    begin_snapshot: tuple[str, ...] = ("BEGIN",)
    has_state = "SELECT count(*) FROM sqlite_master WHERE name = 'state'"
    erase_deleted = "PRAGMA wal_checkpoint(TRUNCATE)"
    _creating = threading.Lock()

    def __init__(self, path: Path | None) -> None:
        """Without a path, the database lasts as long as its connection."""
        self._path = path
        self.name = str(path or "a temporary database")

    def connect(self, patience: float) -> sqlite3.Connection:
        # Closing any descriptor of a file drops this process's locks on it, SQLite's included.
        with self._creating:
            if self._path and not self._path.exists():
                os.close(open_private(self._path))
        connection = sqlite3.connect(self._path or "", timeout=patience, isolation_level=None)
        deadline = time.monotonic() + patience
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                # SQLite does not wait when two processes both switch a new file to WAL.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
            " PRAGMA journal_size_limit = 16777216"
        )
        return connection

    def describe(self, error: Exception) -> str:
        return getattr(error, "strerror", None) or str(error)


class Postgres:
    blob = "BYTEA"
    placeholder = "%s"
    # An advisory lock works before there are tables too. The number is "filterd" in ASCII.
    begin_write: tuple[str, ...] = ("BEGIN", "SELECT pg_advisory_xact_lock(28826349236089444)")
    begin_snapshot: tuple[str, ...] = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",)
    has_state = (
        "SELECT count(*) FROM pg_tables WHERE tablename = 'state' AND schemaname = current_schema()"
    )
    erase_deleted = "VACUUM excerpts"

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError as error:
            raise MissingExtraError("database.url", "postgres") from error
        self.errors: tuple[type[Exception], ...] = (psycopg.Error,)
        self._url = url
        try:
            self._options = psycopg.conninfo.conninfo_to_dict(url)
            # An unescaped @ or / would turn part of the password into a host, port or name.
            if re.search("@.*@|/.*@", url.partition("://")[2].partition("?")[0]):
                raise psycopg.ProgrammingError
        except psycopg.ProgrammingError:
            raise SettingsError(
                "database.url: not a valid PostgreSQL URL; write @, / and % in a password"
                " as %40, %2F and %25"
            ) from None
        host, database = (self._options.get(key, "") for key in ("host", "dbname"))
        self.name = f"PostgreSQL {host}/{database}"

    def connect(self, patience: float) -> Any:
        import psycopg

        # Without these, a server that vanishes is waited for as long as TCP likes.
        limits = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "keepalives_idle": 10}
        options: dict[str, Any] = {k: v for k, v in limits.items() if k not in self._options}
        connection = psycopg.connect(self._url, autocommit=True, **options)
        connection.execute(
            f"SET lock_timeout = {int(patience * 1000)};"
            " SET idle_in_transaction_session_timeout = '60s'"
        )
        return connection

    def describe(self, error: Exception) -> str:
        text = " ".join(str(error).split())
        password = str(self._options.get("password", ""))
        return text.replace(password, "***") if password else text
