"""The header fields that are scored, sorted by who wrote them."""

from typing import Any

import cython

from filterd.mail.budget import Budget
from filterd.mail.clean import clean
from filterd.mail.excerpt import AUTHORED, FIELD, LISTS, TEXT
from filterd.mail.header import Header
from filterd.mail.marks import without_tags
from filterd.mail.part_headers import read_part_headers
from filterd.mail.route import read_route
from filterd.mail.sampling import fair_share
from filterd.mail.text import decode_words
from filterd.mail.utf8 import cut, length

# These come first, so that filler cannot push them out.
_LEADING = ("subject", "from", "to", "reply-to", "message-id", "date")

# Mailboxes and other filters add these, and any with "spam" or "mailscanner" in its name.
# They would give the label away, and can be forged. `name*` stands for all that start so.
_OF_DELIVERY = """return-path delivered-to original-to original-from envelope-to envelope-from
    resolved-to resolved-from status""".split()
_OF_FILTERS = """uid uidl keywords label imap imapbase account-key scanned-by mozilla* gmail*
    gm-thrid* gm-labels* evolution* kmail* sieve* bogosity* crm114* dspam* filterd* amavis* virus*
    quarantine* forefront* barracuda* proofpoint* greylist* razor* pyzor* dcc* junk* apparently-to
    ms-exchange-organization-*""".split()
_IGNORED = [*_OF_DELIVERY, *(f"x-{name}" for name in _OF_DELIVERY + _OF_FILTERS)]
_IGNORED += "delivery-date", "content-length", "lines"
# Bookkeeping of the large mail services: dozens of fields that hold little but ids.
_IGNORED += """x-ms-exchange-* x-ms-office365-* x-ms-traffictype* x-eop* x-incoming* x-message-info
    x-message-delivery x-gm-message-state x-gm-gg x-google-smtp-source""".split()
# A list says who it is in many fields, which would drown the author's own.
_OF_LISTS = "sender errors-to precedence x-beenthere x-mailman-* list-*".split()
_SIGNATURES = """dkim-signature domainkey-signature x-google-dkim-signature arc-seal
    arc-message-signature""".split()

_LEFT_OUT = cython.declare(cython.long, -1)
_HOP = cython.declare(cython.long, -2)
_LIST = cython.declare(cython.long, -3)
_SIGNATURE = cython.declare(cython.long, -4)
_OTHER = cython.declare(cython.long, -5)
_RESULTS = cython.declare(cython.long, -6)
_KINDS = cython.declare(dict[str, Any], {})  # of names that were met; or the place in _LEADING

_FIELD = cython.declare(cython.long, FIELD)
_OPAQUE = cython.declare(cython.long, 40)  # so many letters and digits in a row are an id
_IN_ID = cython.declare(bytes, bytes(bytes([c]).isalnum() or c in b"+/=_-" for c in range(256)))
_OPAQUE_KEPT = cython.declare(cython.long, 4)
_SHORTEST_LINE = 60


def read_fields(
    header: Header, budget: Budget, tricks: set[str]
) -> tuple[bytes, bytes, bytes, bytes]:
    """Return the subject, and the excerpt's sections authored, route and lists."""
    leading: list[bytes] = [b""] * len(_LEADING)
    others: list[bytes] = []
    hops: list[bytes] = []
    lists: list[bytes] = []
    names: list[str] = header.names
    lines: list[bytes] = header.lines
    is_ascii: cython.bint = header.is_ascii
    for index in range(len(names)):
        name, line = names[index], lines[index]
        known: Any = _KINDS.get(name)
        kind: cython.long = _learn_kind(name) if known is None else known
        if kind == _RESULTS:
            # Ours stands right above our other fields. It was not there when the mail was scored.
            is_ours = index + 1 < len(names) and names[index + 1] == "x-spam-indicator"
            kind = _LEFT_OUT if is_ours else _OTHER
        if kind >= 0:
            leading[kind] = leading[kind] or line
        elif kind != _LEFT_OUT:
            if not is_ascii and not line.isascii():
                line = line.decode("utf-8", "surrogateescape").encode("utf-8", "replace")
            if kind == _HOP:
                hops.append(line)
            elif kind == _SIGNATURE:
                others.append(_signature(line, len(name) + len(": ")))
            else:
                (others if kind == _OTHER else lists).append(
                    _shortened(line, len(name) + len(": "))
                )

    subject: bytes = _readable(leading[0] or b"subject: ", True, header, budget, tricks)
    subject = _cut(without_tags(subject[len("subject: ") :]), _FIELD)
    kept = [b"subject: " + subject]
    for index in range(1, len(leading)):
        if leading[index]:
            kept.append(_readable(leading[index], False, header, budget, tricks))
    authored = b"\n".join(kept)
    if others:
        authored = b"\n".join((authored, _fitted(others, AUTHORED - length(authored) - 1)))
    route = read_route(hops) if hops else b""
    return subject, authored, route, _cut(b"\n".join(lists), LISTS) if lists else b""


@cython.cfunc
@cython.wraparound(False)
def _readable(
    line: bytes, is_subject: cython.bint, header: Header, budget: Budget, tricks: set[str]
) -> bytes:
    limit = 2 * _FIELD if is_subject else _FIELD  # a subject may yet lose tags
    start: cython.long = 1
    while line[start - 1] != ord(" "):
        start += 1
    byte: cython.p_const_uchar = line  # read from `start - 1` to its end
    is_odd: cython.char = 0
    for at in range(start, len(line)):
        before, this = byte[at - 1], byte[at]
        is_odd |= (this < 32) | (this > 126) | ((before == 32) & (this == 32))
        is_odd |= (before == ord("=")) & (this == ord("?"))
    if not is_odd:
        end = min(start + limit, len(line) - (len(line) > start and line[len(line) - 1] == 32))
        return line if end == len(line) else line[:end]
    value = line[start:].decode("utf-8", "surrogateescape")
    value = value if is_subject else value[:TEXT]
    charset = "" if value.isascii() else read_part_headers(header).charset
    text: bytes = clean(decode_words(value, budget, charset), limit, tricks)
    return line[:start] + text


@cython.cfunc
def _fitted(lines: list[bytes], room: cython.long) -> bytes:
    """Shorten the longest fields first, so that the last ones are still read."""
    whole = b"\n".join(lines)
    if len(whole) > room and length(whole) > room:
        sizes = [length(line) + 1 for line in lines]
        longest: cython.long = max(fair_share(sizes, room) - 1, _SHORTEST_LINE)
        whole = b"\n".join([_cut(line, longest) for line in lines])
    return _cut(whole, room)


@cython.cfunc
@cython.wraparound(False)
def _signature(line: bytes, value: cython.long) -> bytes:
    """Keep the algorithm, canonical form, domain and selector (RFC 6376)."""
    kept: list[bytes] = []
    byte: cython.p_const_uchar = line  # sliced where it has been read with checks
    at = value
    for _ in range(21):
        while at < len(line) and line[at] in b" \t\v\f":
            at += 1
        start = at
        while at < len(line) and line[at] != ord(";"):
            at += 1
        if at > start + 1 and line[start] in b"acds" and line[start + 1] == ord("="):
            end = at
            while line[end - 1] in b" \t\v\f":
                end -= 1
            kept.append(_cut(byte[start:end], 80))
        at += 1
    return byte[:value] + _cut(b"; ".join(kept), _FIELD)


@cython.cfunc
def _shortened(line: bytes, value: cython.long) -> bytes:
    line = _cut(_without_ids(_cut(line, value + 2 * _FIELD), value), value + _FIELD)
    end: cython.long = len(line)
    while end > value and line[end - 1] in b" \t\v\f":
        end -= 1
    return line if end == len(line) else line[:end]


@cython.cfunc
@cython.wraparound(False)
def _without_ids(line: bytes, start: cython.long) -> bytes:
    """Keep only the start of each long run of base64 or hexadecimal digits."""
    kept = b""
    copied: cython.long = 0
    while start + _OPAQUE <= len(line):
        # From the far end, since one other byte there rules out all the runs that would hold it.
        at = end = start + _OPAQUE
        while at > start and _IN_ID[line[at - 1]]:
            at -= 1
        if at > start:
            start = at
            continue
        while end < len(line) and _IN_ID[line[end]]:
            end += 1
        if not copied or start != copied + 1:  # a folded run goes on after a space
            kept += line[copied : start + _OPAQUE_KEPT] + b"~"
        copied, start = end, end + 1
    return kept + line[copied:] if copied else line


@cython.cfunc
@cython.inline
def _cut(text: bytes, count: cython.long) -> bytes:
    """Spare most texts the call to another module."""
    return text if len(text) <= count else cut(text, count)


def _learn_kind(name: str) -> int:
    if len(_KINDS) > 2000:
        _KINDS.clear()
    kind = _KINDS[name] = _kind_of(name)
    return kind


def _kind_of(name: str) -> int:
    if name in _LEADING:
        return _LEADING.index(name)
    if name == "received":
        return _HOP
    if name == "authentication-results":
        return _RESULTS
    if "spam" in name or "mailscanner" in name or _is_among(name, _IGNORED_NAMES):
        return _LEFT_OUT
    if name in _SIGNATURES:
        return _SIGNATURE
    return _LIST if _is_among(name, _LIST_NAMES) else _OTHER


def _names(patterns: list[str]) -> tuple[frozenset[str], tuple[str, ...]]:
    return frozenset(patterns), tuple([name[:-1] for name in patterns if name.endswith("*")])


def _is_among(name: str, names: tuple[frozenset[str], tuple[str, ...]]) -> bool:
    return name in names[0] or name.startswith(names[1])


_IGNORED_NAMES, _LIST_NAMES = _names(_IGNORED), _names(_OF_LISTS)
