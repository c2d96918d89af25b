"""What is kept of Received fields, for compiled code."""

from filterd.compiler import inner
from filterd.mail.characters import NOT_SPACE, SPACE, after_characters, byte_set, peek
from filterd.mail.excerpt import FIELD
from filterd.mail.spans import append, find, find_byte, skip, skip_back, starts

_NOT_SEMICOLON = ~byte_set(";")


@inner
def is_local_hop(hop: bytes, at: int, end: int) -> bool:
    """A hop inside one host: re-injection after the filter, LMTP delivery, fetchmail."""
    if starts(hop, at, end, b"by ") or starts(hop, at, end, b"("):
        return True
    if starts(hop, at, end, b"from "):
        # "from name (host [127.0.0.1])", where the host may be missing.
        name_end = skip(hop, at + len(b"from "), end, NOT_SPACE)
        host_end = skip(hop, name_end + 1, end, NOT_SPACE)
        bracket = find_byte(hop, name_end, min(host_end + 2, end), ord("["))
        if bracket <= host_end + 1 and (
            starts(hop, bracket, end, b"[127.0.0.1]")
            or starts(hop, bracket, end, b"[::1]")
            or starts(hop, bracket, end, b"[ipv6:::1]")
        ):
            return True
    while at < end:
        at = find(hop, at, end, b" with ") + len(b" with ")
        if (
            starts(hop, at, end, b"lmtp")
            or starts(hop, at, end, b"imap")
            or starts(hop, at, end, b"pop3")
        ):
            return True
    return False


@inner
def append_hop(out: bytearray, size: int, hop: bytes, at: int, end: int) -> int:
    """Leave out time, queue id and recipient: they tell when mail came, not what it is."""
    time = skip_back(hop, at, end, _NOT_SEMICOLON) - 1
    end, start = time if time > at else end, size
    while at < end:
        word = find_byte(hop, at + 1, end, ord(" "))
        is_detail = starts(hop, at, end, b" id ") or starts(hop, at, end, b" for ")
        if is_detail and word + 1 < end and NOT_SPACE[peek(hop, word + 1)]:
            at = skip(hop, word + 1, end, NOT_SPACE)
        else:
            size, at = append(out, size, hop, at, word), word
    return skip_back(out, start, after_characters(out, start, size, FIELD), SPACE)
