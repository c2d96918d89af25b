"""The results of a trusted server, and what follows from them."""

import pytest

from filterd.checks import results
from filterd.checks.checks import Checks
from filterd.checks.findings import Findings, Signature
from filterd.mail.envelope import Envelope
from filterd.mail.header import read_header
from filterd.settings import Allow, Settings, Site
from tests.support.mail import message

SETTINGS = Settings(allow=Allow(authserv_ids=("MX.test",)), site=Site(domains=("own.example",)))
PROVEN = "dmarc:pass auth:example.org"
REJECTED = "dmarc:fail policy:reject forged:dmarc"


def fail(error):
    raise error


def facts_of(*values, author="team@example.org"):
    data = message(headers="".join(f"Authentication-Results: {value}\n" for value in values))
    data = data.replace(b"team@example.org", author.encode())
    return Checks(SETTINGS, fail).gather(Envelope(client="192.0.2.1"), data)[0]


@pytest.mark.parametrize(
    ("value", "tokens"),
    [
        ("mx.test; dmarc=pass header.from=example.org", PROVEN),
        ('"mx.test" 1; dmarc/1=pass header.from="example.org"', PROVEN),
        (
            "(a;) MX.test (b (c;)); DMARC (d) / 1 (e) = (f) Pass header . from (g) = example.org",
            PROVEN,
        ),
        ('mx.test; dmarc=pass reason="a; \\" (b" header.from=team@example.org', PROVEN),
        ("mx.test; dmarc=fail (p=REJECT sp=NONE dis=none) header.from=example.org", REJECTED),
        ("mx.test; dmarc=fail reason=x header.from=example.org (policy=reject)", REJECTED),
        ("mx.test; dmarc=fail policy.dmarc=reject header.from=example.org", REJECTED),
        ("mx.test; dmarc=fail (p=none) header.from=example.org", "dmarc:fail policy:none"),
        ("mx.test; dmarc=fail header.from=example.org", "dmarc:fail"),
        ("mx.test; spf=pass smtp.mailfrom=a=b@x.example.org", "spf:pass auth:example.org"),
        ('mx.test; spf=pass smtp.mailfrom="a@example.org "@evil.example', "spf:pass"),
        ("mx.test; spf=pass smtp.helo=example.org; spf=fail smtp.mailfrom=a@b.c", "spf:fail"),
        (
            "mx.test; dkim=fail header.d=a.b; dkim=pass header.i=@example.org",
            "dkim:pass auth:example.org",
        ),
        ("mx.test; dkim=pass header.d=example.org; dmarc=fail", "dkim:pass dmarc:fail"),
        ("mx.test; dkim=none; spf=made-up; dmarc=temperror", ""),
        ('mx.test; dmarc=pass reason=" header.from=example.org " header.from=evil.example', ""),
        ("mx.test; arc=pass (a \\); dmarc=pass header.from=example.org )", ""),
        ("mx.test; x-dmarc=pass header.from=example.org", ""),
        ("mx.test.evil.example; dmarc=pass header.from=example.org", ""),
        ("(mx.test) evil.example; dmarc=pass header.from=example.org", ""),
        ("mx.test; none", ""),
        ("", ""),
    ],
)
def test_results_are_read_by_the_rfc(value, tokens):
    assert facts_of(value).tokens.decode() == tokens


@pytest.mark.parametrize("filler", ["(", '"', "\\", ";", "a", "a=", "a.", " ", "()", "@"])
def test_crafted_fields_are_read_to_their_end(filler):
    filler *= 30_000 // len(filler)
    value = f"mx.test; dmarc=fail (p=reject); x{filler}"
    assert facts_of(value, author=f"<a@example.org> {filler}").forged == "DMARC policy reject"


def test_the_sites_own_domain_needs_proof():
    def forged(*values):
        return facts_of(*values, author="boss@own.example").forged

    assert (
        forged() == forged("mx.test; dkim=pass header.d=evil.example") == "own domain own.example"
    )
    assert not forged("mx.test; dkim=pass header.d=own.example")
    assert not forged("mx.test; dkim=temperror header.d=own.example")


def test_our_own_field_reads_back():
    signed = (Signature("fail", "a.example"), Signature("pass", "example.org"))
    ours = Findings("example.org", True, "softfail", "b.example", signed, "pass", "reject")
    header = read_header(f"Authentication-Results: {results.write('mx', ours)}\n\n".encode())
    read = results.trusted_findings(header, {"mx"}, ["example.org"])
    assert (read.tokens(), read.in_words()[:-1]) == (ours.tokens(), ours.in_words())
