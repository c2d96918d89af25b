"""Mail with parts, as applications write it."""

import base64
from email.message import EmailMessage

from filterd.mail.excerpt import GTUBE

PIXEL = base64.b64decode("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==")


def wire(mail):
    return mail.as_bytes(policy=mail.policy.clone(linesep="\r\n"))


def composed(body, subtype="plain", **fields):
    mail = EmailMessage()
    for name, value in ({"Subject": "Test"} | fields).items():
        mail[name] = value
    mail.set_content(body, subtype=subtype)
    return mail


def hostile(url):
    """Return some text, and mail with it that tries in many ways to load `url` or run a script."""
    attack = f"\"'><img src={url} onerror=alert(1)><script>alert(2)</script>"
    mail = composed(f"{attack} {GTUBE}", Subject=attack, **{"X-Note": attack})
    mail.add_alternative(
        f"<body background={url} onload=alert(4) style='background:url({url})'>"
        f'<meta http-equiv=refresh content="0;url={url}"><link rel=preconnect href={url}>'
        f"<base href={url}><style>@import '{url}'; p {{background: url({url}); font-family: f}}"
        f" @font-face {{font-family: f; src: url({url})}}</style>"
        f"<p>Visible {attack}<iframe src={url}></iframe><svg onload=alert(3)></svg>"
        f"<a id=web href={url} ping={url}>link</a>"
        " <a id=script href='java&#9;script:alert(5)'>run</a>"
        f"<form action={url}><button>go</button></form><table background={url}><td>cell</table>"
        f"<img src=/healthz><img alt=own src=cid:pixel><img srcset={url}><video poster={url}>",
        subtype="html",
    )
    mail.add_attachment(attack, subtype="html", filename=f"../{attack}.html")
    mail.add_attachment(PIXEL, "image", "gif", cid="<pixel>")
    return attack, wire(mail)
