"""Which styles hide text."""

import re
from string import ascii_letters, digits

from filterd.compiler import compiled_long, inner
from filterd.mail.characters import SPACE, byte_set, peek
from filterd.mail.markup import after_bracket, opens
from filterd.mail.spans import (
    Vocabulary,
    append,
    append_byte,
    find,
    find_byte,
    look_up,
    skip,
    skip_back,
    starts,
    vocabulary,
)

# What declarations may do, as bits.
HIDES, DISPLAYS, MAKES_VISIBLE, SHRINKS, _SETS_DISPLAY = 1, 2, 4, 8, 16
# The groups of `hidden_names` are classes, ids, and names that are both.
CLASS_AND_ID = 3

IN_IDENTIFIER = byte_set(ascii_letters + digits + "_-")
_DISPLAY, _VISIBILITY, _OPACITY, _FONT_SIZE = range(1, 5)
_PROPERTIES = vocabulary(["display"], ["visibility"], ["opacity"], ["font-size"])
_BOXES = vocabulary(["block*", "inline*", "table*", "flex*", "grid*"])
_ZEROS = byte_set("0.")
_NONZERO = byte_set(digits[1:])
_NOT_BRACE = ~byte_set("{}")
_SIMPLE_SELECTOR = re.compile(r"\s*[a-z]*([.#][\w-]{1,100})\s*", re.ASCII)
_LONGEST_SELECTORS = 2000
_MOST_NAMES = 200
_NO_NAMES = vocabulary()


def hidden_names(html: bytes) -> Vocabulary:
    """Return the classes and ids that style sheets hide, unless another rule may show them."""
    out = bytearray(len(html))
    hidden: set[str] = set()
    shown: set[str] = set()
    for rule in set(out[: _rules(html, out)].decode(errors="replace").lower().split("}")[:-1]):
        matches = map(_SIMPLE_SELECTOR.fullmatch, rule[:-1].split(","))
        (hidden if rule[-1] == "-" else shown).update(match[1] for match in matches if match)
    selectors = sorted(hidden - shown)[:_MOST_NAMES]
    if not selectors:
        return _NO_NAMES
    classes, ids = ({name[1:] for name in selectors if name[0] == sign} for sign in ".#")
    return vocabulary([*classes], [*ids], [*(classes & ids)])


@inner
def effects(css: bytes, start: int, end: int) -> int:
    found, colon = 0, find_byte(css, start, end, ord(":"))
    while colon < end:
        name_end = skip_back(css, start, colon, SPACE)
        name = look_up(css, skip_back(css, start, name_end, IN_IDENTIFIER), name_end, _PROPERTIES)
        if name:
            found |= _effect(css, name, skip(css, colon + 1, end, SPACE), end)
        colon = find_byte(css, colon + 1, end, ord(":"))
    return found


@inner
def _effect(css: bytes, name: int, at: int, end: int) -> int:
    if name == _DISPLAY:
        is_box = look_up(css, at, min(at + len(b"inline"), end), _BOXES) > 0
        return _SETS_DISPLAY | HIDES * starts(css, at, end, b"none") | DISPLAYS * is_box
    if name == _VISIBILITY:
        is_visible = starts(css, at, end, b"visible")
        return HIDES * starts(css, at, end, b"hidden") | MAKES_VISIBLE * is_visible
    is_zero = starts(css, at, end, b"0") and not _NONZERO[peek(css, skip(css, at, end, _ZEROS))]
    if name == _OPACITY:
        return HIDES * is_zero
    return SHRINKS * (is_zero or starts(css, at, end, b"1px") or starts(css, at, end, b"1pt"))


@compiled_long
def _rules(html: bytes, out: bytearray) -> int:
    """Write `selectors-}` for each rule that hides, and `selectors+}` for each that may show."""
    size, at = 0, find(html, 0, len(html), b"<style")
    while at < len(html):
        end = at + 1
        if opens(html, at, b"<style"):
            at = after_bracket(html, at)
            end = find(html, at, len(html), b"</style")
            size = _append_rules(out, size, html, at, end)
        at = find(html, end, len(html), b"<style")
    return size


@inner
def _append_rules(out: bytearray, size: int, css: bytes, at: int, end: int) -> int:
    depth = 0
    while at < end:
        brace = skip(css, at, end, _NOT_BRACE)
        if peek(css, brace) != ord("{"):
            depth = max(depth - 1, 0)
        else:
            depth += 1
            close = skip(css, brace + 1, end, _NOT_BRACE)
            found = effects(css, brace + 1, close) if peek(css, close) != ord("{") else 0
            hides = found & HIDES != 0
            # A rule inside another, such as @media, holds only for some readers.
            if (hides and depth == 1) or (not hides and found & _SETS_DISPLAY != 0):
                size = append(out, size, css, max(at, brace - _LONGEST_SELECTORS), brace)
                size = append_byte(out, size, ord("-") if hides else ord("+"))
                size = append_byte(out, size, ord("}"))
        at = brace + 1
    return size
