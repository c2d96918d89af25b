"""Who has had a digest today, and the key that signs digests and their links on all hosts."""

import base64
import hmac
import re
import secrets
import time

from filterd.mail.identity import content_identity
from filterd.mail.scan import Data
from filterd.store.database import Database

_SEAL_FIELD = "X-Filterd-Digest"
_SEAL = re.compile(rb"\n%b:\s{0,20}([\w-]{22})\s" % _SEAL_FIELD.encode())
_SEAL_WITHIN = 32 * 1024  # bytes of the fields that servers put on top
_LARGEST = 1024 * 1024


def may_be_digest(data: Data) -> bool:
    """Tell, without the database, whether `Digests.is_own` is worth asking."""
    return _seal_of(data) is not None


class Digests:
    def __init__(self, database: Database) -> None:
        self._db = database

    def signing_key(self) -> str:
        """The key is made at its first use. A restored backup can add another."""
        if not self._keys():
            with self._db.transaction():
                if not self._keys():
                    self._db.run("INSERT INTO digest_keys VALUES (?)", secrets.token_hex(32))
        return self._keys()[0]

    def is_signed(self, text: str, given: str) -> bool:
        return any(
            hmac.compare_digest(signature(key, text).encode(), given.encode())
            for key in self._keys()
        )

    def is_own(self, data: Data) -> bool:
        """Tell whether the message is one of this site's digests. The seal covers its content."""
        seal = _seal_of(data)
        return seal is not None and self.is_signed(_sealed_text(data), seal)

    def claim(self, recipient: str, none_since: float) -> float | None:
        """Take the sole right to send a digest, unless one was sent since then.

        Return the time of the last one, for `give_back`. Call in a transaction.
        """
        rows = self._db.query("SELECT sent FROM digests WHERE recipient = ?", recipient)
        last: float = rows[0][0] if rows else 0
        if last >= none_since:
            return None
        self._set_sent(recipient, time.time())
        return last

    def give_back(self, recipient: str, last: float) -> None:
        """Undo a claim whose digest is known not to have gone."""
        with self._db.transaction():
            self._set_sent(recipient, last)

    def sent_since(self, when: float) -> set[str]:
        rows = self._db.query("SELECT recipient FROM digests WHERE sent >= ?", when)
        return {recipient for (recipient,) in rows}

    def revoke(self, recipient: str) -> bool:
        """End the links that this recipient has been sent so far. Tell whether there were any."""
        update = "UPDATE digests SET revoked = ? WHERE recipient = ?"
        return bool(
            self._db.write_even_if_full(lambda: self._db.run(update, time.time(), recipient))
        )

    def revoked_at(self, recipient: str) -> float:
        rows = self._db.query("SELECT revoked FROM digests WHERE recipient = ?", recipient)
        return float(rows[0][0]) if rows else 0

    def expire(self, before: float) -> None:
        """Forget the addresses that nothing has happened to since then."""
        old = "FROM digests WHERE sent < ? AND revoked < ?"
        if self._db.query(f"SELECT 1 {old} LIMIT 1", before, before):
            self._db.write_even_if_full(lambda: self._db.run(f"DELETE {old}", before, before))

    def _keys(self) -> list[str]:
        return [key for (key,) in self._db.query("SELECT secret FROM digest_keys ORDER BY secret")]

    def _set_sent(self, recipient: str, when: float) -> None:
        self._db.run(
            "INSERT INTO digests (recipient, sent) VALUES (?, ?)"
            " ON CONFLICT (recipient) DO UPDATE SET sent = excluded.sent",
            *(recipient, when),
        )


def signature(key: str, text: str) -> str:
    """Return 128 bits of an HMAC, as 22 characters that are safe in a URL."""
    mac = hmac.digest(key.encode(), text.encode(), "sha256")[:16]
    return base64.urlsafe_b64encode(mac).decode().rstrip("=")


def sealed(key: str, data: bytes) -> bytes:
    """Add the field by which `Digests.is_own` knows a message."""
    field = f"\r\n{_SEAL_FIELD}: {signature(key, _sealed_text(data))}\r\n\r\n"
    return data.replace(b"\r\n\r\n", field.encode(), 1)


def _seal_of(data: Data) -> str | None:
    found = _SEAL.search(data, 0, _SEAL_WITHIN) if len(data) <= _LARGEST else None
    return found[1].decode() if found else None


def _sealed_text(data: Data) -> str:
    return f"digest {content_identity(data)}"
