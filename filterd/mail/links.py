"""The hosts that a text links to."""

from filterd.compiler import compiled_long, inner
from filterd.mail.characters import DIGIT, SPACES, byte_set, character, kind_of, peek
from filterd.mail.spans import append, append_byte, find, skip

_IN_USER = ~byte_set(SPACES + "/@<>\"'")
_LONGEST_USER = 80
_LONGEST_HOST = 100


def link_hosts(source: bytes) -> list[str]:
    """Return each host that UTF-8 source names after `://`, once and in order."""
    out = bytearray(len(source))
    size = _hosts(source, out)
    return list(dict.fromkeys(out[:size].decode().split())) if size else []


@compiled_long
def _hosts(source: bytes, out: bytearray) -> int:
    at = size = 0
    while True:
        start = find(source, at, len(source), b"://") + len(b"://")
        if start >= len(source):
            return size
        user_end = skip(source, start, min(start + _LONGEST_USER, len(source)), _IN_USER)
        if user_end > start and peek(source, user_end) == ord("@") and _width(source, user_end + 1):
            start = user_end + 1
        at = start
        for _ in range(_LONGEST_HOST):
            width = _width(source, at)
            if not width:
                break
            at += width
        size = append_byte(out, append(out, size, source, start, at), ord(" "))


@inner
def _width(source: bytes, at: int) -> int:
    """Return the size of this character if a host name may hold it, and else 0."""
    code, width = character(source, at)
    return width if kind_of(code) >= DIGIT or code == ord(".") or code == ord("-") else 0
