"""Connections and transactions, the same on either engine."""

import secrets
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from filterd.errors import InputError, UnavailableError
from filterd.store import schema
from filterd.store.engines import Engine

Row = tuple[Any, ...]


class Database:
    """Each thread gets a connection of its own at first use, and a new one after a fault."""

    def __init__(self, engine: Engine, patience: float = 60) -> None:
        self.engine = engine
        self._patience = patience
        self._local = threading.local()

    def query(self, sql: str, *parameters: object) -> list[Row]:
        with self._faults():
            rows: list[Row] = self._execute(sql, parameters).fetchall()
            return rows

    def run(self, sql: str, *parameters: object) -> int:
        """Return how many rows changed."""
        with self._faults():
            changed: int = self._execute(sql, parameters).rowcount
            return changed

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        with self._faults():
            self._connection().cursor().executemany(self._translated(sql), rows)

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        """Write with no other writer about, or read one state of the whole database."""
        try:
            for statement in self.engine.begin_write if write else self.engine.begin_snapshot:
                self.run(statement)
                self._local.in_transaction = True
            yield
            self.run("COMMIT")
        except BaseException:
            with suppress(*self.engine.errors, AttributeError):
                self._local.connection.execute("ROLLBACK")
            raise
        finally:
            self._local.in_transaction = False

    def close(self) -> None:
        """Close this thread's connection."""
        if connection := self._local.__dict__.pop("connection", None):
            connection.close()

    def _execute(self, sql: str, parameters: Row) -> Any:
        connection = self._connection()
        try:
            return connection.execute(self._translated(sql), parameters)
        except self.engine.errors:
            # A connection that lay idle through a restart of the server fails once.
            if not getattr(connection, "closed", False) or self._in_transaction:
                raise
            self.close()
            return self._connection().execute(self._translated(sql), parameters)

    @property
    def _in_transaction(self) -> bool:
        return getattr(self._local, "in_transaction", False)

    def _translated(self, sql: str) -> str:
        return sql.replace("?", self.engine.placeholder)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except self.engine.errors as error:
            self.close()
            raise UnavailableError(f"{self.engine.name}: {self.engine.describe(error)}") from None

    def _connection(self) -> Any:
        if not hasattr(self._local, "connection"):
            self._local.connection = self.engine.connect(self._patience)
            try:
                self._migrate()
            except BaseException:
                self.close()
                raise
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
        with self.transaction():
            # Another host may have done it while this one waited its turn.
            for step in schema.MIGRATIONS[self._format() :]:
                for statement in step:
                    self.run(statement.format(blob=self.engine.blob, epoch=new_epoch()))
            self.run("UPDATE state SET format = ?", len(schema.MIGRATIONS))


def new_epoch() -> str:
    return secrets.token_hex(8)


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
