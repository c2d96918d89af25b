"""The transparency procedure of DATA (RFC 5321 4.5.2), on pieces cut anywhere."""

from collections.abc import Iterable, Iterator

from filterd.compiler import compiled, compiled_long
from filterd.mail.characters import peek
from filterd.mail.spans import append, append_byte, find_byte

_END = b"\r\n.\r\n"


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
        data = self._held + chunk
        out = bytearray(2 * len(data))
        size, used = _copy_lines(data, True, out)
        self._held = data[used:]
        if self._held.startswith(_END):
            self.rest = self._held[len(_END) :]
            size += 2
        content = bytes(out[self._skip : size])
        if size:
            self._skip = 0
        return content


def with_crlf(data: bytes) -> bytes:
    out = bytearray(len(data) + data.count(b"\r") + data.count(b"\n"))
    del out[_copy_lines(data, False, out)[0] :]
    return bytes(out)


def encode_data(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Dot-stuff a CRLF message and end it. The first two pieces come as one, for one write."""
    pending, last = b"", ord("\n")
    for number, piece in enumerate(pieces):
        if number > 1:
            yield pending
            pending = b""
        out = bytearray(len(piece) * 3 // 2 + 1)
        pending += out[: _stuff(piece, last, out)]
        last = piece[-1] if piece else last
    yield pending + (b".\r\n" if last == ord("\n") else _END)


@compiled_long
def _copy_lines(data: bytes, is_stuffed: bool, out: bytearray) -> tuple[int, int]:
    """Copy with each line end as CRLF. Return the size written, and how much of `data` is used.

    Stuffed data is used up to where _END starts or may start; a CRLF is written past the size.
    """
    at = size = 0
    lf = -1
    while True:
        lf = lf if lf >= at else find_byte(data, at, len(data), ord("\n"))
        end = find_byte(data, at, lf, ord("\r"))
        size = append(out, size, data, at, end)
        if end == len(data):
            return size, end
        append(out, size, _END, 0, 2)
        same = 0
        while same < len(_END) and peek(data, end + same) == peek(_END, same):
            same += 1
        if is_stuffed and (same == len(_END) or end + same == len(data)):
            return size, end
        at, size = end + max(1, min(same, 3 if is_stuffed else 2)), size + 2


@compiled
def _stuff(piece: bytes, last: int, out: bytearray) -> int:
    at = size = 0
    while at < len(piece):
        if peek(piece, at) == ord(".") and (at > 0 or last == ord("\n")):
            size = append_byte(out, size, ord("."))
        end = min(find_byte(piece, at, len(piece), ord("\n")) + 1, len(piece))
        size, at = append(out, size, piece, at, end), end
    return size
