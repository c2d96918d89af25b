"""UTF-8 text as it reads: single spaces, nothing invisible, plain letters."""

import re
import unicodedata

import cython

from filterd.mail.find import find
from filterd.mail.lookalikes import undo_lookalikes
from filterd.mail.scan import let_others_run
from filterd.mail.utf8 import cut

# So many line ends in a row push what follows off the screen, and start a new passage.
GAP_LINES = 25
_GAP_LINES = cython.declare(cython.long, GAP_LINES)

_UNKNOWN = cython.declare(cython.long, 0)
_FINAL = cython.declare(cython.long, 1)  # plain, and nothing that `normalize` could change
_PLAIN = cython.declare(cython.long, 2)
_MARK = cython.declare(cython.long, 3)
_INVISIBLE = cython.declare(cython.long, 4)
_REPLACED = cython.declare(cython.long, 5)
_STYLED = cython.declare(cython.long, 6)
# What each character is and what it stands for, filled in as characters are met.
_KINDS = cython.declare(bytearray, bytearray(0x20000))
_REPLACEMENTS = cython.declare(dict[int, bytes], {})

# Besides the format characters: fillers, selectors, and lines drawn through or under a letter.
_DRAW_NOTHING = {
    *(*range(0x0332, 0x0339), 0x034F, 0x115F, 0x1160, 0x17B4, 0x17B5, *range(0x180B, 0x180F)),
    *(0x3164, *range(0xFE00, 0xFE10), 0xFFA0),
}
_BRAILLE_BLANK = "\u2800"
_STYLED_LETTER = (
    r"(?:LATIN LETTER SMALL CAPITAL|(?:NEGATIVE )?(?:CIRCLED|SQUARED|FULLWIDTH)"
    r" LATIN (?:SMALL|CAPITAL) LETTER) ([A-Z])"
)
# Normalizing takes time quadratic in a run of combining marks, and no script needs more.
_MOST_MARKS = cython.declare(cython.long, 4)
_LONGEST_REPLACEMENT = 4
_RIGHT_TO_LEFT_OVERRIDE = "\u202e".encode()
_OVERRIDDEN = "\u202e([^\u202c\n]*)"
_SPACED = cython.declare(bytes, bytes.maketrans(b"\t\n\v\f\r", b"     "))


def clean(text: str, limit: int, tricks: set[str]) -> bytes:
    """Return up to `limit` characters of one line as they read; add any disguise to `tricks`."""
    found = passages(text.encode("utf-8", "replace"), tricks)
    return normalize(cut(b" ".join(found), limit), tricks)


@cython.ccall
def passages(text: bytes, tricks: set[str]) -> list[bytes]:
    """Drop what is invisible, make each run of white space one space, and split at large gaps."""
    if not text.isascii():
        if find(_RIGHT_TO_LEFT_OVERRIDE, text) >= 0:
            tricks.add("direction-override")
            text = re.sub(_OVERRIDDEN, _reversed, text.decode()).encode()
        text = _plain_characters(text, tricks)
    return _squeeze(text)


@cython.ccall
def normalize(text: bytes, tricks: set[str]) -> bytes:
    """The slower steps, for only as much of a passage as is kept."""
    if text.isascii() or _skip(text, 0, _FINAL) == len(text):
        return text
    plain: str = undo_lookalikes(unicodedata.normalize("NFC", text.decode()), tricks)
    return plain.encode()


def _reversed(found: re.Match[str]) -> str:
    return found[1][::-1]


@cython.cfunc
def _squeeze(text: bytes) -> list[bytes]:
    found: list[bytes] = []
    buffer = bytearray(len(text))
    byte: cython.p_const_uchar = text  # read below `end`
    out: cython.p_uchar = buffer  # `size` never passes `at`
    spaced: cython.p_const_uchar = _SPACED  # has an entry for each byte
    size: cython.long = 0
    at: cython.long = 0
    end: cython.long = len(text)
    after_word: cython.long = 0
    while at < end:
        # A gap is longer than two of these stretches, so it leaves one of them empty.
        before, stop = size, min(at + _GAP_LINES // 2, end)
        while at < stop:
            plain: cython.long = spaced[byte[at]]
            # Written in any case: a branch on white space would be guessed wrong at each word.
            out[size] = plain
            is_word: cython.long = plain != 32
            at, size, after_word = at + 1, size + (is_word | after_word), is_word
        if size == before and size:
            while at < end and spaced[byte[at]] == 32:
                at += 1
            line_ends: cython.long = 0
            back = at - 1
            while spaced[byte[back]] == 32:  # there is a word before, since `size` is not 0
                line_ends, back = line_ends + (byte[back] == 10), back - 1
            if line_ends >= _GAP_LINES:
                found.append(cython.cast(bytes, out[: size - 1]))
                size = 0
    if size:
        found.append(cython.cast(bytes, out[: size - 1 + after_word]))
    return found


@cython.cfunc
@cython.wraparound(False)
def _plain_characters(text: bytes, tricks: set[str]) -> bytes:
    end = _skip(text, 0, _PLAIN)
    if end == len(text):
        return text
    buffer = bytearray(len(text))
    byte: cython.p_const_uchar = text  # read where `_skip` has been
    out: cython.p_uchar = buffer  # after `size` there is always room for the rest of the text
    size: cython.long = 0
    at: cython.long = 0
    marks: cython.long = 0
    changes: cython.long = 0
    while True:
        end = _skip(text, max(at, end), _PLAIN)
        for index in range(end - at):
            out[size + index] = byte[at + index]
        size += end - at
        if end == len(text):
            return cython.cast(bytes, out[:size])
        marks = marks if at == end else 0
        code = _code_at(text, end)
        kind = _kind_of(code)
        at, changes = end + _width(text[end]), changes + 1
        if not changes & 0xFFFF:
            let_others_run()
        if kind == _INVISIBLE:
            if size and at < len(text) and chr(_code_at(text, at)).isalnum():
                before: str = out[max(size - 4, 0) : size].decode("utf-8", "ignore")
                if before[len(before) - 1].isalnum():
                    tricks.add("invisible-character")
            continue
        marks = marks + 1 if kind == _MARK else 0
        if marks <= _MOST_MARKS:
            plain: bytes = _REPLACEMENTS[code]
            if size + len(plain) + len(text) - at > len(buffer):
                buffer += bytes(len(plain) + len(buffer) // 2)
                out = buffer
            for each in plain:
                out[size], size = each, size + 1
        if kind == _STYLED:
            tricks.add("styled-letters")


@cython.cfunc
@cython.wraparound(False)
def _skip(text: bytes, at: cython.long, most: cython.long) -> cython.long:
    """Return where the next character is whose kind is above `most`, or the end."""
    byte: cython.p_const_uchar = text  # read below `end`
    kinds: cython.p_uchar = _KINDS  # it has an entry for each code of 16 bits
    end: cython.long = len(text)
    while at < end:
        first: cython.long = byte[at]
        if first < 0x80:
            at = _after_ascii(text, at)
            continue
        if first >> 4 == 0xE and at + 2 < end:  # three bytes, as in all of Chinese and Japanese
            code: cython.long = (
                (first & 0xF) << 12 | (byte[at + 1] & 0x3F) << 6 | byte[at + 2] & 0x3F
            )
            if _UNKNOWN < kinds[code] <= most:
                at += 3
                continue
        if _kind_of(_code_at(text, at)) > most:
            break
        at += _width(first)
    return at


@cython.cfunc
@cython.inline
def _after_ascii(text: bytes, at: cython.long) -> cython.long:
    byte: cython.p_const_uchar = text  # read below its length
    while at + 32 <= len(text):
        bits: cython.char = 0
        for index in range(32):  # which the compiler takes 16 at a time
            bits |= byte[at + index]
        if bits & 0x80:
            break
        at += 32
    while at < len(text) and byte[at] < 0x80:
        at += 1
    return at


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _width(first: cython.long) -> cython.long:
    """Return the bytes in a character that is not ASCII."""
    return 2 if first < 0xE0 else 3 if first < 0xF0 else 4


@cython.cfunc
@cython.inline
@cython.wraparound(False)
def _code_at(text: bytes, at: cython.long) -> cython.long:
    first: cython.long = text[at]
    if first < 0x80:
        return first
    code: cython.long = (first & 0x1F) << 6 | text[at + 1] & 0x3F
    if first < 0xE0:
        return code
    code = code << 6 | text[at + 2] & 0x3F
    return code if first < 0xF0 else (code << 6 | text[at + 3] & 0x3F) & 0x1FFFFF


@cython.cfunc
@cython.wraparound(False)
def _kind_of(code: cython.long) -> cython.long:
    if code >= len(_KINDS):
        return _INVISIBLE if 0xE0000 <= code <= 0xE01EF else _PLAIN  # tags and more selectors
    if _KINDS[code] == _UNKNOWN:
        _KINDS[code] = _look_up(code)
    return _KINDS[code]


def _look_up(code: int) -> int:
    character = chr(code)
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if category == "Cf" or code in _DRAW_NOTHING:
        return _INVISIBLE
    plain, kind = unicodedata.normalize("NFKC", character), _REPLACED
    if character.isspace() or character == _BRAILLE_BLANK:
        plain = " "
    elif unicodedata.combining(plain[0]):
        kind = _MARK
    elif 0x1D400 <= code <= 0x1D6A3:  # mathematical letters
        kind = _STYLED
    elif "LATIN" in name and (styled := re.fullmatch(_STYLED_LETTER, name)):
        plain, kind = styled[1].lower() if plain == character else plain, _STYLED
    elif plain == character or len(plain) > _LONGEST_REPLACEMENT:
        # Only marks and the letters of these scripts join what is before them, or have look-alikes.
        may_change = 0x370 <= code <= 0x13F5 or 0xFFFF < code < 0x1F000
        return _PLAIN if may_change or category[0] == "M" else _FINAL
    _REPLACEMENTS[code] = plain.encode()
    return kind
