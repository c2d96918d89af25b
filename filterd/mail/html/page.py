"""The text of a page, parted into what is shown and what is hidden, and its links."""

from __future__ import annotations

from collections.abc import Sequence

import cython
import msgspec

from filterd.mail.budget import Budget
from filterd.mail.clean import GAP_LINES
from filterd.mail.html.cascade import Cascade, Rule
from filterd.mail.html.properties import INHERIT, UNKNOWN, Properties
from filterd.mail.html.selectors import Place
from filterd.mail.html.style import Style
from filterd.mail.html.tags import Tag, decode_entities
from filterd.mail.html.tree import Document, Element
from filterd.mail.links import LONGEST_LINK, MOST_LINKS, Link, links_in_utf8

# The browser's own style sheet (HTML standard, section 15).
_DISPLAYS = cython.declare(
    dict[str, str],
    {
        name: display
        for display, names in (
            ("block", "html body address article aside blockquote center details dir div dl dd dt"),
            ("block", "fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr"),
            ("block", "legend li listing main menu nav ol option p plaintext pre search section"),
            ("block", "summary ul xmp caption dialog"),
            ("table", "table tbody thead tfoot tr td th"),
            ("inline-block", "button select textarea marquee text"),
            ("none", "title datalist noembed noframes rp desc metadata"),
        )
        for name in names.split()
    },
)
_NEVER_SHOWN = frozenset("template iframe audio video meter progress defs symbol".split())
_NOT_TEXT = frozenset(("script", "style"))
_PREFORMATTED = frozenset(("pre", "listing", "plaintext", "xmp", "textarea"))
_SVG_TEXT = frozenset(("text", "foreignobject"))
_CONTROLS = frozenset(("button", "select", "textarea"))
_HAVE_DEFAULTS = _PREFORMATTED | _CONTROLS | {"a", "table", "body", "bdo", "dialog", "svg"}
_LINK_ATTRIBUTES = {"a": "href", "area": "href", "form": "action", "iframe": "src", "img": "src"}
_LINK_ATTRIBUTES |= {"meta": "content", "input": "formaction"}
_GAP = "\n" * GAP_LINES
_EDGES = {"block": "\n", "table": "\n", "inline-block": " "}
_BREAK = " \n"
_NO_RULES: list[Rule] = []
# Newsletters hide a line or two at the top, for the inbox to show beside the subject.
_LONGEST_PREHEADER = 200


class Page(msgspec.Struct, frozen=True):
    """Its texts are UTF-8."""

    text: bytes  # that is shown
    hidden: Sequence[bytes] = ()
    links: Sequence[Link] = ()  # of elements; those in the text are not among them
    images: Sequence[Link] = ()
    markup: bytes = b""
    tricks: frozenset[str] = frozenset()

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


def read_page(html: str, budget: Budget) -> Page:
    document = Document(html, budget)
    walk = _Walk(document, budget)
    try:
        walk.visit(document.root, _plain_box(Style()), None, 0)
    finally:
        walk.finish()
    tricks = walk.tricks
    if document.comment_splits_word:
        tricks.add("comment-in-word")
    leftover = decode_entities(document.leftover, budget, tricks)
    hidden = ["".join(pieces) for pieces in walk.hidden]
    # Some mail readers show these, and others do not.
    others = [*document.for_outlook, " ".join(dict.fromkeys(walk.labels)), *walk.cascade.contents]
    return Page(
        "".join([*walk.shown, " ", leftover]).encode(errors="replace"),
        [
            x.encode(errors="replace")
            for x in hidden + [decode_entities(text, budget, set()) for text in others if text]
        ],
        walk.links,
        walk.images,
        "".join(document.sources).encode(errors="replace"),
        frozenset(tricks),
    )


@cython.final
@cython.no_gc
@cython.cclass
class _Box:
    """How an element is laid out. Those with the same tag and rules in the same box share one."""

    style: Style
    inner: dict[object, _Box]  # by what sets their style; `_Walk.finish` empties it
    # From the style.
    is_shown: cython.bint
    is_gone: cython.bint
    takes_room: cython.bint
    keeps_lines: cython.bint

    in_svg: cython.bint
    is_text: cython.bint  # not a script or a style sheet
    is_folded: cython.bint  # closed details, of which only the summary is shown
    is_reversed: cython.bint
    has_link: cython.bint
    # What it puts before and after its content.
    before: str
    after: str

    @cython.cfunc
    def take(self, style: Style, outer: _Box | None) -> _Box:
        if outer is not None and style is outer.style and self.in_svg == outer.in_svg:
            self.inner = outer.inner
        else:
            self.inner = {}
        self.style = style
        self.is_shown, self.is_gone, self.takes_room, self.keeps_lines = style.summary()
        return self


@cython.cfunc
def _plain_box(style: Style) -> _Box:
    box = _Box()
    box.in_svg = False
    return box.take(style, None)


@cython.final
@cython.cclass
class _Walk:
    document: Document
    budget: Budget
    cascade: Cascade
    is_quirky: cython.bint
    has_rules: cython.bint
    body_color: object
    shown: list[str]
    hidden: list[list[str]]  # each stretch that shown text does not interrupt
    links: list[Link]
    images: list[Link]
    labels: list[str]  # of images and buttons
    tricks: set[str]
    boxes: list[_Box]
    has_text: cython.bint  # anything has been shown
    line_has_text: cython.bint
    is_hiding: cython.bint
    hidden_first: cython.long  # characters that were hidden before any was shown

    def __init__(self, document: Document, budget: Budget) -> None:
        self.document, self.budget, self.is_quirky = document, budget, document.is_quirky
        self.cascade = Cascade(document, budget)
        self.has_rules, self.body_color = self.cascade.has_rules(), INHERIT
        self.shown, self.hidden, self.links, self.images, self.tricks = [], [], [], [], set()
        self.has_text = self.line_has_text = self.is_hiding = False
        self.hidden_first, self.boxes, self.labels = 0, [], []

    @cython.cfunc
    def finish(self) -> None:
        """A box may be among its own inner boxes, which would keep it alive for ever."""
        for box in self.boxes:
            box.inner.clear()

    @cython.cfunc
    def visit(
        self, element: Element, outer: _Box, parent: Place | None, index: cython.long
    ) -> None:
        tag: Tag = element.tag
        key: object = tag[5]
        place: Place | None = None
        rules: list[Rule] = _NO_RULES
        if self.has_rules:
            place = Place(element, parent, index, self.is_quirky)
            if rules := self.cascade.matching(place):
                key = (key, *[rule[1] for rule in rules])
        box = outer.inner.get(key)
        if box is None:
            box = outer.inner[key] = self.lay_out(tag, rules, outer)
        if not box.is_text:
            return
        if box.before:
            self.add_edge(box, box.before)
        if box.is_reversed:
            self.shown.append("\u202e")
        first = len(self.shown)

        inner = _plain_box(box.style.of_child({}, "none")) if box.is_folded else box
        children: list[Element | str] = element.children
        for number in range(len(children)):
            child = children[number]
            if isinstance(child, str):
                self.add_text(child, inner)
            else:
                is_summary = box.is_folded and child.tag[1] == "summary"
                self.visit(child, box if is_summary else inner, place, number)

        if box.has_link:
            self.add_link(tag[1], tag[2], box, first)
        if box.is_reversed:
            self.shown.append("\u202c")
        if box.after:
            self.add_edge(box, box.after)

    @cython.cfunc
    def lay_out(self, tag: Tag, rules: list[Rule], outer: _Box) -> _Box:
        name: str = tag[1]
        attributes: dict[str, str] = tag[2]
        box, style = _Box(), outer.style
        properties: Properties = self.cascade.properties_of(name, attributes, rules)
        box.in_svg = (outer.in_svg and name != "foreignobject") or name == "svg"
        if name in _HAVE_DEFAULTS or outer.in_svg:
            self.add_defaults(name, attributes, properties, outer)
        display = _display_of(name, properties)
        if properties or display == "none":
            style = style.of_child(properties, display)
        self.boxes.append(box.take(style, outer))
        box.is_text, box.has_link = name not in _NOT_TEXT, name in _LINK_ATTRIBUTES
        box.is_folded = name == "details" and "open" not in attributes
        box.is_reversed = properties.get("unicode-bidi") is True and style.is_right_to_left
        box.before = box.after = _EDGES.get(display, "")
        if name == "br":
            box.before, box.after = _BREAK, ""
        elif box.before and len(properties) > 0 and box.takes_room:
            at_top, at_bottom = style.gaps(properties)
            box.before, box.after = _GAP if at_top else box.before, _GAP if at_bottom else box.after
        return box

    @cython.cfunc
    def add_defaults(
        self, name: str, attributes: dict[str, str], properties: Properties, outer: _Box
    ) -> None:
        if outer.in_svg or name == "svg":  # its colours are not worked out, and only text is drawn
            properties["color"] = UNKNOWN
            if name in _SVG_TEXT or name == "svg":
                properties.setdefault("visibility", name != "svg")
        elif name == "a":
            if "href" in attributes:
                properties.setdefault("color", outer.style.link_color)
        elif name == "table":
            if self.is_quirky:  # a table then takes its font and colour from the body
                properties.setdefault("font-size", UNKNOWN)
                properties.setdefault("color", self.body_color)
        elif name == "body":
            self.body_color = properties.get("color", (0.0, 0.0, 0.0, 1.0))
        elif name == "bdo":
            properties.setdefault("unicode-bidi", True)
        elif name == "dialog" and "open" not in attributes:
            properties.setdefault("display", "none")
        if name in _PREFORMATTED:
            properties.setdefault("white-space", True)
        if name in _CONTROLS:
            properties.setdefault("font-size", UNKNOWN)
            properties.setdefault("color", UNKNOWN)

    @cython.cfunc
    def add_text(self, text: str, box: _Box) -> None:
        is_blank: cython.bint = True
        for character in text:
            if character not in " \t\n\r\f":
                is_blank = False
                break
        if is_blank and not box.keeps_lines:
            text = " "
        elif "&" in text:
            text = decode_entities(text, self.budget, self.tricks)
        has_hard_space: cython.bint = not is_blank and (not text or text.isspace())
        is_blank |= has_hard_space
        if box.is_shown:
            self.shown.append(text if box.keeps_lines or text == " " else text.replace("\n", " "))
            self.line_has_text |= has_hard_space or not is_blank
            if not is_blank:
                self.has_text, self.is_hiding = True, False
            return
        if box.takes_room:
            self.shown.append(" ")
        if not is_blank:
            self.add_hidden(text)
        elif self.is_hiding:
            self.hidden[-1].append(" ")

    @cython.cfunc
    def add_hidden(self, text: str) -> None:
        if not self.is_hiding:
            self.hidden.append([])
            self.is_hiding = True
        self.hidden[-1].append(text)
        letters: cython.long = 0
        for character in text:
            letters += character.isalnum()
        if not self.has_text:
            self.hidden_first += letters
        if letters and (self.has_text or self.hidden_first > _LONGEST_PREHEADER):
            self.tricks.add("hidden-html")

    @cython.cfunc
    def add_edge(self, box: _Box, edge: str) -> None:
        """Only `br` and gaps make empty lines."""
        if self.is_hiding:
            self.hidden[-1].append(" ")
        is_forced = edge is _BREAK or (edge is _GAP and self.has_text)
        if not box.is_gone and (self.line_has_text or is_forced):
            self.shown.append(edge)
            self.line_has_text = self.line_has_text and edge[0] == " " and not is_forced

    @cython.cfunc
    def add_link(
        self, name: str, attributes: dict[str, str], box: _Box, first: cython.long
    ) -> None:
        url: str = attributes.get(_LINK_ATTRIBUTES[name]) or attributes.get("xlink:href", "")
        if name == "meta":  # a refresh: content="0; url=..."
            is_refresh = attributes.get("http-equiv", "").lower() == "refresh"
            url = url.partition("=")[2].strip("'\"") if is_refresh else ""
        if label := attributes.get("alt") or (name == "input" and attributes.get("value")):
            self.labels.append(label)
        found = self.images if name == "img" else self.links
        if not url or len(found) >= MOST_LINKS:
            return
        text = ""
        if name == "a":
            text = "".join(self.shown[first : first + 50])[:500].strip()
            if box.is_gone or (not text and not box.is_shown and self.is_hiding):
                return
        found.append(Link(_as_browsers_read(url[:LONGEST_LINK], self.budget), text))


@cython.cfunc
def _as_browsers_read(url: str, budget: Budget) -> str:
    for character in url:
        if character in "& \n\r\t":
            url = decode_entities(url, budget, set(), True)
            return url.strip().replace("\n", "").replace("\r", "").replace("\t", "")
    return url


@cython.cfunc
def _display_of(name: str, properties: Properties) -> str:
    if name in _NEVER_SHOWN:
        return "none"
    display: str = _DISPLAYS.get(name, "inline")
    if not properties:
        return display
    given = properties.get("display", INHERIT)
    if given is not INHERIT:
        display = given or "inline"
    is_out_of_flow = properties.get("position") == "absolute" or properties.get("float") is True
    return "inline-block" if is_out_of_flow and display == "inline" else display
