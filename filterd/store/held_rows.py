"""Reading and writing the rows of held messages. `Quarantine` has the rules and transactions."""

import json
from collections.abc import Iterator, Sequence

from filterd.errors import UnavailableError
from filterd.mail.envelope import Envelope
from filterd.mail.scan import Data
from filterd.mail.text import printable
from filterd.store.database import Database, Row, marks
from filterd.store.held import Held, NoSuchMessageError
from filterd.store.held_for import HeldFor

_CHUNK = 1024 * 1024
_COLUMNS = (
    "id, received, size, indicator, verdict, subject, author, lesson_identity, forwarded,"
    " refusal, envelope, unconfirmed"
)


class QuarantineFullError(UnavailableError):
    pass


class HeldRows:
    def __init__(self, database: Database) -> None:
        self._db = database
        self.held_for = HeldFor(database)

    def where(self, condition: str, *values: object) -> list[Held]:
        query = f"SELECT {_COLUMNS} FROM messages WHERE {condition}"
        return [_held(row) for row in self._db.query(query, *values)]

    def among(self, ids: Sequence[str], condition: str, *values: object) -> list[Held]:
        """Write each column in the condition as `column + 0`, or SQLite may search by that."""
        if not ids:
            return []
        return self.where(f"id IN ({marks(ids)}) AND {condition}", *map(printable, ids), *values)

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

    def insert(
        self, message_id: str, envelope: Envelope, data: Data, capacity: int, **columns: object
    ) -> None:
        if not self._db.run(
            "UPDATE state SET held_bytes = held_bytes + ? WHERE held_bytes + ? <= ?",
            *(len(data), len(data), capacity),
        ):
            raise QuarantineFullError(
                "the quarantine is full; delete messages or raise quarantine.max_megabytes"
            )
        columns |= {"id": message_id, "envelope": json.dumps(envelope._asdict()), "size": len(data)}
        names, values = ", ".join(columns), list(columns.values())
        self._db.run(f"INSERT INTO messages ({names}) VALUES ({marks(values)})", *values)
        self.held_for.set(message_id, envelope.rcpts)
        # One statement for each chunk, because the timeout applies to each statement.
        for number, start in enumerate(range(0, len(data), _CHUNK)):
            chunk = data[start : start + _CHUNK]
            self._db.run("INSERT INTO chunks VALUES (?, ?, ?)", message_id, number, chunk)

    def update(self, message_id: str, **columns: object) -> int:
        changes = ", ".join(f"{name} = ?" for name in columns)
        return self._db.run(
            f"UPDATE messages SET {changes} WHERE id = ?", *columns.values(), message_id
        )

    def set_rcpts(self, held: Held, rcpts: tuple[str, ...], **columns: object) -> None:
        envelope = json.dumps(held.envelope._replace(rcpts=rcpts)._asdict())
        if self.update(held.id, envelope=envelope, **columns):
            self.held_for.set(held.id, rcpts)

    def remove(self, messages: list[Held]) -> None:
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
