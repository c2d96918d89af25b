"""From declared charsets and encodings to text."""

import binascii
import codecs
import re
from functools import lru_cache

import webencodings

_ENCODED_WORD = re.compile(
    r"=\?([\w.:-]{1,40})(?:\*[\w-]{1,20})?\?([bBqQ])\?([^?]*)\?=(?:\s+(?==\?))?"
)
_ENCODED_RUN = re.compile(f"(?:{_ENCODED_WORD.pattern})+")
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


def decode(data: bytes, charset: str = "") -> str:
    """Decode as browsers and mail readers do, by the WHATWG table of charset labels."""
    text: str = webencodings.decode(data, _encoding(charset))[0]
    return text


@lru_cache(maxsize=256)
def _encoding(label: str) -> object:
    return _MAIL_ONLY.get(label.strip().lower()) or webencodings.lookup(label) or webencodings.UTF8


def decode_base64(data: bytes) -> bytes:
    """Decode as leniently as mail readers, which skip junk and carry on after padding."""
    runs = filter(None, data.translate(None, _NOT_BASE64).split(b"="))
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


def printable(text: str) -> str:
    """Escape whatever could start a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
