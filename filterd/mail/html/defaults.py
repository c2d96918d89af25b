"""The browser's own style sheet (HTML standard, section 15), where it bears on what is shown."""

from typing import Any

import cython  # noqa: F401

from filterd.mail.html.properties import BODY_COLOR, INHERIT, LINK_COLOR, UNKNOWN

_DISPLAYS = {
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
}
_NEVER_SHOWN = frozenset("template iframe audio video meter progress defs symbol".split())
_PREFORMATTED = frozenset(("pre", "listing", "plaintext", "xmp", "textarea"))
_SVG_TEXT = frozenset(("text", "foreignobject"))
_CONTROLS = frozenset(("button", "select", "textarea"))

# Any other element has no style of its own.
NAMES = (*_DISPLAYS, *_NEVER_SHOWN, *_SVG_TEXT, "a", "bdo", "svg")


def add_defaults(
    properties: dict[str, Any],
    name: str,
    has_href: bool,
    is_open: bool,
    in_svg: bool,
    is_quirky: bool,
) -> None:
    if in_svg or name == "svg":  # its colours are not worked out, and only text is drawn
        properties["color"] = UNKNOWN
        if name in _SVG_TEXT or name == "svg":
            properties.setdefault("visibility", name != "svg")
    elif name == "a" and has_href:
        properties.setdefault("color", LINK_COLOR)
    elif name == "table" and is_quirky:  # it then takes its font and colour from the body
        properties.setdefault("font-size", UNKNOWN)
        properties.setdefault("color", BODY_COLOR)
    elif name == "body" and "color" in properties:
        properties[BODY_COLOR] = properties["color"]
    elif name == "bdo":
        properties.setdefault("unicode-bidi", True)
    elif name == "dialog" and not is_open:
        properties.setdefault("display", "none")
    if name in _PREFORMATTED:
        properties.setdefault("white-space", True)
    if name in _CONTROLS:
        properties.setdefault("font-size", UNKNOWN)
        properties.setdefault("color", UNKNOWN)


def display_of(name: str, properties: dict[str, Any]) -> str:
    if name in _NEVER_SHOWN:
        return "none"
    display: str = _DISPLAYS.get(name, "inline")
    given = properties.get("display", INHERIT)
    if given is not INHERIT:
        display = given or "inline"
    is_out_of_flow = properties.get("position") == "absolute" or properties.get("float") is True
    return "inline-block" if is_out_of_flow and display == "inline" else display
