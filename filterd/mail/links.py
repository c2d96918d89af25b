"""Links, for scoring and for the console alike."""

import re

import cython
import msgspec

from filterd.mail.find import find

MOST_LINKS = 200
LONGEST_LINK = 4000
_LONGEST_LINK = cython.declare(cython.long, LONGEST_LINK)

_SCHEMES = ("https", "http", "ftp")
_OPENING = {")": "(", "]": "[", "}": "{"}
_INNER_LINK = r"(?i)https?://|(?<==)(?=www\.)"
_SHOWN_HOST = re.compile(
    r"(?:https?://|(?=www\.))([\w.-]+)(?:[/?:]\S*)?"
    r"|((?:[\w-]++\.)+(?:com|org|net|gov|edu|info|[a-z]{2}))(?:/\S*)?",
    re.IGNORECASE,
)
_LONGEST_HOST = cython.declare(cython.long, 100)
_LINKS_SCORED = cython.declare(cython.long, 50)
_HOSTS_SCORED = 20


class Link(msgspec.Struct, frozen=True, gc=False):
    url: str
    text: str = ""  # what HTML shows in its place


def read_links(links: list[Link], tricks: set[str]) -> list[str]:
    """Return the first hosts that links go to. Note a link that shows one and goes to another."""
    hosts: dict[str, bool] = {}
    seen: set[Link] = set()
    for link in links:
        if len(links) > _LINKS_SCORED:  # or else it does not matter which are the same
            if len(seen) == _LINKS_SCORED:
                break
            if link in seen:
                continue
            seen.add(link)
        found = _hosts(link.url)
        for host in found:
            hosts[host] = True
        if found and "link-text" not in tricks and _shows_another(link.text, found[0]):
            tricks.add("link-text")
    return list(hosts)[:_HOSTS_SCORED]


def links_in_text(text: str) -> list[Link]:
    return links_in_utf8(text.encode())


def links_in_utf8(text: bytes) -> list[Link]:
    """Find what a mail reader would make a link, without the punctuation around it."""
    links: list[Link] = []
    at: cython.long = 0
    slashes: cython.long = find(b"://", text)
    www: cython.long = find(b"www.", text)
    tries: cython.long = 0
    while (slashes >= 0 or www >= 0) and tries < MOST_LINKS:
        tries += 1
        if www < 0 or 0 <= slashes < www:
            at, prefix = slashes + len("://"), ""
            start = _scheme_start(text, slashes)
        else:
            at, prefix = www + len("www."), "http://"
            before = text[max(www - 4, 0) : www].decode("utf-8", "ignore")[-1:]
            start = -1 if www and (before.isalnum() or before in "@.") else www
        if start >= 0 and (url := _link_at(text, start, at)):
            at = start + (len(url) if url.isascii() else len(url.encode()))
            links.append(Link(prefix + _trimmed(url)))
        if 0 <= slashes < at:
            slashes = find(b"://", text, at)
        if 0 <= www < at:
            www = find(b"www.", text, at)
    return links


@cython.cfunc
@cython.wraparound(False)
def _link_at(text: bytes, start: cython.long, at: cython.long) -> str:
    """Return the link whose scheme or `www.` is text[start:at], if anything follows that."""
    end, limit = at, min(at + 4 * _LONGEST_LINK, len(text))
    while end < limit and text[end] not in b' \n<>"':
        end += 1
    url = text[start:end].decode("utf-8", "ignore")
    end, limit = at - start, min(at - start + _LONGEST_LINK, len(url))
    while end < limit and not url[end].isspace() and url[end] not in "、。（），":
        end += 1
    return url[:end] if end > at - start else ""


@cython.cfunc
def _scheme_start(text: bytes, colon: cython.long) -> cython.long:
    scheme: str
    for scheme in _SCHEMES:
        start = at = colon - len(scheme)
        while 0 <= at < colon and text[at] | 32 == ord(scheme[at - start]):
            at += 1
        if at == colon:
            return start
    return -1


@cython.cfunc
def _trimmed(url: str) -> str:
    end: cython.long = len(url)
    for _ in range(5):
        while url[end - 1] in ".,;:!?'*\u2019\u201d\u00bb":
            end -= 1
        last = url[end - 1]
        if last not in ")]}" or url.count(last, 0, end) <= url.count(
            _OPENING[url[end - 1 : end]], 0, end
        ):
            break
        end -= 1
    return url[:end]


@cython.cfunc
def _shows_another(text: str, host: str) -> cython.bint:
    text = text[:300]
    # A sentence is no address, and is much quicker to tell without the pattern.
    shown = _SHOWN_HOST.fullmatch(text) if "." in text and " " not in text else None
    if not shown or (one := _plain(shown[1] or shown[2])) == host:
        return False
    one, other = "." + one.removeprefix("www."), "." + host.removeprefix("www.")
    return not one.endswith(other) and not other.endswith(one)


@cython.cfunc
def _hosts(url: str) -> list[str]:
    """Return the host that a link goes to, and any that it names for a redirect."""
    start, end = _find_host(url)
    if start == end:
        return []
    hosts = [_plain(url[start:end])]
    if not _may_redirect(url, end):
        return hosts
    rest = url[end:]
    for _ in range(2):  # a redirector behind a redirector encodes twice
        if "%" in rest and ("%2F" in rest or "%2f" in rest or "%252" in rest):
            rest = _unquote(rest[:1000])
    if "//" in rest or "=www." in rest:
        for target in re.split(_INNER_LINK, rest, maxsplit=3)[1:]:
            hosts += _hosts(f"//{target}")[:1]
    return hosts


@cython.cfunc
@cython.wraparound(False)
def _find_host(url: str) -> tuple[cython.long, cython.long]:
    """As browsers do: after any number of either slash, and a user name up to the last `@`."""
    at: cython.long = 0
    while at < min(len(url), len("https:")) and url[at] != ":":
        at += 1
    if at < min(len(url), len("https:")):
        is_web = url.startswith(("http:", "https:")) or url[:at].lower() in _SCHEMES
        at += 1
    else:
        at, is_web = 0, url.startswith(("//", "\\\\"))
    if not is_web:
        return 0, 0
    while at < len(url) and url[at] in "/\\":
        at += 1
    start = at
    while at < len(url) and url[at] not in "/\\?#":
        at += 1
        if url[at - 1] == "@":
            start = at
    end = start
    is_address = start < at and url[start] == "["
    while end < at and (
        "a" <= url[end] <= "z"
        or url[end] in "%.-_"
        or url[end].isalnum()
        or (is_address and url[end] in ":[]")
    ):
        end += 1
    return start, end


@cython.cfunc
@cython.wraparound(False)
def _may_redirect(url: str, at: cython.long) -> cython.bint:
    """Look for `%2`, `:/` and `=w`."""
    for index in range(at + 1, len(url)):
        before, this = url[index - 1], url[index]
        if before in "%:=" and this in "2/wW":
            return True
    return False


def _unquote(text: str) -> str:
    from urllib.parse import unquote  # it takes a while to load

    return unquote(text)


@cython.cfunc
def _plain(host: str) -> str:
    if "%" in host:
        host = "".join(_unquote(host[: 3 * _LONGEST_HOST]).split())
    host = host.lower()
    return (host.strip(".") if host.startswith(".") or host.endswith(".") else host)[
        -_LONGEST_HOST:
    ]
