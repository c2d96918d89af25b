"""Who is sent a digest, what it says, and that it is sent once."""

import re
import subprocess

import pytest

from tests.integration.test_milter import mta  # noqa: F401
from tests.support.digests import (
    ANN,
    BOB,
    at_hour,
    digests_in,
    fetch,
    hold,
    pass_a_day,
    recipients_of,
    send_digests,
    with_digests,
)
from tests.support.mail import HAM, SPAM, gtube, mbox, values
from tests.support.smtp import CLOSE, HANG, send
from tests.support.system import eventually


@pytest.fixture
def site(new_site):
    return with_digests(new_site())


def test_one_digest_a_day_lists_the_new_mail_with_the_likeliest_ham_first(stored, sink):
    site = with_digests(stored)
    hold(site, "Certain", [ANN, BOB], 0.9999)
    hold(site, "Blocked", indicator=0.01, verdict="spam (blocked: sender example.org)")
    hold(site, "Doubtful", ["Ann@Example.TEST", ANN], 0.96)
    site.run("quarantine", "delete", hold(site, "Deleted"))
    site.run("quarantine", "release", hold(site, "Bob's", [ANN, BOB]), "--to", ANN)
    first = send_digests(site, sink)
    assert {name: digest.subjects for name, digest in first.items()} == {
        ANN: ["Doubtful", "Certain", "Blocked"],
        BOB: ["Certain", "Bob's"],
    }
    assert first[ANN].message["Subject"] == "3 new messages held as spam"
    assert (first[ANN].data.isascii(), BOB in first[ANN].text + first[ANN].html) == (True, False)

    hold(site, "Later", [ANN, "cy@example.test"])
    assert list(send_digests(site, sink)) == ["cy@example.test"]
    pass_a_day(site)
    assert {name: x.subjects for name, x in send_digests(site, sink).items()} == {ANN: ["Later"]}
    pass_a_day(site)
    assert site.run("digest") == "Sent 0 digests.\n"


def test_a_long_digest_is_cut_short_and_says_so(site, sink):
    for number in range(53):
        hold(site, f"{number} " + "long " * 100)
    digest = send_digests(site, sink)[ANN]
    assert (len(digest.subjects), len(digest.html) < 100_000) == (50, True)
    assert "3 more" in digest.text
    pass_a_day(site)
    assert send_digests(site, sink) == {}


def test_it_goes_only_to_plain_addresses_of_the_site(stored, sink):
    site = with_digests(stored).configure({"site.domains": ["example.test", "bücher.test"]})
    own = [ANN, "o'neil+shop@mail.example.test", "jörg@example.test", "a@xn--bcher-kva.test"]
    strangers = ["a@other.test", "a@notexample.test", "a@example.test.other.test", "postmaster"]
    routed = ["a%other.test", "other.test!a", '"a@other.test"', "@other.test:a", "=?x?q?a?="]
    odd = ["a\0\udcff", "a b", "x" * 4000]
    hold(site, to=[*own, *strangers, *(f"{name}@example.test" for name in routed + odd)])
    site.run("digest")
    assert sorted(name for x in sink.deliveries for name in recipients_of(x)) == sorted(own)
    assert [recipients_of(x) for x in sink.deliveries if "SMTPUTF8" in x.commands[0]] == [[own[2]]]


def test_text_from_spam_stays_inert(site, sink):
    subject = (
        "=?utf-8?q?<a_href=3D'x'>a</a>=0D=0A9._Go=E2=80=AE?="
        " https://bad.example/x www.bad.example 192.0.2.1 tel:555 \\\\host\\x"
    )
    author = 'From: "<img src=x> bad.example" <sales@shop.example>\n'
    hold(site, data=gtube(subject=subject, headers=author))
    hold(site, "Re: 2.5% off at 10:30. Hurry", indicator=0.9)
    hold(
        site, data=gtube(subject="bad\uff0eexample", headers="From: www.bad.example@shop.example\n")
    )
    digest = send_digests(site, sink)[ANN]
    assert (len(digest.subjects), digest.subjects[0]) == (3, "Re: 2.5% off at 10:30. Hurry")
    assert "<sales@shop.example>" in digest.text
    for body in (digest.text, digest.html):
        found = re.findall(
            r"://|bad.example|192\.0\.2|tel:5|\\\\|\u202e", body.replace(digest.link, "")
        )
        assert found == []
    assert "<img" not in digest.html
    assert all(x.startswith(f'"{digest.link}') for x in re.findall("<a href=(.*)", digest.html))


@pytest.mark.parametrize(
    "script",
    [{"greeting": CLOSE}, {"MAIL": "550 No"}, {"RCPT": "451 Later"}, {".": "554 No"}],
    ids=str,
)
def test_a_digest_that_did_not_go_is_still_due(site, sink, script):
    hold(site, to=[ANN, BOB])
    sink.script = script
    done = site.attempt("digest")
    assert (done.status in (1, 75), done.out) == (True, "Sent 0 digests.\n")
    assert re.search("next hop|was refused", done.err)
    sink.script = {}
    assert list(send_digests(site, sink)) == [ANN, BOB]


def test_one_refusal_holds_up_nobody_else(site, sink):
    hold(site, to=[ANN, BOB])
    sink.script = {f"RCPT TO:<{ANN}": "550 Unknown"}
    assert f"for {ANN} was refused: 550 Unknown" in site.attempt("digest").err
    assert [digest.to for digest in digests_in(sink)] == [[BOB]]


@pytest.mark.parametrize("fault", ["no reply", "killed"])
def test_one_that_may_have_gone_is_not_repeated_that_day(site, sink, fault):
    hold(site, "Unheard of", [ANN, BOB])
    if fault == "killed":
        sink.script = {".": HANG}
        with subprocess.Popen(site.command("digest")) as command, site.store() as store:
            eventually(lambda: store.digests.sent_since(1))
            command.kill()
    else:
        sink.script = {".": CLOSE}
        assert "may have the message" in site.attempt("digest").err
    sink.script = {}
    assert list(send_digests(site, sink)) == [BOB]
    pass_a_day(site)
    assert send_digests(site, sink)[ANN].subjects == ["Unheard of"]


@pytest.mark.parametrize(("hour", "expected"), [(3, []), (12, [[ANN]])])
def test_from_seven_on_the_daemon_sends_what_was_held_by_then(site, sink, hour, expected):
    hold(site, to=[ANN, "gone@example.test"])
    pass_a_day(site)
    hold(site, to=[BOB])
    sink.script = {"RCPT TO:<gone": "550 Unknown"}
    site.start(env=at_hour(hour))
    if expected:
        eventually(lambda: site.events("digest-refused"))
        assert site.events("digest-sent") == [{"recipient": ANN, "messages": "1"}]
    assert site.stop() == 0
    assert [digest.to for digest in digests_in(sink)] == expected


def test_two_hosts_and_a_command_send_each_digest_once(postgres, new_site, sink):
    shared = {"database.url": postgres.new_url()}
    hosts = [with_digests(new_site()).configure(shared) for _ in range(2)]
    everyone = [f"user{number}@example.test" for number in range(200)]
    hold(hosts[0], "For all", everyone)
    pass_a_day(hosts[0])
    with hosts[0].store() as store:
        store.digests.signing_key()
        with store.database.transaction():  # all three wait here, with the same list
            for host in hosts:
                host.start(env=at_hour(12))
            command = subprocess.Popen(hosts[1].command("digest"), stdout=subprocess.PIPE)
    sent = int(command.communicate()[0].split()[1])
    eventually(lambda: sent + sum(len(x.events("digest-sent")) for x in hosts) >= len(everyone))
    link = digests_in(sink)[0].link.partition("/held/")[2]
    for host in hosts:
        assert "For all" in fetch(f"http://127.0.0.1:{host.digest_port}/held/{link}")[1]
        host.stop()
    assert all(host.events("digest-sent") for host in hosts)
    assert sorted(name for digest in digests_in(sink) for name in digest.to) == sorted(everyone)


def test_a_digest_is_neither_filtered_nor_learned_and_spam_cannot_pass_for_one(trained, sink):
    site = with_digests(trained).configure({"block.senders": ["example.org"]})
    hold(site, data=SPAM)
    digest = send_digests(site, sink)[ANN].data
    site.start()
    arrived = b"Received: by mx.example.test\r\n" + digest
    assert send(site.port, arrived).startswith("250")
    assert [delivery.data for delivery in sink.deliveries] == [arrived]

    before = site.lessons()
    assert "never learned" in site.run("train", "--spam", "-", "--user", ANN, stdin=arrived)
    assert "Left out 1" in site.run("train", "--ham", "-", stdin=mbox([arrived, HAM]))
    assert site.lessons() == before | {"ham": before["ham"] + 1}

    (seal,) = values(digest, "X-Filterd-Digest")
    for forged in (digest + b"Buy now\r\n", gtube(headers=f"X-Filterd-Digest: {seal}\n")):
        assert "accepted as" in send(site.port, forged)
        assert "learned as spam" in site.run("train", "--spam", "-", stdin=forged)


def test_it_passes_the_milter_unscored(mta, trained, sink):  # noqa: F811
    site = with_digests(trained).configure({"block.senders": ["example.test"]})
    hold(site, data=SPAM)
    site.start(env=at_hour(3)).run("digest")
    (delivery,) = sink.wait()
    assert (recipients_of(delivery), b"X-Spam" in delivery.data) == ([ANN], False)
    assert "never learned" in site.run("train", "--ham", "-", stdin=delivery.data)


def test_a_backup_keeps_links_and_what_was_announced(site, new_stored, sink, folder):
    hold(site, "Old", [ANN, BOB])
    links = {name: x.link.partition("/held/")[2] for name, x in send_digests(site, sink).items()}
    site.run("digest", "--revoke", BOB)
    site.run("backup", folder / "backup")
    other = with_digests(new_stored())
    hold(other, "New", ["cy@example.test"])
    links |= {name: x.link.partition("/held/")[2] for name, x in send_digests(other, sink).items()}
    other.run("restore", "--replace", folder / "backup")
    other.start(env=at_hour(3))
    pages = [fetch(f"http://127.0.0.1:{other.digest_port}/held/{x}") for x in links.values()]
    assert [status for status, _ in pages] == [200, 403, 200]
    assert ">Old<" in pages[0][1]
    pass_a_day(other)
    assert send_digests(other, sink) == {}


def test_mail_of_format_1_gets_into_a_digest(site, sink):
    hold(site, "From before")
    with site.store() as store:
        store.database.run("DELETE FROM held_for")
        store.database.run("UPDATE messages SET lesson_identity = ''")
    assert send_digests(site, sink)[ANN].subjects == ["From before"]


def test_the_command_says_what_is_missing(new_site):
    done = new_site().attempt("digest")
    assert (done.status, "add [digest]" in done.err) == (78, True)
    assert "has no link" in with_digests(new_site()).attempt("digest", "--revoke", ANN).err
