"""Building the tree of elements, with the HTML standard's repairs of broken markup (13.2.6).

The standard's own algorithm is quadratic in time on deep nesting, and in memory on unclosed
formatting tags, so a small crafted message would stall a library that follows it. Here every step
is charged to the budget.
"""

from __future__ import annotations

import re

import cython

from filterd.mail.budget import Budget
from filterd.mail.excerpt import MARKUP_TAGS
from filterd.mail.html.tags import END, RAW_TEXT, START, Scanner, Tag

_VOID = cython.declare(cython.long, 1)
_OWN_RULES = cython.declare(cython.long, 2)  # it has rules that go by its name
_FORMATTING = cython.declare(cython.long, 4)  # opened again if something else closes it
_SPECIAL = cython.declare(cython.long, 8)  # an unknown end tag does not reach past it
_CLOSES_P = cython.declare(cython.long, 16)
_SCOPE = cython.declare(cython.long, 32)  # no end tag but a table's reaches past it
_TABLE_PART = cython.declare(cython.long, 64)
_HOLDS_CELLS = cython.declare(cython.long, 128)  # anything else in it is moved before the table
_STARTS_AFRESH = cython.declare(cython.long, 256)  # outer formatting is not opened again in it
_HEADING = cython.declare(cython.long, 512)
_LEAVES_SVG = cython.declare(cython.long, 1024)
_SVG = cython.declare(cython.long, 2048)  # or MathML
_LINK = cython.declare(cython.long, 4096)  # it closes an open one of its name
_TABLE = cython.declare(cython.long, 8192)
_ROW = cython.declare(cython.long, 16384)
_CELL = cython.declare(cython.long, 32768)
_RAW_TEXT = cython.declare(cython.long, 65536)
_TABLE_KEY = cython.declare(cython.long, hash("table"))
_P_KEY = cython.declare(cython.long, hash("p"))

_BLOCKS = """address article aside blockquote center details dialog dir div dl fieldset figcaption
    figure footer header hgroup main menu nav ol p search section summary ul pre listing form li dd
    dt hr xmp plaintext h1 h2 h3 h4 h5 h6"""
_FLAGS = cython.declare(dict[str, int], {})
for _flag, _names in (
    (_VOID, "area base basefont bgsound br col embed hr image img input keygen link meta param"),
    (_VOID, "source track wbr"),
    (_OWN_RULES, "html body head frameset frame svg math form li dd dt style script template"),
    (_OWN_RULES, "option button select col colgroup"),
    (_RAW_TEXT, " ".join(RAW_TEXT)),
    (_LINK, "a nobr"),
    (_TABLE, "table"),
    (_ROW, "tr"),
    (_CELL, "td th"),
    (_FORMATTING, "a b big code em font i nobr s small strike strong tt u"),
    (_SPECIAL | _CLOSES_P, _BLOCKS),
    (_SPECIAL, "body button noscript select tbody thead tfoot tr colgroup"),
    (_SPECIAL | _SCOPE, "html table"),
    (_SPECIAL | _SCOPE | _STARTS_AFRESH, "td th caption applet marquee object template"),
    (_TABLE_PART, "caption colgroup col tbody thead tfoot tr td th"),
    (_HOLDS_CELLS, "table tbody thead tfoot tr"),
    (_HEADING, "h1 h2 h3 h4 h5 h6"),
    (_LEAVES_SVG, "b big blockquote body br center code dd div dl dt em embed h1 h2 h3 h4 h5 h6"),
    (_LEAVES_SVG, "hr i img li listing menu meta nobr ol p pre ruby s small span strong strike"),
    (_LEAVES_SVG, "sub sup table tt u ul var"),
):
    _FLAGS.update({name: _FLAGS.get(name, 0) | _flag for name in _names.split()})

_DEEPEST = cython.declare(cython.long, 400)
_MOST_FORMATTING = cython.declare(cython.long, 24)
# Work is counted in steps of a search. An element's price includes styling it later.
_STEPS_A_UNIT = cython.declare(cython.long, 100)
_TOKEN_STEPS = cython.declare(cython.long, 40)
_ELEMENT_STEPS = cython.declare(cython.long, 100)
_QUIRKY_DOCTYPE = re.compile(
    r"(?i)html (?:[23]|4\.0 |4\.01 (?:transitional|frameset)//en\W*>)|ietf"
)
_TAG = re.compile(r"<[^<>]*+>")
_TOKENS_AT_ONCE = 200


def _implied(name: str) -> Tag:
    return START, name, {}, False, "", name


_TBODY, _TR = _implied("tbody"), _implied("tr")


@cython.final
@cython.no_gc  # a tree has no cycles
@cython.cclass
class Element:
    tag = cython.declare(tuple[int, str, dict[str, str], bool, str, str], visibility="readonly")
    children = cython.declare(list["Element | str"], visibility="readonly")
    key: cython.long  # a hash of the name, which is quicker to compare
    flags: cython.long
    is_open: cython.bint


@cython.final
@cython.cclass
class Document:
    root = cython.declare(Element, visibility="readonly")
    sheets = cython.declare(list[Element], visibility="readonly")  # the style elements
    is_quirky = cython.declare(cython.bint, visibility="readonly")  # as without a doctype
    sources = cython.declare(list[str], visibility="readonly")  # of the first tags
    for_outlook = cython.declare(list[str], visibility="readonly")  # text of conditional comments
    comment_splits_word = cython.declare(cython.bint, visibility="readonly")
    leftover = cython.declare(str, visibility="readonly")  # the text that the budget did not reach

    body: Element
    stack: list[Element]
    top: Element
    formatting: list[Element | None]  # None stands where a cell or the like began
    steps: cython.long

    def __init__(self, html: str, budget: Budget) -> None:
        self.stack, self.formatting, self.steps = [], [], 0
        self.sheets, self.sources, self.for_outlook, self.is_quirky = [], [], [], True
        self.root, self.body = self.new(_implied("html")), self.new(_implied("body"))
        self.root.children.append(self.body)
        self.push(self.root)
        self.push(self.body)
        scanner = Scanner(html)
        room: cython.long = MARKUP_TAGS
        while budget.spend(self.steps // _STEPS_A_UNIT) and (
            tokens := scanner.read(_TOKENS_AT_ONCE)
        ):
            self.steps = _TOKEN_STEPS * len(tokens)
            for token in tokens:
                if isinstance(token, str):
                    self.add_text(token)
                    continue
                tag: Tag = token
                if tag[0] is START:
                    self.start_tag(tag)
                elif tag[0] is END:
                    self.end_tag(tag[1])
                else:
                    self.comment(tag[4])
                if room > 0:
                    source: str = tag[4].replace("\r", "")  # a file's line ends, or the wire's
                    self.sources.append(source)
                    room -= len(source)
        self.leftover, self.comment_splits_word = (
            scanner.remaining_text(),
            scanner.comment_splits_word,
        )

    @cython.cfunc
    def comment(self, source: str) -> None:
        if source.startswith("<!--[if"):
            if "<style" not in source and "<xml" not in source:
                self.for_outlook.append(_TAG.sub(" ", source.replace("<![endif]-->", "")))
        elif source[: len("<!doctype")].lower() == "<!doctype" and len(self.body.children) <= 1:
            text = self.body.children[0] if self.body.children else " "
            if isinstance(text, str) and text[:1000].isspace():
                self.is_quirky = bool(_QUIRKY_DOCTYPE.search(source, 0, 200))

    @cython.cfunc
    def add_text(self, text: str) -> None:
        if self.top.flags & _HOLDS_CELLS and text.isspace():
            return
        if not self.top.flags & _RAW_TEXT:
            self.reopen_formatting()
        self.attach(text, False)

    @cython.cfunc
    def start_tag(self, tag: Tag) -> None:
        element = self.new(tag)
        flags = element.flags
        while flags & _LEAVES_SVG and self.top.flags & _SVG:
            self.pop()
        if self.top.flags & _SVG or (flags & _OWN_RULES and tag[1] in ("svg", "math")):
            # HTML's own rules apply again inside some.
            holds_html = tag[1] in ("foreignobject", "desc", "title")
            element.flags = flags & _RAW_TEXT | (_SPECIAL if holds_html else _SVG)
        elif (flags & _OWN_RULES and not self.follow_own_rules(element)) or not self.make_room(
            element
        ):
            return
        is_unshown = flags & _OWN_RULES and tag[1] in ("style", "script", "template")
        self.attach(element, bool(flags & _TABLE_PART or is_unshown))
        if is_unshown and tag[1] == "style" and self.find(hash("template"), 0) < 0:
            self.sheets.append(element)
        if not (tag[3] if element.flags & _SVG else flags & _VOID):
            self.push(element)
            if element.flags & _FORMATTING and element.is_open:
                self.remember(element)

    @cython.cfunc
    def follow_own_rules(self, element: Element) -> cython.bint:
        """Return False if the tag makes no element."""
        kind, name, attributes, _, _, _ = element.tag
        if name in ("html", "body"):
            merged = self.root if name == "html" else self.body
            if len(merged.tag[2]) < 100:
                merged.tag = kind, name, attributes | merged.tag[2], False, "", name
        elif name == "form":
            return self.find(element.key, 0) < 0 and not self.top.flags & _HOLDS_CELLS
        elif name in ("li", "dd", "dt"):
            self.close_list_item(name)
        elif name in ("option", "button", "select"):
            self.close(element.key, _SCOPE)
        return name not in ("html", "body", "head", "frameset", "frame", "col", "colgroup")

    @cython.cfunc
    def make_room(self, element: Element) -> cython.bint:
        """Close and open what a start tag implies. Return False if the tag makes no element."""
        flags = element.flags
        if flags & _TABLE_PART:
            return self.make_room_in_table(flags)
        if flags & _TABLE:
            table = self.find(_TABLE_KEY, 0)
            if table >= 0 and not self.is_in_cell(table):
                self.pop_to(table)
            if not self.is_quirky:
                self.close(_P_KEY, _SCOPE)
        elif flags & _CLOSES_P:
            self.close(_P_KEY, _SCOPE)
            if flags & self.top.flags & _HEADING:
                self.pop()
        elif not flags & _RAW_TEXT:
            if flags & _LINK:
                self.end_formatting(element.key)
            self.reopen_formatting()
        return True

    @cython.cfunc
    def make_room_in_table(self, flags: cython.long) -> cython.bint:
        parent = self.find(_TABLE_KEY, 0)
        if parent < 0:
            return False
        levels: cython.long = 2 if flags & _CELL else 1 if flags & _ROW else 0
        for level in range(levels):
            parent += 1
            if parent == len(self.stack) or not self.stack[parent].flags & _HOLDS_CELLS:
                self.pop_to(parent)
                implied = self.new(_TR if level else _TBODY)
                self.attach(implied, True)
                self.push(implied)
                if not implied.is_open:
                    return False
        self.pop_to(parent + 1)
        return True

    @cython.cfunc
    def close_list_item(self, name: str) -> None:
        for index in range(len(self.stack) - 1, 0, -1):
            self.steps += 4
            other: str = self.stack[index].tag[1]
            if other == name or (name != "li" and other in ("dd", "dt")):
                self.pop_to(index)
                return
            if self.stack[index].flags & _SPECIAL and other not in ("address", "div", "p"):
                return

    @cython.cfunc
    def end_tag(self, name: str) -> None:
        key: cython.long = hash(name)
        if self.top.key == key and len(self.stack) > 2 and not self.top.flags & _FORMATTING:
            self.pop()
            return
        flags: cython.long = _FLAGS.get(name, 0)
        if flags & _FORMATTING and not self.top.flags & _SVG:
            self.end_formatting(key)
        elif flags & (_TABLE | _TABLE_PART):
            self.close(key, _TABLE)
        elif flags & _HEADING:
            for index in range(len(self.stack) - 1, 0, -1):
                self.steps += 1
                if self.stack[index].flags & (_HEADING | _SCOPE):
                    if self.stack[index].flags & _HEADING:
                        self.pop_to(index)
                    return
        else:
            is_closed = self.close(key, _SCOPE if flags & _SPECIAL or name == "svg" else _SPECIAL)
            if not is_closed and name in ("p", "br"):
                self.attach(self.new(_implied(name)), False)

    @cython.cfunc
    def end_formatting(self, key: cython.long) -> None:
        """The standard's adoption agency: blocks that are still open move out of the element."""
        for _ in range(8):
            place = len(self.formatting) - 1
            element: Element | None = None
            while place >= 0:
                element = self.formatting[place]
                if element is None or element.key == key:
                    break
                place -= 1
            if place < 0 or element is None:
                self.close(key, _SPECIAL)
                return
            if not element.is_open:
                del self.formatting[place]
                return
            index = len(self.stack) - 1
            block: cython.long = 0
            while self.stack[index] is not element:
                self.steps += 1
                if self.stack[index].flags & _SCOPE:
                    return
                block = index if self.stack[index].flags & _SPECIAL else block
                index -= 1
            del self.formatting[place]
            if not block:
                self.pop_to(index)
                return
            self.move_block_out(index, block)

    @cython.cfunc
    def move_block_out(self, index: cython.long, block_index: cython.long) -> None:
        """Close the formatting element at `index`, and go on with a copy of it inside the block."""
        element, block = self.stack[index], self.stack[block_index]
        between, inside = self.stack[index + 1 : block_index], self.stack[block_index + 1 :]
        siblings = self.stack[block_index - 1].children
        if not siblings or siblings[-1] is not block:
            return
        siblings.pop()
        self.steps += 20 * len(inside)
        self.pop_to(index)
        other: Element
        for other in between:
            if other in self.formatting:
                self.formatting[self.formatting.index(other)] = self.open_copy(other)
        self.attach(block, False)
        self.push(block)
        copy = self.copy_of(element)
        copy.children, block.children = block.children, [copy]
        self.push(copy)
        self.formatting.append(copy)
        for other in inside:
            self.push(other)

    @cython.cfunc
    def remember(self, element: Element) -> None:
        self.formatting.append(element)
        first = len(self.formatting) - _MOST_FORMATTING
        if first >= 0 and None not in self.formatting[first:]:
            del self.formatting[first]

    @cython.cfunc
    def reopen_formatting(self) -> None:
        first = len(self.formatting)
        while first:
            element: Element | None = self.formatting[first - 1]
            if element is None or element.is_open:
                break
            first -= 1
        for index in range(first, len(self.formatting)):
            element = self.formatting[index]
            if element is not None:
                self.formatting[index] = self.open_copy(element)

    @cython.cfunc
    def open_copy(self, element: Element) -> Element:
        copy = self.copy_of(element)
        self.attach(copy, False)
        self.push(copy)
        return copy

    @cython.cfunc
    def copy_of(self, element: Element) -> Element:
        for value in element.tag[2].values():  # they are read again for each copy
            self.steps += 5 * len(value)
        return self.new(element.tag)

    @cython.cfunc
    def new(self, tag: Tag) -> Element:
        self.steps += _ELEMENT_STEPS + 20 * len(tag[2])
        element: Element = Element.__new__(Element)
        element.tag, element.children, element.is_open = tag, [], False
        element.key, element.flags = hash(tag[1]), _FLAGS.get(tag[1], 0)
        return element

    @cython.cfunc
    def attach(self, node: Element | str, belongs_in_table: cython.bint) -> None:
        if self.top.flags & _HOLDS_CELLS and not belongs_in_table:
            siblings = self.stack[max(self.find(_TABLE_KEY, 0) - 1, 1)].children
            siblings.insert(len(siblings) - 1, node)
        else:
            self.top.children.append(node)

    @cython.cfunc
    def push(self, element: Element) -> None:
        if len(self.stack) < _DEEPEST or element.flags & _RAW_TEXT:
            self.stack.append(element)
            self.top, element.is_open = element, True
            if element.flags & _STARTS_AFRESH:
                self.formatting.append(None)

    @cython.cfunc
    def pop(self) -> None:
        element: Element = self.stack.pop()
        self.top, element.is_open = self.stack[-1], False
        if element.flags & _STARTS_AFRESH:
            while self.formatting and self.formatting.pop() is not None:
                pass

    @cython.cfunc
    def pop_to(self, size: cython.long) -> None:
        while len(self.stack) > size:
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
        for index in range(len(self.stack) - 1, -1, -1):
            self.steps += 1
            element = self.stack[index]
            if element.key == key:
                return index
            if element.flags & barrier:
                break
        return -1

    @cython.cfunc
    def is_in_cell(self, table: cython.long) -> cython.bint:
        for index in range(table + 1, min(table + 4, len(self.stack))):
            if self.stack[index].flags & _STARTS_AFRESH:
                return True
        return False
