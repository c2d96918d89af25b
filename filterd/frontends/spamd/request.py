"""The start of a request: a line such as `CHECK SPAMC/1.5`, header fields and a blank line."""

import os
import re
from typing import NamedTuple

from filterd import limits
from filterd.mail.envelope import from_wire
from filterd.mail.spool import TooLargeError

SCORING = ("CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "HEADERS", "PROCESS")
_COMMANDS = (*SCORING, "PING", "SKIP", "TELL")
_FIRST_LINE = re.compile(rb"([A-Z_]{1,20}) SPAMC/(\d\.\d{1,3})\r?")
_STATUS_NAMES = {
    os.EX_DATAERR: "EX_DATAERR",
    os.EX_TEMPFAIL: "EX_TEMPFAIL",
    os.EX_PROTOCOL: "EX_PROTOCOL",
    os.EX_NOPERM: "EX_NOPERM",
}


class RequestError(Exception):
    """Why a request is not served. `cause` is our own ASCII, and `status` one of sysexits.h."""

    def __init__(self, cause: str, status: int = os.EX_PROTOCOL) -> None:
        super().__init__(cause)
        self.status = status

    def as_reply(self) -> bytes:
        # No blank line follows. spamc disregards the status, and would take one for a result.
        return f"SPAMD/1.5 {self.status} {_STATUS_NAMES[self.status]}: {self}\r\n".encode()


class Request(NamedTuple):
    command: str
    version: float
    fields: dict[str, str]  # by their names in lower case

    @property
    def user(self) -> str:
        return self.fields.get("user", "")

    def length(self) -> int | None:
        """Return how many bytes follow, or None if they end with the connection."""
        given = self.fields.get("content-length")
        if given is None:
            return None
        if not (given.isascii() and given.isdigit()):
            raise RequestError("Content-length is not a number")
        if int(given) > limits.MESSAGE_SIZE:
            raise TooLargeError
        return int(given)

    def is_compressed(self) -> bool:
        method = self.fields.get("compress")
        if method is not None and method.lower() != "zlib":
            raise RequestError("Compress can only be zlib")
        return method is not None


def read_first_line(line: bytes) -> tuple[str, float]:
    """Return the command and the protocol's version."""
    found = _FIRST_LINE.fullmatch(line)
    if not found:
        raise RequestError("expected a line such as CHECK SPAMC/1.5, without TLS")
    command, version = found[1].decode(), float(found[2])
    if command not in _COMMANDS:
        raise RequestError(f"{command} is none of {', '.join(_COMMANDS)}")
    if version < 1.2:
        raise RequestError("the oldest version served is SPAMC/1.2")
    return command, version


def read_fields(block: bytes) -> dict[str, str]:
    fields: dict[str, str] = {}
    for line in block.splitlines():
        name, colon, value = from_wire(line).partition(":")
        name, value = name.lower(), value.strip()
        if not colon:
            raise RequestError("a header line is not of the form Name: value")
        if fields.setdefault(name, value) != value:
            raise RequestError("a header is given twice, with different values")
    return fields
