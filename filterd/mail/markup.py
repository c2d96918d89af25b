"""Where the tags and comments of HTML start and end, for compiled code.

HTML5 tree builders are quadratic in time on deep nesting, and in memory on unclosed formatting
tags, so a small crafted message would stall them. Only tags are recognised here.
"""

from filterd.compiler import inner
from filterd.mail.characters import ASCII_LETTER, ASCII_WORD, SPACE, SPACES, byte_set, peek
from filterd.mail.spans import find, find_byte, skip, starts

OPENING, CLOSING, COMMENT, UNSHOWN, TEXT = range(5)

_IN_NAME = ~byte_set(SPACES + "/>")
_IN_GAP = ~byte_set(">=")
_IN_BARE_VALUE = ~byte_set(SPACES + ">")
_QUOTE = byte_set("\"'")
_DECLARATION = byte_set("!?/")


@inner
def markup_at(html: bytes, start: int) -> tuple[int, int]:
    """Return the kind of what the `<` at `start` begins, and its end. Nothing need be closed."""
    end = len(html)
    is_closing = peek(html, start + 1) == ord("/")
    if ASCII_LETTER[peek(html, start + 1 + is_closing)]:
        if opens(html, start, b"<style"):
            return UNSHOWN, after_bracket(html, find(html, start, end, b"</style"))
        if opens(html, start, b"<script"):
            return UNSHOWN, after_bracket(html, find(html, start, end, b"</script"))
        at = gap_end(html, start)
        while peek(html, at) == ord("="):
            at = gap_end(html, value_after(html, at)[2])
        return CLOSING if is_closing else OPENING, min(at + 1, end)
    if starts(html, start, end, b"<!--"):
        return COMMENT, _comment_end(html, start + len(b"<!--"))
    if _DECLARATION[peek(html, start + 1)]:
        return UNSHOWN, after_bracket(html, start)
    return TEXT, start + 1


@inner
def opens(html: bytes, at: int, opening: bytes) -> bool:
    return starts(html, at, len(html), opening) and not ASCII_WORD[peek(html, at + len(opening))]


@inner
def after_bracket(html: bytes, at: int) -> int:
    return min(find_byte(html, at, len(html), ord(">")) + 1, len(html))


@inner
def name_of(html: bytes, tag: int) -> tuple[int, int]:
    start = tag + 1 + (peek(html, tag + 1) == ord("/"))
    return start, skip(html, start, len(html), _IN_NAME)


@inner
def gap_end(html: bytes, at: int) -> int:
    """Return where a tag's next `=` is, or else its `>`."""
    return skip(html, at, len(html), _IN_GAP)


@inner
def value_after(html: bytes, equals: int) -> tuple[int, int, int]:
    """Return where a quoted value starts and ends, and where the tag goes on.

    For a bare value, all three are its start.
    """
    start = skip(html, equals + 1, len(html), SPACE)
    quote = peek(html, start)
    if _QUOTE[quote]:
        end = find_byte(html, start + 1, len(html), quote)
        if end < len(html):
            return start + 1, end, end + 1
    return start, start, start


@inner
def bare_value_end(html: bytes, start: int, end: int) -> int:
    return skip(html, start, end, _IN_BARE_VALUE)


@inner
def _comment_end(html: bytes, start: int) -> int:
    at = after_bracket(html, start)
    if at - start <= 2 and starts(html, start, at, b"->" if at - start == 2 else b">"):
        return at
    while at < len(html):
        dashes = at - len(b"-->") - (peek(html, at - 2) == ord("!"))
        if dashes >= start and starts(html, dashes, at, b"--"):
            break
        at = after_bracket(html, at)
    return at
