"""What the header of a MIME part says about its content."""

import re
from typing import Any

import cython

from filterd.mail.budget import Budget
from filterd.mail.header import Header
from filterd.mail.text import decode_words, to_utf8

_MEDIA_TYPE = re.compile(r"([\w.+-]++)\s*+/\s*+([\w.+-]+)", re.ASCII)
_QUOTED_PAIR = re.compile(r'\\(["\\])')
_MOST_PARAMETERS = 100
_LONGEST_NAME = 1000  # of the end of a name that is scored
_LONGEST_VALUE = 4000
_LONGEST_CACHED = 200
_LONGEST_CHARSET = 40
_MESSAGE_TYPES = ("message/rfc822", "message/global")
_FIELDS = ("content-type", "content-transfer-encoding", "content-disposition", "content-id")
_KNOWN = cython.declare(dict[object, Any], {})  # most text parts say one of a few things


@cython.final
@cython.no_gc
@cython.cclass
class PartHeaders:
    media_type = cython.declare(str, visibility="readonly")
    charset = cython.declare(str, visibility="readonly")
    boundary = cython.declare(bytes, visibility="readonly")
    content_id = cython.declare(str, visibility="readonly")
    is_multipart = cython.declare(cython.bint, visibility="readonly")
    is_message = cython.declare(cython.bint, visibility="readonly")
    is_flowed = cython.declare(cython.bint, visibility="readonly")
    is_base64 = cython.declare(cython.bint, visibility="readonly")
    is_quoted = cython.declare(cython.bint, visibility="readonly")
    is_attachment = cython.declare(cython.bint, visibility="readonly")
    _parameters: dict[str, str]
    _disposition: dict[str, str]
    _fields: tuple[str, str]

    def __init__(
        self, content_type: str, encoding: str, disposition: str, content_id: str, default_type: str
    ) -> None:
        self._parameters, self._disposition, self._fields = {}, {}, (content_type, disposition)
        found = _MEDIA_TYPE.match(_split(content_type, self._parameters))
        self.media_type = f"{found[1]}/{found[2]}".lower()[:80] if found else default_type
        self.is_multipart = self.media_type.startswith("multipart/")
        self.is_message = self.media_type in _MESSAGE_TYPES
        self.charset = self.parameter("charset").partition(" ")[0][:_LONGEST_CHARSET]
        self.is_flowed = self.parameter("format").lower() == "flowed"
        self.boundary = self.parameter("boundary").rstrip().encode("utf-8", "surrogateescape")
        encoding = _split(encoding, {}).lower()
        self.is_base64, self.is_quoted = "base64" in encoding, "quoted" in encoding
        self.is_attachment = _split(disposition, self._disposition).lower().startswith("attachment")
        self.content_id = content_id and content_id.strip("<> ")

    @property
    def is_read_whole(self) -> bool:
        return all(
            len(x) <= _LONGEST_VALUE and x.count(";") < _MOST_PARAMETERS for x in self._fields
        )

    @cython.ccall
    def parameter(self, name: str) -> str:
        """Return a parameter of Content-Type, or nothing."""
        return _joined(self._parameters, name)[0]

    def filename(self, budget: Budget) -> str:
        given = _name(self._disposition, "filename", _LONGEST_NAME, budget)
        return given or _name(self._parameters, "name", _LONGEST_NAME, budget)

    def filenames(self, budget: Budget) -> tuple[str, str]:
        """Return the name in each of the two fields: mail readers disagree on which counts."""
        given = _name(self._disposition, "filename", _LONGEST_VALUE, budget)
        return given, _name(self._parameters, "name", _LONGEST_VALUE, budget)


def read_part_headers(header: Header, default_type: str = "text/plain") -> PartHeaders:
    lines = [b"", b"", b"", b""]
    names: list[str] = header.names
    size: cython.long = 0
    for index in range(len(names) - 1, -1, -1):  # the first of each name counts
        name = names[index]
        if name[0] == "c" and name in _FIELDS:
            lines[_FIELDS.index(name)] = line = header.lines[index]
            size += len(line)
    key = lines[0], lines[1], lines[2], lines[3], default_type
    found: PartHeaders | None = _KNOWN.get(key) if size <= _LONGEST_CACHED else None
    if found is None:
        values = [header.first(_FIELDS[n]) if lines[n] else "" for n in range(len(lines))]
        found = PartHeaders(values[0], values[1], values[2], values[3], default_type)
        if size <= _LONGEST_CACHED and not found.is_multipart:
            if len(_KNOWN) > 500:
                _KNOWN.clear()
            _KNOWN[key] = found
    return found


@cython.cfunc
def _split(value: str, parameters: dict[str, str]) -> str:
    """Return the value before the first `;`, and add the parameters after it (RFC 2045 5.1)."""
    if not value:
        return ""
    segments = _segments(value)
    first = segments[0]
    # Some software leaves out the first semicolon.
    for segment in segments if "=" in first else segments[1:]:
        before, _, after = segment.partition("=")
        if names := before.split():
            after = after.strip()
            if after.startswith('"'):
                end = after.rfind('"')
                after = after[1:end] if end else after[1:]
                after = _QUOTED_PAIR.sub(r"\1", after[:_LONGEST_VALUE]) if "\\" in after else after
            parameters.setdefault(names[-1].lower(), after)
    return first.strip().lstrip('"')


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
                segment = "".join([*kept, value[start:at]]) if kept else value[start:at]
                if not segments or ("=" in segment and len(segments) < _MOST_PARAMETERS):
                    segments.append(segment)
                kept = []
            start = at + 1
    if not depth:
        kept.append(value[start:])
    segments.append("".join(kept))
    return segments


@cython.cfunc
def _name(parameters: dict[str, str], name: str, longest: int, budget: Budget) -> str:
    value, charset = _joined(parameters, name)
    if not value:
        return ""
    value = value[-longest:]  # the extension is at the end
    if charset:
        return to_utf8(value.encode(errors="surrogateescape"), charset, budget).decode()
    return decode_words(value, budget)


@cython.cfunc
def _joined(parameters: dict[str, str], name: str) -> tuple[str, str]:
    """Return a parameter, put together from any pieces (RFC 2231), and its charset."""
    key: str
    for key in parameters:
        if "*" in key:
            break
    else:
        return parameters.get(name, ""), ""
    from urllib.parse import unquote_to_bytes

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
