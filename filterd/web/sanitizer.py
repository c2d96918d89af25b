"""Cleaning a message's HTML in a process of its own, with limited memory and time.

The HTML5 parser copies every unclosed formatting tag, attributes and all, into each later
paragraph, so 140 KB can grow to gigabytes. No count of tags tells such HTML from a newsletter.
This file is also the program of that process.
"""

import json
import re
import resource
import subprocess
import sys
from contextlib import suppress
from html import escape
from html.parser import HTMLParser

import nh3

_MEMORY = 128 * 1024 * 1024
_CPU_SECONDS = 3
_MOST_MARKUP = 4_000_000  # characters of the result
_HEAD = 200_000  # characters in which <html> and <body> are looked for
_TAGS = {*nh3.ALLOWED_TAGS, "style", "font", "big", "tfoot", "section", "main"} - {"area", "map"}
_ATTRIBUTES = {
    "*": set(
        "style class id align valign width height bgcolor color face size border dir lang alt"
        " cellpadding cellspacing colspan rowspan background nowrap start hidden"
        " text link vlink leftmargin topmargin marginwidth marginheight".split()
    ),
    "a": {"href"},
    "img": {"src"},
}
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]{0,60}):", re.IGNORECASE)
# These would run code, or reach the browser's own data, where others go to a site or application.
_NEVER_OPENED = set("javascript vbscript data blob file filesystem about view-source cid".split())
_NOWHERE = "#-"  # looks like a link, and names no place in the page


def may_open(url: str) -> bool:
    scheme = _SCHEME.match(url)
    return bool(scheme and scheme[1].lower() not in _NEVER_OPENED)


def sanitize(html: str, own_images: str, *, with_links: bool) -> bytes:
    """Return a UTF-8 page with no script or form, and no image whose URL starts otherwise.

    HTML that is past the limits raises CalledProcessError.
    """
    given = json.dumps([html, own_images, with_links]).encode()
    command = [sys.executable, "-P", __file__]
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout


class _OuterTags(HTMLParser):
    """nh3 cleans fragments, and so drops <html> and <body>, whose attributes style the page."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.attributes: dict[str, dict[str, str]] = {"html": {}, "body": {}}
        with suppress(AssertionError):  # raised for an unknown `<![...`
            self.feed(html[:_HEAD])

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        for name, value in attrs if tag in self.attributes else ():
            if name in _ATTRIBUTES["*"]:
                self.attributes[tag].setdefault(name, value or "")


def _page(html: str, own_images: str, with_links: bool) -> str:
    def checked(_: str, attribute: str, value: str) -> str | None:
        if attribute in ("src", "background"):
            return value if value.startswith(own_images) else None
        if attribute == "href":
            return (value if may_open(value.strip()) else None) if with_links else _NOWHERE
        return value

    outer = ""
    for tag, attributes in _OuterTags(html).attributes.items():
        kept = {name: checked(tag, name, value) for name, value in attributes.items()}
        written = "".join(f' {name}="{escape(value)}"' for name, value in kept.items() if value)
        outer += f"<{tag}{written}>"
    return outer + nh3.clean(
        html,
        tags=_TAGS,
        clean_content_tags={"script", "title"},
        attributes=_ATTRIBUTES,
        attribute_filter=checked,
        set_tag_attribute_values={"a": {"target": "_blank"}} if with_links else None,
        # All that occur, so that `checked` decides.
        url_schemes={name.lower() for name in re.findall(r"""[="'\s]([\w+.-]{1,61}+):""", html)},
    )


def _main() -> None:
    for kind, most in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, _CPU_SECONDS),
        (resource.RLIMIT_DATA, _MEMORY),
    ):
        with suppress(ValueError):  # the limit is lower already
            resource.setrlimit(kind, (most, most))
    cleaned = _page(*json.load(sys.stdin.buffer))
    if len(cleaned) > _MOST_MARKUP:
        sys.exit("the result is too large")
    sys.stdout.buffer.write(b"<!doctype html>" + cleaned.encode())


if __name__ == "__main__":
    _main()
