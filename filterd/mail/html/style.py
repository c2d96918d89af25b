"""Whether text can be seen, given the properties of its element and what that inherits."""

from __future__ import annotations

from typing import Any

import cython

from filterd.mail.html import layout
from filterd.mail.html.properties import (
    BODY_COLOR,
    INHERIT,
    LINK_COLOR,
    UNKNOWN,
    VIEWPORT,
    Color,
)

# Pixels.
_SMALLEST_FONT = cython.declare(cython.double, 3.5)
_SMALLEST_BOX = cython.declare(cython.double, 3)
_OFF_SCREEN = cython.declare(cython.double, 900)
_FAR_AWAY = cython.declare(cython.double, 2000)
_MEDIUM_FONT = cython.declare(cython.double, 16)
_AUTO = cython.declare(cython.double, 1e9)
# The least difference from the background, in any of red, green and blue, that can be read.
_LEAST_CONTRAST = cython.declare(cython.double, 0.08)

_BLACK, _WHITE, _LINK_BLUE = (0.0, 0.0, 0.0, 1.0), (1.0, 1.0, 1.0, 1.0), (0.0, 0.0, 0.93, 1.0)
_ABOVE = frozenset(("margin-top", "padding-top"))
_BELOW = frozenset(("margin-bottom", "padding-bottom", "height", "min-height"))
# These hide nothing by a box's effects, size or place, unless others come with them.
_COMMON = frozenset(
    """color font-size display background-color background-image width height max-width
    margin-right margin-bottom padding-top padding-right padding-bottom padding-left""".split()
)

_INHERIT = cython.declare(object, INHERIT)
_LINK_COLOR = cython.declare(object, LINK_COLOR)
_BODY_COLOR = cython.declare(object, BODY_COLOR)
_IS_SHOWN = cython.declare(cython.long, layout.IS_SHOWN)
_IS_GONE = cython.declare(cython.long, layout.IS_GONE)
_TAKES_ROOM = cython.declare(cython.long, layout.TAKES_ROOM)
_KEEPS_LINES = cython.declare(cython.long, layout.KEEPS_LINES)
_IS_REVERSED = cython.declare(cython.long, layout.IS_REVERSED)
_GAP_ABOVE = cython.declare(cython.long, layout.GAP_ABOVE)
_GAP_BELOW = cython.declare(cython.long, layout.GAP_BELOW)


@cython.final
@cython.no_gc
@cython.cclass
class Declared:
    """The properties that are set on an element, with the common ones looked up in advance."""

    properties: dict[str, Any]
    display: str
    font_size: object
    color: object
    background: object
    has_image: cython.bint
    is_common: cython.bint
    is_none: cython.bint
    overrides_direction: cython.bint
    # Lengths that leave room above its content, and below.
    above: list[object]
    below: list[object]

    def __init__(self, properties: dict[str, Any], display: str) -> None:
        self.properties, self.display, self.is_none = properties, display, display == "none"
        self.font_size = properties.get("font-size", INHERIT)
        self.color = properties.get("color", INHERIT)
        self.background = properties.get("background-color", INHERIT)
        self.has_image = properties.get("background-image", False) not in (False, INHERIT)
        self.is_common = _COMMON.issuperset(properties)
        self.overrides_direction = properties.get("unicode-bidi") is True
        self.above, self.below = [], []
        for name, length in properties.items():
            if name in _ABOVE or (name == "top" and properties.get("position")):
                self.above.append(length)
            elif name in _BELOW:
                self.below.append(length)


@cython.final
@cython.no_gc
@cython.cclass
class Style:
    """Where a colour is None it is unknown, as under an image, and then text counts as shown."""

    # For the element that it was made for: see `layout`.
    traits = cython.declare(cython.long, visibility="readonly")

    keeps_lines: cython.bint
    is_right_to_left: cython.bint
    # With all that is in it: not displayed, clipped away or off the screen.
    is_gone: cython.bint
    is_visible: cython.bint
    is_indented_away: cython.bint
    has_outline: cython.bint
    font_size: cython.double
    scale: cython.double
    opacity: cython.double
    color: Color | None
    fill: Color | None  # -webkit-text-fill-color, which overrules the colour
    background: Color | None
    link_color: Any
    body_color: Any

    def __init__(self) -> None:
        self.traits, self.is_visible, self.body_color = _IS_SHOWN | _TAKES_ROOM, True, _BLACK
        self.is_gone = self.is_indented_away = self.has_outline = False
        self.keeps_lines = self.is_right_to_left = False
        self.font_size, self.scale, self.opacity = _MEDIUM_FONT, 1, 1
        self.color, self.fill, self.background, self.link_color = _BLACK, None, _WHITE, _LINK_BLUE

    def of_child(self, declared: Declared) -> Style:
        style: Style = Style.__new__(Style)
        style.inherit(self)
        if declared.font_size is not _INHERIT:
            style.font_size = self.pixels(declared.font_size, self.font_size, _MEDIUM_FONT)
        style.set_colors(declared)
        style.is_gone |= declared.is_none
        if not declared.is_common:
            properties, display = declared.properties, declared.display
            style.set_effects(properties, display)
            style.is_gone |= style.is_clipped(properties, display) or style.is_moved_away(
                properties, display
            )
        style.set_traits(declared)
        return style

    @cython.cfunc
    def set_traits(self, declared: Declared) -> None:
        takes_room: cython.bint = not self.is_gone and self.font_size * self.scale >= _SMALLEST_FONT
        is_shown: cython.bint = takes_room and self.is_visible and not self.is_indented_away
        self.traits = (
            _IS_SHOWN * (is_shown and self.contrast() >= _LEAST_CONTRAST)
            | _IS_GONE * self.is_gone
            | _TAKES_ROOM * takes_room
            | _KEEPS_LINES * self.keeps_lines
            | _IS_REVERSED * (declared.overrides_direction and self.is_right_to_left)
            | _GAP_ABOVE * (takes_room and self.is_gap(declared.above))
            | _GAP_BELOW * (takes_room and self.is_gap(declared.below))
        )

    @cython.cfunc
    def is_gap(self, lengths: list[object]) -> cython.bint:
        """Say whether these leave a screenful of nothing."""
        total: cython.double = 0
        for length in lengths:
            total += self.pixels(length, 0, 0)
        return total >= _OFF_SCREEN

    @cython.cfunc
    def inherit(self, parent: Style) -> None:
        self.is_gone, self.is_visible = parent.is_gone, parent.is_visible
        self.is_indented_away, self.has_outline = parent.is_indented_away, parent.has_outline
        self.keeps_lines, self.is_right_to_left = parent.keeps_lines, parent.is_right_to_left
        self.font_size, self.scale, self.opacity = parent.font_size, parent.scale, parent.opacity
        self.color, self.fill, self.background = parent.color, parent.fill, parent.background
        self.link_color, self.body_color = parent.link_color, parent.body_color

    @cython.cfunc
    def set_colors(self, declared: Declared) -> None:
        color: Any = declared.color
        color = (
            self.link_color
            if color is _LINK_COLOR
            else self.body_color
            if color is _BODY_COLOR
            else color
        )
        if color is not _INHERIT:
            self.color = color
        background: Any = declared.background
        if background is not _INHERIT:
            is_color = isinstance(background, str)  # currentcolor
            self.background = _over(self.color if is_color else background, self.background)
        if declared.has_image:
            self.background = UNKNOWN

    @cython.cfunc
    def set_effects(self, properties: dict[str, Any], display: str) -> None:
        is_animated = properties.get("animation") is True  # which may fade it in
        for name, value in properties.items():
            if value is INHERIT or (is_animated and name in ("opacity", "visibility")):
                continue
            if name == "visibility":
                self.is_visible = value is not False
            elif name in ("opacity", "filter") and value is not UNKNOWN:
                self.opacity *= min(max(value, 0.0), 1.0)
            elif name == "zoom" and value:
                self.scale *= abs(value)
            elif name in ("scale", "transform-scale") and value is not UNKNOWN:
                self.scale *= abs(value) if display != "inline" else 1.0
            elif name == "text-indent" and display != "inline":
                self.is_indented_away = abs(self.pixels(value, VIEWPORT[0], 0)) >= _FAR_AWAY
            elif name == "-webkit-text-fill-color":
                self.fill = value
            elif name == "text-shadow":
                self.has_outline = value is not False
            elif name == "white-space":
                self.keeps_lines = value is True
            elif name == "direction":
                self.is_right_to_left = value is True
            elif name == LINK_COLOR:
                self.link_color = value
        self.body_color = properties.get(BODY_COLOR, self.body_color)

    @cython.cfunc
    def is_clipped(self, properties: dict[str, Any], display: str) -> cython.bint:
        if properties.get("clip-path") is True:
            return True
        if properties.get("clip") is True and properties.get("position") == "absolute":
            return True
        if display in ("inline", "table"):  # these grow with their text
            return False
        if properties.get("content-visibility") is False:
            return True
        return properties.get("overflow") is True and (
            self.extent(properties, "height", "bottom") < max(self.font_size * 2 / 3, _SMALLEST_BOX)
            or self.extent(properties, "width", "right") < _SMALLEST_BOX
            or self.pixels(properties.get("text-indent"), VIEWPORT[0], 0) >= _OFF_SCREEN
        )

    @cython.cfunc
    def extent(self, properties: dict[str, Any], name: str, end: str) -> cython.double:
        """Return the height or width of the box that content is clipped to."""
        whole: cython.double = VIEWPORT[0]
        size = self.pixels(properties.get(name), whole, _AUTO)
        size = min(size, self.pixels(properties.get(f"max-{name}"), whole, _AUTO))
        size = max(size, self.pixels(properties.get(f"min-{name}"), whole, 0))
        # Content starts after the first padding, and overflows into the second.
        return size + self.pixels(properties.get(f"padding-{end}"), whole, 0)

    @cython.cfunc
    def is_moved_away(self, properties: dict[str, Any], display: str) -> cython.bint:
        whole: cython.double = VIEWPORT[0]
        left = self.pixels(properties.get("margin-left"), whole, 0)
        top = self.pixels(properties.get("margin-top"), whole, 0)
        if properties.get("position") in ("absolute", "relative"):
            right = self.pixels(properties.get("right"), whole, 0)
            bottom = self.pixels(properties.get("bottom"), VIEWPORT[1], 0)
            left += self.pixels(properties.get("left"), whole, -right)
            top += self.pixels(properties.get("top"), VIEWPORT[1], -bottom)
            if top >= _FAR_AWAY and properties["position"] == "absolute":
                return True
        shift = properties.get("transform-shift")
        if isinstance(shift, float) and shift >= _FAR_AWAY and display != "inline":
            return True
        width = min(self.pixels(properties.get("width"), whole, whole), _OFF_SCREEN)
        return top <= -VIEWPORT[1] or (left <= -width and width > 0) or left >= _FAR_AWAY

    @cython.cfunc
    def pixels(self, length: Any, whole: cython.double, default: cython.double) -> cython.double:
        if length is None or length is _INHERIT:
            return default
        pixels: cython.double
        ems: cython.double
        share: cython.double
        pixels, ems, share = length
        total: cython.double = pixels + ems * self.font_size + share * whole
        return total

    @cython.cfunc
    def contrast(self) -> cython.double:
        color, background = self.fill or self.color, self.background
        if color is None or self.has_outline:
            return self.opacity
        difference: cython.double = 1
        if background is not None:
            difference = 0
            for channel in range(3):
                ink: cython.double = color[channel]
                paper: cython.double = background[channel]
                difference = max(difference, abs(ink - paper))
        alpha: cython.double = color[3]
        return difference * alpha * self.opacity


@cython.cfunc
def _over(top: Color | None, below: Color | None) -> Color | None:
    """Return the colour of one background painted over another."""
    if top is None or top[3] >= 1:
        return top
    if below is None:
        return None
    red, green, blue = [top[n] * top[3] + below[n] * (1 - top[3]) for n in range(3)]
    return red, green, blue, 1.0
