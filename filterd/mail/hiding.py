"""Which elements of HTML are hidden. Where that is unclear, they count as shown."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from filterd.compiler import inner
from filterd.mail.characters import BLANK, NOT_SPACE, SPACE, kind_at, lower, peek
from filterd.mail.css import (
    CLASS_AND_ID,
    DISPLAYS,
    HIDES,
    IN_IDENTIFIER,
    MAKES_VISIBLE,
    SHRINKS,
    effects,
)
from filterd.mail.markup import (
    CLOSING,
    OPENING,
    bare_value_end,
    gap_end,
    markup_at,
    name_of,
    value_after,
)
from filterd.mail.spans import Vocabulary, find_byte, look_up, skip, skip_back, starts, vocabulary

# For each tag name, its hash and how many such elements are open.
Tally: TypeAlias = NDArray[np.int64]

NEVER_CLOSED = -1

_VOID, _CLOSED_BY_SIBLING, _TABLE = 1, 2, 3
_ELEMENTS = vocabulary(
    "area base br col embed hr img input link meta source track wbr".split(),
    "p li td th tr dd dt option a".split(),
    ["table"],
)
_STYLE = 3
_ATTRIBUTES = vocabulary(["class"], ["id"], ["style"])  # numbered as in `hidden_names`
_LONGEST_TAG = 2000


def new_tally() -> Tally:
    return np.empty((64, 2), np.int64)


@inner
def hidden_until(
    html: bytes, tag: int, name_end: int, content: int, names: Vocabulary, tally: Tally
) -> int:
    """Return where what an opening tag hides ends: at `content` if nothing, or NEVER_CLOSED."""
    found = _effects_of_tag(html, name_end, min(content, name_end + _LONGEST_TAG), names)
    if not found & (HIDES | SHRINKS) or look_up(html, tag + 1, name_end, _ELEMENTS) == _VOID:
        return content
    if found & HIDES and not found & DISPLAYS:
        return _element_end(html, tag, content, tally)
    # Layout code sets a tiny font on containers, whose children set a real size again.
    child = find_byte(html, content, len(html), ord("<"))
    return child if found & SHRINKS and child < len(html) else content


@inner
def stays_hidden(html: bytes, tag: int, content: int, end: int) -> bool:
    """Say whether there is anything to hide, and nothing in it is made visible again."""
    while content < end and kind_at(html, content) == BLANK:
        content += 1
    return content < end and not effects(html, tag, end) & MAKES_VISIBLE


@inner
def _effects_of_tag(html: bytes, at: int, end: int, names: Vocabulary) -> int:
    found = 0
    while at < end:
        gap, equals = at, gap_end(html, at)
        while at < equals:
            if SPACE[peek(html, at)] and starts(html, at + 1, end, b"hidden"):
                found |= HIDES * (not IN_IDENTIFIER[peek(html, at + 1 + len(b"hidden"))])
            at += 1
        if equals >= end or peek(html, equals) != ord("="):
            break
        name_end = skip_back(html, gap, equals, SPACE)
        name = skip_back(html, gap, name_end, NOT_SPACE)
        start, stop, at = value_after(html, equals)
        attribute = look_up(html, name, name_end, _ATTRIBUTES)
        if attribute and name > gap:
            stop = bare_value_end(html, start, end) if at == start else min(stop, end)
            if attribute == _STYLE:
                found |= effects(html, start, stop)
            elif _is_named(html, start, stop, attribute, names):
                found |= HIDES
    return found


@inner
def _is_named(html: bytes, at: int, end: int, attribute: int, names: Vocabulary) -> bool:
    while at < end:
        stop = skip(html, at, end, NOT_SPACE)
        group = look_up(html, at, stop, names)
        if group in (attribute, CLASS_AND_ID):
            return True
        at = stop + 1
    return False


@inner
def _element_end(html: bytes, opening: int, at: int, tally: Tally) -> int:
    """An element's content ends at any end tag that nothing inside it opened."""
    own, own_group = _identify(html, opening)
    used = tables = 0
    while True:
        tag = find_byte(html, at, len(html), ord("<"))
        if tag == len(html):
            return NEVER_CLOSED
        kind, at = markup_at(html, tag)
        if kind != OPENING and kind != CLOSING:
            continue
        (key, group), row = _identify(html, tag), 0
        while row < used and tally[row, 0] != key:
            row += 1
        if row == len(tally):
            return tag
        if row == used:
            tally[row, 0], tally[row, 1], used = key, 0, used + 1
        change = 1 if kind == OPENING else -1
        is_sibling = change > 0 and key == own and own_group == _CLOSED_BY_SIBLING and not tables
        if is_sibling or tally[row, 1] + change < 0:
            return tag
        tally[row, 1] += change
        tables += change * (group == _TABLE)


@inner
def _identify(html: bytes, tag: int) -> tuple[int, int]:
    """Return a hash of the tag's name, and its group in _ELEMENTS."""
    (start, end), key = name_of(html, tag), 0
    for at in range(start, end):
        key = (key ^ lower(peek(html, at))) * 0x100000001B3
    return key, look_up(html, start, end, _ELEMENTS)
