"""The header fields that are scored, sorted by who wrote them."""

from functools import lru_cache

import cython

from filterd.mail.budget import Budget
from filterd.mail.clean import clean
from filterd.mail.excerpt import AUTHORED, FIELD, LISTS, ROUTE, TEXT
from filterd.mail.header import Header
from filterd.mail.marks import without_tags
from filterd.mail.part_headers import read_part_headers
from filterd.mail.route import is_local_hop, without_details
from filterd.mail.sampling import fair_share
from filterd.mail.text import decode_words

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
_SIGNATURE_TAGS = ("a=", "c=", "d=", "s=")  # algorithm, canonical form, domain, selector (RFC 6376)

_LEFT_OUT = cython.declare(cython.long, 0)
_LEADS = cython.declare(cython.long, 1)
_HOP = cython.declare(cython.long, 2)
_LIST = cython.declare(cython.long, 3)
_SIGNATURE = cython.declare(cython.long, 4)
_OTHER = cython.declare(cython.long, 5)
_RESULTS = cython.declare(cython.long, 6)

_FIELD = cython.declare(cython.long, FIELD)
_OPAQUE = cython.declare(cython.long, 40)  # so many letters and digits in a row are an id
_IN_ID = cython.declare(bytes, bytes(chr(c).isalnum() or chr(c) in "+/=_-" for c in range(128)))
_OPAQUE_KEPT = cython.declare(cython.long, 4)
_SHORTEST_LINE = 60


def read_fields(header: Header, budget: Budget, tricks: set[str]) -> tuple[str, str, str, str]:
    """Return the subject, and the excerpt's sections authored, route and lists."""
    leading: dict[str, str] = {}
    others: list[str] = []
    route: list[str] = []
    lists: list[str] = []
    names: list[str] = header.names
    values: list[str] = header.texts
    for index in range(len(names)):
        name, value = names[index], values[index]
        kind: cython.long = _kind_of(name)
        if kind == _RESULTS:
            # Ours stands right above our other fields. It was not there when the mail was scored.
            is_ours = index + 1 < len(names) and names[index + 1] == "x-spam-indicator"
            kind = _LEFT_OUT if is_ours else _OTHER
        if kind in (_OTHER, _LIST):
            (others if kind == _OTHER else lists).append(f"{name}: {_shortened(value)}")
        elif kind == _HOP:
            if route or not is_local_hop(value[: 4 * _FIELD]):
                route.append(f"{name}: {without_details(value[: 2 * _FIELD])[:_FIELD]}")
        elif kind == _LEADS:
            leading.setdefault(name, value)
        elif kind == _SIGNATURE:
            tags = [tag.strip() for tag in value.split(";", 20)]
            kept = [tag[:80] for tag in tags if tag.startswith(_SIGNATURE_TAGS)]
            others.append(f"{name}: {'; '.join(kept)[:FIELD]}")

    subject = without_tags(_readable(leading.pop("subject", ""), 2 * FIELD, header, budget, tricks))
    subject = subject[:FIELD]
    authored = f"subject: {subject}"
    for name in _LEADING:
        if name in leading:
            authored += (
                f"\n{name}: {_readable(leading[name][:TEXT], FIELD, header, budget, tricks)}"
            )
    if others:
        authored += "\n" + _fitted(others, AUTHORED - len(authored) - 1)
    return subject, authored, "\n".join(route)[:ROUTE], "\n".join(lists)[:LISTS]


@cython.cfunc
def _readable(value: str, limit: int, header: Header, budget: Budget, tricks: set[str]) -> str:
    before: cython.long = ord(" ")
    for character in value:
        code: cython.long = ord(character)
        is_plain = 32 < code < 127 or (code == 32 and before != 32)
        if not is_plain or (before == ord("=") and code == ord("?")):
            charset = "" if value.isascii() else read_part_headers(header).charset
            return clean(decode_words(value, budget, charset), limit, tricks)
        before = code
    return value[: min(limit, len(value) - (before == 32))]


@cython.cfunc
def _fitted(lines: list[str], room: cython.long) -> str:
    """Shorten the longest fields first, so that the last ones are still read."""
    whole = "\n".join(lines)
    if len(whole) > room:
        longest = max(fair_share([len(line) + 1 for line in lines], room) - 1, _SHORTEST_LINE)
        whole = "\n".join([line[:longest] for line in lines])
    return whole[:room]


@cython.cfunc
def _shortened(value: str) -> str:
    value = _without_ids(value[: 2 * _FIELD])[:_FIELD]
    return value.rstrip() if value and value[-1].isspace() else value


@cython.cfunc
def _without_ids(value: str) -> str:
    """Keep only the start of each long run of base64 or hexadecimal digits."""
    if len(value) < _OPAQUE:
        return value
    kept = ""
    copied: cython.long = 0
    start: cython.long = 0
    for at in range(len(value) + 1):
        if at < len(value):
            code: cython.long = ord(value[at])
            if code < len(_IN_ID) and _IN_ID[code]:
                continue
        if at - start >= _OPAQUE:
            # A folded run goes on after a space.
            kept += (
                "" if copied and start == copied + 1 else value[copied : start + _OPAQUE_KEPT] + "~"
            )
            copied = at
        start = at + 1
    return kept + value[copied:] if copied else value


@lru_cache(maxsize=1024)
def _kind_of(name: str) -> int:
    if name in _LEADING:
        return _LEADS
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
