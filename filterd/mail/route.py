"""What is kept of Received fields."""

import re

import cython

from filterd.mail.excerpt import FIELD, ROUTE
from filterd.mail.utf8 import cut

_ADDRESS = re.compile(rb"[\[(](?:\d+(?:\.\d+){3}|ipv6:|[\da-f]*:[\da-f]*:)")
_LOOPBACK = (b"[127.0.0.1]", b"[::1]", b"[ipv6:::1]")
_LOCAL_PROTOCOLS = (b" with lmtp", b" with imap", b" with pop3", b" with spamassassin")
_SMTP = re.compile(rb" with (?:microsoft |utf8)?e?smtp")
_DETAILS = (b" id ", b" for ", b" ID ", b" FOR ")
_VALUE = cython.declare(cython.long, len("received: "))  # where it starts in a line
_FIELD = cython.declare(cython.long, FIELD)


def read_route(hops: list[bytes]) -> bytes:
    """Return the excerpt's section for these lines of a header."""
    route: list[bytes] = []
    for hop in hops:
        if route or not _is_local(
            (hop if len(hop) < _FIELD else cut(hop, _VALUE + 4 * _FIELD)).lower()
        ):
            kept = _without_details(hop if len(hop) < 2 * _FIELD else cut(hop, _VALUE + 2 * _FIELD))
            route.append(kept if len(kept) < _FIELD else cut(kept, _VALUE + _FIELD))
    return cut(b"\n".join(route), ROUTE)


@cython.cfunc
def _is_local(hop: bytes) -> cython.bint:
    """Tell a hop inside one host: re-injection after the filter, LMTP delivery, fetchmail.

    The client's HELO name stands in the field too. It can add words and addresses that look local,
    but cannot remove the server's own, so all of them must agree.
    """
    if hop.startswith((b"received: by ", b"received: (")):
        return True
    if _last(b"127.0.0.1", hop, len(hop)) >= 0 or _last(b"::1]", hop, len(hop)) >= 0:
        by = _last(b" by ", hop, len(hop))
        if _is_loopback(hop[:by] if by > _VALUE else hop):
            return True
    for protocol in _LOCAL_PROTOCOLS:
        if _last(protocol, hop, len(hop)) >= 0:
            return _last(b"smtp", hop, len(hop)) < 0 or not _SMTP.search(hop, _VALUE)
    return False


@cython.cfunc
@cython.wraparound(False)
def _is_loopback(client: bytes) -> cython.bint:
    """Say whether it has an address of this host, and no other."""
    found: cython.bint = False
    for at in range(_VALUE, len(client) - 1):
        # Each address starts with a digit, `a` to `f`, `ipv6` or a colon.
        if client[at] in b"[(" and client[at + 1] in b"0123456789abcdefi:":
            if client.startswith(_LOOPBACK, at):
                found = True
            elif _ADDRESS.match(client, at):
                return False
    return found


@cython.cfunc
def _without_details(hop: bytes) -> bytes:
    """Leave out time, queue id and recipient: they tell when mail came, not what it is."""
    byte: cython.p_const_uchar = hop  # `size` is never above its length
    size: cython.long = len(hop)
    while size > _VALUE and hop[size - 1] != ord(";"):
        size -= 1
    size = size - 1 if size > _VALUE + 1 else len(hop)
    keyword: bytes
    for keyword in _DETAILS:
        start = _last(keyword, hop, size)
        if start >= 0:
            end = start + len(keyword)
            while end < size and hop[end] != ord(" "):
                end += 1
            if end < size:
                hop = byte[:start] + byte[end:size]
                byte = hop
            size -= end - start
    while size > _VALUE and hop[size - 1] in b" \t\v\f":
        size -= 1
    return byte[:size]


@cython.cfunc
@cython.wraparound(False)
def _last(word: bytes, hop: bytes, end: cython.long) -> cython.long:
    """Return where a word last is in the value, before `end`, or -1."""
    byte: cython.p_const_uchar = hop  # the range is clamped so that the whole word fits
    last: cython.long = len(word) - 1
    one: cython.char = word[0]
    two: cython.char = word[1]
    final: cython.char = word[last]
    stop = min(end, len(hop)) - last
    is_near: cython.char = 0
    for at in range(_VALUE, stop):  # with no way out, the compiler tests 16 places at a time
        a: cython.char = byte[at]
        b: cython.char = byte[at + 1]
        c: cython.char = byte[at + last]
        is_near |= (a == one) & (b == two) & (c == final)
    for at in range(stop - 1 if is_near else 0, _VALUE - 1, -1):
        if byte[at + 1] == word[1] and byte[at] == word[0] and byte[at : at + last + 1] == word:
            return at
    return -1
