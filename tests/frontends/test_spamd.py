"""The scale of points, and the envelope that is read from a header."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.classify import odds
from filterd.frontends.spamd.envelope import envelope_of
from filterd.frontends.spamd.message import Message
from filterd.frontends.spamd.verdict import points
from filterd.mail.scan import WINDOW
from filterd.policy.decision import Decision
from tests.support.mail import HAM

FROM_LINE = b"From a@example.org Mon Jan  4 10:00:00 2027\n"
HOP = "Received: from helo.example ([192.0.2.1])\n\tby mx (Postfix) with ESMTP id 4F2A;\n\tdate\n"
LOCAL = "Received: from localhost ([127.0.0.1]) by mx with ESMTP id 77;\n"


def envelope(fields, from_line=FROM_LINE, user="nobody"):
    data = fields.replace("\n", "\r\n").encode() + HAM
    return envelope_of(Message(from_line + data, from_line, data), user)


def points_of(indicator, verdict, reason="", required=0.95):
    decision = Decision(indicator, verdict, reason, "deliver", required)
    return points(decision._replace(log_odds=odds.log_odds(indicator)), is_trained=True)


def test_the_points_that_the_guide_states():
    assert points_of(0.3, "unsure") == 1.2
    assert [points_of(x, "spam") for x in (0.95, 0.999, 0.99999, 1)] == [5.0, 9.0, 13.6, 50]
    assert points_of(0.9499, "unsure") == 4.9
    assert points_of(0.999, "ham", "reply") == 0
    assert points_of(0.001, "spam", "forged: own domain example.org") == 5
    assert points_of(0.001, "spam", "blocked: sender example.org") == 100


@given(st.floats(0, 1), st.sampled_from(["ham", "unsure", "spam"]), st.floats(0, 1))
def test_points_always_agree_with_the_verdict(indicator, verdict, required):
    score = points_of(indicator, verdict, required=required)
    assert -50 <= score <= 50
    assert (score >= 5) == (verdict == "spam")


@pytest.mark.parametrize("filler", [0, *range(WINDOW - 8, WINDOW)])
def test_the_pipeline_gets_crlf_however_line_ends_were_mixed(filler, tmp_path):
    sent = FROM_LINE + b"A:\n\n%b\r\nb=\r\nc\nd\r" % (b"a" * filler)
    assert Message.of(sent, tmp_path).data[:] == b"A:\r\n\r\n%b\r\nb=\r\nc\r\nd\r" % (b"a" * filler)


def test_the_client_is_the_first_beyond_this_host():
    found = envelope(HOP + HOP.replace("192.0.2.1", "192.0.2.2"))
    assert (found.client, found.helo, found.queue_id) == ("192.0.2.1", "helo.example", "4F2A")
    assert envelope(LOCAL + HOP).client == "192.0.2.1"
    assert envelope("Received: by mx (Postfix, from userid 0)\n" + HOP).client == "unknown"
    assert envelope("").client == "unknown"


@pytest.mark.parametrize(
    ("fields", "from_line", "sender", "client"),
    [
        (HOP, FROM_LINE, "a@example.org", "192.0.2.1"),
        (HOP, b"From MAILER-DAEMON Mon\n", "", "192.0.2.1"),
        ("Return-Path: <>\n" + HOP, FROM_LINE, "", "192.0.2.1"),
        ("Return-Path: <b@example.org>\n" + HOP, b"", "b@example.org", "192.0.2.1"),
        (HOP + "Return-Path: <b@example.org>\n", b"", "", "unknown"),
        ("Return-Path: <b@example.org>\n", b"", "", "unknown"),
    ],
)
def test_the_sender_is_the_one_that_the_mta_wrote(fields, from_line, sender, client):
    found = envelope(fields, from_line)
    assert (found.sender, found.client) == (sender, client)


def test_recipients_come_from_the_user_or_from_exim():
    field = 'X-Envelope-To: a@example.test, "b, c"@example.test\n'
    assert envelope(field + HOP).recipients == ["a@example.test", '"b, c"@example.test']
    assert envelope(field + HOP, user="d@example.test").recipients == ["d@example.test"]
    assert envelope(HOP + field).recipients == envelope(field).recipients == []


def test_only_the_mta_can_say_that_the_client_logged_in():
    logged_in = HOP.replace("ESMTP", "ESMTPSA")
    assert envelope(logged_in).is_authenticated
    for fields in (
        HOP + logged_in,
        HOP.replace("\tby", '\t(Client CN "x by mx with ESMTPSA id 1")\n\tby'),
        HOP.replace(";", ' for <"x with esmtpa "@example.test>;'),
        'Received: from root by mx with local (envelope-from <"x with esmtpa "@example.org>)\n',
    ):
        assert not envelope(fields).is_authenticated
