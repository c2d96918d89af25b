import pytest

from filterd import settings_file
from filterd.checks.checks import Checks
from filterd.mail.envelope import Envelope
from filterd.pipeline.scorer import Scorer
from filterd.policy.recipients import Policies
from tests.support.mail import HAM, SPAM, gtube, made_up

LISTS = {
    "thresholds.quarantine": 0.95,
    "allow.clients": ["192.0.2.0/24", "2001:db8::/32"],
    "allow.senders": ["Friend@example.net", "bücher.example"],
    "allow.recipients": ["postmaster@"],
    "allow.from_domains": ["example.org"],
    "allow.authserv_ids": ["mx.example.test"],
    "block.clients": ["198.51.100.7"],
    "block.senders": ["example.net", ".bulk.example"],
    "block.from_domains": ["brand.example", ".bücher.example"],
    "block.recipients": ["trap@example.test"],
}


@pytest.fixture
def decide(trained):
    def fail(error):
        raise error

    settings = settings_file.load(trained.configure(LISTS).config)
    with trained.learning() as learning:
        checks, scorer = Checks(settings, fail), Scorer(settings, learning.table.current, fail)

    def decide(data, client="203.0.113.1", sender="a@example.com", to=("b@example.test",)):
        envelope = Envelope(f"FROM:<{sender}>", tuple(f"TO:<{x}>" for x in to), client)
        facts = checks.gather(envelope, data)
        score = scorer.score_excerpt(scorer.read(data))
        groups = Policies(settings).decide(score, envelope.rcpts, facts)
        return "; ".join(f"{x.decision.action}: {x.decision.verdict_text}" for x in groups)

    return decide


def test_allow_entries(decide):
    for envelope, entry in (
        ({"client": "192.0.2.9"}, "client 192.0.2.0/24"),
        ({"client": "2001:db8::1"}, "client 2001:db8::/32"),
        ({"sender": "friend@EXAMPLE.net"}, "sender friend@example.net"),
        ({"sender": "a@xn--bcher-kva.example"}, "sender xn--bcher-kva.example"),
        ({"to": ["Postmaster", "postmaster@example.test"]}, "recipient postmaster@"),
    ):
        assert decide(SPAM, **envelope) == f"deliver: ham (allowed: {entry})"
    for sender in ('"friend@example.net"@evil.example', "friend@example.net.evil.example", ""):
        assert decide(SPAM, sender=sender) == "quarantine: spam"
    assert decide(gtube(), client="192.0.2.9") == "quarantine: spam"


def test_block_entries(decide):
    for envelope, entry in (
        ({"client": "198.51.100.7"}, "client 198.51.100.7/32"),
        ({"sender": "a@example.net"}, "sender example.net"),
        ({"sender": "a@x.y.bulk.example."}, "sender .bulk.example"),
        ({"to": ["trap@example.test"]}, "recipient trap@example.test"),
    ):
        assert decide(HAM, **envelope) == f"quarantine: spam (blocked: {entry})"
    assert decide(HAM, sender="a@notexample.net") == "deliver: ham"
    said = decide(HAM, to=["trap@example.test", "b@example.test"])
    assert said == "quarantine: spam (blocked: recipient trap@example.test); deliver: ham"


@pytest.mark.parametrize(
    ("author", "entry"),
    [
        ("A <a@Brand.example.>", "brand.example"),
        ("a@example.org, b@brand.example", "brand.example"),
        (f"({'long ' * 500}) <a@shop.bücher.example>", ".xn--bcher-kva.example"),
        ('"a@brand.example" <a@example.org>', None),
        ("a@notbrand.example", None),
    ],
)
def test_a_from_domain_is_blocked_without_proof(decide, author, entry):
    said = decide(HAM.replace(b"team@example.org", author.encode()))
    assert said == (f"quarantine: spam (blocked: from domain {entry})" if entry else "deliver: ham")


def test_adding_the_postmaster_does_not_make_spam_ham(decide):
    said = decide(SPAM, to=["b@example.test", "postmaster@example.test"])
    assert said == "quarantine: spam; deliver: ham (allowed: recipient postmaster@)"


RESULT = "Authentication-Results: mx.example.test;"
PASS = "dmarc=pass (p=none) header.from=example.org\n"


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        (f"{RESULT}\n\tspf=pass;\n\t{PASS}", True),
        (f"{RESULT} dkim=pass\n{RESULT} {PASS}", True),
        ("", False),
        (f"Authentication-Results: evil.example; {PASS}", False),
        (f"{RESULT} dmarc=fail header.from=example.org\n{RESULT} {PASS}", False),
        (f"{RESULT} dmarc=pass header.from=evil.example\n", False),
        (f"{RESULT} spf=fail (helo; {PASS.strip()} )\n", False),
        (f'{RESULT} spf=fail smtp.mailfrom="; {PASS.strip()} "@evil.example\n', False),
        (f"{RESULT} {PASS}From: boss@evil.example\n", False),
    ],
)
def test_a_from_domain_needs_a_trusted_dmarc_pass(decide, headers, allowed):
    said = decide(made_up("spam", 1, headers))
    assert (said == "deliver: ham (allowed: from domain example.org)") == allowed


@pytest.mark.parametrize("author", [":" * 1000, "(" * 1000, "a:" * 500, "<" * 1000, '"\\' * 500])
def test_a_crafted_from_field_switches_nothing_off(decide, author):
    spam, ham = (
        f"{RESULT} {PASS}".encode() + data.replace(b"team@example.org", author.encode())
        for data in (SPAM, HAM)
    )
    assert decide(spam) == "quarantine: spam"
    assert decide(ham, sender="a@example.net") == "quarantine: spam (blocked: sender example.net)"
