import pytest

from filterd.address import Network
from filterd.checks.relays import before_relays
from filterd.mail.envelope import Envelope

RELAYS = [Network("10.0.0.0/8")]
OURS = "Received: from relay (relay [10.0.0.1])\r\n\tby mx (Postfix)\r\n"
FORGED = "Received: from bank (bank [198.51.100.1]) by relay\r\n"


@pytest.mark.parametrize(
    ("received", "client", "helo"),
    [
        (
            "from a.example (b.example [192.0.2.1])\r\n\tby relay ([10.0.0.1])",
            "192.0.2.1",
            "a.example",
        ),
        ("from [10.0.0.2] (unknown [192.0.2.1]) by relay", "192.0.2.1", "[10.0.0.2]"),
        ("from by (unknown [IPv6:2001:DB8::1]) by relay", "2001:db8::1", "by"),
        ("from a ([10.0.0.2]@b [192.0.2.1] (may be forged)) by relay", "192.0.2.1", "a"),
        ("from [192.0.2.1] (port=25 helo=[10.0.0.2]) by relay", "192.0.2.1", "[10.0.0.2]"),
        ("from b.example ([192.0.2.1]:25 helo=a.example) by relay", "192.0.2.1", "a.example"),
        ("from unknown (HELO [10.0.0.2]) (192.0.2.1) by relay", "192.0.2.1", "[10.0.0.2]"),
        ("from localhost ([127.0.0.1]) by relay\r\nReceived: from a (192.0.2.1)", "192.0.2.1", "a"),
        ("by relay (Postfix, from userid 0)", "unknown", ""),
    ],
)
def test_the_relays_field_names_the_client(received, client, helo):
    data = f"{OURS}Received: {received}\r\n{FORGED}\r\n".encode()
    envelope = before_relays(Envelope(client="10.0.0.1"), data, RELAYS)
    assert (envelope.client, envelope.helo) == (client, helo)
