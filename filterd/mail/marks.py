"""What other filters write on a message. Learned, it would stand in for the message itself."""

import re

import cython  # noqa: F401

from filterd.mail.mime import Part

_WORDS = (
    r"(?:(?:possibl[ey]|probabl[ey]|potential|suspect(?:ed)?|likely|maybe|is|marked as|high|low"
    r"|definitely|certainly)[ _-]?)?"
    r"(?:spam(?:my|verdacht|assassin)?|junk|bulk|phish(?:ing)?|uce|спам|pourriel|ind[eé]sirable"
    r"|迷惑メール|垃圾邮件|垃圾郵件|스팸)"
    r"(?:[ _-]?(?:e-?mail|mail|message|suspect(?:ed)?|detected|alert|warning|score|level|high|low"
    r"|medium|verdacht|probable))?"
)
_SCORE = r"(?:[ :=?!#_/%,.+\d-]|\([^()]{0,20}\)|\*(?=\**[])}>])){0,30}+"
_IN_BRACKETS = rf"[\[{{(<【]{{1,3}}[ *]{{0,8}}{_WORDS}{_SCORE}[\]}})>】]{{1,3}}:?"
_IN_SIGNS = (
    rf"[*+#!=]{{1,10}} ?{_WORDS}(?:[ :=?%./\d]|\([^()]{{0,20}}\)){{0,30}}+[*+#!=]{{1,10}}"
    r"(?: ?[(\[][\d./ ]{1,12}[)\]])?:?"
)
_LEADING = rf"^\s*{_WORDS} ?[:?]{{1,2}}(?: |$)"
_TAG = rf"(?i)(?=[\[{{(<【*+#!=])(?:{_IN_BRACKETS}|{_IN_SIGNS})|{_LEADING}"
_HINTS = tuple("spam junk bulk phish uce спам pourriel sirable 迷惑 垃圾 스팸".split())


def without_tags(subject: bytes) -> bytes:
    """Remove tags such as `[SPAM]`, `*** SPAM ***`, `{Spam?}`, `[SPAM 5.3/5.0]` and `SPAM:`."""
    text = subject.decode("utf-8")
    lower = text.lower()
    for hint in _HINTS:
        if hint in lower:
            text = re.sub(_TAG, " ", text)
            return " ".join(text.split()).encode()
    return subject


def wrapped_original(parts: list[Part]) -> Part | None:
    """Return the message inside a report of SpamAssassin's `report_safe`, if this is one."""
    if len(parts) == 2 and parts[1].headers.parameter("x-spam-type") == "original":
        return parts[1]
    return None
