"""From declared charsets and encodings to clean text."""

import binascii
import codecs
import re
import unicodedata
from functools import lru_cache

import webencodings

_ENCODED_WORD = re.compile(
    r"=\?([\w.:-]{1,40})(?:\*[\w-]{1,20})?\?([bBqQ])\?([^?]*)\?=(?:\s+(?==\?))?"
)
_ENCODED_RUN = re.compile(f"(?:{_ENCODED_WORD.pattern})+")
_BASE64_RUN = re.compile(rb"[^=]+")
_BASE64_DIGITS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64_DIGITS))

# The web's table blanks out text in these charsets, but mail readers show it.
_MAIL_ONLY = {
    label: webencodings.Encoding(label, codecs.lookup(codec))
    for codec, labels in {
        "iso2022_kr": "iso-2022-kr csiso2022kr",
        "hz": "hz-gb-2312",
        "ascii": "iso-2022-cn iso-2022-cn-ext replacement",
    }.items()
    for label in labels.split()
}

# Characters that draw nothing: soft hyphen, joiners, direction marks, fillers, selectors, tags.
_INVISIBLE = (
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180e\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e01ef]"
)
_INVISIBLE_RUN = re.compile(f"{_INVISIBLE}{_INVISIBLE}*")
_INVISIBLE_IN_WORD = re.compile(rf"{_INVISIBLE}(?<=\w.){_INVISIBLE}*\w")
# Full-width, circled and mathematical letters, which NFKC turns into plain ones.
_STYLED_LETTERS = re.compile("[\uff21-\uff3a\uff41-\uff5a\u24b6-\u24e9\U0001d400-\U0001d6a3]")
# Most Chinese and Japanese text needs no more of NFKC than this, and NFKC is slow.
_WIDE_SIGNS = [(sign, unicodedata.normalize("NFKC", sign)) for sign in "，！？：；（）～…"]


def decode(data: bytes, charset: str = "") -> str:
    """Decode as browsers and mail readers do, by the WHATWG table of charset labels."""
    text: str = webencodings.decode(data, _encoding(charset))[0]
    return text


@lru_cache(maxsize=256)
def _encoding(label: str) -> object:
    return _MAIL_ONLY.get(label.strip().lower()) or webencodings.lookup(label) or webencodings.UTF8


def decode_base64(data: bytes) -> bytes:
    """Decode as leniently as mail readers, which skip junk and carry on after padding."""
    runs = _BASE64_RUN.findall(data.translate(None, _NOT_BASE64))
    return b"".join(
        binascii.a2b_base64((run[:-1] if len(run) % 4 == 1 else run) + b"==") for run in runs
    )


def decode_words(value: str) -> str:
    """Decode the encoded words (RFC 2047) in a header value."""
    return _ENCODED_RUN.sub(_decode_run, value) if "=?" in value else value


def _decode_run(run: re.Match[str]) -> str:
    # Senders split a character between two words, so neighbours are decoded together.
    pieces: list[tuple[str, bytearray]] = []
    for charset, encoding, payload in _ENCODED_WORD.findall(run[0]):
        if not pieces or pieces[-1][0] != charset:
            pieces.append((charset, bytearray()))
        raw = payload.encode()
        pieces[-1][1].extend(
            decode_base64(raw) if encoding in "bB" else binascii.a2b_qp(raw, header=True)
        )
    return "".join(decode(bytes(data), charset) for charset, data in pieces)


def clean(text: str, limit: int, tricks: set[str]) -> str:
    """Return up to `limit` characters as they read, and add any disguise to `tricks`."""
    if text.isascii():
        return _squeeze(text, limit)
    if _INVISIBLE_RUN.search(text):
        if _INVISIBLE_IN_WORD.search(text):
            tricks.add("invisible-character")
        text = _INVISIBLE_RUN.sub("", text)
    # Cut first: NFKC is quadratic in a run of combining marks.
    text = _squeeze(text, limit)
    for wide, plain in _WIDE_SIGNS:
        text = text.replace(wide, plain)
    if not unicodedata.is_normalized("NFKC", text):
        if _STYLED_LETTERS.search(text):
            tricks.add("styled-letters")
        text = _squeeze(unicodedata.normalize("NFKC", text), limit)
    return text[:limit]


def _squeeze(text: str, limit: int) -> str:
    """Make each run of white space one space, and cut."""
    return " ".join(text.split(None, limit // 2 + 1))[:limit]


def printable(text: str) -> str:
    """Escape whatever could start a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
