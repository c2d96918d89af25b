"""Connections and transactions, the same on either engine."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, TypeVar

from filterd.errors import InputError, UnavailableError
from filterd.store import schema
from filterd.store.engines import NO_ANSWER, Engine

Row = tuple[Any, ...]
T = TypeVar("T")

_LONG_STATEMENT_SECONDS = 600
_PAGES_AT_ONCE = 100  # moved in one step when the file shrinks; their log fits a step of reserve
# On a full disk, a checkpoint after each commit would use up the reserve as it is freed.
_NO_AUTOMATIC_CHECKPOINT = "PRAGMA wal_autocheckpoint = 0"


class DiskFullError(UnavailableError):
    pass


class _ThreadState(threading.local):
    connection: Any = None
    is_ready = False  # the connection has answered, and has the present format
    in_transaction = False
    deadline: float | None = None
    is_long_work = False


class Database:
    """Each thread gets a connection of its own at first use, and a new one after a fault.

    A statement that has to wait for longer than `timeout_seconds` raises UnavailableError.
    """

    def __init__(self, engine: Engine, timeout_seconds: float = 60) -> None:
        self.engine = engine
        self._timeout_seconds = timeout_seconds
        self._local = _ThreadState()

    def query(self, sql: str, *parameters: object) -> list[Row]:
        sql = self._translated(sql)
        rows: list[Row] = self._call(lambda c: c.execute(sql, parameters).fetchall())
        return rows

    def run(self, sql: str, *parameters: object) -> int:
        """Return how many rows changed."""
        sql = self._translated(sql)
        changed: int = self._call(lambda c: c.execute(sql, parameters).rowcount)
        return changed

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        """For use in a transaction. All rows together count as one statement."""
        self._call(lambda c: c.cursor().executemany(self._translated(sql), rows))

    def insert_new(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        """Insert those of up to 1,000 rows whose keys are new. One statement is far the fastest."""
        if rows:
            values = ", ".join([f"({marks(rows[0])})"] * len(rows))
            sql = f"INSERT INTO {table} VALUES {values} ON CONFLICT DO NOTHING"
            self.run(sql, *chain.from_iterable(rows))

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        """Write with no other writer about, or read one state of the whole database."""
        local, deadline = self._local, self._local.deadline
        try:
            for statement in self.engine.begin_write if write else self.engine.begin_snapshot:
                self.run(statement)
                local.in_transaction = True
            local.deadline = None
            yield
            self.run("COMMIT")
        except BaseException:
            if local.connection and local.in_transaction:
                local.deadline = None
                with suppress(UnavailableError):
                    self.run("ROLLBACK")
            raise
        finally:
            local.in_transaction, local.deadline = False, deadline

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """Stop waiting at this monotonic time. A transaction that has had its turn may finish."""
        before, self._local.deadline = self._local.deadline, deadline
        try:
            yield
        finally:
            self._local.deadline = before

    @contextmanager
    def long_work(self) -> Iterator[None]:
        """Allow for statements whose time grows with the database."""
        before, self._local.is_long_work = self._local.is_long_work, True
        try:
            yield
        finally:
            self._local.is_long_work = before

    def write_even_if_full(self, write: Callable[[], T]) -> T:
        """Call `write` in a transaction that may use the reserve: one that helps to make room."""
        with suppress(DiskFullError), self.transaction():
            return write()

        def write_without_erasing() -> T:
            # Overwriting deleted mail would take as much room in the log as the mail itself.
            self.run("PRAGMA secure_delete = FAST")
            self.run(_NO_AUTOMATIC_CHECKPOINT)
            with self.transaction():
                return write()

        try:
            result = self._with_reserve(write_without_erasing)
            self._shrink()
            return result
        finally:
            self.close()  # the next connection has the usual settings again

    def close(self) -> None:
        """Close this thread's connection."""
        connection, self._local.connection = self._local.connection, None
        self._local.is_ready = False
        if connection:
            connection.close()

    def _shrink(self) -> None:
        """Give SQLite's free pages back to the disk, as far as there is room to move them."""
        with suppress(UnavailableError):
            ((free,),) = self.query("PRAGMA freelist_count")
            step = f"{_NO_AUTOMATIC_CHECKPOINT}; PRAGMA incremental_vacuum({_PAGES_AT_ONCE})"
            can_checkpoint = True
            for _ in range(free // _PAGES_AT_ONCE + 1):
                self._with_reserve(lambda: self._call(lambda c: c.executescript(step)))
                try:
                    if can_checkpoint:
                        self.query("PRAGMA wal_checkpoint")
                except DiskFullError:
                    # The deleted mail is still in the log, and will not fit in the database.
                    # Once all its pages are cut off, a checkpoint no longer copies them.
                    can_checkpoint = False
            if not can_checkpoint:
                self._with_reserve(lambda: self.query("PRAGMA wal_checkpoint(TRUNCATE)"))

    def _with_reserve(self, attempt: Callable[[], T]) -> T:
        """Repeat an attempt that finds the disk full, with a little more of the reserve freed."""
        while True:
            try:
                return attempt()
            except DiskFullError:
                if not self.engine.reserve or not self.engine.reserve.spend():
                    raise

    def _call(self, statement: Callable[[Any], T]) -> T:
        # A connection that lay idle through a restart of the server fails once.
        may_retry = self._local.is_ready and not self._local.in_transaction
        connection = None
        try:
            connection = self._connection()
            with self.engine.time_limit(connection, self._timeout()):
                return statement(connection)
        except self.engine.errors as error:
            was_lost = getattr(connection, "closed", False) and not isinstance(error, TimeoutError)
            self.close()
            if may_retry and was_lost:
                return self._call(statement)
            kind = DiskFullError if self.engine.is_disk_full(error) else UnavailableError
            raise kind(f"{self.engine.name}: {self.engine.describe(error)}") from None

    def _timeout(self) -> float:
        if self._local.is_long_work:
            return _LONG_STATEMENT_SECONDS
        if self._local.deadline is None:
            return self._timeout_seconds
        if (left := self._local.deadline - time.monotonic()) <= 0:
            raise UnavailableError(f"{self.engine.name}: {NO_ANSWER}")
        return min(left, self._timeout_seconds)

    def _translated(self, sql: str) -> str:
        return sql.replace("?", self.engine.placeholder)

    def _connection(self) -> Any:
        if not self._local.connection:
            self._local.connection = self.engine.connect(self._timeout())
            try:
                self._migrate()
            except BaseException:
                self.close()
                raise
            self._local.is_ready = True
        return self._local.connection

    def _format(self) -> int:
        if not self.query(self.engine.has_state)[0][0]:
            return 0
        found: int = self.query("SELECT format FROM state")[0][0]
        if found > len(schema.MIGRATIONS):
            raise InputError(
                f"{self.engine.name} has format {found}, from a newer filterd;"
                f" this one reads up to format {len(schema.MIGRATIONS)}, so upgrade it"
            )
        return found

    def _migrate(self) -> None:
        if self._format() == len(schema.MIGRATIONS):
            return
        with self.transaction(), self.long_work():
            # Another host may have done it while this one waited its turn.
            for step in schema.MIGRATIONS[self._format() :]:
                for statement in schema.statements(step, self.engine.dialect):
                    self.run(statement.format(blob=self.engine.blob, epoch=new_epoch()))
            self.run("UPDATE state SET format = ?", len(schema.MIGRATIONS))


def new_epoch() -> str:
    return secrets.token_hex(8)


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
