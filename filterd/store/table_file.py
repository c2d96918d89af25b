"""The token table on disk: a header, then the arrays, all under one checksum.

A file is never changed, only replaced, so readers map it without locks and a crash leaves the
old one. It is not synced: what a power cut damages fails the checksum and is derived again.
"""

import mmap
import os
from pathlib import Path
from typing import NamedTuple

import msgspec
import xxhash

from filterd.classify.layout import COLUMNS, SLOTS, TOKENIZER_VERSION, WORD_SLOTS, Totals
from filterd.classify.model import Model, Taught
from filterd.store.files import replacing
from filterd.store.lessons import Position

_CHECKSUM_SIZE = 8
_HEADER_END = 4096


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


def write(path: Path, snapshot: Snapshot) -> None:
    model, position = snapshot
    header = _Header(TOKENIZER_VERSION, position, model.taught, model.imported)
    pieces = [memoryview(msgspec.json.encode(header).ljust(_HEADER_END - _CHECKSUM_SIZE))]
    pieces.append(model.table.cast("B"))
    if any(model.imported):
        pieces.append(model.imported_table.cast("B"))
    checksum = xxhash.xxh3_64()
    for piece in pieces:
        checksum.update(piece)
    with replacing(path) as file:
        file.writelines([checksum.digest(), *pieces])


def read(path: Path) -> Snapshot:
    """Map a table. All processes share its pages until one learns, which changes only its copy."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size < _HEADER_END:
            raise DamagedTableError("cut short")
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    if xxhash.xxh3_64_digest(memoryview(data)[_CHECKSUM_SIZE:]) != data[:_CHECKSUM_SIZE]:
        raise DamagedTableError("wrong checksum")
    document = msgspec.json.decode(data[_CHECKSUM_SIZE:_HEADER_END])
    if document["tokenizer"] != TOKENIZER_VERSION:
        raise DamagedTableError("from another tokenizer version")
    header = msgspec.convert(document, _Header)
    values = memoryview(data)[_HEADER_END:].cast("f")
    model = Model(
        (values[: SLOTS * COLUMNS], header.taught),
        values[-2 * WORD_SLOTS :] if any(header.imported) else None,
        header.imported,
    )
    return Snapshot(model, header.position)
