"""The transparency procedure of DATA (RFC 5321 4.5.2), on pieces cut anywhere."""

from collections.abc import Iterable, Iterator

import cython

_END = b"\r\n.\r\n"
_DOT = cython.declare(cython.long, 1)  # a line starts with a dot
_BARE = cython.declare(cython.long, 2)  # a CR or LF stands alone


class DataDecoder:
    """Only CRLF.CRLF ends the data. Bare line ends come out as CRLF.

    A lenient next hop could otherwise see an end where we saw none, and take the rest for commands.
    """

    def __init__(self) -> None:
        self.rest: bytes | None = None  # what followed the end, once that is reached
        # The line end of the DATA command stands before the first line, and is not content.
        self._held = b"\r\n"
        self._skip = 2

    def feed(self, chunk: bytes) -> bytes:
        data: bytes = self._held + chunk
        # Usually the end is the only line that starts with a dot, so no search is needed.
        end: cython.long = len(data) - len(_END) if data.endswith(_END) else -1
        found = _look_at_line_ends(data, end + 2 if end >= 0 else len(data))
        if found & _DOT:
            end = data.find(_END)
        if end >= 0:
            self.rest = data[end + len(_END) :]
            used = end + 2
        else:
            used = len(data) - max([n for n in range(len(_END)) if data.endswith(_END[:n])])
        content, self._held = data[:used], data[used:]
        if found & _DOT:
            content = content.replace(b"\r\n.", b"\r\n")
        if found & _BARE:
            content = with_crlf(content)
        content, self._skip = content[self._skip :], 0 if content else self._skip
        return content


def with_crlf(data: bytes) -> bytes:
    if not _look_at_line_ends(data, len(data)) & _BARE:
        return data
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\n", b"\r\n")


def encode_data(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Dot-stuff a CRLF message and end it. The first two pieces come as one, for one write."""
    pending, at_line_start = b"", True
    piece: bytes
    for number, piece in enumerate(pieces):
        if number > 1:
            yield pending
            pending = b""
        if at_line_start and piece.startswith(b"."):
            pending += b"."
        has_dots = _look_at_line_ends(piece, len(piece)) & _DOT
        pending += piece.replace(b"\n.", b"\n..") if has_dots else piece
        at_line_start = piece.endswith(b"\n") if piece else at_line_start
    yield pending + (b".\r\n" if at_line_start else _END)


@cython.cfunc
def _look_at_line_ends(data: bytes, end: cython.long) -> cython.long:
    """Return which of _DOT and _BARE are in data[:end]."""
    byte: cython.p_const_uchar = data  # read below `end`, which is clamped to it
    end = min(end, len(data))
    if end <= 0:
        return 0
    has_dot: cython.char = 0
    has_bare: cython.char = byte[0] == ord("\n") or byte[end - 1] == ord("\r")
    # With no way out of this loop, the compiler tests 16 places at a time.
    for at in range(1, end):
        before: cython.char = byte[at - 1]
        this: cython.char = byte[at]
        has_dot |= (before == ord("\n")) & (this == ord("."))
        has_bare |= (before == ord("\r")) ^ (this == ord("\n"))
    return _DOT * has_dot | _BARE * has_bare
