"""From charsets and transfer encodings to text."""

import binascii
import codecs
import re
from functools import lru_cache

import cython
import webencodings

from filterd.mail.budget import Budget

_ENCODED_WORD = re.compile(r"=\?([\w.:-]{1,40})(?:\*[\w-]{1,20})?\?([bBqQ])\?([^?]*)\?=")
_BASE64_DIGITS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64_DIGITS))
_PADDED_SOFT_BREAK = rb"=[ \t]++\r?\n"
_ESCAPE = cython.declare(cython.long, 0x1B)  # with which ISO 2022 switches charsets
_UTF8 = webencodings.UTF8
_DETECTION_SAMPLE = 500
_DETECTION_COST = 700

# Labels that mail readers know, and that the web's table lacks or reads as one error.
_MAIL_ONLY = {
    label: codec
    for codec, labels in {
        "iso2022_kr": "iso-2022-kr csiso2022kr",
        "iso2022_jp_2": "iso-2022-jp-2",
        "hz": "hz-gb-2312",
        "ascii": "iso-2022-cn iso-2022-cn-ext replacement",
        "cp932": "cp932 windows-932 x-ms-cp932",
        "gb18030": "cp936 windows-936 ms936 euc-cn",
        "cp949": "cp949 ms949 uhc x-windows-949",
        "cp950": "cp950 windows-950 ms950",
        "cp874": "cp874",
        "cp850": "cp850 ibm850",
        "cp437": "cp437 ibm437",
        "utf-7": "utf-7 utf7 unicode-1-1-utf-7 csunicode11utf7",
    }.items()
    for label in labels.split()
}
# Software that knows no charset says ASCII, whatever the bytes are.
_ASCII_LABELS = ("us-ascii", "ascii", "ansi_x3.4-1968")


def decode(data: bytes, charset: str = "") -> str:
    """Decode as browsers do, by a byte-order mark, else the WHATWG table of labels, else UTF-8."""
    text: str = webencodings.decode(data, _encoding(charset) or _UTF8)[0]
    return text


def is_usable(charset: str) -> bool:
    return _encoding(charset) is not None


@lru_cache(maxsize=256)
def _encoding(charset: str) -> object:
    label = charset.strip().lower()
    if label in _ASCII_LABELS or not label.isascii():
        return None
    if label in _MAIL_ONLY:
        return webencodings.Encoding(label, codecs.lookup(_MAIL_ONLY[label]))
    return webencodings.lookup(label)


@lru_cache(maxsize=256)
def _extends_ascii(charset: str) -> bool:
    return decode(b"+AGE-~{", charset) == "+AGE-~{"  # UTF-16, UTF-7 and HZ do not


@cython.ccall
def to_utf8(data: bytes, charset: str, budget: Budget) -> bytes:
    """Convert text from mail. Where no usable charset is declared, it is detected."""
    is_ascii = data.isascii()
    if is_ascii and _ESCAPE not in data and _extends_ascii(charset):
        return data
    encoding = _encoding(charset)
    if not is_ascii and (encoding is None or encoding is _UTF8) and _is_utf8(data):
        return data[3:] if data.startswith(b"\xef\xbb\xbf") else data
    if encoding is None:
        charset = _detect(data) if budget.spend(_DETECTION_COST) else ""
    return decode(data, charset).encode("utf-8", "replace")  # UTF-7 can hold half a character


@cython.cfunc
def _is_utf8(data: bytes) -> cython.bint:
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return False
    return True


def _detect(data: bytes) -> str:
    import chardet  # its models take 70 ms to load, and most mail needs none

    first: cython.long = 0
    while first < len(data) and data[first] < 0x80 and data[first] != _ESCAPE:
        first += 1
    sample = data[max(0, first - 100) :]
    era = chardet.EncodingEra.MODERN_WEB
    return chardet.detect(sample, encoding_era=era, max_bytes=_DETECTION_SAMPLE)["encoding"] or ""


def decode_base64(data: bytes) -> bytes:
    """Decode as leniently as mail readers, which skip junk and carry on after padding."""
    digits = data.translate(None, _NOT_BASE64).rstrip(b"=")
    runs: list[bytes] = digits.split(b"=") if ord("=") in digits else [digits]
    return b"".join(
        [
            binascii.a2b_base64((run[:-1] if len(run) % 4 == 1 else run) + b"==")
            for run in runs
            if run
        ]
    )


def decode_quoted_printable(data: bytes) -> bytes:
    """Transport may have added spaces after the `=` of a soft line break (RFC 2045 6.7)."""
    byte: cython.p_const_uchar = data  # read from 0 to its end
    is_padded: cython.char = 0
    for at in range(1, len(data)):
        is_padded |= (byte[at - 1] == ord("=")) & ((byte[at] == ord(" ")) | (byte[at] == ord("\t")))
    return binascii.a2b_qp(re.sub(_PADDED_SOFT_BREAK, b"=\n", data) if is_padded else data)


def decode_words(value: str, budget: Budget, charset: str = "") -> str:
    """Decode a header value: encoded words (RFC 2047), and raw bytes that may be in `charset`."""
    if not value.isascii():
        raw = value.encode("utf-8", "surrogateescape")
        if not _is_utf8(raw):  # which RFC 6532 allows
            is_utf8 = _encoding(charset) is _UTF8
            value = to_utf8(raw, "" if is_utf8 else charset, budget).decode()
    if "=?" not in value:
        return value
    # Between the words is other text, and each is a charset, an encoding and its digits.
    pieces: list[str] = _ENCODED_WORD.split(value)
    texts = [pieces[0]]
    run: list[bytes] = []
    for at in range(1, len(pieces), 4):
        raw, after = pieces[at + 2].encode("utf-8", "replace"), pieces[at + 3]
        run.append(decode_base64(raw) if pieces[at + 1] in "bB" else binascii.a2b_qp(raw, True))
        is_joined = at + 4 < len(pieces) and not after.strip()
        # Senders split a character between two words, so neighbours are decoded together.
        if not is_joined or pieces[at + 4] != pieces[at]:
            texts.append(to_utf8(b"".join(run), pieces[at], budget).decode())
            run = []
        if not is_joined:
            texts.append(after)
    return "".join(texts)


def printable(text: str) -> str:
    """Escape whatever could start a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
