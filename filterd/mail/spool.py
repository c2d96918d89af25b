"""Collecting an incoming message: in memory while it is small, and then on disk."""

import mmap
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from filterd.limits import IN_MEMORY, MESSAGE_SIZE
from filterd.mail.scan import Data


class TooLargeError(Exception):
    pass


class Spool:
    """`write` never fails, because the client must be heard out before it can be answered."""

    def __init__(self, folder: Path) -> None:
        self.size = 0
        self._folder = folder
        self._chunks: list[bytes] = []
        self._file: IO[bytes] | None = None
        self._failure: Exception | None = None

    def write(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self._failure:
            return
        self._chunks.append(chunk)
        try:
            if self.size > MESSAGE_SIZE:
                raise TooLargeError
            if self.size > IN_MEMORY:
                self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                self._file.writelines(self._chunks)
                self._chunks.clear()
        except (OSError, TooLargeError) as error:
            self._failure = error
            self.close()

    def read(self) -> Data:
        """Return all that was written, or raise why it could not be kept."""
        if self._failure:
            raise self._failure
        if not self._file:
            return b"".join(self._chunks)
        self._file.flush()
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def close(self) -> None:
        self._chunks.clear()
        if self._file:
            with suppress(OSError):  # it flushes first, and the disk may be full
                self._file.close()
