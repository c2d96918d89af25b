"""Who has a message already, while the copies for its other recipients are on their way.

One SMTP reply answers for all copies. After a 4xx or a crash, the client sends the message again to
everybody, and its receipt says whom to leave out. These are files, so that they need no database.
If one cannot be kept, the worst result is a second copy.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filterd.mail.envelope import Envelope, to_wire
from filterd.store.files import open_private, remove_old
from filterd.store.markers import Markers

KEPT_DAYS = 7  # MTAs give up after five
_LONGEST_SEND_SECONDS = 3600


class Receipt:
    """A hash of the message's identity and an address, for each recipient who has it."""

    def __init__(self, identity: str, file: BinaryIO | None) -> None:
        self._identity = identity
        self._file = file
        self._lines = set(file.read().decode(errors="replace").split()) if file else set()
        self.is_finished = False  # the client is told not to send it again, so the receipt goes

    def has(self, recipient: str) -> bool:
        return bool(self._lines) and _hash(self._identity, recipient) in self._lines

    def add(self, recipients: Iterable[str]) -> None:
        if self._file:
            lines = "".join(f"\n{_hash(self._identity, x)}" for x in recipients)
            with suppress(OSError, ValueError):  # the latter once the client has left
                self._file.write(lines.encode())


class Receipts:
    """A `label` tells messages with the same envelope apart, without a pass over their bodies."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "receipts"
        self._announced = Markers(state_dir / "sending")

    def exists(self, envelope: Envelope, label: str) -> bool:
        return os.access(f"{self._folder}/{_name(envelope, label)}", os.F_OK)

    @contextmanager
    def open(self, envelope: Envelope, label: str, identity: str) -> Iterator[Receipt]:
        path = self._folder / _name(envelope, label)
        file = _locked(path)
        receipt = Receipt(identity, file)
        try:
            yield receipt
        finally:
            if file:
                with file, suppress(OSError):
                    if receipt.is_finished or not file.tell():
                        path.unlink()

    def announcing(self, envelope: Envelope, copy_id: str) -> AbstractContextManager[None]:
        """Let `is_announced` hold while a copy may come back through the filter."""
        return self._announced.keeping(_name(envelope, copy_id))

    def is_announced(self, envelope: Envelope, copy_id: str) -> bool:
        return _name(envelope, copy_id) in self._announced.names()

    def expire(self) -> None:
        remove_old(self._folder.glob("*"), KEPT_DAYS * 86400)
        self._announced.expire(_LONGEST_SEND_SECONDS)


def _name(envelope: Envelope, label: str) -> str:
    return _hash(label, envelope.sender, *sorted(set(envelope.recipients)))


def _locked(path: Path) -> BinaryIO | None:
    """Return None if an equal message has the lock. That is no retry, so both are delivered."""
    with suppress(OSError):
        os.close(open_private(path))
        file = path.open("r+b", buffering=0)
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(file.fileno()).st_nlink:
                return file
        file.close()
    return None


def _hash(*parts: str) -> str:
    return hashlib.blake2b(to_wire("\0".join(parts)), digest_size=16).hexdigest()
