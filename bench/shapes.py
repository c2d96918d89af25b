"""Made-up mail of the sizes and shapes that the corpora lack."""

import base64
import random

from tests.support.mail import made_up, message

_HTML = "Content-Type: text/html; charset=utf-8\n"


def small(number=0):
    return made_up("ham", number) + b"Some more words to fill the line.\r\n" * 40


def todays(number=0):
    """10 KB of header fields and 100 KB of HTML."""
    chance = random.Random(number)
    fields = "".join(
        f"X-Trace-{n}: {base64.b64encode(chance.randbytes(180)).decode()}\n" for n in range(40)
    )
    cell = (
        '<tr><td class="c{0}" style="padding:0 12px;font-size:14px;color:#333;font:14px Arial">\n'
        '<a href="https://click.example.org/{0:032x}">Item {0} &amp; more for you</a></td></tr>\n'
    )
    rows = "".join(cell.format(chance.randrange(10**6)) for _ in range(510))
    body = f'<style>.p{{display:none}}</style><div class="p">Preview</div><table>{rows}</table>'
    return message(body, headers=fields + _HTML, number=number)


def filled(kind, size):
    """A message of about `size` bytes."""
    lines = {
        "attachment": (
            "Content-Type: application/pdf\nContent-Transfer-Encoding: base64\n",
            "QUJD" * 19,
        ),
        "text": ("", "Some more words to fill the line, and then some more."),
        "HTML tags": (_HTML, "<b hidden>x</b><i>" * 4),
        "MIME parts": ("Content-Type: multipart/mixed; boundary=b\n", "--b"),
    }
    if kind == "header fields":
        return b"X-Spam-Flag: x\r\n" * (size // 16) + small()
    headers, line = lines[kind]
    return message(headers=headers) + f"{line}\r\n".encode() * (size // (len(line) + 2))


KINDS = ("attachment", "text", "HTML tags", "MIME parts", "header fields")
