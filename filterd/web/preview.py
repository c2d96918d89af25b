"""A message as the console shows it. All of it is hostile input."""

import base64
import re
from typing import NamedTuple

import nh3

from filterd.mail.header import read_header, split_fields
from filterd.mail.html import visible_text
from filterd.mail.mime import Part, read_parts
from filterd.mail.scan import Data
from filterd.mail.text import decode, decode_words, printable

SHOWN = 500_000  # bytes of text, HTML or source; the download has the rest
_MOST_PARTS = 200
_MOST_LINKS = 100
_LINK = re.compile(r"""https?://[^\s<>"']{1,2000}""")

# The sanitizer builds an HTML5 tree, which grows as tags times unclosed formatting tags.
_MOST_TAGS = 15_000
_MOST_NODES = 4_000_000
_FORMATTING = re.compile(
    r"<(?:a|b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u)[\s/>]", re.IGNORECASE
)
_TAGS = {*nh3.ALLOWED_TAGS, "style", "font", "big", "tfoot", "section"} - {"area", "map"}
_ATTRIBUTES = {
    "*": set(
        "style class id align valign width height bgcolor color face size border dir lang alt"
        " cellpadding cellspacing colspan rowspan".split()
    ),
    "img": {"src"},
}
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_INLINE_IMAGES = 8_000_000


class Attachment(NamedTuple):
    name: str
    part: Part


class Shown:
    def __init__(self, data: Data) -> None:
        header = read_header(data)
        fields = split_fields(header.lines)[:500]
        self.fields = [(name, printable(decode_words(value[:4000]))) for name, value in fields]
        self.source = decode(data[:SHOWN])
        self.is_cut = len(data) > SHOWN
        self.attachments: list[Attachment] = []
        self._bodies: list[Part] = []
        for number, part in zip(range(_MOST_PARTS), read_parts(data, header), strict=False):
            if part.form.media_type in ("text/plain", "text/html") and not part.form.is_attachment:
                self._bodies.append(part)
            else:
                name = printable(part.form.filename[:200]).replace("/", "_").replace("\\", "_")
                self.attachments.append(Attachment(name or f"part-{number + 1}", part))

    @property
    def html(self) -> str:
        return self._joined("text/html")

    @property
    def text(self) -> str:
        return self._joined("text/plain") or " ".join(
            visible_text(self.html.encode(), set()).split()
        )

    @property
    def links(self) -> list[str]:
        found = _LINK.findall(f"{self.html.replace('&amp;', '&')} {self._joined('text/plain')}")
        return [printable(link) for link in list(dict.fromkeys(found))[:_MOST_LINKS]]

    def safe_html(self) -> str:
        """Return HTML with no script, link or remote image. The page's policy bars them too."""
        source = self.html
        tags = source.count("<")
        if tags > _MOST_TAGS or tags * len(_FORMATTING.findall(source)) > _MOST_NODES:
            return "<p>This HTML is too involved to show. Its text is under Text.</p>"
        images = {
            "cid:" + part.form.content_id: part
            for _, part in self.attachments
            if part.form.media_type in _IMAGE_TYPES
        }
        budget = _INLINE_IMAGES

        def only_own_images(_: str, attribute: str, value: str) -> str | None:
            nonlocal budget
            if attribute != "src" or value.startswith(tuple(f"data:{t};" for t in _IMAGE_TYPES)):
                return value
            if (part := images.get(value)) and (budget := budget - (part.end - part.start)) > 0:
                content = base64.b64encode(part.content()).decode()
                return f"data:{part.form.media_type};base64,{content}"
            return None

        return nh3.clean(
            source,
            tags=_TAGS,
            clean_content_tags={"script", "title"},
            attributes=_ATTRIBUTES,
            attribute_filter=only_own_images,
            url_schemes={"cid", "data"},
        )

    def _joined(self, media_type: str) -> str:
        texts, left = [], SHOWN
        for part in self._bodies:
            if part.form.media_type == media_type and left > 0:
                texts.append(part.text(left))
                left -= part.end - part.start
        return "\n".join(texts)
