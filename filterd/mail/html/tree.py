# cython: wraparound=False
"""Building the tree of elements, with the HTML standard's repairs of broken markup (13.2.6).

The standard's own algorithm is quadratic in time on deep nesting, and in memory on unclosed
formatting tags, so a small crafted message would stall a library that follows it. Here every step
is charged to the budget.
"""

from __future__ import annotations

import re
from typing import Any

import cython

from filterd.mail.budget import Budget
from filterd.mail.html import layout
from filterd.mail.html.layout import zeros
from filterd.mail.html.tags import MERGED_ROOM, RAW_TEXT, Scanner, flag, key_of
from filterd.mail.scan import let_others_run

_NAME = cython.declare(cython.long, layout.NAME)
_FLAGS = cython.declare(cython.long, layout.FLAGS)
_START = cython.declare(cython.long, layout.START)
_END = cython.declare(cython.long, layout.END)
_STYLING_START = cython.declare(cython.long, layout.STYLING_START)
_STYLING_END = cython.declare(cython.long, layout.STYLING_END)
_FIRST = cython.declare(cython.long, layout.FIRST)
_LAST = cython.declare(cython.long, layout.LAST)
_PREVIOUS = cython.declare(cython.long, layout.PREVIOUS)
_NEXT = cython.declare(cython.long, layout.NEXT)
_TOKEN_WIDTH = cython.declare(cython.long, layout.TOKEN_WIDTH)
_NODE_WIDTH = cython.declare(cython.long, layout.NODE_WIDTH)
_IS_END = cython.declare(cython.long, layout.IS_END)
_IS_DOCTYPE = cython.declare(cython.long, layout.IS_DOCTYPE)
_IS_COMMENT = cython.declare(cython.long, layout.IS_COMMENT)
_CLOSES_ITSELF = cython.declare(cython.long, layout.CLOSES_ITSELF)
_IS_SPACE = cython.declare(cython.long, layout.IS_SPACE)
_OF_TOKEN = cython.declare(cython.long, layout.FIRST_NAME_FLAG - 1)

_HEADINGS = "h1 h2 h3 h4 h5 h6"
_BLOCKS = f"""address article aside blockquote center details dialog dir div dl fieldset figcaption
    figure footer header hgroup main menu nav ol p search section summary ul pre listing form li dd
    dt hr xmp plaintext {_HEADINGS}"""
_AFRESH = "td th caption applet marquee object template"
_VOIDS = """area base basefont bgsound br col embed hr image img input keygen link meta param source
    track wbr"""
_NOT_IN_SVG = f"""b big blockquote body br center code dd div dl dt em embed hr i img li listing
    menu meta nobr ol p pre ruby s small span strong strike sub sup table tt u ul var {_HEADINGS}"""
_SPECIALS = (
    f"{_BLOCKS} {_AFRESH} html body button noscript select table tbody thead tfoot tr colgroup"
)

_VOID = cython.declare(cython.long, flag(_VOIDS))
_RAW_TEXT = cython.declare(cython.long, RAW_TEXT)
_HEADING = cython.declare(cython.long, flag(_HEADINGS))
_CLOSES_P = cython.declare(cython.long, flag(_BLOCKS))
_CLOSES_ITS_LIKE = cython.declare(cython.long, flag("option button select"))
_LINK = cython.declare(cython.long, flag("a nobr"))  # it closes an open one of its name
_LIST_ITEM = cython.declare(cython.long, flag("li dd dt"))
_IN_LIST_ITEM = cython.declare(cython.long, flag("address div p"))  # the next item closes these
_IGNORED = cython.declare(cython.long, flag("html body head frameset frame col colgroup"))
_UNSHOWN = cython.declare(cython.long, flag("style script template"))
# Opened again if something else closes it.
_FORMATTING = cython.declare(
    cython.long, flag("a b big code em font i nobr s small strike strong tt u")
)
_SPECIAL = cython.declare(cython.long, flag(_SPECIALS))  # an unknown end tag does not reach past it
_SCOPE = cython.declare(cython.long, flag(f"html table {_AFRESH}"))  # nor does any but a table's
_STARTS_AFRESH = cython.declare(cython.long, flag(_AFRESH))  # outer formatting is not reopened
_TABLE = cython.declare(cython.long, flag("table"))
_TABLE_PART = cython.declare(cython.long, flag("caption colgroup col tbody thead tfoot tr td th"))
# Anything else in it is moved before the table.
_HOLDS_CELLS = cython.declare(cython.long, flag("table tbody thead tfoot tr"))
_CELL = cython.declare(cython.long, flag("td th"))
_STARTS_SVG = cython.declare(cython.long, flag("svg math"))
_LEAVES_SVG = cython.declare(cython.long, flag(_NOT_IN_SVG))
_HOLDS_HTML = cython.declare(cython.long, flag("foreignobject desc title"))  # inside SVG
_SVG = cython.declare(cython.long, flag(""))  # or MathML
_OPEN = cython.declare(cython.long, flag(""))

_HTML_KEY = cython.declare(cython.long, key_of("html"))
_BODY_KEY = cython.declare(cython.long, key_of("body"))
_TABLE_KEY = cython.declare(cython.long, key_of("table"))
_TBODY_KEY = cython.declare(cython.long, key_of("tbody"))
_TR_KEY = cython.declare(cython.long, key_of("tr"))
_P_KEY = cython.declare(cython.long, key_of("p"))
_BR_KEY = cython.declare(cython.long, key_of("br"))
_LI_KEY = cython.declare(cython.long, key_of("li"))
_FORM_KEY = cython.declare(cython.long, key_of("form"))
_STYLE_KEY = cython.declare(cython.long, key_of("style"))
_TEMPLATE_KEY = cython.declare(cython.long, key_of("template"))
_SVG_KEY = cython.declare(cython.long, key_of("svg"))

_DEEPEST = cython.declare(cython.long, 400)
_MOST_FORMATTING = cython.declare(cython.long, 24)  # in each cell or the like
# Work is counted in steps of a search. An element's price includes styling it later.
_STEPS_A_UNIT = cython.declare(cython.long, 100)
_TOKEN_STEPS = cython.declare(cython.long, 40)
_ELEMENT_STEPS = cython.declare(cython.long, 100)
_QUIRKY_DOCTYPE = rb"(?i)html (?:[23]|4\.0 |4\.01 (?:transitional|frameset)//en\W*>)|ietf"


@cython.final
@cython.no_gc
@cython.cclass
class Document:
    html = cython.declare(bytes, visibility="readonly")
    scanner: Scanner = cython.declare(object, visibility="readonly")  # type: ignore[assignment]
    table: Any = cython.declare(object, visibility="readonly")  # of nodes: see `layout`
    root = cython.declare(cython.long, visibility="readonly")
    sheets = cython.declare(list[int], visibility="readonly")  # the style elements
    is_quirky = cython.declare(cython.bint, visibility="readonly")  # as without a doctype

    nodes = cython.declare(cython.longlong[::1])  # the same table
    size: cython.long
    body: cython.long
    stack = cython.declare(cython.longlong[::1])
    depth: cython.long
    top: cython.long
    top_flags: cython.long
    formatting = cython.declare(cython.longlong[::1])  # 0 stands where a cell or the like began
    formatted: cython.long  # entries in it
    steps: cython.long

    def __init__(self, html: bytes, budget: Budget) -> None:
        self.html, self.scanner, self.sheets, self.is_quirky = html, Scanner(html), [], True
        self.table = self.nodes = zeros(
            _NODE_WIDTH * min(8 + 2 * self.scanner.count_tags(), 40_000)
        )
        self.stack = zeros(_DEEPEST + 1)
        self.formatting = zeros(64)
        self.size, self.depth, self.formatted, self.steps = _NODE_WIDTH, 0, 0, 0
        self.root = self.new(_HTML_KEY, _SPECIAL | _SCOPE, 0, 0)
        self.push(self.root)
        self.body = self.new(_BODY_KEY, _SPECIAL, MERGED_ROOM, MERGED_ROOM)
        self.open(self.body, False)
        tokens = cython.declare(cython.longlong[::1], self.scanner.tokens)
        while budget.spend(self.steps // _STEPS_A_UNIT):
            count: cython.long = self.scanner.read()
            if not count:
                break
            let_others_run()
            self.steps = _TOKEN_STEPS * count
            for number in range(count):
                row = number * _TOKEN_WIDTH
                key, flags = tokens[row + _NAME], tokens[row + _FLAGS]
                start, end = tokens[row + _START], tokens[row + _END]
                if flags & _IS_END:
                    self.end_tag(key, flags)
                elif key:
                    element = self.new(key, flags, start, end)
                    self.set_styling(
                        element, tokens[row + _STYLING_START], tokens[row + _STYLING_END]
                    )
                    self.start_tag(element)
                elif flags & _IS_DOCTYPE:
                    self.doctype(start, end)
                elif not flags & _IS_COMMENT:
                    self.add_text(flags, start, end)

    @cython.cfunc
    def doctype(self, start: cython.long, end: cython.long) -> None:
        first = self.nodes[self.body + _FIRST]
        if not first or (self.nodes[first + _FLAGS] & _IS_SPACE and not self.nodes[first + _NEXT]):
            self.is_quirky = bool(
                re.search(_QUIRKY_DOCTYPE, self.html[start : min(end, start + 200)])
            )

    @cython.cfunc
    def add_text(self, flags: cython.long, start: cython.long, end: cython.long) -> None:
        if self.top_flags & _HOLDS_CELLS and flags & _IS_SPACE:
            return
        if not self.top_flags & _RAW_TEXT:
            self.reopen_formatting()
        self.attach(self.new(0, flags, start, end), False)

    @cython.cfunc
    def start_tag(self, element: cython.long) -> None:
        key, flags = self.nodes[element + _NAME], self.nodes[element + _FLAGS]
        own = flags
        while flags & _LEAVES_SVG and self.top_flags & _SVG:
            self.pop()
        if self.top_flags & _SVG or flags & _STARTS_SVG:
            own = flags & (_OF_TOKEN | _RAW_TEXT) | (_SPECIAL if flags & _HOLDS_HTML else _SVG)
            self.nodes[element + _FLAGS] = own
        elif flags & _IGNORED:
            if key in (_HTML_KEY, _BODY_KEY):
                self.merge(self.root if key == _HTML_KEY else self.body, element)
            return
        elif not self.make_room(key, flags):
            return
        self.attach(element, flags & (_TABLE_PART | _UNSHOWN) != 0)
        if key == _STYLE_KEY and self.find(_TEMPLATE_KEY, 0) < 0:
            self.sheets.append(element)
        if not flags & (_CLOSES_ITSELF if own & _SVG else _VOID):
            self.push(element)
            if own & _FORMATTING and self.top == element:
                self.remember(element)

    @cython.cfunc
    def merge(self, kept: cython.long, other: cython.long) -> None:
        start, end = self.nodes[other + _START], self.nodes[other + _END]
        if start < end:
            first, last = self.nodes[kept + _START], self.nodes[kept + _END]
            self.nodes[kept + _END] = self.scanner.merge(first, last, start, end)
            self.nodes[kept + _FLAGS] |= self.nodes[other + _FLAGS] & _OF_TOKEN
            if self.nodes[other + _STYLING_END]:
                stop = self.nodes[other + _STYLING_END] if first == last else -1
                self.set_styling(kept, self.nodes[other + _STYLING_START], stop)

    @cython.cfunc
    def make_room(self, key: cython.long, flags: cython.long) -> cython.bint:
        """Close and open what a start tag implies. Return False if the tag makes no element."""
        if flags & _TABLE_PART:
            return self.make_room_in_table(2 if flags & _CELL else 1 if key == _TR_KEY else 0)
        if key == _FORM_KEY and (self.find(key, 0) >= 0 or self.top_flags & _HOLDS_CELLS):
            return False
        if flags & _LIST_ITEM:
            self.close_list_item(key)
        elif flags & _CLOSES_ITS_LIKE:
            self.close(key, _SCOPE)
        if flags & _TABLE:
            table = self.find(_TABLE_KEY, 0)
            if table >= 0 and not self.is_in_cell(table):
                self.pop_to(table)
            if not self.is_quirky:
                self.close(_P_KEY, _SCOPE)
        elif flags & _CLOSES_P:
            self.close(_P_KEY, _SCOPE)
            if flags & self.top_flags & _HEADING:
                self.pop()
        elif not flags & _RAW_TEXT:
            if flags & _LINK:
                self.end_formatting(key)
            self.reopen_formatting()
        return True

    @cython.cfunc
    def make_room_in_table(self, levels: cython.long) -> cython.bint:
        parent = self.find(_TABLE_KEY, 0)
        if parent < 0:
            return False
        for level in range(levels):
            parent += 1
            if parent == self.depth or not self.flags_at(parent) & _HOLDS_CELLS:
                self.pop_to(parent)
                key = _TR_KEY if level else _TBODY_KEY
                if self.open(self.new(key, _SPECIAL | _HOLDS_CELLS, 0, 0), True) != self.top:
                    return False
        self.pop_to(parent + 1)
        return True

    @cython.cfunc
    def close_list_item(self, key: cython.long) -> None:
        for index in range(self.depth - 1, 0, -1):
            self.steps += 4
            flags, other = self.flags_at(index), self.nodes[self.stack[index] + _NAME]
            if flags & _LIST_ITEM and (other == _LI_KEY) == (key == _LI_KEY):
                self.pop_to(index)
                return
            if flags & _SPECIAL and not flags & _IN_LIST_ITEM:
                return

    @cython.cfunc
    def end_tag(self, key: cython.long, flags: cython.long) -> None:
        is_top: cython.bint = self.nodes[self.top + _NAME] == key
        if is_top and self.depth > 2 and not self.top_flags & _FORMATTING:
            self.pop()
        elif flags & _FORMATTING and not self.top_flags & _SVG:
            self.end_formatting(key)
        elif flags & (_TABLE | _TABLE_PART):
            self.close(key, _TABLE)
        elif flags & _HEADING:
            for index in range(self.depth - 1, 0, -1):
                self.steps += 1
                if self.flags_at(index) & (_HEADING | _SCOPE):
                    if self.flags_at(index) & _HEADING:
                        self.pop_to(index)
                    return
        else:
            is_closed = self.close(key, _SCOPE if flags & _SPECIAL or key == _SVG_KEY else _SPECIAL)
            if not is_closed and key in (_P_KEY, _BR_KEY):
                self.attach(self.new(key, 0, 0, 0), False)

    @cython.cfunc
    def end_formatting(self, key: cython.long) -> None:
        """The standard's adoption agency: blocks that are still open move out of the element."""
        for _ in range(8):
            place = self.formatted - 1
            while place >= 0 and self.formatting[place]:
                if self.nodes[self.formatting[place] + _NAME] == key:
                    break
                place -= 1
            element = self.formatting[place] if place >= 0 else 0
            if not element:
                self.close(key, _SPECIAL)
                return
            if not self.nodes[element + _FLAGS] & _OPEN:
                self.forget(place)
                return
            index = self.depth - 1
            block: cython.long = 0
            while self.stack[index] != element:
                self.steps += 1
                if self.flags_at(index) & _SCOPE:
                    return
                block = index if self.flags_at(index) & _SPECIAL else block
                index -= 1
            self.forget(place)
            if not block:
                self.pop_to(index)
                return
            self.move_block_out(index, block)

    @cython.cfunc
    def move_block_out(self, index: cython.long, block_index: cython.long) -> None:
        """Close the formatting element at `index`, and go on with a copy of it inside the block."""
        element, block = self.stack[index], self.stack[block_index]
        parent, previous = self.stack[block_index - 1], self.nodes[block + _PREVIOUS]
        if self.nodes[parent + _LAST] != block:
            return
        self.link(parent, previous, 0)
        between = [self.stack[at] for at in range(index + 1, block_index)]
        inside = [self.stack[at] for at in range(block_index + 1, self.depth)]
        self.steps += 20 * len(inside)
        self.pop_to(index)
        other: cython.long
        for other in between:
            place = self.formatted - 1
            while place >= 0 and self.formatting[place] not in (0, other):
                place -= 1
            if place >= 0 and self.formatting[place]:
                self.formatting[place] = self.open(self.copy_of(other), False)
        self.open(block, False)
        copy = self.copy_of(element)
        for end in range(_FIRST, _LAST + 1):
            self.nodes[copy + end], self.nodes[block + end] = self.nodes[block + end], copy
        self.push(copy)
        self.remember(copy)
        for other in inside:
            self.push(other)

    @cython.cfunc
    def remember(self, element: cython.long) -> None:
        first = self.formatted
        if first == len(self.formatting):
            self.formatting = layout.doubled(self.formatting)
        self.formatting[first], self.formatted = element, first + 1
        while element and first and self.formatting[first - 1]:
            first -= 1
        if self.formatted - first >= _MOST_FORMATTING:
            self.forget(self.formatted - _MOST_FORMATTING)

    @cython.cfunc
    def forget(self, place: cython.long) -> None:
        self.formatted -= 1
        for at in range(place, self.formatted):
            self.formatting[at] = self.formatting[at + 1]

    @cython.cfunc
    def reopen_formatting(self) -> None:
        first = self.formatted
        while first and (element := self.formatting[first - 1]):
            if self.nodes[element + _FLAGS] & _OPEN:
                break
            first -= 1
        for at in range(first, self.formatted):
            self.formatting[at] = self.open(self.copy_of(self.formatting[at]), False)

    @cython.cfunc
    def copy_of(self, element: cython.long) -> cython.long:
        start, end = self.nodes[element + _START], self.nodes[element + _END]
        if start < end:  # the attributes are read again for each copy
            size: cython.long = self.scanner.size_of_values(start, end)
            self.steps += 5 * size
        key, flags = self.nodes[element + _NAME], self.nodes[element + _FLAGS] & ~_OPEN
        copy = self.new(key, flags, start, end)
        self.set_styling(
            copy, self.nodes[element + _STYLING_START], self.nodes[element + _STYLING_END]
        )
        return copy

    @cython.cfunc
    @cython.inline
    def set_styling(self, element: cython.long, start: cython.long, end: cython.long) -> None:
        self.nodes[element + _STYLING_START], self.nodes[element + _STYLING_END] = start, end

    @cython.cfunc
    def new(
        self, key: cython.long, flags: cython.long, start: cython.long, end: cython.long
    ) -> cython.long:
        if key:
            self.steps += _ELEMENT_STEPS + 20 * (end - start) // 3  # 3 columns an attribute
        node = self.size
        self.size += _NODE_WIDTH
        if self.size > len(self.nodes):
            self.table = self.nodes = layout.doubled(self.table)
        self.nodes[node + _NAME], self.nodes[node + _FLAGS] = key, flags
        self.nodes[node + _START], self.nodes[node + _END] = start, end
        return node

    @cython.cfunc
    def open(self, element: cython.long, belongs_in_table: cython.bint) -> cython.long:
        self.attach(element, belongs_in_table)
        self.push(element)
        return element

    @cython.cfunc
    def attach(self, node: cython.long, belongs_in_table: cython.bint) -> None:
        parent = self.top
        previous = self.nodes[parent + _LAST]
        following: cython.long = 0
        if self.top_flags & _HOLDS_CELLS and not belongs_in_table:
            parent = self.stack[max(self.find(_TABLE_KEY, 0) - 1, 1)]
            following = self.nodes[parent + _LAST]
            previous = self.nodes[following + _PREVIOUS]
        self.link(parent, previous, node)
        self.link(parent, node, following)

    @cython.cfunc
    @cython.inline
    def link(self, parent: cython.long, one: cython.long, other: cython.long) -> None:
        """Make two children neighbours. 0 stands for either end of the row of children."""
        self.nodes[one + _NEXT if one else parent + _FIRST] = other
        self.nodes[other + _PREVIOUS if other else parent + _LAST] = one

    @cython.cfunc
    def push(self, element: cython.long) -> None:
        flags = self.nodes[element + _FLAGS] | _OPEN
        if self.depth < _DEEPEST + (flags & _RAW_TEXT != 0):
            self.stack[self.depth], self.depth = element, self.depth + 1
            self.top, self.top_flags, self.nodes[element + _FLAGS] = element, flags, flags
            if flags & _STARTS_AFRESH:
                self.remember(0)

    @cython.cfunc
    def pop(self) -> None:
        self.nodes[self.top + _FLAGS] &= ~_OPEN
        while self.top_flags & _STARTS_AFRESH and self.formatted:
            self.formatted -= 1
            if not self.formatting[self.formatted]:
                break
        self.depth -= 1
        self.top, self.top_flags = self.stack[self.depth - 1], self.flags_at(self.depth - 1)

    @cython.cfunc
    def pop_to(self, depth: cython.long) -> None:
        while self.depth > depth:
            self.pop()

    @cython.cfunc
    def close(self, key: cython.long, barrier: cython.long) -> cython.bint:
        index = self.find(key, barrier)
        if index > 1:
            self.pop_to(index)
        return index > 1

    @cython.cfunc
    def find(self, key: cython.long, barrier: cython.long) -> cython.long:
        """Return the place in the stack of the innermost such element this side of a barrier."""
        for index in range(self.depth - 1, -1, -1):
            self.steps += 1
            if self.nodes[self.stack[index] + _NAME] == key:
                return index
            if self.flags_at(index) & barrier:
                break
        return -1

    @cython.cfunc
    @cython.inline
    def flags_at(self, index: cython.long) -> cython.long:
        return self.nodes[self.stack[index] + _FLAGS]

    @cython.cfunc
    def is_in_cell(self, table: cython.long) -> cython.bint:
        for index in range(table + 1, min(table + 4, self.depth)):
            if self.flags_at(index) & _STARTS_AFRESH:
                return True
        return False
