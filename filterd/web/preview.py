"""A message as the console and the pytest fixture show it. All of it is hostile input."""

import re
from collections.abc import Iterator
from email.utils import getaddresses
from functools import cached_property
from subprocess import CalledProcessError
from typing import NamedTuple

from filterd import log
from filterd.limits import MESSAGE_SIZE
from filterd.mail.budget import Budget
from filterd.mail.content import Format, source_of
from filterd.mail.header import READ_WHOLE, read_header, read_message_header
from filterd.mail.html.page import Page, read_page
from filterd.mail.legible import legible, legible_value
from filterd.mail.links import MOST_LINKS, Link, links_in_text
from filterd.mail.mime import Part, read_parts
from filterd.mail.scan import Data
from filterd.mail.text import decode
from filterd.web.images import IMAGE_BUDGET, OwnImages
from filterd.web.sanitizer import may_open, sanitize

_SHOWN = 2_000_000  # bytes of text, or of HTML without its images; the download has the rest
_SHOWN_SOURCE = 500_000
_MOST_PARTS = 200
_MOST_FIELDS = 500
_TOO_INVOLVED = b"<!doctype html><p>This HTML is too involved to show. Its text is under Text.</p>"
# Besides those of the web, which `links_in_text` finds.
_OTHER_LINK = re.compile(
    r"(?<![\w/=+.:-])(?!(?:https?|ftp):)(?:mailto:|tel:\+|[a-z][a-z0-9+.-]{1,40}+://)"
    r"""[^\s<>"]{0,4000}[^\s<>"'.,;:!?)\]]""",
    re.IGNORECASE,
)


class Attachment(NamedTuple):
    name: str
    part: Part


class Shown:
    def __init__(self, data: Data) -> None:
        self._data, self._header = data, read_header(data)
        self._budget = Budget(MESSAGE_SIZE)  # the most, as one person waits for one message
        self.attachments: list[Attachment] = []
        self._bodies: list[Part] = []
        parts = (p for p in read_parts(data, self._header, self._budget) if not _is_filler(p))
        for number, part in zip(range(_MOST_PARTS), parts, strict=False):
            name = part.headers.filename(self._budget)
            if _is_body(part, is_file=bool(name and number)):
                self._bodies.append(part)
            else:
                name = legible(re.sub(r"[/\\]", "_", name or self._name_of_message(part))[-200:])
                self.attachments.append(Attachment(name or f"part-{number + 1}", part))
        self._images = OwnImages(part for _, part in self.attachments)

    @cached_property
    def fields(self) -> list[tuple[str, str]]:
        return [
            (name, legible_value(value, self._header, self._budget))
            for name, value in self._header.fields[:_MOST_FIELDS]
        ]

    def field(self, name: str) -> str:
        """Return the values of the fields with this lower-case name, as one."""
        return ", ".join(value for key, value in self.fields if key.lower() == name and value)

    def blind_copies(self, recipients: list[str]) -> list[str]:
        """Return those of the envelope's recipients whom neither To nor Cc names."""
        values = [
            value[:READ_WHOLE] for name in ("to", "cc") for value in self._header.values(name)
        ]
        named = {address.lower() for value in values for address in _addresses(value)}
        return [address for address in recipients if address.lower() not in named]

    @property
    def source(self) -> str:
        return decode(self._data[:_SHOWN_SOURCE])

    @cached_property
    def html(self) -> str:
        return self._joined("html", _SHOWN + IMAGE_BUDGET)

    @cached_property
    def text(self) -> str:
        lines = (" ".join(line.split()) for line in self._page.shown.split("\n"))
        return self._plain or re.sub("\n{3,}", "\n\n", "\n".join(lines)).strip("\n")

    def is_cut(self, view: str) -> bool:
        if view == "source":
            return len(self._data) > _SHOWN_SOURCE
        if view == "headers":
            return len(self._header.names) > _MOST_FIELDS or self._header.body > READ_WHOLE
        if view == "text" and self._plain:
            return self._size("plain") > _SHOWN
        return self._size("html") > _SHOWN + IMAGE_BUDGET or len(self._markup) > _SHOWN

    @cached_property
    def links(self) -> list[Link]:
        """Each address once, with the first text that is shown for it. Images are no links."""
        labels = {link.text.removeprefix("http://") for link in self._page.links}
        # An address that is the text of a link is not where that goes.
        shown = (
            x for x in _written(self._page.shown) if x.url.removeprefix("http://") not in labels
        )
        texts: dict[str, str] = {}
        for link in (*self._page.links, *shown, *_written(self._plain)):
            if not link.url.startswith(("#", self._images.prefix)) and not texts.get(link.url):
                texts[link.url] = " ".join(link.text.split())
        return [Link(legible(url), legible(text)) for url, text in texts.items()]

    def linked_text(self) -> Iterator[tuple[str, str]]:
        """Yield the text in pieces, each with the URL that it is, or nothing."""
        text = self.text
        written = {link.url: link.url for link in _written(text) if may_open(link.url)}
        written |= {url.removeprefix("http://"): url for url in written if "://www." in url}
        longest_first = sorted(written, key=len, reverse=True)
        pieces = (
            re.split(f"({'|'.join(map(re.escape, longest_first))})", text) if written else [text]
        )
        return ((piece, written.get(piece, "")) for piece in pieces)

    def searched(self) -> str:
        """Return all that a search of the body looks at."""
        names, urls = (name for name, _ in self.attachments), (link.url for link in self.links)
        return " ".join([self._plain, self._page.shown, *names, *urls])

    def safe_html(self, *, with_links: bool) -> bytes:
        """Return a page with no script or remote image. The response's policy bars them too."""
        try:
            page = sanitize(self._markup[:_SHOWN], self._images.prefix, with_links=with_links)
        except CalledProcessError as error:
            log.warning(
                "preview-refused", status=error.returncode, cause=decode(error.stderr[-200:])
            )
            return _TOO_INVOLVED
        return self._images.put_back(page)

    @cached_property
    def _plain(self) -> str:
        return self._joined("plain", _SHOWN)

    @cached_property
    def _markup(self) -> str:
        return self._images.take_out(self.html)

    @cached_property
    def _page(self) -> Page:
        try:
            return read_page(self._markup[:_SHOWN].encode(), self._budget)
        except Exception as error:  # or `dev` would refuse the message, for want of its text
            log.failure("html-unreadable", error)
            return Page(self._markup[:_SHOWN].encode())

    def _parts(self, kind: Format) -> list[Part]:
        return [part for part in self._bodies if part.headers.media_type == f"text/{kind}"]

    def _size(self, kind: Format) -> int:
        return sum(part.end - part.start for part in self._parts(kind))

    def _joined(self, kind: Format, left: int) -> str:
        texts = []
        for part in self._parts(kind):
            if left > 0:
                texts.append(source_of(part, kind, left, self._budget))
                left -= part.end - part.start
        return "\n".join(texts)

    def _name_of_message(self, part: Part) -> str:
        if not part.headers.is_message:
            return ""
        header = read_message_header(part.content(READ_WHOLE))
        return (
            f"{legible_value(header.first('subject'), header, self._budget)[:100] or 'message'}.eml"
        )


def _is_filler(part: Part) -> bool:
    return part.is_blank and not part.headers.is_attachment


def _is_body(part: Part, *, is_file: bool) -> bool:
    """Text with a file name is an attachment, even if it asks to be shown inline."""
    is_text = part.headers.media_type in ("text/plain", "text/html")
    return is_text and not part.headers.is_attachment and not (is_file and not part.alternatives)


def _written(text: str) -> list[Link]:
    others = (Link(found[0]) for found in _OTHER_LINK.finditer(text))
    return links_in_text(text) + [link for link, _ in zip(others, range(MOST_LINKS), strict=False)]


def _addresses(value: str) -> list[str]:
    try:
        return [address for _, address in getaddresses([value])]
    except RecursionError:  # nested comments
        return []
