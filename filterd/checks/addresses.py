"""Reading addresses from header fields, and spelling them so that they can be compared."""

import re
from functools import lru_cache
from hashlib import blake2b

from filterd.mail.header import Header
from filterd.mail.structured import pieces

# The address parser recurses once for each comment and group that a field opens.
_MOST_NESTED = 20
_IN_BRACKETS = re.compile(r"<([^<>]*+)")
_DOMAIN = re.compile(r"@\s*+([\w.-]++)")
# Most fields have this form, and so need no parser.
_NAME_AND_ADDRESS = re.compile(
    r'(?:"[^"\\]*+"|[\w .=?/+-]*+) ?<([\w+=-]++(?:\.[\w+=-]++)*+@[\w.-]++)>'
)


def in_ascii(address: str) -> str:
    user, at, domain = address.lower().rpartition("@")
    if not domain.isascii():
        labels = domain[:255].split(".")
        domain = ".".join(
            name if name.isascii() else "xn--" + name.encode("punycode").decode() for name in labels
        )
    return ascii(user)[1:-1] + at + domain


def domain_of(address: str) -> str:
    return address.rpartition("@")[2]


@lru_cache(maxsize=1024)  # the site's own users come again and again
def mailbox_of(address: str) -> str:
    """Return the address without a route, quotes or `+detail`, or nothing if it has no domain."""
    user, at, domain = in_ascii(address[:1000]).rstrip(".").rpartition("@")
    user = (user.partition(":")[2] if user.startswith("@") else user).strip('"')
    return f"{user.partition('+')[0] or user}@{domain}" if at and domain else ""


def hash_of(*statement: str) -> int:
    """Return 63 bits that stand for a statement about addresses."""
    text = "\0".join(statement).encode(errors="surrogateescape")
    return int.from_bytes(blake2b(text, digest_size=8).digest()) >> 1


def domain_name(text: str) -> str:
    """Return an address's domain, or a bare one, as it is compared and looked up."""
    domain = domain_of(text).strip().strip(".")[-255:]
    if not domain.isascii():  # Punycode takes quadratic time, and no valid label is longer
        domain = ".".join(label[:64] for label in domain.split("."))
    return in_ascii(domain)[-255:]


def author_domains(header: Header) -> list[str]:
    """Return each domain that From claims, even if the field is repeated or malformed.

    A parser that gives up would let through what a mail reader still shows as an address.
    """
    found = []
    for value in header.values("from"):
        plain = "".join(text for kind, text in pieces(value) if kind == "plain")
        claimed = [
            domain
            for mailbox in plain.split(",")
            for domain in _DOMAIN.findall(",".join(_IN_BRACKETS.findall(mailbox)))
            or _DOMAIN.findall(mailbox)
        ]
        found += claimed or _DOMAIN.findall(value)  # a reader then shows the name, if anything
    return list(filter(None, dict.fromkeys(map(domain_name, found))))


def only_address(header: Header, name: str) -> str:
    """Return the address in a field, or nothing if there are several fields or addresses."""
    values = [value[:1000] for value in header.values(name)]
    if len(values) != 1 or max(map(values[0].count, "(:")) > _MOST_NESTED:
        return ""
    if plain := _NAME_AND_ADDRESS.fullmatch(values[0]):
        return in_ascii(plain[1])
    from email.utils import getaddresses

    found = getaddresses(values)
    return in_ascii(found[0][1]) if len(found) == 1 else ""
