"""The token table on disk: the whole table, and then a record of the changes of each update.

Nothing in the file is ever overwritten, so readers map it without locks. A lesson appends some
tens of kilobytes, and once the records have grown large, the file is replaced. It is not synced:
each part has a checksum, and what a crash or a power cut has damaged is learned again.
"""

import mmap
import os
import struct
from array import array
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec
import xxhash

from filterd.classify.layout import SLOTS, TOKENIZER_VERSION, WORD_SLOTS, Totals
from filterd.classify.model import Model, Taught
from filterd.classify.table import Changes, Table
from filterd.store.files import replacing
from filterd.store.lessons import Position

# Each part is its checksum and size, a header in JSON, and arrays.
_PREFIX = struct.Struct("<QQ")
_HEADER_END = 4096
_MOST_APPENDED = 6 * 1024 * 1024
_CHANGE_SIZE = 16  # a row, a slot and a certainty
_Arrays: TypeAlias = "list[memoryview[int] | memoryview[float]]"


class Snapshot(NamedTuple):
    model: Model
    position: Position


class DamagedTableError(Exception):
    pass


class _Header(msgspec.Struct):
    tokenizer: int
    position: Position
    taught: Taught
    imported: Totals


class TableFile:
    """The file as it was when it was read. All processes share the pages of its first part."""

    def __init__(self, path: Path, earlier: "TableFile | None" = None) -> None:
        """If the file has only grown since `earlier`, just its new records are read."""
        self._path = path
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            self._size: int = status.st_size
            if self._size < _HEADER_END:
                raise DamagedTableError("cut short")
            data = mmap.mmap(file.fileno(), self._size, access=mmap.ACCESS_COPY)
        self._identity: tuple[int, bytes] = status.st_ino, data[: _PREFIX.size]
        self._whole: memoryview
        self._ends: list[int] = []  # of each good part
        self._checksum: int = 0  # of the last, and the seed of the next
        self._header: _Header
        if earlier and earlier._identity == self._identity and earlier._size < self._size:
            self._whole, self._header = earlier._whole, earlier._header
            self._ends, self._checksum = list(earlier._ends), earlier._checksum
        else:
            self._check_next_part(data)
            self._whole = memoryview(data)[_HEADER_END : self._ends[0]]
        # A last record that is being written, or was cut short, leaves the table a little behind.
        with suppress(DamagedTableError):
            while self._ends[-1] < self._size:
                self._check_next_part(data)
        self.snapshot = Snapshot(self._model(memoryview(data)), self._header.position)
        data.madvise(mmap.MADV_DONTNEED)  # so that only what scoring reads stays in memory

    def to_learn(self) -> Snapshot:
        """Return a copy whose changes can be appended."""
        return Snapshot(self.snapshot.model.copy(written=array("I")), self.snapshot.position)

    def append(self, snapshot: Snapshot) -> bool:
        """Add what a copy has learned. Return False if the file has to be replaced instead."""
        model = snapshot.model
        room = _MOST_APPENDED - (self._size - self._ends[0])
        if model.written is None or _CHANGE_SIZE * len(model.written) > room:
            return False
        slots, rows, certainties = model.table.changes_at(model.written)
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW)
        with open(descriptor, "ab") as file:
            status = os.fstat(descriptor)
            if (status.st_ino, status.st_size) != (self._identity[0], self._ends[-1]):
                return False
            file.write(b"".join(_part(snapshot, [rows, slots, certainties], self._checksum)))
        return True

    def _check_next_part(self, data: mmap.mmap) -> None:
        start = self._ends[-1] if self._ends else 0
        part = memoryview(data)[start:]
        checksum, size = _PREFIX.unpack_from(part) if len(part) >= _HEADER_END else (0, 0)
        if not _HEADER_END <= size <= len(part):
            raise DamagedTableError("cut short, or from another version")
        if xxhash.xxh3_64_intdigest(part[_PREFIX.size : size], self._checksum) != checksum:
            raise DamagedTableError("wrong checksum")
        document = msgspec.json.decode(part[_PREFIX.size : _HEADER_END])
        if document["tokenizer"] != TOKENIZER_VERSION:
            raise DamagedTableError("from another tokenizer version")
        self._header = msgspec.convert(document, _Header)
        self._checksum = checksum
        self._ends.append(start + size)

    def _model(self, data: memoryview) -> Model:
        whole, header = self._whole, self._header
        changes = [_as_changes(data[at + _HEADER_END : end]) for at, end in pairwise(self._ends)]
        rows, certainties = whole[: 8 * SLOTS].cast("q"), whole[8 * SLOTS : 12 * SLOTS].cast("f")
        return Model(
            (Table(rows, certainties, changes), header.taught),
            whole[-8 * WORD_SLOTS :].cast("f") if any(header.imported) else None,
            header.imported,
        )


def write(path: Path, snapshot: Snapshot) -> None:
    """Replace the file with the table of a model that can learn."""
    model = snapshot.model
    arrays: _Arrays = [model.table.rows, model.table.certainties]
    if any(model.imported):
        arrays.append(model.imported_table)
    with replacing(path) as file:
        file.writelines(_part(snapshot, arrays, 0))


def _part(snapshot: Snapshot, arrays: _Arrays, seed: int) -> list[bytes | memoryview]:
    model, position = snapshot
    header = _Header(TOKENIZER_VERSION, position, model.taught, model.imported)
    pieces: list[bytes | memoryview] = [
        msgspec.json.encode(header).ljust(_HEADER_END - _PREFIX.size)
    ]
    pieces += [values.cast("B") for values in arrays if values]
    checksum = xxhash.xxh3_64(seed=seed)
    for piece in pieces:
        checksum.update(piece)
    return [_PREFIX.pack(checksum.intdigest(), _PREFIX.size + sum(map(len, pieces))), *pieces]


def _as_changes(arrays: memoryview) -> Changes:
    size = len(arrays) // _CHANGE_SIZE
    rows, slots, certainties = arrays[: 8 * size], arrays[8 * size : 12 * size], arrays[12 * size :]
    return Changes(slots.cast("I"), rows.cast("q"), certainties.cast("f"))
