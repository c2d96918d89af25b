"""Files in the state directory: private, and its owner's even when root makes them."""

import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

OPINION_FILE = "semantic.db"  # see `semantic/opinion_file.py`


def make_folder(folder: Path) -> None:
    for level in (*reversed(folder.parents), folder):
        if not level.is_dir():
            level.mkdir(mode=0o700, exist_ok=True)


def open_private(path: Path) -> int:
    """Return a descriptor of the file, which is made if it is missing."""
    make_folder(path.parent)
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC, 0o600)
    except FileExistsError:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_CLOEXEC)
    give_to_owner(descriptor, path.parent)
    return descriptor


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.part-")
    try:
        with open(descriptor, "wb") as file:
            give_to_owner(descriptor, path.parent)
            yield file
            if durable:
                file.flush()
                os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def remove_old(paths: Iterable[Path], seconds: float) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            if path.lstat().st_mtime < time.time() - seconds:
                path.unlink()


def give_to_owner(descriptor: int, folder: Path) -> None:
    if os.geteuid() == 0:
        status = folder.stat()
        os.fchown(descriptor, status.st_uid, status.st_gid)
