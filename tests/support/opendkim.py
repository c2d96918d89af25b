"""Mail signed by a real OpenDKIM, as the milter of a sender's Postfix."""

import base64
import subprocess
from contextlib import ExitStack
from itertools import product

from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from tests.support.dns import txt
from tests.support.mtas import Postfix
from tests.support.smtp import Sink, send
from tests.support.system import eventually, free_port, is_listening, need

_KEYS = {
    "rsa": rsa.generate_private_key(65537, 2048),
    "ed25519": ed25519.Ed25519PrivateKey.generate(),
}
WAYS = list(product(_KEYS, ("simple", "relaxed")))
_SETTINGS = """
Background no
Mode s
Socket inet:{port}@127.0.0.1
Domain {domain}
Selector {kind}
KeyFile {key}
RequireSafeKeys no
SignatureAlgorithm {kind}-sha256
Canonicalization {form}/{form}
Nameservers 127.0.0.1
"""


def key_records(domain):
    for kind, key in _KEYS.items():
        if kind == "rsa":
            layout = formats.Encoding.DER, formats.PublicFormat.SubjectPublicKeyInfo
        else:
            layout = formats.Encoding.Raw, formats.PublicFormat.Raw
        public = base64.b64encode(key.public_key().public_bytes(*layout)).decode()
        yield f"{kind}._domainkey.{domain}", txt(f"v=DKIM1; k={kind}; p={public}")


def sign_each_way(folder, domain, messages):
    """Return the signed messages for each kind of key and canonical form."""
    program, signed = need("opendkim", "opendkim"), {}
    with Sink() as sink, ExitStack() as stack:
        postfix, ports = Postfix(folder / "signer", sink.port), {}
        for kind, form in WAYS:
            key, settings, port = (
                folder / f"{kind}-{form}.pem",
                folder / f"{kind}-{form}",
                free_port(),
            )
            layout = formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption()
            key.write_bytes(_KEYS[kind].private_bytes(*layout))
            values = {"port": port, "domain": domain, "kind": kind, "key": key, "form": form}
            settings.write_text(_SETTINGS.format(**values))
            process = stack.enter_context(subprocess.Popen([program, "-x", settings]))
            stack.callback(process.kill)
            eventually(lambda port=port: is_listening(port))
            ports[kind, form] = free_port()
            milter = f"-o smtpd_milters=inet:127.0.0.1:{port}"
            postfix.add(master=f"127.0.0.1:{ports[kind, form]} inet n - n - - smtpd {milter}")
        stack.callback(postfix.stop)
        postfix.start()
        for way, port in ports.items():
            for data in messages:
                count = len(sink.deliveries)
                assert send(port, data).startswith("250")
                signed.setdefault(way, []).append(sink.wait(count + 1)[-1].data)
                assert f"a={way[0]}-sha256; c={way[1]}/{way[1]}".encode() in signed[way][-1]
    return signed
