"""The text that a reader sees in HTML, in time linear in the source."""

import re
from html import unescape

from filterd.compiler import compiled_long, inner
from filterd.mail.characters import LETTER, kind_at
from filterd.mail.css import hidden_names
from filterd.mail.hiding import NEVER_CLOSED, Tally, hidden_until, new_tally, stays_hidden
from filterd.mail.markup import COMMENT, OPENING, TEXT, UNSHOWN, markup_at, name_of
from filterd.mail.spans import Vocabulary, append, append_byte, find_byte, look_up, vocabulary

_BLOCKS = vocabulary(
    """td th tr br p div table li h1 h2 h3 h4 h5 h6 hr ul ol dl dd dt center blockquote pre option
    form body section article header footer caption address button""".split()
)
_LONGEST_SPLIT = len("<!---->") + 200
_ENCODED_LETTER = re.compile(
    r"&#(?:0*(?:6[5-9]|[78]\d|9[07-9]|1[01]\d|12[0-2])(?!\d)|[xX]0*(?:[46][1-9a-fA-F]|[57][\daA]);)"
)
_LONG_NUMBER = re.compile(r"&#(?=\d{9})0*(\d{1,8})\d*")


def visible_text(html: bytes, tricks: set[str]) -> str:
    """Return the shown text of UTF-8 source, and add any disguise to `tricks`."""
    out = bytearray(len(html))
    size, has_hidden, has_split = _shown(html, hidden_names(html), new_tally(), out)
    if has_hidden:
        tricks.add("hidden-html")
    if has_split:
        tricks.add("comment-in-word")
    text = out[:size].decode().replace("&nbsp;", " ")
    if "&#" in text:
        if _ENCODED_LETTER.search(text):
            tricks.add("encoded-letter")
        text = _LONG_NUMBER.sub(r"&#\1", text)  # int() refuses thousands of digits
    return unescape(text)


@compiled_long
def _shown(html: bytes, names: Vocabulary, tally: Tally, out: bytearray) -> tuple[int, bool, bool]:
    """Return the size written, and whether text was hidden or a comment split a word."""
    at = size = judged = 0
    has_hidden = has_split = False
    while True:
        start = find_byte(html, at, len(html), ord("<"))
        size = append(out, size, html, at, start)
        if start == len(html):
            return size, has_hidden, has_split
        kind, at = markup_at(html, start)
        if kind == TEXT:
            size = append_byte(out, size, ord("<"))
        elif kind == COMMENT:
            has_split = has_split or _splits_word(html, start, at)
        elif kind != UNSHOWN:
            name, name_end = name_of(html, start)
            if name_end < len(html) and look_up(html, name, name_end, _BLOCKS):
                size = append_byte(out, size, ord(" "))
            if kind == OPENING and start >= judged and at > name_end + 1:
                # What was searched for an element's end is not searched again.
                judged = hidden_until(html, start, name_end, at, names, tally)
                if judged == NEVER_CLOSED:
                    judged = len(html)
                elif stays_hidden(html, start, at, judged):
                    at, has_hidden = judged, True


@inner
def _splits_word(html: bytes, start: int, end: int) -> bool:
    return (
        end - start <= _LONGEST_SPLIT
        and min(kind_at(html, start - 1), kind_at(html, end)) >= LETTER
        and find_byte(html, start + 1, end, ord("<")) == end
    )
