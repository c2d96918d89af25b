"""What the header of a MIME part says about its content."""

import re
from functools import lru_cache
from urllib.parse import unquote_to_bytes

import cython

from filterd.mail.budget import Budget
from filterd.mail.header import Header
from filterd.mail.text import decode_mail, decode_words

_MEDIA_TYPE = re.compile(r"([\w.+-]++)\s*+/\s*+([\w.+-]+)", re.ASCII)
_QUOTED_PAIR = re.compile(r'\\(["\\])')
_MOST_PARAMETERS = 100
_LONGEST_NAME = 1000  # of the end of a name that is scored
_LONGEST_VALUE = 4000
_LONGEST_CACHED = 100
_LONGEST_CHARSET = 40
_MESSAGE_TYPES = ("message/rfc822", "message/global")


class PartHeaders:
    def __init__(
        self, content_type: str, encoding: str, disposition: str, content_id: str, default_type: str
    ) -> None:
        kind, self._parameters = _split(content_type)
        found = _MEDIA_TYPE.match(kind)
        self.media_type: str = f"{found[1]}/{found[2]}".lower()[:80] if found else default_type
        self.is_multipart = self.media_type.startswith("multipart/")
        self.is_message = self.media_type in _MESSAGE_TYPES
        self.charset = self.parameter("charset").partition(" ")[0][:_LONGEST_CHARSET]
        self.is_flowed = self.parameter("format").lower() == "flowed"
        self.boundary = self.parameter("boundary").rstrip().encode(errors="surrogateescape")
        encoding = _split(encoding)[0].lower()
        self.is_base64, self.is_quoted = "base64" in encoding, "quoted" in encoding
        kind, self._disposition = _split(disposition)
        self.is_attachment = kind.lower().startswith("attachment")
        self.content_id = content_id.strip("<> ")
        self._fields = content_type, disposition

    @property
    def is_read_whole(self) -> bool:
        return all(
            len(x) <= _LONGEST_VALUE and x.count(";") < _MOST_PARAMETERS for x in self._fields
        )

    def parameter(self, name: str) -> str:
        """Return a parameter of Content-Type, or nothing."""
        value, _ = _joined(self._parameters, name)
        return value

    def filename(self, budget: Budget) -> str:
        given = _name(self._disposition, "filename", _LONGEST_NAME, budget)
        return given or _name(self._parameters, "name", _LONGEST_NAME, budget)

    def filenames(self, budget: Budget) -> tuple[str, str]:
        """Return the name in each of the two fields: mail readers disagree on which counts."""
        given = _name(self._disposition, "filename", _LONGEST_VALUE, budget)
        return given, _name(self._parameters, "name", _LONGEST_VALUE, budget)


def read_part_headers(header: Header, default_type: str = "text/plain") -> PartHeaders:
    values = (
        header.first("content-type"),
        header.first("content-transfer-encoding"),
        header.first("content-disposition"),
        header.first("content-id"),
    )
    make = _cached if sum(map(len, values)) <= _LONGEST_CACHED else PartHeaders
    return make(*values, default_type)


_cached = lru_cache(maxsize=256)(PartHeaders)  # most text parts say one of a few things


def _split(value: str) -> tuple[str, dict[str, str]]:
    """Return the value before the first `;` and the parameters after it (RFC 2045 5.1)."""
    first, *others = _segments(value)
    parameters: dict[str, str] = {}
    # Some software leaves out the first semicolon.
    for segment in [first, *others] if "=" in first else others:
        before, _, after = segment.partition("=")
        if names := before.split():
            after = after.strip()
            if after.startswith('"'):
                end = after.rfind('"')
                after = after[1:end] if end else after[1:]
                after = _QUOTED_PAIR.sub(r"\1", after[:_LONGEST_VALUE]) if "\\" in after else after
            parameters.setdefault(names[-1].lower(), after)
    return first.strip().lstrip('"'), parameters


@cython.cfunc
def _segments(value: str) -> list[str]:
    """Split at each `;` that is outside quotes and comments, and drop the comments."""
    segments: list[str] = []
    kept: list[str] = []  # of the present segment
    start: cython.long = 0
    depth: cython.long = 0
    is_quoted = is_escaped = False
    for at in range(len(value)):
        character = value[at]
        if is_escaped:
            is_escaped = False
        elif character == "\\":
            is_escaped = is_quoted or depth > 0
        elif is_quoted:
            is_quoted = character != '"'
        elif character == "(":
            if not depth:
                kept.append(value[start:at])
            depth += 1
        elif depth:
            depth -= character == ")"
            start = at + 1
        elif character == '"':
            is_quoted = True
        elif character == ";":
            if kept or at > start or not segments:
                segment = "".join([*kept, value[start:at]])
                if not segments or ("=" in segment and len(segments) < _MOST_PARAMETERS):
                    segments.append(segment)
                kept = []
            start = at + 1
    return [*segments, "".join(kept if depth else [*kept, value[start:]])]


def _name(parameters: dict[str, str], name: str, longest: int, budget: Budget) -> str:
    value, charset = _joined(parameters, name)
    value = value[-longest:]  # the extension is at the end
    if charset:
        return decode_mail(value.encode(errors="surrogateescape"), charset, budget)
    return decode_words(value, budget) if value else ""


def _joined(parameters: dict[str, str], name: str) -> tuple[str, str]:
    """Return a parameter, put together from any pieces (RFC 2231), and its charset."""
    if not parameters:
        return "", ""
    pieces: list[str] = []
    charset = ""
    key = f"{name}*" if f"{name}*" in parameters else f"{name}*0"
    while key in parameters or (key := f"{key}*") in parameters:
        piece = parameters[key]
        if key.endswith("*"):
            if not pieces and piece.count("'") >= 2:
                charset, _, piece = piece.split("'", 2)
            raw = unquote_to_bytes(piece[-_LONGEST_VALUE:].encode(errors="surrogateescape"))
            piece = raw.decode(errors="surrogateescape")
        pieces.append(piece)
        key = f"{name}*{len(pieces)}"
    return "".join(pieces) or parameters.get(name, ""), charset[:_LONGEST_CHARSET]
