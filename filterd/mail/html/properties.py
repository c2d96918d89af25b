"""The values of CSS properties, as the cascade holds them."""

from typing import Any, TypeAlias

Properties: TypeAlias = dict[str, Any]
Color: TypeAlias = tuple[float, float, float, float]  # red, green, blue and alpha, from 0 to 1
Length: TypeAlias = tuple[float, float, float]  # the sum of pixels, ems and a share of the whole

INHERIT = "inherit"
UNKNOWN = None  # also `auto` and `initial`
# As a colour, these stand for what the property of that name was set to further out.
LINK_COLOR, BODY_COLOR = "link-color", "body-color"
VIEWPORT = 1000, 800
