"""The text that a reader sees in HTML, in time linear in the source.

HTML5 tree builders are quadratic in time on deep nesting, and in memory on unclosed formatting
tags, so a small crafted message would stall them. Only tags are recognised here. Where it is
unclear whether text is hidden, it counts as shown.
"""

import html
import re
from bisect import bisect_left
from collections.abc import Iterator

# No pattern may fail after a long scan, hence the optional closers.
_ATTRIBUTES = r"""[^>=]*(?:=\s*(?:"[^"]*"|'[^']*')?[^>=]*)*"""
_TAG = re.compile(rf"<(/?)([a-zA-Z][^\s/>]*)({_ATTRIBUTES})>?")
_BLOCKS = (
    "t[dhr]|br|p|div|table|li|h[1-6r]|[uod]l|d[dt]|center|blockquote|pre|option|form|body"
    "|section|article|header|footer|caption|address|button"
)
# The group captures the first letter of a tag that breaks a line, and nothing for the others.
_MARKUP = re.compile(
    rf"""<(?:
        !--(?:-?>|.*?(?:--!?>|\Z))
      | style\b.*?(?:</style[^>]*>?|\Z)
      | script\b.*?(?:</script[^>]*>?|\Z)
      | /?(?=(?:{_BLOCKS})[\s/>])(.){_ATTRIBUTES}>?
      | /?[a-z]{_ATTRIBUTES}>?
      | [!?/][^>]*>?
    )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE | re.ASCII,
)
_HIDING = r"(?:display\s*:\s*none|visibility\s*:\s*hidden|opacity\s*:\s*0(?![.\d]*[1-9]))"
_HIDING_RULE = re.compile(_HIDING)
_HIDING_ATTRIBUTE = re.compile(
    rf"""\sstyle\s*=\s*(?:"[^"]*?|'[^']*?|[^\s"']*?)(?<![\w-]){_HIDING}"""
)
_OVERRIDDEN = re.compile(r"display\s*:\s*(?:block|inline|table|flex|grid)")
_SHOWN_AGAIN = re.compile(r"visibility\s*:\s*visible")
_TINY_FONT = re.compile(r"font-size\s*:\s*(?:0(?![.\d]*[1-9])|1p[xt])")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_HIDDEN_FLAG = re.compile(r"\shidden(?![\w-])")
# Where a tag may hide something. One pattern each: a literal start is searched for much faster.
_CLUES = tuple(map(re.compile, (r"y\s*:\s*(?:none|0)", "hidden", r"ze\s*:\s*[01](?!\d)")))
_NAMED_BY = {
    sign: re.compile(rf"""{name}(?<=\s{name})\s*=\s*(?:["']([^"'<>]*)|([^\s<>]*))""")
    for sign, name in ((".", "class"), ("#", "id"))
}
_STYLE_SHEET = re.compile(r"<style\b[^>]*>?(.*?)(?:</style|\Z)", re.DOTALL)
_SIMPLE_SELECTOR = re.compile(r"\s*[a-z]*([.#][\w-]+)\s*")
_SPLIT_WORD = re.compile(r"<!--(?<=[^\W\d]<!--)[^<>]{0,200}-->[^\W\d]")
_ENCODED_LETTER = re.compile(
    r"&#(?:0*(?:6[5-9]|[78]\d|9[07-9]|1[01]\d|12[0-2])(?!\d)|[xX]0*(?:[46][1-9a-fA-F]|[57][\daA]);)"
)
_LONG_NUMBER = re.compile(r"&#0*(\d{1,8})\d*")
_VOID = frozenset("area base br col embed hr img input link meta source track wbr".split())
_CLOSED_BY_SIBLING = frozenset("p li td th tr dd dt option a".split())
_LONGEST_TAG = 2000
_TAGS_AT_ONCE = 10_000


def visible_text(source: str, tricks: set[str]) -> str:
    """Return the shown text of `source`, and add any disguise to `tricks`."""
    shown = _without_hidden(source)
    if len(shown) != len(source):
        tricks.add("hidden-html")
    if _SPLIT_WORD.search(shown):
        tricks.add("comment-in-word")
    text = "".join(_without_markup(shown)).replace("&nbsp;", " ")
    if "&#" in text:
        if _ENCODED_LETTER.search(text):
            tricks.add("encoded-letter")
        text = _LONG_NUMBER.sub(r"&#\1", text)  # int() refuses thousands of digits
    return html.unescape(text)


def _without_markup(rest: str) -> Iterator[str]:
    # Some tags at a time, since one call keeps the interpreter lock from other connections.
    while rest:
        pieces = _MARKUP.split(rest, maxsplit=_TAGS_AT_ONCE)
        rest = pieces.pop() if len(pieces) > 2 * _TAGS_AT_ONCE else ""
        pieces[1::2] = [" " if breaks else "" for breaks in pieces[1::2]]
        yield "".join(pieces)


def _without_hidden(source: str) -> str:
    # Lower-casing this one letter would change the length of the text.
    lower = source.replace("\u0130", "i").lower()
    marks = sorted(_hidden_by_name(lower))
    clues = [found.start() for pattern in _CLUES for found in pattern.finditer(lower)]
    markups = _MARKUP.finditer(lower)
    kept: list[str] = []
    copied = position = 0
    for clue in sorted([*clues, *marks]):
        if clue < position:
            continue
        start = lower.rfind("<", position, clue)
        tag = _TAG.match(lower, start) if start >= 0 else None
        position = max(clue, tag.end() if tag else 0)
        if not tag or tag[1] or tag[2] in _VOID or tag.end() <= clue:
            continue
        attributes = tag[3][:_LONGEST_TAG]
        is_named = bisect_left(marks, start) < bisect_left(marks, tag.end())
        hides_all = _is_hidden(attributes, is_named)
        if not hides_all and not _TINY_FONT.search(attributes):
            continue
        # What looks like a tag inside a comment, a script or an attribute hides nothing.
        markup = next((found for found in markups if found.end() > start), None)
        position = max(position, markup.end() if markup else len(lower))
        if not markup or markup.start() != start:
            continue
        # Layout code sets a tiny font on containers, whose children set a real size again.
        end = _element_end(lower, tag) if hides_all else max(lower.find("<", position), position)
        if end is None:
            break
        if source[tag.end() : end].strip() and not _SHOWN_AGAIN.search(lower, start, end):
            kept.append(source[copied : tag.end()])
            copied = end
        position = end
    return "".join(kept) + source[copied:]


def _hidden_by_name(lower: str) -> Iterator[int]:
    """Yield where a class or id attribute holds a name that the style sheet hides."""
    selectors = _hidden_by_style_sheet(lower)
    for sign, pattern in _NAMED_BY.items():
        if names := {selector[1:] for selector in selectors if selector[0] == sign}:
            for found in pattern.finditer(lower):
                if not names.isdisjoint((found[1] or found[2] or "").split()):
                    yield found.start()


def _hidden_by_style_sheet(lower: str) -> set[str]:
    """Return the `.class` and `#id` selectors that hide, unless another rule may show them."""
    hidden: set[str] = set()
    shown: set[str] = set()
    for sheet in _STYLE_SHEET.findall(lower):
        depth = 0
        for rule in sheet.split("}"):
            *heads, declarations = rule.split("{")
            depth += len(heads)
            hides = _HIDING_RULE.search(declarations)
            if heads and (depth == 1 if hides else "display" in declarations):
                matches = map(_SIMPLE_SELECTOR.fullmatch, heads[-1][-_LONGEST_TAG:].split(","))
                (hidden if hides else shown).update(match[1] for match in matches if match)
            depth = max(depth - 1, 0)
    return hidden - shown


def _is_hidden(attributes: str, is_named: bool) -> bool:
    is_flagged = "hidden" in attributes and _HIDDEN_FLAG.search(_QUOTED.sub("", attributes))
    hides = is_named or is_flagged or _HIDING_ATTRIBUTE.search(attributes)
    return bool(hides) and not _OVERRIDDEN.search(attributes)


def _element_end(lower: str, opening: re.Match[str]) -> int | None:
    """Return where the element's content ends: at any end tag that nothing inside opened."""
    inside: dict[str, int] = {}
    markups = _MARKUP.finditer(lower, opening.end())
    for tag in filter(None, (_TAG.match(lower, markup.start()) for markup in markups)):
        closes, name = tag[1], tag[2]
        if closes:
            if not inside.get(name):
                return tag.start()
            inside[name] -= 1
        elif name == opening[2] and name in _CLOSED_BY_SIBLING and not inside.get("table"):
            return tag.start()
        else:
            inside[name] = inside.get(name, 0) + 1
    return None
