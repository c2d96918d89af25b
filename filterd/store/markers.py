"""Empty files that tell the other processes of a host what is under way."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filterd.store.files import give_to_owner, make_folder, remove_old


class Markers:
    """Their folder exists only while it has any, so that finding none takes one system call."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._name = os.fsencode(folder)

    def names(self) -> list[str]:
        if os.access(self._name, os.F_OK):
            with suppress(OSError):
                return os.listdir(self._folder)
        return []

    @contextmanager
    def keeping(self, name: str) -> Iterator[None]:
        while not self._create(name):
            pass
        try:
            yield
        finally:
            with suppress(OSError):
                (self._folder / name).unlink()
                self._folder.rmdir()

    def expire(self, seconds: float) -> None:
        """Remove those that a killed process left."""
        remove_old(self._folder.glob("*"), seconds)
        with suppress(OSError):
            self._folder.rmdir()

    def _create(self, name: str) -> bool:
        """Return False if another process removed the empty folder meanwhile."""
        make_folder(self._folder.parent)
        with suppress(FileExistsError):
            self._folder.mkdir(0o700)
        with suppress(FileNotFoundError):
            folder = os.open(self._folder, os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                give_to_owner(folder, self._folder.parent)
                marker = os.open(name, os.O_CREAT | os.O_NOFOLLOW, 0o600, dir_fd=folder)
            finally:
                os.close(folder)
            os.close(marker)
            return True
        return False
