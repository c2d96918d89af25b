"""Fuzzes the reader: python -m bench.fuzz FOLDER -max_total_time=1200

Needs atheris, and `make uncompile` so that it can follow the code. FOLDER holds messages to start
from, and gets the inputs that reach new code.
"""

import sys

import atheris

with atheris.instrument_imports(include=["filterd"]):
    from filterd.mail.content import UNREADABLE
    from filterd.mail.excerpt import LONGEST, Excerpt
    from filterd.mail.html import values, walk  # noqa: F401
    from filterd.mail.identity import identity
    from filterd.mail.reading import read_excerpt
    from filterd.store.format_1.identity import identity as old_identity
    from filterd.web.preview import Shown


def read(data):
    excerpt = read_excerpt(data)
    assert Excerpt.unpack(excerpt.pack()) == excerpt
    assert len(excerpt.pack()) <= LONGEST
    assert UNREADABLE.encode() not in excerpt.notes
    identity(data)
    old_identity(data)
    shown = Shown(data)
    "".join(
        [
            shown.text,
            shown.html,
            *(x.url + x.text for x in shown.links),
            *map("".join, shown.fields),
        ]
    ).encode()


if __name__ == "__main__":
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()
