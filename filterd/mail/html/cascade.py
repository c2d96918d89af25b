"""Which declarations hold for an element: its attributes, the style sheets and its own style.

Parsing all of a newsletter's CSS would take tinycss2 longer than all the rest. So CSS is
cut into rules and declarations here, and the library gets only those that bear on what is shown,
each distinct one once, and no more than the budget allows.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import cython

from filterd.mail.budget import Budget
from filterd.mail.html import layout
from filterd.mail.html.entities import FREE_ENTITIES, Entities
from filterd.mail.html.properties import LINK_COLOR, Properties
from filterd.mail.html.selectors import Matcher, Rule
from filterd.mail.html.tags import key_of
from filterd.mail.html.tree import Document

# The cost of each thing that went into some properties.
Bill = list[tuple[object, int]]

_PARSING_COST = cython.declare(
    cython.long, 15
)  # and one for each character, and more for each token
_TYPE, _MEDIA = key_of("type"), key_of("media")
_LONGEST = cython.declare(cython.long, 2000)  # declaration or list of selectors
_DEEPEST_RULE = 4
_FONT_SIZES = (10.0, 10.0, 13.0, 16.0, 18.0, 24.0, 32.0, 48.0)
_WITH_BACKGROUND = frozenset("body table tbody thead tfoot tr td th marquee".split())
_NOTHING: tuple[Properties, Properties, Bill] = {}, {}, []


@cython.final
@cython.cclass
class Cascade:
    budget: Budget
    is_quirky: cython.bint
    document: Document
    blocks: dict[str, tuple[Properties, Properties, Bill]]  # normal and important
    declarations: dict[str, tuple[Properties, bool, int]]  # with its cost
    paid: dict[object, Any]  # each thing is charged once a page
    bill: list[tuple[object, int]]  # for the work at hand
    contents = cython.declare(list[bytes], visibility="readonly")  # text that styles add
    matcher: Matcher | None = cython.declare(object, visibility="readonly")  # type: ignore[assignment]
    library: ModuleType | None

    def __init__(self, document: Document, budget: Budget) -> None:
        self.document, self.budget, self.is_quirky = document, budget, document.is_quirky
        self.blocks, self.declarations, self.paid = {}, {}, {}
        self.bill = []
        self.matcher, self.library, self.contents = None, None, []
        for sheet in document.sheets:
            self.add_sheet(sheet)

    def properties_of(
        self, name: str, attributes: dict[str, bytes], matched: list[Rule]
    ) -> tuple[Properties, Bill | None]:
        """Also return the bill by which another page may use the same properties, if it may."""
        self.bill, is_repeatable = [], True
        inline = _NOTHING
        found: dict[str, Any] = {}
        if len(attributes) > ("style" in attributes):
            found = self.presentation(
                name, {key: x.decode("utf-8") for key, x in attributes.items()}
            )
        if "style" in attributes:
            source = attributes["style"]
            if ord("&") in source:
                is_repeatable &= source.count(b"&") <= FREE_ENTITIES
                source = Entities(self.budget).in_attribute(source)
            inline = self.block(source.decode("utf-8"))
            is_repeatable &= not self.contents or b"content" not in source.lower()
        for rule in matched:
            found.update(rule[3])
        found.update(inline[0])
        for rule in matched:
            found.update(rule[4])
        found.update(inline[1])
        return found, self.bill if is_repeatable and self.budget.left >= 0 else None

    def pay_again(self, bill: list[tuple[object, int]]) -> bool:
        """Charge as if the work were done anew, so that no result depends on what is cached."""
        is_paid: cython.bint = True
        for item, cost in bill:
            is_paid &= self.pay(item, cost)
        return is_paid

    @cython.cfunc
    def pay(self, item: object, cost: int) -> cython.bint:
        is_paid: Any = self.paid.get(item)
        if is_paid is None:
            is_paid = self.paid[item] = self.budget.spend(cost)
        return is_paid is True

    @cython.cfunc
    def charge(self, item: object, cost: int) -> cython.bint:
        """A cost of 0 stands for what is never parsed."""
        if cost:
            self.bill.append((item, cost))
        return cost != 0 and self.pay(item, cost)

    @cython.cfunc
    def add_sheet(self, sheet: int) -> None:
        nodes, scanner = self.document.table, self.document.scanner
        start, end = nodes[sheet + layout.START], nodes[sheet + layout.END]
        kind = (scanner.attribute(start, end, _TYPE) or b"").strip().lower()
        media = scanner.attribute(start, end, _MEDIA) or b""
        text = nodes[sheet + layout.FIRST]
        if kind in (b"", b"text/css") and text and self.media_applies(media.decode()):
            start, end = nodes[text + layout.START], nodes[text + layout.END]
            if nodes[text + layout.NAME] == layout.TEXT:
                self.add_rules(self.document.html[start:end].decode(), 0)

    @cython.cfunc
    def presentation(self, name: str, attributes: dict[str, str]) -> Properties:
        """Return the styles that HTML's own attributes stand for."""
        found: dict[str, Any] = {}
        if "hidden" in attributes or "popover" in attributes:
            found["display"] = "none"
        if "dir" in attributes:
            found["direction"] = attributes["dir"].lower() == "rtl"
        if name == "font":
            self.set_color(found, "color", attributes.get("color", ""))
            size = attributes.get("size", "").strip()[:2]
            if size.lstrip("+-").isdecimal():
                number = int(size) + (3 if size[0] in "+-" else 0)
                found["font-size"] = _FONT_SIZES[min(max(number, 1), 7)], 0.0, 0.0
        elif name in _WITH_BACKGROUND:
            self.set_color(found, "background-color", attributes.get("bgcolor", ""))
            if attributes.get("background"):
                found["background-image"] = True
            if name == "body":
                self.set_color(found, "color", attributes.get("text", ""))
                self.set_color(found, LINK_COLOR, attributes.get("link", ""))
            height = attributes.get("height", "").removesuffix("px")
            if height.isdecimal() and len(height) < 8:
                found["height"] = float(height), 0.0, 0.0
        return found

    @cython.cfunc
    def set_color(self, found: dict[str, Any], name: str, value: str) -> None:
        if not value:
            return
        key = f"{name}={value[:128]}"
        if self.charge(key, _parsing_cost(key)):
            if key not in self.declarations:
                color = self.values().parse_legacy_color(value[:128])
                self.declarations[key] = {name: color} if color else {}, False, 0
            found.update(self.declarations[key][0])

    @cython.cfunc
    def add_rules(self, css: str, depth: cython.long) -> None:
        at: cython.long = 0
        while at < len(css) and self.budget.spend(1):
            brace = _find(css, at, "{")
            prelude = _without_comments(css[at:brace])
            while prelude.startswith("@") and (end := _find(prelude, 0, ";")) < len(prelude):
                prelude = prelude[end + 1 : end + 1 + _LONGEST].strip()  # such as @import
            end = _find(css, brace + 1, "}")
            body, at = css[brace + 1 : end], end + 1
            if not prelude.startswith("@"):
                self.add_rule(prelude, body)
            elif depth < _DEEPEST_RULE and self.condition_holds(prelude.lower()):
                self.add_rules(body, depth + 1)

    @cython.cfunc
    def condition_holds(self, prelude: str) -> cython.bint:
        if prelude.startswith("@media"):
            return self.media_applies(prelude[len("@media") :])
        return prelude.startswith(("@supports", "@layer")) and " not" not in prelude

    @cython.cfunc
    def media_applies(self, queries: str) -> cython.bint:
        return not queries or (self.can_parse(queries) and self.values().media_applies(queries))

    @cython.cfunc
    def add_rule(self, selectors: str, body: str) -> None:
        normal, important, _ = self.block(body)
        if (normal or important) and self.can_parse(selectors):
            if self.matcher is None:
                self.matcher = Matcher(self.document, self.budget)
            self.matcher.add(selectors, normal, important)

    @cython.cfunc
    def block(self, source: str) -> tuple[Properties, Properties, Bill]:
        if source in self.blocks:
            self.bill += self.blocks[source][2]
            return self.blocks[source]
        normal: dict[str, Any] = {}
        important: dict[str, Any] = {}
        at: cython.long = 0
        count: cython.long = 0
        billed = len(self.bill)
        while at < len(source):
            end = _find(source, at, ";")
            if end - at > len("top:"):
                count += 1
                properties, is_important, _ = self.declaration(source[at:end].strip())
                if properties:
                    (important if is_important else normal).update(properties)
            at = end + 1
        if not self.charge((source,), 1 + count // 2):
            normal, important = {}, {}  # half a style may hide what the other half shows
        found = self.blocks[source] = normal, important, self.bill[billed:]
        return found

    @cython.cfunc
    def declaration(self, source: str) -> tuple[Properties, bool, int]:
        if source in self.declarations:
            self.charge(source, self.declarations[source][2])
            return self.declarations[source]
        name = source.partition(":")[0].rstrip().lower()
        properties: dict[str, Any] = {}
        is_important, cost = False, 0
        if name == "content":
            self.contents.append(source.partition(":")[2].encode())
        elif name in self.values().NAMES or "\\" in name or "/*" in name:
            # What makes a declaration long is a comment, or an image inside it.
            short = _without_comments(source)[:_LONGEST] if len(source) > _LONGEST else source
            if self.charge(source, cost := _parsing_cost(short)):
                properties, is_important = self.values().parse_declaration(short, self.is_quirky)
        found = self.declarations[source] = properties, is_important, cost
        return found

    @cython.cfunc
    def can_parse(self, source: str) -> cython.bint:
        cost = _parsing_cost(source)
        return cost > 0 and self.budget.spend(cost)

    @cython.cfunc
    def values(self) -> Any:
        """Mail without styles does not wait for the library to load."""
        if self.library is None:
            from filterd.mail.html import values

            self.library = values
        return self.library


@cython.cfunc
def _parsing_cost(source: str) -> cython.long:
    """Return 0 for what is too long or too deep to parse."""
    if len(source) > _LONGEST:
        return 0
    brackets: cython.long = 0  # tinycss2 recurses into them
    cost: cython.long = _PARSING_COST + len(source)
    for character in source:
        brackets += character in "([{"
        cost += 3 * (character in ", >+~.:")
    return cost if brackets < 100 else 0


@cython.cfunc
@cython.wraparound(False)
def _find(css: str, at: cython.long, wanted: str) -> cython.long:
    """Return where a character next stands outside comments, strings and brackets, or the end."""
    target: cython.long = ord(wanted[0])
    depth: cython.long = 0
    while at < len(css):
        character = css[at]
        if ord(character) == target and not depth:
            return at
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth = max(depth - 1, 0)
        elif character == "\\":
            at += 1
        elif character in "\"'":
            at += 1
            while at < len(css) and css[at] != character and css[at] != "\n":
                at += 2 if css[at] == "\\" else 1
        elif character == "/" and css.startswith("*", at + 1):
            end: cython.long = css.find("*/", at + 2)
            at = end + 1 if end >= 0 else len(css)
        at += 1
    return len(css)


@cython.cfunc
def _without_comments(css: str) -> str:
    """Old pages also wrap a whole style sheet in an HTML comment."""
    kept: list[str] = []
    at: cython.long = 0
    while (start := css.find("/*", at)) >= 0:
        kept.append(css[at:start])
        end: cython.long = css.find("*/", start + 2)
        at = end + 2 if end >= 0 else len(css)
    return "".join([*kept, css[at:]]).replace("<!--", "").replace("-->", "").strip()
