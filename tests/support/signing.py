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


def sign(data):
    strict = b"simple", b"simple"
    return dkim.sign(data, b"test", b"example.org", _PRIVATE, canonicalize=strict) + data


def verifies(data):
    return dkim.verify(data, dnsfunc=lambda *_, **__: b"v=DKIM1; p=" + base64.b64encode(_PUBLIC))
