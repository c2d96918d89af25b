"""Going through the tree of a page in order, and laying out each element to see what it shows."""

from __future__ import annotations

from typing import Any

import cython

from filterd.mail.budget import Budget
from filterd.mail.clean import GAP_LINES
from filterd.mail.html import defaults, layout, targets
from filterd.mail.html.cascade import Cascade
from filterd.mail.html.entities import Entities
from filterd.mail.html.selectors import Rule
from filterd.mail.html.style import Declared, Style
from filterd.mail.html.tags import Scanner, key_of, slice_of
from filterd.mail.html.targets import label_of, url_of
from filterd.mail.html.tree import Document
from filterd.mail.links import MOST_LINKS, Link
from filterd.mail.scan import let_others_run

_NAME = cython.declare(cython.long, layout.NAME)
_FLAGS = cython.declare(cython.long, layout.FLAGS)
_START = cython.declare(cython.long, layout.START)
_END = cython.declare(cython.long, layout.END)
_STYLING_START = cython.declare(cython.long, layout.STYLING_START)
_STYLING_END = cython.declare(cython.long, layout.STYLING_END)
_PARENT = cython.declare(cython.long, layout.PARENT)
_FIRST = cython.declare(cython.long, layout.FIRST)
_NEXT = cython.declare(cython.long, layout.NEXT)
_HAS_LABEL = cython.declare(cython.long, layout.HAS_LABEL)
_HAS_HREF = cython.declare(cython.long, layout.HAS_HREF)
_IS_BLANK = cython.declare(cython.long, layout.IS_BLANK)
_IS_SPACE = cython.declare(cython.long, layout.IS_SPACE)
_HAS_ENTITY = cython.declare(cython.long, layout.HAS_ENTITY)
_IS_SHOWN = cython.declare(cython.long, layout.IS_SHOWN)
_IS_GONE = cython.declare(cython.long, layout.IS_GONE)
_TAKES_ROOM = cython.declare(cython.long, layout.TAKES_ROOM)
_KEEPS_LINES = cython.declare(cython.long, layout.KEEPS_LINES)
_IS_REVERSED = cython.declare(cython.long, layout.IS_REVERSED)
_GAP_ABOVE = cython.declare(cython.long, layout.GAP_ABOVE)
_GAP_BELOW = cython.declare(cython.long, layout.GAP_BELOW)
_IN_SVG = cython.declare(cython.long, layout.HAS_HREF << 1)
_IS_QUIRKY = cython.declare(cython.long, layout.HAS_HREF << 2)

_NOT_TEXT = ("script", "style")
_WITH_LINK = frozenset(targets.NAMES)
_NAMES = {key_of(x): x for x in (*defaults.NAMES, *_NOT_TEXT, *_WITH_LINK, "br", "font")}
_A = cython.declare(cython.long, key_of("a"))
_IMG = cython.declare(cython.long, key_of("img"))
_SUMMARY = cython.declare(cython.long, key_of("summary"))
_GAP = cython.declare(bytes, b"\n" * GAP_LINES)
_EDGES = {"block": b"\n", "table": b"\n", "inline-block": b" "}
_BREAK = cython.declare(bytes, b" \n")
_MOST_LINKS = cython.declare(cython.long, MOST_LINKS)
_LONGEST_LINK_TEXT = cython.declare(cython.long, 500)
_NO_RULES = cython.declare(list[Any], [])
_FOLDED = Declared({}, "none")
_LONGEST_REMEMBERED = cython.declare(cython.long, 1000)  # bytes of styling
# Newsletters hide a line or two at the top, for the inbox to show beside the subject.
_LONGEST_PREHEADER = cython.declare(cython.long, 200)


# The fields of a `Page`.
Found = tuple[bytes, list[bytes], list[Link], list[Link], bytes, set[str]]


def walk(html: bytes, budget: Budget) -> Found:
    document = Document(html, budget)
    return _Walk(document, budget).run(document.root)


@cython.final
@cython.no_gc
@cython.cclass
class _Look:
    """What a tag brings to the layout, whatever it stands in. It never changes once it is made."""

    # What it was made from.
    key: cython.long
    styling: bytes
    context: cython.long  # _HAS_HREF, _IN_SVG and _IS_QUIRKY
    bill: list[tuple[object, int]] | None

    name: str
    declared: Declared | None  # if it changes the style
    holds_svg: cython.bint
    is_text: cython.bint  # not a script or a style sheet
    is_folded: cython.bint  # closed details, of which only the summary is shown
    has_link: cython.bint
    edge: bytes  # what it puts before and after its content


# Mail repeats its tags, so their looks are remembered from page to page, by a hash.
_LOOKS = cython.declare(list[_Look | None], [None] * 4096)


@cython.final
@cython.no_gc
@cython.cclass
class _Box:
    """How an element is laid out. Those with the same look in the same style share one."""

    look: _Look
    outer_scope: cython.long
    style: Style
    scope: cython.long  # the same for boxes that pass on the same style
    traits: cython.long
    in_svg: cython.bint
    before: bytes
    after: bytes


@cython.final
@cython.cclass
class _Walk:
    html: bytes
    scanner: Scanner
    nodes = cython.declare(cython.longlong[::1])
    entities: Entities
    cascade: Cascade
    matching: Any  # returns the rules for an element, if the page has any
    is_quirky: cython.bint
    ruled: dict[object, _Look]  # the looks of tags that rules apply to
    boxes: list[_Box | None]  # by a hash of what they were made for
    scopes: cython.long
    shown: bytearray
    size: cython.long  # bytes of that in use
    hidden: list[list[bytes]]  # each stretch that shown text does not interrupt
    links: list[Link]
    images: list[Link]
    labels: dict[bytes, bool]  # of images and buttons, each once
    tricks: set[str]
    has_text: cython.bint  # anything has been shown
    line_has_text: cython.bint
    is_hiding: cython.bint
    hidden_letters: cython.long

    def __init__(self, document: Document, budget: Budget) -> None:
        self.html, self.scanner, self.nodes = document.html, document.scanner, document.table
        self.entities, self.is_quirky, self.ruled = Entities(budget), document.is_quirky, {}
        self.cascade = Cascade(document, budget)
        self.matching = self.cascade.matcher and self.cascade.matcher.matching
        self.boxes, self.scopes = [None] * 256, 0
        self.shown, self.size = bytearray(len(self.html) // 2), 0
        self.hidden, self.links, self.images, self.labels, self.tricks = [], [], [], {}, set()
        self.has_text = self.line_has_text = self.is_hiding = False
        self.hidden_letters = 0

    @cython.cfunc
    def run(self, root: cython.long) -> Found:
        self.visit(root, self.new_box(Style(), False))
        self.show(b" ")
        if leftover := self.scanner.remaining_text():
            self.show(self.entities.in_text(leftover, 0, len(leftover)))
        if self.scanner.comment_splits_word:
            self.tricks.add("comment-in-word")
        if self.entities.hides_letter:
            self.tricks.add("encoded-letter")
        hidden = [b"".join(pieces) for pieces in self.hidden]
        # Some mail readers show these, and others do not.
        for text in (*self.scanner.for_outlook, b" ".join(self.labels), *self.cascade.contents):
            if text:
                hidden.append(self.entities.in_aside(text))
        shown: cython.p_uchar = self.shown  # it has at least `size` bytes
        text = cython.cast(bytes, shown[: self.size])
        return text, hidden, self.links, self.images, self.scanner.markup(), self.tricks

    @cython.cfunc
    def visit(self, element: cython.long, outer: _Box) -> None:
        if not element & 0xFFF:
            let_others_run()
        box = self.box_of(element, outer)
        look = box.look
        if not look.is_text:
            return
        if box.before:
            self.add_edge(box, box.before)
        if box.traits & _IS_REVERSED:
            self.show(b"\xe2\x80\xae")  # right-to-left override
        first = self.size

        inner = self.new_box(box.style.of_child(_FOLDED), False) if look.is_folded else box
        child = self.nodes[element + _FIRST]
        while child:
            if key := self.nodes[child + _NAME]:
                self.nodes[child + _PARENT] = element
                self.visit(child, box if key == _SUMMARY else inner)
            else:
                self.add_text(child, inner)
            child = self.nodes[child + _NEXT]

        if look.has_link:
            self.add_link(element, box, first)
        if box.traits & _IS_REVERSED:
            self.show(b"\xe2\x80\xac")  # and its end
        if box.after:
            self.add_edge(box, box.after)

    @cython.cfunc
    def box_of(self, element: cython.long, outer: _Box) -> _Box:
        key, flags = self.nodes[element + _NAME], self.nodes[element + _FLAGS]
        start, end = self.nodes[element + _STYLING_START], self.nodes[element + _STYLING_END]
        context = flags & _HAS_HREF | _IN_SVG * outer.in_svg | _IS_QUIRKY * self.is_quirky
        rules: list[Rule] = (self.matching is not None and self.matching(element)) or _NO_RULES
        mixed = _mixed(self.html, start, end, ((key ^ key >> 27) & 0xFFFFFFF) + 61 * context)
        look = self.look_of(element, context, rules, mixed)
        place = (mixed + 37 * outer.scope) & 255
        box = self.boxes[place]
        if box is None or box.look is not look or box.outer_scope != outer.scope:
            if look.bill and not self.cascade.pay_again(look.bill):
                look = self.new_look(element, context, rules)
            box = self.boxes[place] = self.lay_out(look, outer)
        return box

    @cython.cfunc
    @cython.inline
    def look_of(
        self, element: cython.long, context: cython.long, rules: list[Rule], mixed: cython.long
    ) -> _Look:
        key = self.nodes[element + _NAME]
        start, end = self.nodes[element + _STYLING_START], self.nodes[element + _STYLING_END]
        if end < 0:
            return self.new_look(element, context, rules)
        if rules:
            source = (key, slice_of(self.html, start, end), context, *[rule[1] for rule in rules])
            if source not in self.ruled:
                self.ruled[source] = self.new_look(element, context, rules)
            return self.ruled[source]
        look: _Look | None = _LOOKS[mixed & 4095]
        if look is not None and look.key == key and look.context == context:  # noqa: SIM102
            if _is_same(look.styling, self.html, start, end):
                return look
        look = self.new_look(element, context, rules)
        if look.bill is not None and end - start <= _LONGEST_REMEMBERED:
            _LOOKS[mixed & 4095] = look
        return look

    @cython.cfunc
    def new_look(self, element: cython.long, context: cython.long, rules: list[Rule]) -> _Look:
        look: _Look = _Look.__new__(_Look)
        start, end = self.nodes[element + _STYLING_START], self.nodes[element + _STYLING_END]
        look.key, look.context, look.bill = self.nodes[element + _NAME], context, []
        look.styling = slice_of(self.html, start, min(end, start + _LONGEST_REMEMBERED))
        name: str = _NAMES.get(look.key, "")
        attributes: dict[str, bytes] = {}
        properties: dict[str, Any] = {}
        if end or rules:
            attributes = self.scanner.styling(
                self.nodes[element + _START], self.nodes[element + _END]
            )
            properties, look.bill = self.cascade.properties_of(name, attributes, rules)
        in_svg, is_open = context & _IN_SVG != 0, "open" in attributes
        has_href = context & _HAS_HREF != 0
        defaults.add_defaults(properties, name, has_href, is_open, in_svg, self.is_quirky)
        display = defaults.display_of(name, properties)
        look.declared = Declared(properties, display) if properties or display == "none" else None
        look.name, look.is_text, look.has_link = name, name not in _NOT_TEXT, name in _WITH_LINK
        look.holds_svg = (in_svg and name != "foreignobject") or name == "svg"
        look.is_folded = name == "details" and not is_open
        look.edge = _BREAK if name == "br" else _EDGES.get(display, b"")
        return look

    @cython.cfunc
    def lay_out(self, look: _Look, outer: _Box) -> _Box:
        box: _Box
        if look.declared is not None:
            box = self.new_box(outer.style.of_child(look.declared), look.holds_svg)
        else:
            box = _Box.__new__(_Box)
            box.style, box.scope, box.in_svg = outer.style, outer.scope, outer.in_svg
            box.traits = outer.traits & ~(_IS_REVERSED | _GAP_ABOVE | _GAP_BELOW)
        box.look, box.outer_scope, box.before, box.after = look, outer.scope, look.edge, look.edge
        if look.edge is _BREAK:
            box.after = b""
        elif look.edge:
            box.before = _GAP if box.traits & _GAP_ABOVE else look.edge
            box.after = _GAP if box.traits & _GAP_BELOW else look.edge
        return box

    @cython.cfunc
    def new_box(self, style: Style, in_svg: cython.bint) -> _Box:
        box: _Box = _Box.__new__(_Box)
        self.scopes += 1
        box.style, box.traits, box.scope, box.in_svg = style, style.traits, self.scopes, in_svg
        return box

    @cython.cfunc
    def add_text(self, node: cython.long, box: _Box) -> None:
        text, flags = self.html, self.nodes[node + _FLAGS]
        start, end = self.nodes[node + _START], self.nodes[node + _END]
        is_blank: cython.bint = flags & _IS_SPACE != 0
        if flags & _IS_BLANK and not box.traits & _KEEPS_LINES:
            text, start, end = b" ", 0, 1
        elif flags & _HAS_ENTITY:
            text = self.entities.in_text(text, start, end)
            start, end = 0, len(text)
            is_blank = _is_space(text)
        if box.traits & _IS_SHOWN:
            self.show_part(text, start, end, box.traits & _KEEPS_LINES != 0)
            self.line_has_text |= not flags & _IS_BLANK
            if not is_blank:
                self.has_text, self.is_hiding = True, False
            return
        if box.traits & _TAKES_ROOM:
            self.show(b" ")
        if not is_blank:
            self.add_hidden(slice_of(text, start, end))
        elif self.is_hiding:
            self.hidden[-1].append(b" ")

    @cython.cfunc
    @cython.inline
    def show(self, text: bytes) -> None:
        self.show_part(text, 0, len(text), True)

    @cython.cfunc
    def show_part(
        self, text: bytes, start: cython.long, end: cython.long, keeps_lines: cython.bint
    ) -> None:
        start, size = max(start, 0), self.size
        count = min(end, len(text)) - start
        if size + count > len(self.shown):
            self.shown += bytes(size + count)
        byte: cython.p_const_uchar = text  # `count` is clamped to it
        out: cython.p_uchar = self.shown  # and that has just been given the room
        line_end: cython.char = ord("\n") if keeps_lines else ord(" ")
        for at in range(count):
            out[size + at] = line_end if byte[start + at] == ord("\n") else byte[start + at]
        self.size = size + max(count, 0)

    @cython.cfunc
    def add_hidden(self, text: bytes) -> None:
        if not self.is_hiding:
            self.hidden.append([])
            self.is_hiding = True
        self.hidden[-1].append(text)
        for character in "" if "hidden-html" in self.tricks else text.decode("utf-8"):
            if character.isalnum():
                self.hidden_letters += 1
                if self.has_text or self.hidden_letters > _LONGEST_PREHEADER:
                    self.tricks.add("hidden-html")
                    return

    @cython.cfunc
    def add_edge(self, box: _Box, edge: bytes) -> None:
        """Only `br` and gaps make empty lines."""
        if self.is_hiding:
            self.hidden[-1].append(b" ")
        is_forced: cython.bint = edge is _BREAK or (edge is _GAP and self.has_text)
        if not box.traits & _IS_GONE and (self.line_has_text or is_forced):
            self.show(edge)
            self.line_has_text = self.line_has_text and edge[0] == ord(" ") and not is_forced

    @cython.cfunc
    def add_link(self, element: cython.long, box: _Box, first: cython.long) -> None:
        """Its text is what is shown from `first` on."""
        start, end = self.nodes[element + _START], self.nodes[element + _END]
        key, name = box.look.key, box.look.name
        has_label: cython.bint = self.nodes[element + _FLAGS] & _HAS_LABEL != 0
        if has_label and (label := label_of(name, start, end, self.scanner)):
            self.labels[label] = True
        found = self.images if key == _IMG else self.links
        if start == end or len(found) >= _MOST_LINKS or (key == _A and box.traits & _IS_GONE):
            return
        if (url := url_of(name, start, end, self.scanner, self.entities)) is None:
            return
        text = ""
        if key == _A:
            shown: cython.p_uchar = self.shown  # it has at least `size` bytes
            last = min(self.size, first + 4 * _LONGEST_LINK_TEXT)
            text = shown[first:last].decode("utf-8", "ignore")[:_LONGEST_LINK_TEXT].strip()
            if not text and not box.traits & _IS_SHOWN and self.is_hiding:
                return
        found.append(Link(url, text))


@cython.cfunc
@cython.wraparound(False)
def _is_space(text: bytes) -> cython.bint:
    """Say whether there is nothing but white space. Mostly that is `&nbsp;`."""
    at: cython.long = 0
    while at < len(text) and (text[at] in b" \n" or (text[at] == 0xC2 and text[at + 1] == 0xA0)):
        at += 1 + (text[at] == 0xC2)
    return at == len(text) or (not 32 < text[at] < 128 and text.decode("utf-8").isspace())


@cython.cfunc
def _mixed(html: bytes, start: cython.long, end: cython.long, mixed: cython.long) -> cython.long:
    """Return a hash of a number and of html[start:end], or as much of that as is remembered."""
    byte: cython.p_const_uchar = html  # the range is clamped to it
    total: cython.long = 0
    for at in range(max(start, 0), min(end, start + _LONGEST_REMEMBERED, len(html))):
        total += byte[at]
        mixed += total
    return ((mixed + 8191 * total) & 0xFFFFFFF) * 40503 >> 13


@cython.cfunc
def _is_same(text: bytes, html: bytes, start: cython.long, end: cython.long) -> cython.bint:
    if len(text) != end - start or start < 0 or end > len(html):
        return False
    one: cython.p_const_uchar = text  # both are that long
    other: cython.p_const_uchar = html
    differs: cython.char = 0
    for at in range(end - start):
        differs |= one[at] != other[start + at]
    return not differs
