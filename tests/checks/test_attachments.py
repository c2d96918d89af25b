import io
import os
import zipfile
from email.message import EmailMessage

import pytest

from filterd.checks.checks import Checks
from filterd.mail import attachments
from filterd.mail.envelope import Envelope
from filterd.settings import Block, Settings

SETTINGS = Settings(block=Block(attachments=("exe", ".JS")))
EXE, UNLISTED = "attachment exe", "attachments too complex to check"


def blocked_by(data):
    def fail(error):
        raise error

    return Checks(SETTINGS, fail).gather(Envelope(), data)[0].blocked_by


def carrying(name, content=b"MZ"):
    mail = EmailMessage()
    mail.set_content("The draft, as setup.exe was too large.")
    mail.add_attachment(content, "application", "octet-stream", filename=name)
    return mail.as_bytes()


def zipped(*names, content=b"MZ"):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "entry"),
    [
        ("draft.pdf.exe", b"MZ", EXE),
        ("DRAFT.Js. .", b"", "attachment js"),
        ("draft\u202efdp.exe\u200b", b"MZ", EXE),
        ("é" * 250 + ".exe", b"MZ", EXE),
        ("é" * 2000 + ".exe", b"MZ", UNLISTED),
        ("draft.exe.pdf", b"%PDF", None),
        ("exe", b"MZ", None),
        ("a.zip", zipped("a.txt", "b/draft.pdf.exe"), EXE),
        ("a.zip", b"junk" + zipped("a.exe"), EXE),
        ("renamed.dat", zipped("a.exe"), EXE),
        ("a.zip", zipped("a.txt", "b.exe/c"), None),
        ("a.zip", zipped("a.exe")[:-10], None),
        ("book.epub", zipped("reader.js"), None),
        ("forwarded.eml", carrying("a.zip", zipped("a.exe")), EXE),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_the_last_extension_counts(name, content, entry):
    assert blocked_by(carrying(name, content)) == entry


@pytest.mark.parametrize(
    "fields",
    [
        'Content-Type: image/png; name="a.exe"\nContent-Disposition: attachment; filename=a.png',
        'Content-Type: text/plain; name="=?utf-8?b?YS5leGU=?="',
        'Content-Type: a/b; name="\\"' + "a" * 2000 + ".exe" + "." * 1500 + '"',
        'Content-Disposition: inline; filename*0="a.e"; filename*1="xe"',
        'Content-Type: message/rfc822\n\nContent-Type: a/b; name="a.exe"',
    ],
    ids=lambda fields: fields[:40],
)
def test_a_name_counts_however_it_is_given(fields):
    assert blocked_by(f"{fields}\n\nMZ\n".encode()) == EXE


@pytest.mark.parametrize("size", range(5000, 5004))
def test_the_end_of_a_large_zip_is_enough(monkeypatch, size):
    monkeypatch.setattr(attachments, "_MOST_DECODED", size)
    assert blocked_by(carrying("a.zip", zipped("a.exe", content=os.urandom(50_000)))) == EXE


def test_filler_hides_nothing():
    def after(parts):
        header = b"Content-Type: multipart/mixed; boundary=b\n\n"
        return header + b"--b\n\nx\n" * parts + b"--b\nContent-Type: a/b; name=a.exe\n\nMZ\n--b--\n"

    assert blocked_by(after(700)) == EXE
    nested = b"Content-Type: message/rfc822\n\n" * 30 + carrying("a.exe")
    assert blocked_by(after(5000)) == blocked_by(nested) == UNLISTED
