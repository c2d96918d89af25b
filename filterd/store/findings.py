"""What the checks found when each message arrived, for its history and for lessons on it.

A copy of a message is matched by its own bytes, so nothing that a sender writes can add a finding.
"""

import threading
import time
from collections import deque
from collections.abc import Sequence

import msgspec

from filterd.checks.findings import Findings
from filterd.store.database import Database, marks

_AT_ONCE = 1000
_MOST_UNSAVED = 50_000  # while the database is down; then the oldest go


class KeptFindings:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._unsaved: deque[tuple[str, str, float, bytes]] = deque(maxlen=_MOST_UNSAVED)
        self._saving = threading.Lock()

    def add(self, message_id: str, identity: str, findings: Findings) -> None:
        """They wait in memory until `save`."""
        self._unsaved.append(_row(message_id, identity, findings))

    def add_now(self, message_id: str, identity: str, findings: Findings) -> None:
        with self._db.transaction():
            self._db.insert_new("findings", [_row(message_id, identity, findings)])

    def save(self) -> None:
        with self._saving:
            for left in range(len(self._unsaved), 0, -_AT_ONCE):
                batch = [self._unsaved.popleft() for _ in range(min(left, _AT_ONCE))]
                try:
                    with self._db.transaction():
                        self._db.insert_new("findings", batch)
                except BaseException:
                    self._unsaved.extendleft(reversed(batch))
                    raise

    def is_empty(self) -> bool:
        return not self._db.query("SELECT 1 FROM findings LIMIT 1")

    def by_id(self, message_ids: Sequence[str]) -> dict[str, Findings]:
        query = f"SELECT id, data FROM findings WHERE id IN ({marks(message_ids)})"
        return {key: _decoded(data) for key, data in self._db.query(query, *message_ids)}

    def of_copy(self, identity: str, message_id: str) -> Findings | None:
        """If the same message came several times, `message_id` may say which; else the last."""
        rows = self._db.query(
            "SELECT data FROM findings WHERE identity = ?"
            " ORDER BY CASE WHEN id = ? THEN 0 ELSE 1 END, received DESC LIMIT 1",
            *(identity, message_id),
        )
        return _decoded(rows[0][0]) if rows else None

    def expire(self, keep_days: float) -> bool:
        """Delete a batch of the old ones, and return whether more may be due."""
        old = "SELECT id FROM findings WHERE received < ? LIMIT ?"
        limits = time.time() - keep_days * 86400, _AT_ONCE
        if due := self._db.query(old, *limits):
            self._db.write_even_if_full(
                lambda: self._db.run(f"DELETE FROM findings WHERE id IN ({old})", *limits)
            )
        return len(due) == _AT_ONCE


def _row(message_id: str, identity: str, findings: Findings) -> tuple[str, str, float, bytes]:
    return message_id, identity, time.time(), msgspec.msgpack.encode(findings)


def _decoded(data: bytes) -> Findings:
    return msgspec.msgpack.decode(data, type=Findings)
