"""What differs between SQLite and PostgreSQL."""

import os
import re
import socket
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Protocol

from filterd.errors import MissingExtraError, SettingsError
from filterd.store.files import open_private
from filterd.store.reserve import Reserve

_SQLITE_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
_LONGEST_SQLITE_WAIT = 60  # a checkpoint that waits for readers keeps writers out
_CANCEL_SECONDS = 0.5
NO_ANSWER = "no answer in time; it is locked or stalled"
# The server ends a transaction whose client has gone silent. LOCAL, because behind PgBouncer a
# session's settings would pass to other clients.
_IDLE_LIMIT = "SET LOCAL idle_in_transaction_session_timeout = '60s'"


class Engine(Protocol):
    name: str  # safe to show
    dialect: str
    errors: tuple[type[Exception], ...]
    blob: str
    placeholder: str
    begin_write: tuple[str, ...]  # excludes every other writer until the commit
    begin_snapshot: tuple[str, ...]
    has_state: str
    erase_deleted: str
    reserve: Reserve | None  # where the database is a file of ours

    def connect(self, timeout: float) -> Any:
        """Return a DB-API connection in autocommit mode."""

    def time_limit(self, connection: Any, timeout: float) -> AbstractContextManager[None]:
        """Make a statement raise one of `errors` if it is kept waiting for so many seconds."""

    def is_disk_full(self, error: Exception) -> bool: ...

    def describe(self, error: Exception) -> str: ...


class SqliteConnection(sqlite3.Connection):
    timeout = 0.0  # the last that `time_limit` set


def connect_sqlite(path: Path | str, timeout: float = 5) -> SqliteConnection:
    return sqlite3.connect(path, timeout=timeout, isolation_level=None, factory=SqliteConnection)


class Sqlite:
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
    dialect = "sqlite"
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
        self.reserve = Reserve(path.with_name("reserve")) if path else None

    def connect(self, timeout: float) -> sqlite3.Connection:
        # Closing any descriptor of a file drops this process's locks on it, SQLite's included.
        with self._creating:
            if self._path and not self._path.exists():
                os.close(open_private(self._path))
        connection = connect_sqlite(self._path or "", timeout)
        deadline = time.monotonic() + timeout
        while True:
            try:
                if not connection.execute("PRAGMA page_count").fetchone()[0]:
                    # Lets the file shrink. Only a new one can be given that.
                    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                # Even a reader needs room, for the index of the write-ahead log.
                if self.is_disk_full(error) and self.reserve and self.reserve.spend():
                    continue
                # SQLite does not wait when two processes both switch a new file to WAL.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
            " PRAGMA journal_size_limit = 16777216"
        )
        return connection

    def time_limit(self, connection: Any, timeout: float) -> AbstractContextManager[None]:
        # Inside a transaction, there is no lock left to wait for.
        if timeout != connection.timeout and not connection.in_transaction:
            wait = min(timeout, _LONGEST_SQLITE_WAIT)
            connection.execute(f"PRAGMA busy_timeout = {int(wait * 1000)}")
            connection.timeout = timeout
        return nullcontext()

    def is_disk_full(self, error: Exception) -> bool:
        # A quota that is used up shows as a failed write.
        return getattr(error, "sqlite_errorcode", None) in _SQLITE_FULL

    def describe(self, error: Exception) -> str:
        return getattr(error, "strerror", None) or str(error)


class Postgres:
    dialect = "postgres"
    blob = "BYTEA"
    placeholder = "%s"
    # An advisory lock works before there are tables too. The number is "filterd" in ASCII.
    begin_write: tuple[str, ...] = (
        f"BEGIN; {_IDLE_LIMIT}",
        "SELECT pg_advisory_xact_lock(28826349236089444)",
    )
    begin_snapshot: tuple[str, ...] = (
        f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_IDLE_LIMIT}",
    )
    has_state = (
        "SELECT count(*) FROM pg_tables WHERE tablename = 'state' AND schemaname = current_schema()"
    )
    erase_deleted = "VACUUM excerpts"
    reserve: Reserve | None = None

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError as error:
            raise MissingExtraError("database.url", "postgres") from error
        self.errors: tuple[type[Exception], ...] = (psycopg.Error, OSError)
        from filterd.store import watchdog

        self._after = watchdog.after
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

    def connect(self, timeout: float) -> Any:
        import psycopg

        if timeout < 2:  # libpq would wait that long all the same
            raise TimeoutError(NO_ANSWER)
        # Without these, a server that vanishes is waited for as long as TCP likes.
        limits = {
            "connect_timeout": min(5, int(timeout)),
            "tcp_user_timeout": 15_000,
            "keepalives_idle": 10,
        }
        options: dict[str, Any] = {k: v for k, v in limits.items() if k not in self._options}
        # No prepared statements: behind PgBouncer, each transaction may get another session.
        return psycopg.connect(self._url, autocommit=True, prepare_threshold=None, **options)

    @contextmanager
    def time_limit(self, connection: Any, timeout: float) -> Iterator[None]:
        """The server's own timeouts do not fire while it is stopped, so we hang up ourselves."""
        is_late = False

        def hang_up() -> None:
            nonlocal is_late
            is_late = True
            # A backend that waits for a lock would not notice that its client has left.
            with suppress(*self.errors):
                connection.cancel_safe(timeout=_CANCEL_SECONDS)
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)

        with (
            socket.socket(fileno=os.dup(connection.fileno())) as line,
            self._after(max(timeout - _CANCEL_SECONDS, timeout / 2), hang_up),
        ):
            try:
                yield
            except self.errors:
                if is_late:
                    raise TimeoutError(NO_ANSWER) from None
                raise

    def is_disk_full(self, error: Exception) -> bool:
        return False  # the server's disk is for its own administrator

    def describe(self, error: Exception) -> str:
        text = " ".join(str(error).split())
        password = str(self._options.get("password", ""))
        return text.replace(password, "***") if password else text
