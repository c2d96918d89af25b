"""Who counts as replying, with the real store of hashes."""

import time
from contextlib import closing

import pytest

from filterd.checks.replies import Replies
from filterd.mail.envelope import Envelope
from filterd.settings import Settings
from filterd.store import correspondents
from filterd.store.store import Store

ALICE, BOB = "alice@example.test", "bob@example.net"
ANSWER = "In-Reply-To: <1@example.test>\r\n"


@pytest.fixture
def store(folder):
    store = Store(Settings(state_dir=folder))
    with closing(store.database):
        yield store


@pytest.fixture
def replies(store):
    return Replies(store.correspondents, notes_posts=True)


def mail(sender, to, fields, author=None):
    envelope = Envelope(f"FROM:<{sender}>", tuple(f"TO:<{address}>" for address in to))
    return envelope, f"From: Name <{author or sender}>\r\n{fields}\r\nText\r\n".encode()


def write(replies, *to, sender=ALICE, fields="", author=None):
    replies.remember(*mail(sender, to, f"Message-ID: <1@example.test>\r\n{fields}", author))


def contact(replies, sender, fields=ANSWER, to=(ALICE,), author=None):
    return replies.contacts(*mail(sender, to, fields, author)).get(to[-1])


@pytest.mark.parametrize(
    ("sender", "details", "expected"),
    [
        (BOB, {}, "reply"),
        ("Bob+work@Example.NET", {"to": ["ALICE+x@example.test"]}, "reply"),
        ("colleague@example.net", {}, "reply"),
        ("bounce-7@mail.example.net", {"author": BOB}, "reply"),
        (BOB, {"fields": "References: <0@a>\r\n <1@example.test> <2@b>\r\n"}, "reply"),
        (BOB, {"to": ["carol@example.test", ALICE]}, "reply"),
        ("dan@gmail.com", {}, "reply"),
        ("eve@xn--bcher-kva.example", {}, "reply"),
        (BOB, {"fields": ""}, "correspondent"),
        (BOB, {"fields": "In-Reply-To: <2@example.test>\r\n"}, "correspondent"),
        ("colleague@example.net", {"fields": ""}, None),
        (BOB, {"to": ["carol@example.test"]}, None),
        (BOB, {"to": [ALICE, "carol@example.test"]}, None),
        (BOB, {"to": [*(f"{n}@example.test" for n in range(50)), ALICE]}, "reply"),
        ("stranger@example.com", {}, None),
        ("stranger@example.com", {"author": BOB}, None),
        (BOB, {"author": "stranger@example.com"}, None),
        ("", {"author": BOB}, None),
        ("stranger@host.example.net", {}, None),
        ("stranger@gmail.com", {}, None),
        ("stranger@gmail.com", {"author": "dan@gmail.com"}, None),
        ("stranger@yahoo.co.uk", {}, None),
        ("talk@lists.example.org", {}, None),
        (ALICE, {}, None),
        ("carol@example.test", {}, None),
        (BOB, {"fields": f"{ANSWER}From: stranger@example.com\r\n"}, None),
        (BOB, {"author": "(" * 5000}, None),
    ],
)
def test_who_is_replying(replies, sender, details, expected):
    others = "dan@gmail.com", "fay@yahoo.co.uk", "eve@bücher.example", "talk@lists.example.org"
    write(replies, BOB, ALICE, "carol@example.test", *others)
    assert contact(replies, sender, **details) == expected


def test_a_list_is_known_by_its_own_mail(replies):
    address = "talk@example.net"
    write(replies, address, BOB)
    posted = f"{ANSWER}List-Post: <mailto:{address}>\r\n"
    assert contact(replies, "talk-bounces@example.net", posted, author=address) is None
    senders = address, "stranger@example.net", BOB
    assert [contact(replies, sender) for sender in senders] == [None, None, "reply"]


def test_answers_may_go_to_from_or_reply_to(replies):
    write(
        replies, BOB, sender="bounces@example.test", author=ALICE, fields="Reply-To: a@b.test\r\n"
    )
    assert [contact(replies, BOB, to=[user]) for user in (ALICE, "a@b.test")] == ["reply"] * 2


@pytest.mark.parametrize(
    "details", [{"fields": "Auto-Submitted: auto-replied\r\n"}, {"sender": "", "author": ALICE}]
)
def test_automatic_answers_make_no_correspondent(replies, details):
    write(replies, BOB, **details)
    assert contact(replies, BOB) is None


def test_only_hashes_are_kept_and_not_for_ever(replies, store, folder, monkeypatch):
    write(replies, BOB)
    store.correspondents.save()
    assert not any(b"example" in path.read_bytes() for path in folder.iterdir())
    start = time.time()
    for days, expected in (
        (correspondents.KEPT_DAYS - 2, "reply"),
        (correspondents.KEPT_DAYS, None),
    ):
        monkeypatch.setattr(time, "time", lambda days=days: start + days * 86400)
        assert contact(replies, BOB) == expected
        store.correspondents.fetch()
        store.correspondents.expire()
        assert bool(store.database.query("SELECT 1 FROM correspondents")) == bool(expected)
        assert any((folder / "correspondents.db").read_bytes()) == bool(expected)


def test_a_full_bucket_loses_its_oldest_hash(store, monkeypatch):
    keys, start = [number << 32 | 5 for number in range(1, 10)], time.time()
    for day, key in enumerate([*keys[:8], keys[0], keys[8]]):
        monkeypatch.setattr(time, "time", lambda day=day: start + day * 86400)
        store.correspondents.add([key])
    assert [key for key in keys if key not in store.correspondents] == [keys[1]]
