"""Comments and quoted strings in header fields (RFC 5322, section 3.2)."""

import re
from collections.abc import Iterator
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["plain", "quoted", "comment"]

_OUTSIDE = re.compile(r'"((?:[^"\\]|\\.?)*+)"?|\(|[^"(]++', re.DOTALL)
_IN_COMMENT = re.compile(r"\\.|[()]", re.DOTALL)
_QUOTED_PAIR = re.compile(r"\\(.)", re.DOTALL)


def pieces(value: str) -> Iterator[tuple[Kind, str]]:
    """Cut a field's value in linear time. A quoted string comes without its quotes and escapes."""
    at = 0
    while found := _OUTSIDE.match(value, at):
        at = found.end()
        if found[1] is not None:
            yield "quoted", _QUOTED_PAIR.sub(r"\1", found[1])
        elif found[0] == "(":
            at = _comment_end(value, at)
            yield "comment", value[found.start() : at]
        else:
            yield "plain", found[0]


def _comment_end(value: str, start: int) -> int:
    depth = 1
    for mark in _IN_COMMENT.finditer(value, start):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if not depth:
            return mark.end()
    return len(value)
