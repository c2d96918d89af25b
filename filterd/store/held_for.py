"""Held mail by recipient. The envelopes are the truth, and `Quarantine` keeps this in step.

A row stays when its recipient deletes the message, so that after an undo no digest lists it again.
"""

from collections.abc import Collection, Sequence

from filterd.store.database import Database, marks
from filterd.store.held import addresses, recipient_name

_AT_ONCE = 1000
_LONGEST_ADDRESS = 320  # RFC 5321, section 4.5.3.1; an index has no room for any length
_JOINED = "FROM held_for JOIN messages USING (id) WHERE is_held = 1"
# Text that looks like ham means little if its sender is blocked or forged.
_DISTRUSTED = ("%(blocked:%", "%(forged:%")
_HAM_FIRST = "ORDER BY (verdict LIKE ? OR verdict LIKE ?), indicator, received DESC, id"


class HeldFor:
    def __init__(self, database: Database) -> None:
        self._db = database

    def set(self, message_id: str, rcpts: Collection[str]) -> None:
        """Call in the transaction that gives a message these RCPT arguments."""
        names = {recipient_name(address) for address in addresses(rcpts)}
        self._db.run("UPDATE held_for SET is_held = 0 WHERE id = ?", message_id)
        self._db.run_many(
            "INSERT INTO held_for VALUES (?, ?, 1, 0)"
            " ON CONFLICT (id, recipient) DO UPDATE SET is_held = 1",
            [(message_id, name) for name in names if len(name) <= _LONGEST_ADDRESS],
        )

    def ids(self, recipient: str, *, only_new: bool = False) -> list[str]:
        """Return a recipient's messages, the likeliest ham first. New ones were in no digest."""
        new = "AND is_announced = 0" if only_new else ""
        query = f"SELECT id {_JOINED} AND recipient = ? {new} {_HAM_FIRST}"
        return [message_id for (message_id,) in self._db.query(query, recipient, *_DISTRUSTED)]

    def among(self, recipient: str, ids: Sequence[str]) -> list[str]:
        """Return those of these messages that are held for the recipient."""
        given = [message_id for message_id in ids if message_id.isprintable()]
        query = f"SELECT id {_JOINED} AND recipient = ? AND id IN ({marks(given) or 'NULL'})"
        own = {message_id for (message_id,) in self._db.query(query, recipient, *given)}
        return [message_id for message_id in given if message_id in own]

    def with_news(self, before: float) -> list[str]:
        """Return the recipients of new mail that came before this time."""
        query = f"SELECT DISTINCT recipient {_JOINED} AND is_announced = 0 AND received < ?"
        return sorted(recipient for (recipient,) in self._db.query(query, before))

    def set_announced(self, recipient: str, ids: Sequence[str]) -> None:
        """Call in a transaction."""
        for start in range(0, len(ids), _AT_ONCE):
            page = ids[start : start + _AT_ONCE]
            self._db.run(
                "UPDATE held_for SET is_announced = 1"
                f" WHERE recipient = ? AND id IN ({marks(page)})",
                *(recipient, *page),
            )
