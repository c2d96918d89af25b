"""Header text for people to read and search, as it was sent. The classifier's is in `clean`."""

import re
import unicodedata

from filterd.mail.budget import Budget
from filterd.mail.header import Header
from filterd.mail.part_headers import read_part_headers
from filterd.mail.text import decode_words, printable

_LONGEST_FIELD = 16_000
# Controls, line ends, stray bytes, and the overrides that make `gpj.exe` read as `exe.jpg`.
_ESCAPED = "[\0-\x1f\x7f-\x9f\u2028\u2029\u202d\u202e\ud800-\udfff]"
# These can put the words of a file name in another order, and draw nothing themselves.
_EMBEDDINGS = "[\u202a-\u202c\u2066-\u2069]"
# Normalizing takes time quadratic in a run of combining marks, so it gets a piece at a time.
_PIECE = r"(?s).{1,1000}\S{0,100}"


def legible(text: str) -> str:
    """As `printable`, but keep the spaces and joiners that scripts and emoji are written with."""
    if text.isprintable():
        return text
    text = re.sub(_EMBEDDINGS, "", text).replace("\t", " ")
    return re.sub(_ESCAPED, lambda found: printable(found[0]), text)


def legible_value(value: str, header: Header, budget: Budget) -> str:
    """Decode the value of one of the header's fields."""
    charset = "" if value.isascii() else read_part_headers(header).charset
    return legible(decode_words(value[:_LONGEST_FIELD].rstrip(" \t"), budget, charset))


def folded(text: str) -> str:
    """Return the form in which a search compares text: no case, width or invisible character."""
    if not text.isascii():
        if not text.isprintable():
            text = "".join([c for c in text if unicodedata.category(c) != "Cf"])
        text = "".join([unicodedata.normalize("NFKC", piece) for piece in re.findall(_PIECE, text)])
    return printable(" ".join(text.casefold().split()))
