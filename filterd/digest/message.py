"""Writing one digest."""

import quopri
import time
from collections.abc import Sequence
from email import utils

from filterd.checks.addresses import domain_name
from filterd.digest import links
from filterd.digest.item import Item
from filterd.digest.rendering import templates
from filterd.settings import Settings
from filterd.store.digests import sealed
from filterd.web.notices import counted

# More would not be read, and some mail programs cut HTML short at 100 KB.
MOST_LISTED = 50

# Nothing from held mail goes into the header, and the boundary cannot occur in quoted-printable.
# An automatic reply could quote the link, so two fields forbid one: RFC 3834's, and Exchange's.
_LAYOUT = """\
From: Spam filter <{sender}>
To: {recipient}
Subject: {count} held as spam
Date: {date}
Message-ID: {message_id}
Auto-Submitted: auto-generated
X-Auto-Response-Suppress: All
MIME-Version: 1.0
Content-Type: multipart/alternative; boundary="=_digest"

--=_digest
Content-Type: text/plain; charset="utf-8"
Content-Transfer-Encoding: quoted-printable

{text}
--=_digest
Content-Type: text/html; charset="utf-8"
Content-Transfer-Encoding: quoted-printable

{html}
--=_digest--
"""


def compose(
    settings: Settings, key: str, recipient: str, items: Sequence[Item], total: int
) -> bytes:
    """`items` are the first of `total` new messages. `recipient` must need no quoting."""
    assert settings.digest
    sender = settings.digest.sender
    values = {
        "recipient": recipient,
        "items": items,
        "total": total,
        "link": links.new_link(settings.digest, key, recipient),
        "expires": time.time() + links.lifetime(settings),
        "keep_days": settings.quarantine.keep_days,
    }
    text, html = (_encoded(f"digest.{kind}", values) for kind in ("txt", "html"))
    message = _LAYOUT.format(
        sender=sender,
        recipient=recipient,
        count=counted(total, "new message"),
        date=utils.formatdate(localtime=True),
        message_id=utils.make_msgid(domain=domain_name(sender)),
        text=text,
        html=html,
    )
    return sealed(key, message.replace("\n", "\r\n").encode())


def _encoded(template: str, values: dict[str, object]) -> str:
    """In seven bits, no server on the way recodes the body, which would break the seal."""
    lines = templates.get_template(template).render(values).splitlines()
    return quopri.encodestring("\n".join([*lines, ""]).encode()).decode()
