"""Mail that comes as text."""

import pytest

from filterd.mail.pasted import as_declared, as_message
from filterd.mail.reading import read_excerpt


def part(charset, text):
    return f"Content-Type: text/plain; charset={charset}\r\n\r\n{text}\r\n"


def test_each_part_gets_back_its_own_bytes():
    pieces = [
        ("Subject: Grüße\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n", "latin-1"),
        (part("iso-8859-1", "Grüße, 5 €"), "cp1252"),
        ("--b\r\nContent-Type: message/rfc822\r\n\r\n" + part("koi8-r", "Привет"), "koi8-r"),
        ("--b\r\n" + part("utf-8", "日本"), "utf-8"),
        ("--b\r\n" + part("cp850", "Ärger") + "--b--\r\n", "cp850"),
    ]
    sent = b"".join(text.encode(codec) for text, codec in pieces)
    assert as_declared("".join(text for text, _ in pieces)) == sent


@pytest.mark.parametrize("charset", ["koi8-r", "us-ascii", "utf-16", "hex", "nonsense", '""'])
def test_text_that_its_charset_cannot_hold_is_still_read(charset):
    assert read_excerpt(as_declared(part(charset, "日本 Grüße"))).text.decode() == "日本 Grüße"


@pytest.mark.parametrize("text", [b"URGENT: pay now", b"https://example.org/ pays"])
def test_bare_text_keeps_its_first_line(text):
    assert read_excerpt(as_message(text)).text == text
