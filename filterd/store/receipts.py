"""Who has a message already, while the copies for its other recipients are on their way.

One SMTP reply answers for all copies. After a 4xx or a crash, the client sends the message again to
everybody, and its receipt says whom to leave out. These are files, so that they need no database.
If one cannot be kept, the worst result is a second copy.
"""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filterd.mail.envelope import Envelope, to_wire
from filterd.store.files import open_private

KEPT_DAYS = 7  # MTAs give up after five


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

    def exists(self, envelope: Envelope, label: str) -> bool:
        return os.access(self._name(envelope, label), os.F_OK)

    @contextmanager
    def open(self, envelope: Envelope, label: str, identity: str) -> Iterator[Receipt]:
        path = Path(self._name(envelope, label))
        file = _locked(path)
        receipt = Receipt(identity, file)
        try:
            yield receipt
        finally:
            if file:
                with file, suppress(OSError):
                    if receipt.is_finished or not file.tell():
                        path.unlink()

    @contextmanager
    def announcing(self, envelope: Envelope, copy_id: str) -> Iterator[None]:
        """Let `exists(envelope, copy_id)` hold while a copy may come back through the filter."""
        path = Path(self._name(envelope, copy_id))
        os.close(open_private(path))
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()

    def expire(self) -> None:
        oldest = time.time() - KEPT_DAYS * 86400
        for path in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < oldest:
                    path.unlink()

    def _name(self, envelope: Envelope, label: str) -> str:
        return f"{self._folder}/{_hash(label, envelope.sender, *sorted(set(envelope.recipients)))}"


def _locked(path: Path) -> BinaryIO | None:
    """Return nothing while a twin of the message has the file: that is no retry, and is due too."""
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
