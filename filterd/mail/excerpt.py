"""The bounded text that stands for a message in scoring and in lessons."""

import hashlib
import re
from functools import lru_cache
from typing import NamedTuple, Self

from filterd.mail.header import Fields, read_header
from filterd.mail.html import visible_text
from filterd.mail.mime import read_parts
from filterd.mail.scan import Data
from filterd.mail.text import clean, decode_words

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
_GTUBE_NOTE = "test:gtube"

# Characters kept of each section.
FIELD = 300
AUTHORED = 2500
ROUTE = 2000
LISTS = 600
TEXT = 4000
TEXT_TAIL = 1000
NOTES = 1000
MARKUP = 2000

# What is read to find them: bytes of text parts, and numbers of parts and links.
SOURCE_BUDGET = 4 * 1024 * 1024
_TEXT_PARTS = 200
_ATTACHMENTS = 20
_LINKS = 20

# Mailboxes and other filters add these. They would give the label away, and can be forged.
_IGNORED = re.compile(
    r"(?:x-)?(?:return-path|delivered-to|(?:original|envelope|resolved)-(?:to|from)|status)"
    r"|delivery-date|content-length|lines|x-(?:uid|uidl|keywords|label|imap|imapbase|account-key)"
    r"|x-(?:mozilla|gmail|gm-thrid|gm-labels|evolution|kmail|sieve|bogosity|crm114|dspam|filterd"
    r"|amavis|virus|quarantine|forefront|barracuda|proofpoint|greylist|razor|pyzor|dcc|junk).*"
    r"|.*(?:spam|mailscanner).*|x-ms-exchange-organization-.*|x-scanned-by"
)
# A list says who it is in many fields, which would drown the author's own.
_OF_LISTS = re.compile(r"sender|errors-to|precedence|x-beenthere|x-mailman-.*|list-.*")
_PRINCIPAL = ("from", "to", "reply-to", "message-id", "date")
# A hop inside one host: re-injection after the filter, LMTP delivery, fetchmail.
_LOCAL_HOP = re.compile(
    r"by |\(|from \S+ (?:\(?\S* ?)\[(?:127\.0\.0\.1|(?:IPv6:)?::1)\]|.* with (?:LMTP|IMAP|POP3)"
)
_HOP_DETAIL = re.compile(r" (?:id|for) \S+")
_LINK_HOST = re.compile(r"://(?:[^\s/@<>\"']{1,80}@)?([\w.-]{1,100})")
_SEPARATOR = b"\xff"  # never occurs in UTF-8


class Excerpt(NamedTuple):
    """Each section is UTF-8; the three of header fields hold one `name: value` a line."""

    subject: bytes
    text: bytes
    authored: bytes  # fields that the sender's software wrote
    route: bytes  # Received fields
    lists: bytes  # fields that a mailing list added
    notes: bytes  # `kind:value` words for link hosts, attachments and disguises
    markup: bytes  # the start of the HTML source

    def pack(self) -> bytes:
        return _SEPARATOR.join(self)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls._make(packed.split(_SEPARATOR))

    @property
    def is_gtube(self) -> bool:
        return self.notes.partition(b" ")[0] == _GTUBE_NOTE.encode()

    @property
    def is_headerless(self) -> bool:
        return self.authored == b"subject: " and not self.route

    def field(self, name: str) -> str:
        """Return the value of an authored field, by its lower-case name."""
        return self.authored.decode().partition(f"\n{name}: ")[2].partition("\n")[0]

    def identity(self) -> str:
        """Name the message by what no delivery step changes."""
        lines = self.authored.split(b"\n", len(_PRINCIPAL) + 1)
        named = [line for line in lines if line.startswith((b"from:", b"message-id:", b"date:"))]
        attachments = [note for note in self.notes.split() if note.startswith(b"attachment:")]
        whole = b"\n".join((*named, self.subject, self.text, *attachments))
        return hashlib.sha256(whole).hexdigest()[:32]


def read_excerpt(data: Data) -> Excerpt:
    """Read any bytes as a message, in time linear in their size."""
    start = data.find(b"\n", 0, 1000) + 1 if data[:5] == b"From " else 0
    fields, body = read_header(data, start)
    tricks: set[str] = set()
    subject, authored, route, lists = _read_fields(fields, tricks)
    text, notes, markup = _read_body(data, fields, body, tricks)
    notes[:0] = sorted(f"trick:{trick}" for trick in tricks if trick != _GTUBE_NOTE)
    if _GTUBE_NOTE in tricks or GTUBE in subject:
        notes.insert(0, _GTUBE_NOTE)
    noted = " ".join(dict.fromkeys(notes))[:NOTES]
    sections = subject, text, authored, route, lists, noted, markup
    return Excerpt._make([section.encode(errors="replace") for section in sections])


@lru_cache(maxsize=2048)
def _field_kind(name: str) -> tuple[str, str]:
    key = name.lower()
    if key in ("subject", "received"):
        return key, key
    if key in _PRINCIPAL:
        return key, "principal"
    if _IGNORED.fullmatch(key):
        return key, "ignored"
    return key, "list" if _OF_LISTS.fullmatch(key) else "authored"


def _read_fields(fields: Fields, tricks: set[str]) -> tuple[str, str, str, str]:
    subject = None
    arrived = False
    principal: dict[str, str] = {}
    authored: list[str] = []
    route: list[str] = []
    lists: list[str] = []
    for name, value in fields:
        key, kind = _field_kind(name)
        if kind == "authored":
            authored.append(f"{key}: {value[:FIELD].rstrip()}")
        elif kind == "received":
            hop = value[: 2 * FIELD]
            arrived = arrived or not _LOCAL_HOP.match(hop)
            if arrived:
                # Queue ids and times only tell when a message came, not what it is.
                hop = _HOP_DETAIL.sub("", hop.rpartition(";")[0] or hop)
                route.append(f"received: {hop[:FIELD].rstrip()}")
        elif kind == "list":
            lists.append(f"{key}: {value[:FIELD].rstrip()}")
        elif kind == "principal" and key not in principal:
            principal[key] = f"{key}: {clean(decode_words(value[:TEXT]), FIELD, tricks)}"
        elif kind == "subject" and subject is None:
            subject = clean(decode_words(value), FIELD, tricks)
    # The principal fields lead, so that filler cannot push them out.
    authored[:0] = [principal[key] for key in _PRINCIPAL if key in principal]
    authored.insert(0, f"subject: {subject or ''}")
    return (
        subject or "",
        "\n".join(authored)[:AUTHORED],
        "\n".join(route)[:ROUTE],
        "\n".join(lists)[:LISTS],
    )


def _read_body(
    data: Data, fields: Fields, body: int, tricks: set[str]
) -> tuple[str, list[str], str]:
    notes: list[str] = []
    readable = []
    for part in read_parts(data, fields, body):
        is_text = part.media_type.startswith(("text/", "message/"))
        if is_text and part.end > part.start:
            readable.append(part)
        if len(notes) < 2 * _ATTACHMENTS:
            if name := part.filename:
                name = clean(name, FIELD, tricks).lower().replace(" ", "_")[-80:]
                notes += f"attachment:{name}", f"extension:{name.rpartition('.')[2]}"
            if name or not is_text:
                notes.append(f"type:{part.media_type[:80]}")
    if len(readable) > 1:
        # Mail readers show HTML rather than its plain twin, and both before text attachments.
        readable.sort(key=lambda part: (part.is_attachment, part.media_type != "text/html"))
        del readable[_TEXT_PARTS:]

    texts: list[str] = []
    hosts: list[str] = []
    markup = ""
    budget = SOURCE_BUDGET
    for index, part in enumerate(readable, 1):
        share = max(budget if index == len(readable) else budget // 2, TEXT)
        budget -= min(share, part.end - part.start)
        source = text = part.text(share)
        if part.media_type == "text/html":
            text = visible_text(source, tricks)
            markup = markup or " ".join(source[: 2 * MARKUP].split())[:MARKUP]
        if GTUBE in text:
            tricks.add(_GTUBE_NOTE)
        if len(hosts) < _LINKS:
            hosts += list(dict.fromkeys(_LINK_HOST.findall(source)))[:_LINKS]
        texts += _clean_ends(text, tricks)
    notes += [f"link:{host.lower().strip('.')}" for host in hosts[:_LINKS]]
    return _both_ends(" ".join(filter(None, texts))), notes, markup


def _clean_ends(text: str, tricks: set[str]) -> list[str]:
    """Clean no more of a long text than can be kept."""
    # Mailboxes quote lines that start with "From ", and not all in a way that can be undone.
    text = text.replace(">From ", "From ")
    start = clean(text, 2 * TEXT, tricks)
    if len(start) <= TEXT:
        return [start]
    return [start, clean(text.rstrip()[-TEXT:], TEXT, tricks)[-TEXT_TAIL:]]


def _both_ends(text: str) -> str:
    if len(text) <= TEXT:
        return text
    return f"{text[: TEXT - TEXT_TAIL]} {text[-TEXT_TAIL:]}"
