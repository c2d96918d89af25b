"""The look-ups against a resolver that is slow or lies, and mail that is made to cost much."""

import asyncio
import base64
import itertools
import re
import time

import dkim
import dns.rcode
import pytest
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import rsa

from filterd import limits
from filterd.checks.checks import Checks
from filterd.checks.dns import block_lists, signatures, spf
from filterd.checks.dns.verifier import Verifier
from filterd.mail.envelope import Envelope
from filterd.settings import Dns, Settings, Site
from tests.support import signing
from tests.support.dns import ScriptedDns, answers_from, loopback_only, txt
from tests.support.mail import message
from tests.support.system import eventually

KEY = signing.KEY_RECORD.decode()
ZONE = [
    ("example.org", txt("v=spf1 ip4:192.0.2.1 -all")),
    ("_dmarc.example.org", txt("v=DMARC1; p=reject")),
    ("test._domainkey.example.org", txt(KEY)),
]
MAIL = message()
SIGNED = signing.sign(MAIL)
honest = answers_from(ZONE)


@pytest.fixture(autouse=True)
def isolated():
    with loopback_only():
        yield


def fail(error):
    raise error


async def inline(step, *arguments):
    return step(*arguments)


def checker(server, own=(), **lists):
    settings = Settings(dns=Dns(server.address, **lists), site=Site(domains=own))
    verifier, checks = Verifier(settings.dns, own, fail), Checks(settings, fail)

    async def check(data=MAIL, sender="team@example.org", client="203.0.113.9", links=()):
        envelope = Envelope(f"FROM:<{sender}>", client=client)
        verified = await verifier.verify(envelope, data, links, inline)
        return checks.gather(envelope, data, verified)[0].findings

    return check


def found(answer, data=MAIL, own=(), **envelope):
    with ScriptedDns(answer) as server:
        return asyncio.run(checker(server, own)(data, **envelope))


def with_records(*records):
    names = {name for name, _ in records}
    return answers_from([*records, *(record for record in ZONE if record[0] not in names)])


@pytest.mark.parametrize("own", [(), ("example.org",)])
@pytest.mark.parametrize(
    "answer",
    [
        lambda *_: dns.rcode.SERVFAIL,
        lambda *_: dns.rcode.REFUSED,
        lambda *_: dns.rcode.NXDOMAIN,
        lambda *_: [],
        lambda _, kind: ["198.51.100.1"] if kind == "A" else [],
        lambda _, kind: ['"v=spf1 -all"', '"v=DMARC1; p=reject"'] if kind == "TXT" else [],
        lambda _, kind: ['"v=spf1 +all"', '"v=DMARC1; p=reject"'] if kind == "TXT" else [],
        lambda name, kind: dns.rcode.SERVFAIL if "_domainkey" in name else honest(name, kind),
    ],
)
def test_a_broken_or_lying_resolver_neither_condemns_nor_vouches(answer, own):
    findings = found(answer, SIGNED, own)
    assert (findings.forged, findings.authenticated_domain) == ("", "")
    assert b"fail" not in findings.tokens()


def test_a_forger_gains_nothing_from_breaking_dns_of_its_own():
    def answer(name, kind):
        return dns.rcode.SERVFAIL if name.endswith("evil.example") else honest(name, kind)

    findings = found(answer, signing.sign(MAIL, "evil.example"), sender="a@evil.example")
    assert (findings.spf, findings.dkim) == ("temperror", "temperror")
    assert findings.forged == "DMARC policy reject"


def test_a_message_that_waits_holds_up_no_other_and_ends_at_the_deadline(monkeypatch):
    assert limits.DNS_SECONDS <= 5
    monkeypatch.setattr(limits, "DNS_SECONDS", 2)

    def endless(name, kind):
        """Each answer comes in time, but names another."""
        if not name.endswith("slow.example"):
            return honest(name, kind)
        time.sleep(0.8)
        return [f'"v=spf1 include:x.{name} -all"']

    async def main(check):
        slow = [asyncio.create_task(check(sender=f"a@{n}.slow.example")) for n in range(30)]
        assert (await check(client="192.0.2.1")).dmarc == "pass"
        assert not any(task.done() for task in slow)
        assert {findings.spf for findings in await asyncio.gather(*slow)} == {"temperror"}

    with ScriptedDns(endless) as server:
        asyncio.run(main(checker(server)))
    assert max(name.count("x.") for name, _ in server.asked) <= 2


@pytest.mark.parametrize("name", ["check_spf", "SignedMessage", "_authors_of"])
def test_a_check_that_raises_condemns_nothing(monkeypatch, name):
    monkeypatch.setattr(f"filterd.checks.dns.verifier.{name}", lambda *_: 1 / 0)
    errors, settings = [], Settings(site=Site(domains=("example.org",)))
    envelope = Envelope("FROM:<team@example.org>", client="203.0.113.9")
    with ScriptedDns(honest) as server:
        verifier = Verifier(Dns(server.address), ["example.org"], errors.append)
        verified = asyncio.run(verifier.verify(envelope, MAIL, [], inline))
    assert (len(errors), verified.dmarc) == (1, "temperror")
    assert not Checks(settings, fail).gather(envelope, MAIL, verified)[0].forged


def test_look_ups_run_side_by_side():
    needed = {"example.org", "_dmarc.example.org", "test._domainkey.example.org"}

    def once_all_are_asked(name, kind):
        eventually(lambda: name not in needed or needed <= {x for x, _ in server.asked[:]})
        return honest(name, kind)

    with ScriptedDns(once_all_are_asked) as server:
        findings = asyncio.run(checker(server)(SIGNED))
    assert (findings.spf, findings.dkim, findings.dmarc) == ("fail", "pass", "pass")


@pytest.mark.parametrize(("ttl", "times"), [(3600, 1), (0, 2)])
def test_answers_are_shared_and_kept_for_their_ttl(ttl, times):
    async def main(check):
        for _ in range(2):
            await asyncio.gather(*(check(SIGNED) for _ in range(20)))

    with ScriptedDns(honest, ttl=ttl, delay=0.2) as server:
        asyncio.run(main(checker(server)))
    assert {server.asked.count((name, "TXT")) for name, _ in ZONE} == {times}
    assert server.asked.count(("filterd-test.invalid", "A")) == 1


def test_one_message_causes_a_bounded_number_of_queries():
    def answer(name, kind):
        if name == "evil.example":
            return ['"v=spf1 ' + " ".join(f"mx:{n}.evil.example" for n in range(10)) + '"']
        if name.endswith(".evil.example") and kind != "TXT":
            return [f"1 {n}.{name}." for n in range(10)] if kind == "MX" else ["198.51.100.1"]
        return honest(name, kind)

    signature = signing.sign(MAIL, "evil.example").removesuffix(MAIL)
    data = b"".join(signature.replace(b"s=test", b"s=%d" % n) for n in range(30)) + SIGNED
    with ScriptedDns(answer) as server:
        check = checker(server, domain_lists=("dbl.example",))
        links = [f"www.{n}.example" for n in range(100)]
        findings = asyncio.run(check(data, "a@evil.example", links=links))
    assert (findings.spf, findings.dmarc) == ("permerror", "pass")
    names = [name for name, _ in server.asked]
    assert sum("_domainkey" in name for name in names) == signatures.MOST_SIGNATURES
    assert sum(name.endswith("dbl.example") for name in set(names)) == block_lists.MOST_NAMES + 2
    assert len(set(names)) <= spf.MOST_QUERIES + 31


@pytest.mark.parametrize("terms", ["a:%%" + "a." * 7000 + "b", "ip4:10.0.0.1 " * 1500], ids=len)
def test_a_costly_record_is_not_evaluated(terms):
    assert found(with_records(("example.org", txt(f"v=spf1 +all {terms}")))).spf == "permerror"


def rsa_record(bits, exponent=65537):
    public = rsa.RSAPublicNumbers(exponent, (1 << bits - 1) + 1).public_key()
    der = public.public_bytes(formats.Encoding.DER, formats.PublicFormat.SubjectPublicKeyInfo)
    return f"p={base64.b64encode(der).decode()}"


@pytest.mark.parametrize(
    ("record", "result"),
    [
        (KEY, "pass"),
        (rsa_record(2048), "fail"),
        (rsa_record(512), "policy"),
        (rsa_record(8192), "policy"),
        (rsa_record(4096, 2**4000 + 1), "policy"),
        (f"{KEY}; h=sha1", "permerror"),
        (f"{KEY}; s=other", "permerror"),
        ("v=DKIM1; p=", "permerror"),
        ("v=DKIM1; p=AAAA", "permerror"),
        (f"k=ed25519; p={'A' * 43}=", "permerror"),
        ("nonsense", "permerror"),
    ],
    ids=lambda value: value[-12:],
)
def test_keys(record, result):
    assert found(with_records(("test._domainkey.example.org", txt(record))), SIGNED).dkim == result


@pytest.mark.parametrize(
    ("data", "result"),
    [
        (signing.sign(MAIL, length=True), "pass"),
        (signing.sign(MAIL, length=True) + b"Pay here.\r\n", "policy"),
        (signing.sign(MAIL, signature_algorithm=b"rsa-sha1"), "policy"),
        (b"From: boss@example.org\r\n" + SIGNED, "fail"),
        (re.sub(rb"\bfrom\b", b"cc", SIGNED), "neutral"),
        (SIGNED.replace(b"v=1;", b"v=1; x=1;"), "neutral"),
        (SIGNED.replace(b"v=1;", b"v=1; l=;"), "neutral"),
        (SIGNED.replace(b"d=example.org", b"d=ex\xffmple.org"), "neutral"),
        (SIGNED.replace(b" b=", b" b=" + b" " * 60_000), "neutral"),
        (b"X: y\r\n" * 20_000 + SIGNED, "none"),
        (SIGNED.replace(b"\r\nTo:", b"\r\nX: y" * 2000 + b"\r\nTo:"), "neutral"),
        (b"DKIM-Signature: ;;=\r\nDKIM-Signature:\r\n" + SIGNED, "pass"),
        (signing.sign(MAIL, form="relaxed") + b" " * 5_000_000 + b"x\r\n", "fail"),
        (signing.sign(MAIL.partition(b"\r\n\r\n")[0] + b"\r\n\r\n", form="relaxed"), "pass"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_signatures(data, result):
    assert found(honest, data).dkim == result


@pytest.mark.parametrize(
    ("records", "author", "expected"),
    [
        (["v=DMARC1; p=Quarantine"], "", "fail quarantine"),
        (["v = DMARC1 ; p = reject ; pct=50", "something else"], "", "fail reject"),
        (["v=DMARC1; p=reject; pct=0"], "", "fail quarantine"),
        (["v=DMARC1; p=quarantine; pct=0"], "", "fail none"),
        (["v=DMARC1; p=reject"], "a.b.", "fail reject"),
        (["v=DMARC1; p=reject; sp=none"], "a.", "fail none"),
        (["v=DMARC1; p=never; rua=mailto:a@example.org"], "", "fail none"),
        (["v=DMARC1; p=never"], "", "none "),
        (["v=DMARC1; p=reject", "v=DMARC1; p=quarantine"], "", "none "),
        (["p=reject; v=DMARC1"], "", "none "),
    ],
)
def test_policies(records, author, expected):
    answer = with_records(*(("_dmarc.example.org", txt(record)) for record in records))
    findings = found(answer, MAIL.replace(b"team@", f"team@{author}".encode()))
    assert f"{findings.dmarc} {findings.policy}" == expected


def test_neighbours_under_a_public_suffix_are_not_aligned():
    answer = with_records(
        ("evil.co.uk", txt("v=spf1 +all")), ("_dmarc.bank.co.uk", txt("v=DMARC1; p=reject"))
    )
    data = MAIL.replace(b"team@example.org", b"a@bank.co.uk")
    assert found(answer, data, sender="a@evil.co.uk").forged == "DMARC policy reject"


@pytest.mark.parametrize(
    "name", ["", "\udcff", "a" * 3000, "a..b", "[192.0.2.1]", "a\\046b.c", "bü.ch"]
)
def test_odd_names_raise_nothing(name):
    data = MAIL.replace(b"team@example.org", f"a@{name}".encode(errors="surrogateescape"))
    findings = found(honest, data, sender=f"a@{name}")
    assert (findings.spf, findings.dmarc) == ("none", "none")
    assert "".join(findings.in_words()).isascii()


def test_a_body_in_pieces_has_the_librarys_canonical_form(monkeypatch):
    monkeypatch.setattr(signatures, "WINDOW", 2)
    forms = {True: dkim.canonicalization.Relaxed, False: dkim.canonicalization.Simple}
    for parts in itertools.product((b"a", b" ", b"\t", b"\r\n", b""), repeat=6):
        for body in (b"", b"".join(parts) + b"\r\n"):
            for relaxed, form in forms.items():
                ours = b"".join(signatures.canonical_body(body, 0, relaxed=relaxed))
                assert ours == form.canonicalize_body(body)
