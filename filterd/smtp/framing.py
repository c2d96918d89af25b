"""The transparency procedure of DATA (RFC 5321 4.5.2), on pieces cut anywhere."""

from collections.abc import Iterable, Iterator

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
        end = data.find(_END)
        if end >= 0:
            cut, self.rest = end + 2, data[end + len(_END) :]
        else:
            cut = len(data) - next(n for n in (4, 3, 2, 1, 0) if data.endswith(_END[:n]))
            self._held = data[cut:]
        content = data[:cut].replace(b"\r\n.", b"\r\n")[self._skip :]
        if cut:
            self._skip = 0
        return with_crlf(content)


def with_crlf(data: bytes) -> bytes:
    if data.count(b"\r\n") == data.count(b"\n") == data.count(b"\r"):
        return data
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\n", b"\r\n")


def encode_data(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Dot-stuff a CRLF message and end it. The first two pieces come as one, for one write."""
    pending, last = b"", b"\n"
    for number, piece in enumerate(pieces):
        if number > 1:
            yield pending
            pending = b""
        pending += (last + piece).replace(b"\n.", b"\n..")[1:]
        last = piece[-1:] or last
    yield pending + (b".\r\n" if last == b"\n" else _END)
