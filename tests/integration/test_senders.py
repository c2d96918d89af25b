"""SPF, DKIM, DMARC and block lists against NSD, behind Postfix and Sendmail, without a network."""

import email
import socket

import pytest

from tests.support import opendkim
from tests.support.dns import ScriptedDns, loopback_only, nsd, txt
from tests.support.mail import HAM, SPAM, body_of, made_up, message
from tests.support.mtas import Sendmail
from tests.support.smtp import Client, send
from tests.support.system import eventually, need_milter, open_folder

HOST = socket.gethostname()
GOOD, BAD = "192.0.2.1", "203.0.113.9"
ZONE = [
    ("example.org", txt("v=spf1 include:_spf.example.org -all")),
    # Too much for UDP, so the resolver must ask again over TCP.
    *(("example.org", txt(f"verification-{n}={'x' * 200}")) for n in range(10)),
    ("_spf.example.org", "CNAME spf.example.net."),
    ("spf.example.net", txt(f"v=spf1 ip4:{GOOD} ip4:127.0.0.7 ip6:2001:db8::/32 -all")),
    ("_dmarc.example.org", txt("v=DMARC1; p=reject; sp=quarantine")),
    *opendkim.key_records("example.org"),
    ("mild.example", txt(f"v=spf1 ip4:{GOOD} -all")),
    ("_dmarc.mild.example", txt("v=DMARC1; p=none")),
    ("strict.example", txt(f"v=spf1 ip4:{GOOD} -all")),
    ("bounce.strict.example", txt(f"v=spf1 ip4:{GOOD} -all")),
    ("_dmarc.strict.example", txt("v=DMARC1; p=reject; aspf=s")),
    ("example.test", txt(f"v=spf1 ip4:{GOOD} ~all")),
    ("evil.example", txt("v=spf1 +all")),
    ("lists.example", txt("v=spf1 +all")),
    ("2.0.0.127.bl.example", "A 127.0.0.2"),
    ("9.113.0.203.bl.example", "A 127.0.0.4"),
    (f"9.{'0.' * 23}8.b.d.0.1.0.0.2.bl.example", "A 127.0.0.2"),
    ("test.dbl.example", "A 127.0.1.2"),
    ("evil.example.dbl.example", "A 127.0.1.2"),
    ("shop.co.uk.dbl.example", "A 127.0.1.2"),
    ("*.everything.example", "A 127.0.0.2"),
    ("2.0.0.127.refusing.example", "A 127.0.0.2"),
    ("9.113.0.203.refusing.example", "A 127.255.255.254"),
]
AWKWARD = message(
    "Two  spaces,\ta tab, and some at the end \t\n.\n..dots\nthe last line\n \n\n",
    "Spaces  and\ta\n\t folded line ",
    "cc:no-space@example.test\nReply-To:   team@example.org\n",
)
LARGE = message("A line that  ends in a space \n" * 20_000)


@pytest.fixture(scope="module", autouse=True)
def resolver():
    with loopback_only(), open_folder() as folder, nsd(folder / "nsd", ZONE) as address:
        yield address


@pytest.fixture(scope="module")
def signed(resolver):
    with open_folder() as folder:
        return opendkim.sign_each_way(folder, "example.org", [HAM, AWKWARD, LARGE])


@pytest.fixture
def checking(trained, resolver):
    return trained.configure({"dns.resolver": resolver, "site.domains": ["example.test"]})


@pytest.fixture(params=["before-queue", "after-queue", "milter", "sendmail"])
def mta(request, checking, folder, sink):
    if request.param in ("milter", "sendmail"):
        need_milter()
        if request.param == "milter":
            server = request.getfixturevalue("postfix").apply("milter")
        else:
            server = Sendmail(folder / "sendmail", sink.port)
        listen = {"proxy.listen": None, "proxy.relay": None, "milter.listen": server.milter_socket}
        checking.configure(listen)
    else:
        server = request.getfixturevalue("postfix").apply(request.param, checking.port)
        relay = f"127.0.0.1:{server.return_port}"
        checking.configure({"proxy.relay": relay, "proxy.placement": request.param})
    yield server.start()
    server.stop()


def fields(data, name):
    return [" ".join(str(x).split()) for x in email.message_from_bytes(data).get_all(name, [])]


def verdict(data):
    (value,) = fields(data, "X-Spam-Indicator-Verdict")
    return value


def results(data):
    return fields(data, "Authentication-Results")[0].removeprefix(f"{HOST}; ")


def written_by(author, data=HAM):
    return data.replace(b"From: team@example.org", f"From: {author}".encode())


@pytest.fixture
def through(checking, sink):
    """Send as an MTA that reports its client, and return what the next hop gets."""

    def through(data, client=BAD, sender="team@example.org", to="inbox@example.test", held=False):
        if not checking.process:
            checking.start()
        count = len(sink.deliveries)
        with Client(checking.port) as mta:
            assert mta.say(f"XFORWARD ADDR={client} HELO=mild.example").startswith("250")
            assert mta.send(data, sender=f"<{sender}>", to=[f"<{to}>"]).startswith("250")
        assert len(sink.deliveries) == count + (not held)
        return None if held else sink.deliveries[-1].data

    return through


def test_what_opendkim_signed_is_verified_and_tampering_is_not(mta, checking, sink, signed):
    checking.start()

    def delivered(data):
        count = len(sink.deliveries)
        assert send(mta.port, data, "127.0.0.9").startswith("250")
        return sink.wait(count + 1)[-1].data

    for (kind, form), (plain, awkward, large) in signed.items():
        passes = f"dkim=pass header.d=example.org header.s={kind}; dmarc=pass (p=reject)"
        for data in (plain, awkward, large):
            copy = delivered(data)
            assert results(copy) == (
                f"spf=fail smtp.mailfrom=example.org; {passes} header.from=example.org"
            ), (kind, form)
            assert "forged" not in verdict(copy)
            assert body_of(copy) == body_of(data)
        respaced = awkward.replace(b"Spaces  and", b"Spaces and").replace(b"Two  ", b"Two ")
        assert ("dkim=pass" in results(delivered(respaced))) == (form == "relaxed")
        for data in (plain + b"Thanks\r\n", plain.replace(b"Subject: ", b"Subject: A")):
            copy = delivered(data)
            assert "dkim=fail" in results(copy)
            assert verdict(copy) == "spam (forged: DMARC policy reject)"


def test_the_mtas_client_counts_and_results_in_our_name_are_removed(mta, checking, sink):
    checking.start()
    claims = [HOST, f'(a comment)\n\t"{HOST.upper()}" 1', "other.example", f"((nested)) {HOST}"]
    claims.append(f"{HOST}.other.example")
    data = made_up("ham", 1, "".join(f"Authentication-Results: {x}; dmarc=pass\n" for x in claims))
    for number, source in enumerate(("127.0.0.7", "127.0.0.9"), 1):
        assert send(mta.port, data, source).startswith("250")
        sink.wait(number)
    good, bad = (delivery.data for delivery in sink.deliveries)
    assert fields(good, "Authentication-Results") == [
        f"{HOST}; spf=pass smtp.mailfrom=example.org; dkim=none;"
        " dmarc=pass (p=reject) header.from=example.org",
        "other.example; dmarc=pass",
        f"{HOST}.other.example; dmarc=pass",
    ]
    assert (verdict(good), verdict(bad)) == ("ham", "spam (forged: DMARC policy reject)")


def test_which_mail_is_forged(through, checking):
    checking.configure({"thresholds.quarantine": 0.95})
    own, reject = "spam (forged: own domain example.test)", "spam (forged: DMARC policy reject)"
    for author, client, sender, expected in [
        ("boss@example.test", BAD, "boss@example.test", own),
        ("boss@example.test", BAD, "a@evil.example", own),
        ("boss@hr.EXAMPLE.test.", BAD, "", own),
        ("boss@example.test <boss@example.test>", BAD, "a@evil.example", own),
        ("a@evil.example, b@b.example, c@c.example, boss@example.test", BAD, "a@evil.example", own),
        ("a@evil.example\r\nFrom: boss@example.test", BAD, "a@evil.example", own),
        ("boss@example.test", GOOD, "bounces@example.test", "ham"),
        ("boss@example.test", "[UNAVAILABLE]", "boss@example.test", "ham"),
        ('"boss@example.test" <a@evil.example>', BAD, "a@evil.example", "ham"),
        ("a@notexample.test", BAD, "a@notexample.test", "ham"),
        ("a@example.org", BAD, "a@evil.example", reject),
        ("a@example.org", BAD, '"a@example.org"@evil.example', reject),
        ("a@evil.example, a@example.org", BAD, "a@evil.example", reject),
        ("a@x.example.org", BAD, "a@evil.example", "spam (forged: DMARC policy quarantine)"),
        ("a@x.example.org", "IPV6:2001:db8::1", "a@example.org", "ham"),
        ("a@strict.example", GOOD, "a@bounce.strict.example", reject),
        ("a@strict.example", GOOD, "a@strict.example", "ham"),
        ("a@mild.example", BAD, "a@mild.example", "ham"),
    ]:
        assert verdict(through(written_by(author), client, sender)) == expected, author
    bounce = results(through(written_by("daemon@mild.example"), GOOD, ""))
    assert bounce.startswith("spf=pass smtp.helo=mild.example; dkim=none; dmarc=pass")
    through(SPAM, held=True)  # for its score
    assert [held["verdict"] for held in checking.held()] == [reject]


def test_the_hop_before_a_named_relay_counts(through, checking):
    checking.configure({"site.relays": ["198.51.100.0/24"]})

    def via(*hops):
        lines = (f"Received: from a (a.example [{x}])\n\tby b with ESMTP; today\n" for x in hops)
        return made_up("ham", 1, "".join(lines))

    assert "spf=pass" in results(through(via("198.51.100.1", GOOD, BAD), "198.51.100.1"))
    assert "spf=fail" in results(through(via("198.51.100.1", BAD, GOOD), "198.51.100.1"))
    assert "spf=fail" in results(through(via(GOOD), BAD))
    assert verdict(through(via(), "198.51.100.1")) == "ham"
    assert [event["client"] for event in checking.events("message")] == [GOOD, BAD, BAD, "unknown"]


def test_trust_does_not_extend_to_a_forger(through, checking, signed):
    allowed = {"allow.senders": ["team@example.org"], "allow.from_domains": ["strict.example"]}
    checking.configure(allowed | {"site.clients": ["10.0.0.0/8"]})
    assert verdict(through(SPAM, GOOD)) == "ham (allowed: sender team@example.org)"
    assert verdict(through(SPAM, BAD)) == "spam (forged: DMARC policy reject)"
    assert verdict(through(written_by("a@evil.example", SPAM), BAD)) == "spam"
    forwarded = signed["rsa", "relaxed"][0]
    assert verdict(through(forwarded, BAD)) == "ham (allowed: sender team@example.org)"
    strict = written_by("a@strict.example", SPAM)
    assert "allowed: from domain" in verdict(through(strict, GOOD, "a@strict.example"))
    assert "forged" in verdict(through(strict, BAD, "a@strict.example"))

    user, friend = "inbox@example.test", "bob@mild.example"
    assert not fields(through(written_by(user), "10.0.0.1", user, friend), "Authentication-Results")
    reply = written_by(friend, made_up("spam", 2, "In-Reply-To: <9001@example.org>\n"))
    assert verdict(through(reply, GOOD, friend)) == "ham (reply)"
    assert verdict(through(reply, BAD, friend)) == "spam"


def test_a_users_own_post_comes_back_from_a_list(through, checking):
    checking.configure({"site.clients": ["10.0.0.0/8"]})
    user, bounces = "inbox@example.test", "talk-bounces@mail.lists.example"
    through(written_by(user), "10.0.0.1", user, "talk@lists.example")
    post = b"List-Id: <talk.lists.example>\r\n" + written_by(user) + b"-- \r\nA footer\r\n"
    assert verdict(through(post, BAD, bounces)) == "ham"
    assert "forged" in verdict(through(post.replace(b"<9001@", b"<1@"), BAD, bounces))
    assert "forged" in verdict(through(post, BAD, "talk-bounces@evil.example"))
    assert "forged" in verdict(through(post.replace(b"From: inbox", b"From: boss"), BAD, bounces))


def test_block_lists_count_unless_they_are_broken(through, checking):
    broken = ["everything.example", "refusing.example"]
    lists = {"dns.client_lists": ["bl.example", *broken], "dns.domain_lists": ["dbl.example"]}
    checking.configure(lists)
    linking = message("See http://www.shop.co.uk/ or http://ok.example")

    def listed(*arguments):
        (message_id,) = fields(through(*arguments), "X-Spam-Indicator-Id")
        (record,) = eventually(lambda: checking.json("history", message_id))
        return [sentence for sentence in record["checks"] if "listed" in sentence]

    assert listed(linking, BAD, "a@evil.example") == [
        f"The client {BAD} is listed in bl.example.",
        "The sender domain evil.example is listed in dbl.example.",
        "The link domain shop.co.uk is listed in dbl.example.",
    ]
    assert listed(HAM, "IPV6:2001:db8::9") == ["The client 2001:db8::9 is listed in bl.example."]
    assert listed(HAM, GOOD) == []
    assert sorted(event["list"] for event in checking.events("dns-list-ignored")) == broken


def taught_facts(site):
    """Return those of the newest lesson."""
    with site.store() as store:
        (excerpt,) = store.lessons.excerpts([store.lessons.position().seq]).values()
    assert b"authentication-results" not in excerpt.authored
    return excerpt.facts.decode()


FORGED = "spf:fail dkim:none dmarc:fail policy:reject forged:dmarc"
PROVEN = "spf:pass dkim:none dmarc:pass auth:example.org"


def test_every_way_of_teaching_stores_the_facts(through, checking, folder, sink):
    (reports := folder / "reports").mkdir()
    checking.configure({"thresholds.quarantine": 0.95, "lessons.reports": str(reports)})
    checking.with_console()
    first, reported = through(made_up("ham", 500), GOOD), through(made_up("ham", 501), GOOD)
    again, forged = through(made_up("ham", 500), BAD), through(made_up("ham", 502), BAD)
    (forged_id,) = fields(forged, "X-Spam-Indicator-Id")
    eventually(lambda: len(checking.json("history")) == 4)

    checking.run("train", "--ham", "-", stdin=first.replace(b"\r\n", b"\n"))
    assert taught_facts(checking) == PROVEN
    checking.run("train", "--spam", "-", stdin=again)
    assert taught_facts(checking) == FORGED
    (folder / "report").write_bytes(b"ham\0inbox@example.test\0INBOX\0Junk\0" + reported)
    (folder / "report").rename(reports / "report.1")
    eventually(lambda: checking.events("lesson"))
    assert taught_facts(checking) == PROVEN
    checking.run("history", forged_id, "--teach", "ham")
    assert taught_facts(checking) == FORGED

    # Neither the results nor the id of another message lend their facts.
    checking.run("train", "--ham", "-", stdin=first + b"Other words\r\n")
    assert taught_facts(checking) == ""

    through(made_up("spam", 700, f"Authentication-Results: {HOST}; dmarc=pass\n"), held=True)
    checking.run("quarantine", "release", checking.held()[0]["id"])
    assert taught_facts(checking) == FORGED
    assert sink.deliveries[-1].data == made_up("spam", 700)

    sentence = "SPF fail: example.org does not allow the client to send its mail."
    assert sentence in checking.run("history", forged_id)
    assert sentence in checking.http(f"/history/{forged_id}").body.decode()
    assert sentence in checking.api(f"/history/{forged_id}")["checks"]
    explained = checking.run("explain", "-", stdin=forged)
    assert sentence in explained
    assert "spam (forged: DMARC policy reject)" in explained


def test_held_mail_keeps_its_facts_without_a_history(through, checking):
    checking.configure({"thresholds.quarantine": 0.95, "history.keep_days": 0})
    copy = through(HAM, GOOD)
    through(SPAM, held=True)
    checking.stop()
    checking.run("train", "--spam", "-", stdin=SPAM)
    assert taught_facts(checking) == FORGED
    checking.run("train", "--ham", "-", stdin=copy)
    assert taught_facts(checking) == ""


def test_mail_flows_while_the_resolver_is_silent(checking, sink):
    with ScriptedDns(lambda *_: None) as silent:
        checking.configure({"dns.resolver": silent.address}).start()
        assert send(checking.port, written_by("boss@example.test")).startswith("250")
    assert verdict(sink.deliveries[0].data) == "ham"
    assert "spf=temperror" in results(sink.deliveries[0].data)
    eventually(lambda: checking.events("dns-failed"))


@pytest.mark.parametrize(("line", "result"), [("nameserver 127.0.0.1", "pass"), ("", "temperror")])
def test_the_systems_resolver(checking, folder, sink, line, result):
    (folder / "resolv.conf").write_text(f"search example.net\n{line}\n")
    bind = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
    checking.configure({"dns.resolver": "system"})
    with nsd(folder / "nsd", ZONE, 53):
        checking.start(prefix=["unshare", "--mount", "sh", "-c", bind, folder / "resolv.conf"])
        assert send(checking.port, HAM, "127.0.0.7").startswith("250")
    assert results(sink.deliveries[0].data).startswith(f"spf={result} ")


def test_without_dns_no_library_for_it_is_loaded(trained, sink, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    trained.configure({"site.domains": ["example.test"]}).start()
    assert send(trained.port, written_by("boss@example.test")).startswith("250")
    assert verdict(sink.wait()[0].data) == "spam (forged: own domain example.test)"
    assert fields(sink.deliveries[0].data, "Authentication-Results") == []
    imported = {line.split()[-1] for line in trained.log.splitlines() if "import time" in line}
    assert "filterd.checks.checks" in imported
    assert not imported & {"dns", "spf", "dkim", "nacl"}
