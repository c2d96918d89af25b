"""DKIM with a key made on the spot, and no DNS."""

import base64

import dkim
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import rsa

_KEY = rsa.generate_private_key(65537, 2048)
_PRIVATE = _KEY.private_bytes(
    formats.Encoding.PEM, formats.PrivateFormat.TraditionalOpenSSL, formats.NoEncryption()
)
_PUBLIC = _KEY.public_key().public_bytes(
    formats.Encoding.DER, formats.PublicFormat.SubjectPublicKeyInfo
)
KEY_RECORD = b"v=DKIM1; p=" + base64.b64encode(_PUBLIC)


def sign(data, domain="example.org", form="simple", selector="test", **options):
    names = selector.encode(), domain.encode()
    return dkim.sign(data, *names, _PRIVATE, canonicalize=(form.encode(),) * 2, **options) + data


def verifies(data):
    return dkim.verify(data, dnsfunc=lambda *_, **__: KEY_RECORD)
