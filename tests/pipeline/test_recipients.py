"""A verdict for each recipient, between stand-ins for a front end, with a real store."""

import asyncio
import os
import time
from contextlib import ExitStack

import pytest

from filterd import settings_file
from filterd.errors import RelayError
from filterd.learning import reports
from filterd.mail.envelope import Envelope
from filterd.pipeline.counters import Counters
from filterd.pipeline.pipeline import Pipeline
from filterd.pipeline.reply import OK, Reply
from tests.support.mail import HAM, SPAM, made_up, message, values

POLICIES = {
    "proxy.placement": "before-queue",
    "thresholds.reject": 0.95,
    "allow.recipients": ["postmaster@", "abuse@"],
    "recipients": [
        {"match": ["pop@"], "subject_tag": "SUSPECT", "thresholds": {"reject": False}},
        {"match": ["imap@", "pop@"], "thresholds": {"reject": False}},
    ],
}
NEVER, LATER = Reply.of(554, "5.7.1 Never"), Reply.of(452, "4.3.1 Later")


class Front:
    """Users are named without their domain. `trouble` says how a user's copy fares."""

    def __init__(self, site, store):
        self.site, self.trouble, self.copies = site, {}, []
        self.pipeline = Pipeline(settings_file.load(site.config), store, Counters())

    async def deliver(self, scan):
        await asyncio.sleep(0)
        users = [address.partition("@")[0] for address in scan.envelope.recipients]
        result = next((self.trouble[user] for user in users if user in self.trouble), OK)
        if isinstance(result, BaseException):
            raise result
        if result.is_ok:
            self.copies.append((" ".join(users), b"".join(scan.tagged())))
        return result

    def process(self, data, users, **options):
        rcpts = tuple(f"TO:<{user}@example.test>" for user in users.split())
        envelope = Envelope("FROM:<team@example.org>", rcpts, "192.0.2.1")
        return self.pipeline.process(envelope, data, self.deliver, **options)

    def send(self, data, users, **options):
        return asyncio.run(self.process(data, users, **options)).reply.code

    def verdicts(self):
        found, self.copies = self.copies, []
        return [(users, *values(data, "X-Spam-Indicator-Verdict")) for users, data in found]

    def verdicts_on(self, data, users="alice bob"):
        assert self.send(data, users) == 250
        self.pipeline.recorder.save()
        return {user: verdict for group, verdict in self.verdicts() for user in group.split()}

    def held(self):
        return sorted(x.partition("@")[0] for held in self.site.held() for x in held["recipients"])


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda site: Front(site, stack.enter_context(site.store()))


@pytest.fixture
def front(trained, start):
    return start(trained.configure(POLICIES))


def test_it_is_refused_only_if_all_refuse_it(front):
    assert (front.send(SPAM, "a b"), front.held()) == (550, [])
    assert (front.send(SPAM, "a imap b pop"), front.held()) == (250, ["a", "b"])
    assert front.verdicts() == [("imap", "spam"), ("pop", "spam")]


@pytest.mark.parametrize("user", ["IMAP", "imap+shop", '"imap"', "@relay.test:imap"])
def test_an_entry_matches_each_spelling_of_its_address(front, user):
    assert (front.send(SPAM, user), len(front.copies)) == (250, 1)


def test_those_who_agree_share_a_copy_that_names_none_of_them(front):
    assert front.send(HAM, "postmaster a pop") == front.send(SPAM, "abuse postmaster") == 250
    assert front.verdicts() == [("postmaster a pop", "ham"), ("abuse postmaster", "ham")]
    front.pipeline.recorder.save()
    (record,) = front.site.json("history", "abuse@example.test")
    assert record["own_verdicts"]["abuse@example.test"] == "ham (allowed: recipient abuse@)"


@pytest.mark.parametrize("trouble", [LATER, RelayError("down")])
def test_a_retry_goes_only_to_those_who_lack_it(front, trouble):
    front.trouble["pop"] = trouble
    for _ in range(2):
        assert front.send(SPAM, "a imap pop postmaster") // 100 == 4
    front.trouble.clear()
    assert front.send(b"Received: again\r\n" + SPAM, "pop postmaster imap a") == 250
    assert ([x for x, _ in front.verdicts()], front.held()) == (
        ["imap", "pop", "postmaster"],
        ["a"],
    )
    assert list((front.site.state / "receipts").iterdir()) == []
    assert front.send(SPAM, "a imap pop postmaster") == 250
    assert len(front.verdicts()) == 3


def test_a_receipt_serves_for_its_own_message_alone_and_expires(front):
    front.trouble["postmaster"] = LATER
    for data in (SPAM, SPAM + b"More\r\n"):
        assert front.send(data, "imap postmaster") == 452
    assert front.verdicts() == [("imap", "spam")] * 2
    (path,) = (front.site.state / "receipts").iterdir()
    for days, is_kept in ((6, True), (8, False)):
        os.utime(path, (time.time() - days * 86400,) * 2)
        front.pipeline.store.receipts.expire()
        assert path.exists() == is_kept


@pytest.mark.parametrize(("allowed", "held"), [([], ["postmaster"]), (["example.test"], [])])
def test_a_retry_on_which_all_now_agree_is_neither_doubled_nor_refused(front, start, allowed, held):
    front.trouble["postmaster"] = LATER
    assert front.send(SPAM, "imap postmaster") == 452
    later = start(front.site.configure({"recipients": None, "allow.recipients": allowed}))
    assert later.send(SPAM, "imap postmaster") == 250
    assert ([x for x, _ in later.verdicts()], later.held()) == (["postmaster"] * (not held), held)


def test_twins_that_come_together_both_arrive(front):
    async def both():
        await asyncio.gather(*(front.process(SPAM, "imap pop postmaster") for _ in range(2)))

    asyncio.run(both())
    assert sorted(x for x, _ in front.verdicts()) == sorted(["imap", "pop", "postmaster"] * 2)


def test_a_copy_that_the_next_hop_refuses_is_held_unless_it_refuses_all(front):
    front.trouble = {"imap": NEVER, "pop": NEVER}
    assert (front.send(SPAM, "imap pop"), front.held()) == (554, [])
    assert (front.send(SPAM, "imap postmaster"), front.held()) == (250, ["imap"])


def test_nobody_gets_it_while_it_cannot_be_held(front):
    front.pipeline.store.quarantine.capacity = 1
    assert (front.send(SPAM, "a postmaster"), front.copies) == (451, [])


@pytest.mark.parametrize(
    ("users", "verdict"),
    [("", "spam"), ("a", "spam"), ("a postmaster", "spam"), ("abuse postmaster", "ham")],
)
def test_a_client_that_acts_itself_gets_one_answer(front, users, verdict):
    assert front.send(SPAM, users, may_withhold=False) == 250
    assert (front.verdicts(), front.held()) == ([(users, verdict)], [])


def test_the_tag_is_on_spam_alone_and_is_not_learned(front):
    site = front.site
    for data in (HAM, SPAM):
        front.send(data, "pop")
    (_, ham), (_, spam) = front.copies
    assert values(ham, "Subject") == values(HAM, "Subject")
    assert values(spam, "Subject") == [f"SUSPECT {values(SPAM, 'Subject')[0]}"]
    site.run("train", "--user", "pop@example.test", "--spam", "-", stdin=spam)
    site.run("train", "--ham", "-", stdin=message(subject="Re: SUSPECT Offer"))
    assert [x["subject"] for x in site.json("lessons")[:2]] == [
        "Re: Offer",
        *values(SPAM, "Subject"),
    ]
    assert "already known" in site.run("train", "--spam", "-", stdin=SPAM)
    assert "Forgot 1 of 1" in site.run("forget", "-", stdin=spam)


LIST = "List-Id: News <news.example.org>\n"


def mail(label, number, author="news@example.org", *, proof="", headers=""):
    """`proof` is the domain whose signature a trusted server found valid."""
    result = f"dkim=pass header.d={proof}" if proof else "dkim=none"
    headers = f"Authentication-Results: mx.test; {result}\n{headers}"
    return made_up(label, 5000 + number, headers).replace(b"team@example.org", author.encode())


def report(front, user, label, data):
    front.site.run("train", "--user", f"{user}@example.test", f"--{label}", "-", stdin=data)


@pytest.fixture
def checked(shared, start):
    return start(shared.configure({"allow.authserv_ids": ["mx.test"]}))


def newsletter(number):
    body = f"Issue {number}. Roses, tulips and compost: what to plant in the allotment this week."
    data = message(body, f"Garden notes {number}", LIST, number)
    return data.replace(b"team@example.org", b"news@example.org")


def test_one_reader_who_junks_a_newsletter_does_so_alone(checked):
    site = checked.site
    site.run("train", "--ham", "-", stdin=newsletter(0))
    for number in range(1, 13):
        expected = {"alice": "spam (junked list)" if number > 1 else "ham", "bob": "ham"}
        assert checked.verdicts_on(newsletter(number)) == expected
        report(checked, "alice", "spam", newsletter(number))
    assert {(x["state"], x["stance"]) for x in site.json("lessons", "--waiting")} == {
        ("waiting", "personal")
    }
    # Her allowance is whole, and a second reader's report is a lesson for all.
    report(checked, "alice", "spam", mail("ham", 1, "other@example.net"))
    report(checked, "carol", "spam", newsletter(13))
    assert [x["state"] for x in site.json("lessons")[:2]] == ["learned"] * 2


@pytest.mark.parametrize(("proof", "state"), [("example.org", "waiting"), ("", "learned")])
def test_without_list_fields_only_a_proven_sender_has_other_readers(checked, proof, state):
    for number in range(3):
        checked.verdicts_on(data := mail("ham", number, proof=proof))
    report(checked, "alice", "spam", data)
    assert checked.site.json("lessons")[0]["state"] == state


def test_list_mail_that_nobody_else_gets_is_learned_at_once(checked):
    checked.site.run("train", "--ham", "-", stdin=newsletter(0))
    checked.verdicts_on(newsletter(1), "alice")
    report(checked, "alice", "spam", newsletter(1))
    assert checked.site.json("lessons")[0]["state"] == "learned"


def test_a_rescue_counts_only_for_an_authenticated_sender(checked):
    report(checked, "alice", "ham", mail("ham", 1, proof="example.org"))
    expected = {"alice+shop": "ham (rescued sender)", "bob": "spam"}
    assert checked.verdicts_on(mail("spam", 2, proof="example.org"), "alice+shop bob") == expected
    for data in (
        mail("spam", 3),
        mail("spam", 4, proof="example.net"),
        mail("spam", 5, "other@example.org", proof="example.org"),
        mail("spam", 6, '"news@example.org" <a@example.net>', proof="example.net"),
    ):
        assert checked.verdicts_on(data, "alice") == {"alice": "spam"}


def test_a_rescued_list_cannot_be_claimed(checked):
    report(checked, "alice", "ham", mail("ham", 1, "a@gmail.com", proof="gmail.com", headers=LIST))
    for author, proof, verdict in (
        ("a@gmail.com", "gmail.com", "ham (rescued list)"),
        ("anyone@example.net", "example.org", "ham (rescued list)"),
        ("b@gmail.com", "gmail.com", "spam"),
        ("a@example.net", "example.net", "spam"),
        ("a@gmail.com", "", "spam"),
    ):
        data = mail("spam", 2, author, proof=proof, headers=LIST)
        assert checked.verdicts_on(data, "alice") == {"alice": verdict}


def test_junking_a_forgery_spares_the_real_sender(checked):
    checked.verdicts_on(mail("spam", 1))
    report(checked, "alice", "spam", mail("spam", 1))
    assert checked.verdicts_on(mail("ham", 2)) == {"alice": "spam (junked sender)", "bob": "ham"}
    assert checked.verdicts_on(mail("ham", 3, proof="example.org"))["alice"] == "ham"


def test_the_last_report_holds_and_each_way_of_forgetting_undoes_it(checked):
    site, probe = checked.site, mail("ham", 9, proof="example.org")

    def verdict():
        return checked.verdicts_on(probe, "alice")["alice"]

    given = ("spam", mail("spam", 1)), ("ham", mail("ham", 2)), ("spam", mail("spam", 3))
    for label, data in given:
        report(checked, "alice", label, data)
    assert verdict() == "spam (junked sender)"
    site.run("forget", "--id", site.json("lessons")[0]["id"])
    assert verdict() == "ham (rescued sender)"
    site.run("forget", "-", stdin=given[1][1])
    assert verdict() == "spam (junked sender)"
    site.run("backup", site.folder / "backup")
    site.run("forget", "--user", "Alice@example.test")
    assert verdict() == "ham"
    site.run("restore", site.folder / "backup", "--replace")
    checked.pipeline.learning.settling.publish()
    assert verdict() == "spam (junked sender)"


@pytest.mark.parametrize(
    ("fields", "verdict"),
    [
        (b"spam\0alice\0Junk\0INBOX", "spam (junked sender)"),
        (b"filed\0Alice@example.test\0Junk\0INBOX", "spam (junked sender)"),
        (b"filed\0alice@example.test\0INBOX\0Junk", "ham (rescued sender)"),
        (b"answered\0alice@example.test\0INBOX\0", "ham"),
        (b"filed\0alice@example.test\0Projects\0INBOX", "ham"),
    ],
)
def test_in_dovecot_only_a_move_to_or_from_junk_settles(checked, tmp_path, fields, verdict):
    (tmp_path / "report.1").write_bytes(fields + b"\0" + mail("ham", 1))
    reports.collect(tmp_path, checked.pipeline.learning)
    assert checked.site.json("lessons")[0]["way"] == "dovecot"
    assert checked.verdicts_on(mail("ham", 2, proof="example.org"), "alice") == {"alice": verdict}


def test_a_report_of_malformed_mail_is_kept(checked):
    long = "".join(chr(0x4E00 + 7 * number) for number in range(900))
    for number, author in enumerate(("<!@!>", "a@b\0c", f"{long}@example.org", "", "a@b, c@d")):
        for field in ("List-Unsubscribe: x\n", f"List-Id: <{long}\0>\n"):
            data = mail("spam", number, author, headers=field) + field[:9].encode()
            report(checked, "alice", "spam", data)
    assert len(checked.site.json("lessons", "--user", "alice@example.test")) == 10


def test_always_allow_needs_proof_and_no_lesson(checked):
    learning, before = checked.pipeline.learning, checked.site.lessons()
    for number, proof in enumerate(("", "example.org")):
        data = mail("spam", number, proof=proof)
        assert checked.verdicts_on(data)["alice"] == "spam"
        assert learning.allow_sender("alice@example.test", data) == bool(proof)
    assert checked.verdicts_on(data) == {"alice": "ham (rescued sender)", "bob": "spam"}
    assert checked.site.lessons() == before
    checked.site.run("forget", "--user", "alice@example.test")
    assert checked.verdicts_on(data)["alice"] == "spam"
