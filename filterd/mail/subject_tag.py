"""Putting the site's tag before a subject, and taking it off again."""

import re
from collections.abc import Iterable
from functools import cache

from filterd.mail.budget import Budget
from filterd.mail.clean import clean
from filterd.mail.envelope import from_wire
from filterd.mail.excerpt import FIELD, Excerpt
from filterd.mail.header import READ_WHOLE, read_message_header
from filterd.mail.scan import Data
from filterd.mail.text import decode_words

_SUBJECT = re.compile(rb"(?im)^(subject[ \t]*:)((?:[^\r\n]|\r?\n[ \t])*+)")
_BLANKS = b" \t\r\n"
# RFC 2047 allows a line with an encoded word 76 characters.
_LONGEST_LINE = 76 - len("Subject:")


def tagged_value(value: bytes, tag: str) -> bytes:
    """Return what follows the colon of a Subject field, with the tag once. Its own bytes stay."""
    text = value.lstrip(_BLANKS)
    shown = decode_words(" ".join(from_wire(text[:1000]).split()), Budget(0))
    # Answers and forwards, as in "Re: [SPAM] Offer", have it already.
    if re.match(rf"(?i:(?:re|fwd?|aw|wg|sv|tr) ?: ?){{0,9}}{_as_word(tag)}", shown):
        return value
    start = b" " + _encoded(tag, is_before_word=text.startswith(b"=?"))
    if not text:
        return start
    line = start.rpartition(b"\n")[2] + b" " + text.partition(b"\r")[0]
    must_fold = len(line) > (_LONGEST_LINE if b"=?" in line else 900)
    return start + (b"\r\n " if must_fold else b" ") + text


def tagged_fields(fields: bytes, tag: str) -> bytes:
    """Tag each Subject among whole fields, since readers differ on which of several they show."""
    return _SUBJECT.sub(lambda found: found[1] + tagged_value(found[2], tag), fields)


def untagged(data: Data, tags: Iterable[str]) -> Data:
    """Return a delivered copy as it was before `tagged_value`, or else `data` itself."""
    found = _SUBJECT.search(data, 0, min(read_message_header(data).body, READ_WHOLE))
    for tag in sorted(tags, key=len, reverse=True) if found else ():
        for is_before_word in (True, False):
            words = _encoded(tag, is_before_word=is_before_word).split()
            pattern = rb"\s*%b(?:\s+|\Z)" % rb"\s+".join(map(re.escape, words))
            if found and (start := re.match(pattern, found[2])):
                return data[: found.start(2)] + b" " + data[found.start(2) + start.end() :]
    return data


def without_tags(excerpt: Excerpt, tags: Iterable[str]) -> Excerpt:
    """Take the tags out wherever they stand in the subject, as in an answer to tagged mail."""
    subject = given = excerpt.subject.decode()
    for tag in sorted(tags, key=len, reverse=True):
        subject = _as_read(tag).sub("", subject)
    if subject == given:
        return excerpt
    new = " ".join(subject.split()).encode()
    return excerpt._replace(
        subject=new, authored=excerpt.authored.replace(b": " + excerpt.subject, b": " + new, 1)
    )


@cache
def _encoded(tag: str, *, is_before_word: bool) -> bytes:
    tag = tag.strip()
    if tag.isascii():
        return tag.encode()
    from email.header import Header as EncodedWords

    # Readers drop the space between two encoded words, so it must then be inside ours.
    words = EncodedWords(tag + " " * is_before_word, "utf-8", 76, "Subject")
    return words.encode(linesep="\r\n").encode()


@cache
def _as_read(tag: str) -> re.Pattern[str]:
    return re.compile(_as_word(clean(tag, FIELD, set()).decode() or tag))


def _as_word(tag: str) -> str:
    """Return a pattern by which the tag SPAM is not found in SPAMMER."""
    tag = " ".join(tag.split())
    return r"\b" * tag[0].isalnum() + re.escape(tag) + r"\b" * tag[-1].isalnum()
