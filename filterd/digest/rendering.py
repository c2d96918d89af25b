"""The templates of the digest and its page, which build on the console's."""

import re
import time

import jinja2

from filterd.web import rendering

_LONGEST = 120
# What mail programs make a link of: a scheme, a path on a network, or the dot of a host's name.
_LINKING = re.compile(
    r"(?<=\w):(?=[/\\]|[^\s\d])|(?<=\b(?:tel|sms)):|\\(?=\\)"
    r"|(?<=\S)\.(?=[^\W\d]|\d+\.\d)|(?<=\w)[\u3002\uff0e\uff61](?=[a-z\uff41-\uff5a])",
    re.IGNORECASE,
)
_PLAIN_ADDRESS = re.compile(
    r"(?:^|(?<=<))(?!\S{0,64}(?i:www)\.)[\w.+=-]{1,64}@[\w.-]{1,80}(?=>?$)", re.ASCII
)


def inert(text: str) -> str:
    """Shorten text from held mail, and spell it so that no mail program makes it a link."""
    short = text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"
    return _LINKING.sub(r"[\g<0>]", short)


def inert_author(author: str) -> str:
    """The address stays as it is: people know senders by it, and it leads to no web site."""
    found = _PLAIN_ADDRESS.search(author)
    return inert(author[: found.start()]) + author[found.start() :] if found else inert(author)


templates = rendering.templates.overlay(
    loader=jinja2.ChoiceLoader(
        [jinja2.PackageLoader("filterd.digest"), jinja2.PackageLoader("filterd.web")]
    ),
    auto_reload=False,
)
templates.filters = templates.filters | {
    "inert": inert,
    "inert_author": inert_author,
    "day": lambda seconds: time.strftime("%Y-%m-%d", time.localtime(seconds)),
}
