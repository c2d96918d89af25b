"""Finding held mail: what is stored to find it by, and the search that people type."""

import re

from filterd.errors import InputError
from filterd.mail.budget import Budget
from filterd.mail.envelope import Envelope
from filterd.mail.header import read_message_header
from filterd.mail.identity import identity
from filterd.mail.legible import folded, legible_value
from filterd.mail.scan import Data

_LONGEST_FIELD = 1000
_LONGEST_SEARCH = 500
# Control characters, which no folded text has, part the stored fields.
_LAYOUT = "{}\x01{}\x02{}\x03{}"
_AROUND = {"from": ("", "\x01%"), "to": ("%\x01", "\x02%"), "subject": ("%\x02", "\x03%")}
_TERM = re.compile(r'(?:(from|to|subject):\s*)?(?:"([^"]+)"|(\S+))', re.IGNORECASE)
_ESCAPES = str.maketrans({"!": "!!", "%": "!%", "_": "!_"})


def search_columns(
    envelope: Envelope, data: Data, plain_subject: str, body: str
) -> dict[str, object]:
    """Return the columns by which a message is listed and found.

    `plain_subject` is the classifier's, in which letters are no longer disguised.
    """
    header, budget = read_message_header(data), Budget(len(data))
    author, subject, *addressees = (
        legible_value(header.first(name), header, budget)[:_LONGEST_FIELD]
        for name in ("from", "subject", "to", "cc", "bcc")
    )
    subjects = subject if subject == plain_subject else f"{subject} {plain_subject}"
    fields = f"{envelope.sender} {author}", " ".join([*envelope.recipients, *addressees]), subjects
    search = _LAYOUT.format(*map(folded, (*fields, body)))
    return {
        "subject": subject,
        "author": author,
        "search": search,
        "lesson_identity": identity(data),
    }


def search_condition(search: str) -> tuple[str, list[str]]:
    """Return the condition for held messages that have every term, and its parameters.

    A term is part of a word or a "quoted phrase", perhaps after `from:`, `to:` or `subject:`.
    """
    if len(search) > _LONGEST_SEARCH:
        raise InputError(f"the search is longer than {_LONGEST_SEARCH} characters")
    patterns = []
    for field, phrase, word in _TERM.findall(search):
        before, after = _AROUND.get(field.lower(), ("", ""))
        text = folded(phrase or word).translate(_ESCAPES)
        patterns.append(f"{before}%{text}%{after}" if text else "")  # nothing finds nothing
    return "deleted = 0" + " AND search LIKE ? ESCAPE '!'" * len(patterns), patterns
