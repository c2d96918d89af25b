"""The subject tag, as Python's own mail parser reads the result."""

from email import message_from_bytes, policy

import pytest

from filterd.mail.identity import identity
from filterd.mail.reading import read_excerpt
from filterd.mail.rewrite import rewrite
from filterd.mail.subject_tag import untagged, without_tags
from tests.support.mail import message

TAGS = ["[SPAM]", "SUSPECT", "[Müll]", "迷惑" * 20]
SUBJECTS = [
    "Offer",
    "=?utf-8?b?0J/RgNC40LLQtdGC?=",
    "=?iso-8859-1?q?Gr=FC=DFe_aus_einer_sehr_weit_entfernten_Stadt?=\n =?iso-8859-1?q?_am_Meer?=",
    "\n folded\n\ttwice",
    "Grüße",
    "x" * 985,
    "SUSPECTED",
]


def tagged(data, tag):
    return b"".join(rewrite(data, [], ("x-none",), tag))


def shown(data):
    return " ".join(str(message_from_bytes(data, policy=policy.default)["subject"]).split())


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize("subject", SUBJECTS)
def test_it_is_valid_added_once_and_taken_off_whole(tag, subject):
    data = message("Subject: in the body", subject)
    once = tagged(data, tag)
    assert shown(once) == f"{tag} {shown(data)}"
    assert once.endswith(b"\r\n\r\nSubject: in the body\r\n")
    assert all(len(x) <= (76 if b"=?" in x else 998) for x in once.split(b"\r\n"))
    assert tagged(once, tag) == once
    back = untagged(once, TAGS)
    assert (identity(back), read_excerpt(back)) == (identity(data), read_excerpt(data))


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize("field", [b"", b"Subject:\r\n"])
def test_mail_without_a_subject_gets_one(tag, field):
    data = b"From: a@example.org\r\n" + field + b"\r\nText\r\n"
    once = tagged(data, tag)
    assert (shown(once), once.count(b"Subject:")) == (tag, 1)
    assert identity(untagged(once, [tag])) == identity(data)


def test_each_of_several_subjects_is_tagged_and_keeps_its_bytes():
    data = b"SUBJECT:caf\xe9\r\nX-Subject: a\r\nSubject : two\r\n\r\n"
    assert (
        tagged(data, "[X]") == b"SUBJECT: [X] caf\xe9\r\nX-Subject: a\r\nSubject : [X] two\r\n\r\n"
    )


def test_an_answer_keeps_its_one_tag_and_is_read_without_it():
    answer = message(subject="Re: =?utf-8?q?=5BM=C3=BCll=5D?= Offer")
    assert tagged(answer, "[Müll]") == answer
    assert without_tags(read_excerpt(answer), TAGS) == read_excerpt(message(subject="Re: Offer"))
