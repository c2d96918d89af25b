"""Made-up mail."""

import random
from pathlib import Path

from filterd.classify import starter
from filterd.mail.excerpt import GTUBE

CASES = Path(__file__).parents[1] / "fixtures" / "cases"

_WORDS = {
    label: [word for x in starter.examples(label)[:40] for word in x.text.decode().split()]
    for label in ("ham", "spam")
}


def message(body="Hello.", subject="Test", headers="", number=0):
    text = (
        f"{headers}From: team@example.org\nTo: inbox@example.test\nSubject: {subject}\n"
        f"Date: Mon, 4 Jan 2027 10:00:00 +0000\nMessage-ID: <{number}@example.org>\n\n{body}\n"
    )
    return text.replace("\n", "\r\n").encode()


def made_up(label, number, headers=""):
    """A message of words drawn from the starter set's first examples of one class."""
    words = random.Random(f"{label}{number}").choices(_WORDS[label], k=65)
    return message(" ".join(words[5:]), " ".join(words[:5]), headers, number)


def gtube(number=0, **fields):
    return message(f"{GTUBE}\nNumber {number}", number=number, **fields)


def mbox(messages):
    separator = b"From team@example.org Mon Jan  4 10:00:00 2027\n"
    return b"".join(separator + data.replace(b"\r\n", b"\n") + b"\n" for data in messages)


def write_mbox(path, label, numbers):
    path.write_bytes(mbox(made_up(label, number) for number in numbers))
    return path


def header_of(data):
    return data.partition(b"\r\n\r\n")[0].decode(errors="replace")


def body_of(data):
    return data.partition(b"\r\n\r\n")[2]


def values(data, name):
    lines = header_of(data).split("\r\n")
    return [x.partition(":")[2].strip() for x in lines if x.lower().startswith(f"{name.lower()}:")]


HAM = made_up("ham", 9001)
SPAM = made_up("spam", 9001)
