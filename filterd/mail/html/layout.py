"""How a page is held in tables of numbers, since an object for each tag costs more than its work.

Compiled modules copy these constants into C numbers.

A token or a node is a row of such a table, and is known by the index of its first column.
"""

from array import array
from typing import Any

# Of a token and of a node.
NAME = 0  # the key of a tag's name, or TEXT
FLAGS = 1
START, END = 2, 3  # of a text in the page; of a tag's rows in the table of attributes
# The stretch of a tag that holds all its styling attributes. It ends at -1 if there are several.
STYLING_START, STYLING_END = 4, 5
TOKEN_WIDTH = 6
# Of a node only. 0 is no node. PARENT is filled in on the way down the finished tree.
PARENT, FIRST, LAST, PREVIOUS, NEXT = range(6, 11)
NODE_WIDTH = 11

TEXT = 0

# Flags of a token. The higher bits tell its name: see `tags.flag`.
IS_END, IS_DOCTYPE, IS_COMMENT, CLOSES_ITSELF, HAS_HREF, HAS_CLASS_OR_ID = (
    1 << n for n in range(6)
)
IS_BLANK = 1 << 6  # a text of nothing but HTML's white space
IS_SPACE = 1 << 7  # a text of nothing but Unicode's white space
HAS_ENTITY = 1 << 8
HAS_LABEL = 1 << 9  # an `alt` or a `value`
FIRST_NAME_FLAG = 1 << 10

# Traits of a style. Text that is not shown may still take room, unless it is gone.
IS_SHOWN, IS_GONE, TAKES_ROOM, KEEPS_LINES, IS_REVERSED, GAP_ABOVE, GAP_BELOW = (
    1 << n for n in range(7)
)

_ZERO = array("q", [0])


def zeros(count: int) -> Any:
    return _ZERO * count


def doubled(table: Any) -> Any:
    larger = zeros(2 * len(table))
    memoryview(larger)[: len(table)] = memoryview(table)
    return larger
