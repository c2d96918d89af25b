"""The text of a page, parted into what is shown and what is hidden, and its links."""

from collections.abc import Callable, Sequence, Set
from functools import cache
from typing import Any

import cython  # noqa: F401
import msgspec

from filterd.mail.budget import Budget
from filterd.mail.links import Link, links_in_utf8


class Page(msgspec.Struct, frozen=True):
    """Its texts are UTF-8."""

    text: bytes  # that is shown
    hidden: Sequence[bytes] = ()
    links: Sequence[Link] = ()  # of elements; those in the text are not among them
    images: Sequence[Link] = ()
    markup: bytes = b""
    tricks: Set[str] = frozenset()

    @property
    def shown(self) -> str:
        return self.text.decode()

    def links_with(self, text: bytes) -> list[Link]:
        """Return the links of the elements, of this shown text, and of the images."""
        written: list[Link] = links_in_utf8(text)
        if written and self.links:  # an address that is the text of a link is not where it goes
            labels = {link.text.removeprefix("http://") for link in self.links}
            written = [link for link in written if link.url.removeprefix("http://") not in labels]
        return [*self.links, *written, *self.images]


def read_page(html: bytes, budget: Budget) -> Page:
    """Read a page in UTF-8."""
    return Page(*_walk()(html, budget))


@cache
def _walk() -> Callable[[bytes, Budget], tuple[Any, ...]]:
    """Mail without HTML does not wait for its modules to load."""
    from filterd.mail.html.walk import walk

    return walk
