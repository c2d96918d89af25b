"""Writing one digest."""

import time
from collections.abc import Sequence
from email import policy, utils
from email.message import EmailMessage

from filterd.checks.addresses import domain_name
from filterd.digest import links
from filterd.digest.item import Item
from filterd.digest.rendering import templates
from filterd.settings import Settings
from filterd.store.digests import sealed
from filterd.web.notices import counted

# More would not be read, and some mail programs cut HTML short at 100 KB.
MOST_LISTED = 50


def compose(
    settings: Settings, key: str, recipient: str, items: Sequence[Item], total: int
) -> bytes:
    """`items` are the first of `total` new messages."""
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
    message = EmailMessage(policy.SMTP if (sender + recipient).isascii() else policy.SMTPUTF8)
    # Nothing from held mail goes into the header.
    message["From"] = f"Spam filter <{sender}>"
    message["To"] = recipient
    message["Subject"] = f"{counted(total, 'new message')} held as spam"
    message["Date"] = utils.formatdate(localtime=True)
    message["Message-ID"] = utils.make_msgid(domain=domain_name(sender))
    # An automatic reply could quote the link (RFC 3834). Exchange heeds only the second field.
    message["Auto-Submitted"] = "auto-generated"
    message["X-Auto-Response-Suppress"] = "All"
    text, html = (templates.get_template(f"digest.{x}").render(values) for x in ("txt", "html"))
    # In seven bits, no server on the way recodes the body, which would break the seal.
    message.set_content(text, cte="quoted-printable")
    message.add_alternative(html, subtype="html", cte="quoted-printable")
    return sealed(key, message.as_bytes())
