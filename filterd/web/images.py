"""The images that a message brings with it, as parts or as `data:` URLs.

Short names stand in for them while its HTML is cut to size and sanitized.
"""

import base64
import html
import re
import secrets
from collections.abc import Iterable
from urllib.parse import unquote

from filterd.mail.mime import Part
from filterd.mail.text import decode_base64

IMAGE_BUDGET = 16_000_000  # characters of inlined images

_MOST_REFERENCES = 5000
# In an attribute or in CSS.
_REFERENCE = re.compile(
    r"""((?:=|url\()\s{0,9}+(?:["']|&quot;|&#39;)?\s{0,9}+)"""
    r"""(?:cid:((?:(?!&quot;|&#39;)[^\s"'<>)]){1,300}+)"""
    r"|data:[\w/.+-]{0,60}+(?:;[\w=.-]{1,60}){0,3}?;base64,([a-z0-9+/\s]*+=*+))",
    re.IGNORECASE | re.ASCII,
)
# Senders get the type wrong, and mail programs go by the content. SVG can hold scripts.
_TYPES = {
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8",
    "webp": rb"RIFF.{4}WEBP",
    "avif": rb".{4}ftypavif",
    "bmp": rb"BM",
}


class OwnImages:
    def __init__(self, parts: Iterable[Part]) -> None:
        self.prefix = f"cid:{secrets.token_hex(8)}-"
        self._parts = {_key(part.headers.content_id): part for part in parts}
        self._sources: list[Part | str] = []  # a part, or base64

    def take_out(self, source: str) -> str:
        def named(found: re.Match[str]) -> str:
            image = self._parts.get(_key(found[2])) if found[2] else found[3]
            if not image:
                return found[0]
            self._sources.append(image)
            return f"{found[1]}{self.prefix}{len(self._sources) - 1}."

        return _REFERENCE.sub(named, source, _MOST_REFERENCES)

    def put_back(self, page: bytes) -> bytes:
        """The URLs need no escaping, in HTML or in CSS."""
        left = IMAGE_BUDGET

        def inlined(found: re.Match[bytes]) -> bytes:
            nonlocal left
            image = self._sources[int(found[1])]
            size = len(image) if isinstance(image, str) else image.end - image.start
            if size > left:
                return b""
            left -= size
            content = decode_base64(image.encode()) if isinstance(image, str) else image.content()
            for kind, start in _TYPES.items():
                if re.match(start, content, re.DOTALL):
                    return b"data:image/%b;base64,%b" % (kind.encode(), base64.b64encode(content))
            return b""

        return re.sub(rb"%b(\d+)\." % self.prefix.encode(), inlined, page)


def _key(content_id: str) -> str:
    return unquote(html.unescape(content_id)).strip("<>").lower()
