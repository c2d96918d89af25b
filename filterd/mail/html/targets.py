"""Where an element leads, and what it is labelled with. `start` and `end` are its attributes."""

from typing import Any

import cython

from filterd.mail.html.entities import Entities
from filterd.mail.html.tags import Scanner, key_of
from filterd.mail.links import LONGEST_LINK
from filterd.mail.utf8 import cut

_ATTRIBUTES = {"a": "href", "area": "href", "form": "action", "iframe": "src", "img": "src"}
_ATTRIBUTES |= {"meta": "content", "input": "formaction"}
NAMES = tuple(_ATTRIBUTES)

_KEYS = cython.declare(dict[str, Any], {name: key_of(x) for name, x in _ATTRIBUTES.items()})
_ALT, _VALUE, _XLINK, _HTTP_EQUIV = map(key_of, ("alt", "value", "xlink:href", "http-equiv"))
_LONGEST_LINK = cython.declare(cython.long, LONGEST_LINK)


def label_of(name: str, start: int, end: int, scanner: Scanner) -> bytes | None:
    label = scanner.attribute(start, end, _ALT)
    return scanner.attribute(start, end, _VALUE) if not label and name == "input" else label


def url_of(name: str, start: int, end: int, scanner: Scanner, entities: Entities) -> str | None:
    """Return the address as browsers read it."""
    url = scanner.attribute(start, end, _KEYS[name]) or scanner.attribute(start, end, _XLINK)
    if url and name == "meta":  # a refresh: content="0; url=..."
        is_refresh = (scanner.attribute(start, end, _HTTP_EQUIV) or b"").lower() == b"refresh"
        url = url.partition(b"=")[2].strip(b"'\"") if is_refresh else b""
    if not url:
        return None
    source: bytes = url if len(url) <= _LONGEST_LINK else cut(url, LONGEST_LINK)
    is_odd: cython.char = 0
    for byte in source:
        is_odd |= (byte == ord("&")) | (byte <= ord(" "))
    if not is_odd:
        return source.decode("utf-8")
    text: str = entities.in_attribute(source).decode()
    return text.strip().replace("\n", "").replace("\r", "").replace("\t", "")
