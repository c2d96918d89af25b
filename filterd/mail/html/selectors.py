"""Matching CSS selectors, which cssselect2 parses."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import cython

from filterd.mail.budget import Budget
from filterd.mail.html import layout
from filterd.mail.html.tags import Scanner, key_of
from filterd.mail.html.tree import Document

# Its specificity, number, selector, and normal and important properties.
Rule = tuple[Any, ...]

_NAME = cython.declare(cython.long, layout.NAME)
_FLAGS = cython.declare(cython.long, layout.FLAGS)
_START = cython.declare(cython.long, layout.START)
_END = cython.declare(cython.long, layout.END)
_PARENT = cython.declare(cython.long, layout.PARENT)
_PREVIOUS = cython.declare(cython.long, layout.PREVIOUS)
_NEXT = cython.declare(cython.long, layout.NEXT)
_HAS_HREF = cython.declare(cython.long, layout.HAS_HREF)
_HAS_CLASS_OR_ID = cython.declare(cython.long, layout.HAS_CLASS_OR_ID)
_A, _CLASS, _ID = key_of("a"), key_of("class"), key_of("id")

_ATTRIBUTE_TESTS = {
    None: lambda actual, wanted: True,
    "=": lambda actual, wanted: actual == wanted,
    "~=": lambda actual, wanted: wanted in actual.split(),
    "|=": lambda actual, wanted: wanted in (actual, actual.partition(b"-")[0]),
    "^=": lambda actual, wanted: wanted and actual.startswith(wanted),
    "$=": lambda actual, wanted: wanted and actual.endswith(wanted),
    "*=": lambda actual, wanted: wanted and wanted in actual,
}
_STEPS_A_UNIT = 10
_LONGEST_ATTRIBUTE = cython.declare(cython.long, 500)
_LONGEST_CACHED = 100  # or a sender could fill a worker's memory with long lists


@cython.final
@cython.cclass
class Matcher:
    """The rules of a page. It counts its steps, and matches nothing once the budget is spent."""

    scanner: Scanner
    nodes = cython.declare(cython.longlong[::1])
    is_quirky: cython.bint
    budget: Budget
    steps_left: cython.long
    count: cython.long
    # By what their selector needs.
    by_id: dict[bytes, list[Rule]]
    by_class: dict[bytes, list[Rule]]
    by_name: dict[object, list[Rule]]
    universal: list[Rule]
    matched: list[Rule]
    known_classes: dict[object, list[bytes]]

    def __init__(self, document: Document, budget: Budget) -> None:
        self.scanner, self.nodes = document.scanner, document.table
        self.is_quirky, self.budget, self.steps_left, self.count = document.is_quirky, budget, 0, 0
        self.by_id, self.by_class, self.by_name, self.universal = {}, {}, {}, []
        self.known_classes, self.matched = {}, []

    def add(self, selectors: str, normal: object, important: object) -> None:
        selector: Selector
        for specificity, selector in _parse_selectors(selectors):
            self.count += 1
            rule = specificity, self.count, selector, normal, important
            if selector.needs == "id":
                self.by_id.setdefault(selector.key, []).append(rule)
            elif selector.needs == "class":
                self.by_class.setdefault(selector.key, []).append(rule)
            elif selector.name:
                self.by_name.setdefault(selector.name, []).append(rule)
            else:
                self.universal.append(rule)

    def matching(self, element: cython.long) -> list[Rule] | None:
        """Return any rules that match, the strongest last. Its ancestors must have had a turn."""
        self.try_rules(self.universal, element)
        if self.by_name:
            self.try_rules(self.by_name.get(self.nodes[element + _NAME]), element)
        if self.nodes[element + _FLAGS] & _HAS_CLASS_OR_ID:
            if self.by_id:
                self.try_rules(self.by_id.get(self.value(element, _ID).lower()), element)
            if self.by_class:
                for name in self.value(element, _CLASS).lower().split():
                    self.try_rules(self.by_class.get(name), element)
        if not self.matched:
            return None
        matched, self.matched = self.matched, []
        matched.sort()
        return matched if self.steps_left > 0 else None

    @cython.cfunc
    def try_rules(self, rules: list[Rule] | None, element: cython.long) -> None:
        if not rules:
            return
        for rule in rules:
            if self.steps_left < 1000:
                if not self.budget.spend(1000 // _STEPS_A_UNIT):
                    self.steps_left = 0
                    return
                self.steps_left += 1000
            if self.matches(rule[2], element):
                self.steps_left -= 3
                self.matched.append(rule)

    @cython.cfunc
    def matches(self, selector: Selector, element: cython.long) -> cython.bint:
        self.steps_left -= 1
        if self.steps_left < 0 or (selector.name and selector.name != self.nodes[element + _NAME]):
            return False
        for kind, value in selector.conditions:
            self.steps_left -= 1
            if not self.meets(kind, value, element):
                return False
        left = selector.left
        if left is None:
            return True
        way = _PREVIOUS if selector.combinator in ("+", "~") else _PARENT
        other = self.neighbour(element, way)
        while other and self.steps_left > 0:
            if self.matches(left, other):
                return True
            if selector.combinator in (">", "+"):
                break
            other = self.neighbour(other, way)
        return False

    @cython.cfunc
    def meets(self, kind: str, value: Any, element: cython.long) -> cython.bint:
        if kind == "class":
            return (value.lower() if self.is_quirky else value) in self.classes(element)
        if kind == "id":
            actual = self.value(element, _ID)
            return bool(actual.lower() == value.lower() if self.is_quirky else actual == value)
        if kind == "attribute":
            key, test, wanted = value
            found = self.attribute(element, key)
            return found is not None and bool(test(found, wanted))
        if kind in ("any", "none"):
            for selector in value:
                if self.matches(selector, element):
                    return kind == "any"
            return kind == "none"
        if kind == "position":
            way, is_by_type, step, offset = value
            name = self.nodes[element + _NAME]
            position, other = 1, self.neighbour(element, way)
            while other and self.steps_left > 0 and (step or position <= offset):
                self.steps_left -= 1
                position += not is_by_type or self.nodes[other + _NAME] == name
                other = self.neighbour(other, way)
            steps, remainder = divmod(position - offset, step) if step else (0, position - offset)
            return bool(steps >= 0 and not remainder)
        if kind in ("link", "any-link"):
            return (
                self.nodes[element + _NAME] == _A and self.nodes[element + _FLAGS] & _HAS_HREF != 0
            )
        # Whatever else there is needs a pointer or is not understood.
        return kind == "root" and not self.nodes[element + _PARENT]

    @cython.cfunc
    def neighbour(self, element: cython.long, way: cython.long) -> cython.long:
        """Return the next element that this column leads to, or 0."""
        other = self.nodes[element + way]
        while other and not self.nodes[other + _NAME]:
            other = self.nodes[other + way]
        return other

    @cython.cfunc
    def classes(self, element: cython.long) -> list[bytes]:
        if not self.nodes[element + _FLAGS] & _HAS_CLASS_OR_ID:
            return []
        found = self.known_classes.get(element)
        if found is None:
            value = self.value(element, _CLASS)
            found = self.known_classes[element] = (
                value.lower() if self.is_quirky else value
            ).split()
        return found

    @cython.cfunc
    def value(self, element: cython.long, key: object) -> bytes:
        return self.attribute(element, key) or b""

    @cython.cfunc
    def attribute(self, element: cython.long, key: Any) -> bytes | None:
        start, end = self.nodes[element + _START], self.nodes[element + _END]
        found: bytes | None = self.scanner.attribute(start, end, key, _LONGEST_ATTRIBUTE)
        return found


@cython.final
@cython.cclass
class Selector:
    """One compound selector, and how it relates to the one on its left."""

    needs: str  # "id" or "class", if it has one
    key: bytes  # that, in lower case
    name: cython.long  # the key of a name, or 0
    conditions: list[tuple[str, Any]]
    combinator: str
    left: Selector | None

    def __init__(self, tree: Any) -> None:
        self.left, self.combinator, self.name, self.conditions = None, "", 0, []
        if hasattr(tree, "combinator"):
            self.left, self.combinator, tree = Selector(tree.left), tree.combinator, tree.right
        self.needs, self.key = "", b""
        for simple in tree.simple_selectors:
            kind = type(simple).__name__
            if kind == "LocalNameSelector":
                self.name = key_of(simple.lower_local_name)
            elif kind in ("IDSelector", "ClassSelector"):
                self.needs = "id" if kind == "IDSelector" else "class"
                word = _encoded(simple.ident if kind == "IDSelector" else simple.class_name)
                self.key = word.lower()
                self.conditions.append((self.needs, word))
            elif kind == "PseudoClassSelector" and simple.name.startswith("only-"):
                is_by_type = simple.name.endswith("type")
                self.conditions += [
                    ("position", (way, is_by_type, 0, 1)) for way in (_PREVIOUS, _NEXT)
                ]
            elif kind != "NamespaceSelector":
                self.conditions.append(_condition(kind, simple))


def _condition(kind: str, simple: Any) -> tuple[str, Any]:
    if kind == "AttributeSelector":
        test = _ATTRIBUTE_TESTS[simple.operator]
        return "attribute", (key_of(simple.lower_name), test, _encoded(simple.value or ""))
    if kind in ("NegationSelector", "MatchesAnySelector", "SpecificityAdjustmentSelector"):
        selectors = [Selector(each.parsed_tree) for each in simple.selector_list]
        return "none" if kind == "NegationSelector" else "any", selectors
    name: str = getattr(simple, "name", "")
    if not name.endswith(("-child", "-of-type")):
        return name, None
    from tinycss2.nth import parse_nth

    position = parse_nth(simple.arguments) if kind == "FunctionalPseudoClassSelector" else (0, 1)
    if not position:
        return "", None
    # Which way to count the siblings, whether only those of its name, and the a and b of an+b.
    return "position", (
        _NEXT if "last" in name else _PREVIOUS,
        name.endswith("type"),
        position[0],
        position[1],
    )


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def _parse_selectors(source: str) -> list[tuple[tuple[int, int, int], Selector]]:
    """Return each selector of a list with its specificity, or none if any is invalid."""
    return _cached(source) if len(source) <= _LONGEST_CACHED else _parse(source)


def _parse(source: str) -> list[tuple[tuple[int, int, int], Selector]]:
    from cssselect2 import parser

    try:
        found = [each for each in parser.parse(source) if not each.pseudo_element]
        return [(each.specificity, Selector(each.parsed_tree)) for each in found]
    except (parser.SelectorError, RecursionError):
        return []


_cached = lru_cache(maxsize=1024)(_parse)
