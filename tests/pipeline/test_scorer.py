"""Any mail gets a verdict, and a fault costs only its own message."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filterd.checks.checks import Checks
from filterd.classify.model import Model
from filterd.mail import excerpt, header, scan
from filterd.mail.envelope import Envelope
from filterd.pipeline import scorer
from filterd.pipeline.scorer import Scorer
from filterd.policy.rules import decide
from filterd.settings import Allow, Settings
from tests.support.inputs import made_of, with_a_long_run
from tests.support.mail import HAM, SPAM

PIECES = (
    *(b"\n", b"\r\n", b"\n\n", b"Subject: ", b"From: ", b"Received: ", b"=?utf-16?b?", b"?=", b'"'),
    *(
        b"Content-Type: ",
        b"multipart/mixed; boundary=b",
        b"\n--b",
        b"--",
        b"text/html",
        b"; name*=",
    ),
    *(
        b"message/rfc822",
        b"; charset=",
        b"utf-7",
        b"Content-Transfer-Encoding: base64",
        b"&#x",
        b";",
    ),
    *(b"<p hidden>", b"<style>", b"</", b"<!--", b">", b"{", b"}", b"http://", b"\xf0\x9f\x98\x80"),
    *(b"Authentication-Results: mx; dmarc=pass", b"word ", b"("),
)
LIMITS = (excerpt.FIELD, excerpt.TEXT, excerpt.REST, header.READ_WHOLE, scan.WINDOW)
SETTINGS = Settings(
    allow=Allow(senders=("a@x.test",), from_domains=("x.test",), authserv_ids=("mx",))
)
EMPTY = Model()


def fail(error):
    raise error


def assert_gets_a_verdict(data, argument):
    (facts,) = Checks(SETTINGS, fail).gather(
        Envelope(f"FROM:{argument}", (f"TO:{argument}",)), data
    )
    scorer = Scorer(SETTINGS, lambda: EMPTY, fail)
    decision = decide(scorer.score_excerpt(scorer.read(data)), facts, SETTINGS.thresholds)
    assert decision.verdict_text in ("ham", "unsure (untrained: 0 ham, 0 spam)", "spam")
    assert len(decision.excerpt.pack()) <= excerpt.LONGEST
    assert len(decision.excerpt.text.decode()) <= excerpt.TEXT


@settings(max_examples=300)
@given(made_of(*PIECES), st.text(max_size=20))
def test_any_bytes_get_a_verdict(data, argument):
    assert_gets_a_verdict(data, argument)


@pytest.mark.parametrize("limit", LIMITS)
@settings(max_examples=40)
@given(st.data())
def test_so_do_those_that_pass_a_limit(limit, data):
    start = data.draw(
        st.sampled_from([b"Subject: ", b"From: ", b"\n", b"Content-Type: text/html\n\n"])
    )
    mail = start + data.draw(with_a_long_run(*PIECES, lengths=[limit, 2 * limit]))
    # The lists look at 255 characters of a domain.
    assert_gets_a_verdict(mail, "<a@" + data.draw(st.text("é.a", min_size=1, max_size=4)) * 300)


def test_a_fault_on_one_message_spares_the_others_of_its_batch(trained, folder, monkeypatch):
    read = scorer.read_excerpt
    monkeypatch.setattr(scorer, "read_excerpt", lambda data: read(data) if data else 1 / 0)
    for name, data in (("1", HAM), ("2", b""), ("3", SPAM)):
        (folder / name).write_bytes(data)
    lines = trained.json("score", *(folder / name for name in "123"))
    assert [line["verdict"] for line in lines] == ["ham", "unsure (error)", "spam"]
