"""The allow and block lists in a running daemon."""

import pytest

from tests.checks.test_lists import LISTS
from tests.support.mail import HAM, SPAM, values
from tests.support.smtp import Client, send
from tests.support.system import eventually


def test_log_and_verdict_name_the_entry(trained, sink):
    trained.configure(LISTS).start()
    with Client(trained.port) as client:
        client.say("XFORWARD ADDR=IPv6:2001:db8::5")
        client.send(SPAM)
    reason = "allowed: client 2001:db8::/32"
    assert values(sink.deliveries[0].data, "X-Spam-Indicator-Verdict") == [f"ham ({reason})"]
    assert trained.events("message")[0]["reason"] == reason


@pytest.mark.parametrize(
    ("module", "name", "unlisted"),
    [
        ("pipeline.scorer", "read_excerpt", "unsure (error)"),
        ("pipeline.scorer", "Model.score", "unsure (error)"),
        ("checks.lists", "AuthorList.match_claimed", "spam"),
        ("checks.checks", "trusted_findings", "spam"),
        ("checks.lists", "EntryList.match_client", "spam"),
        ("checks.lists", "EntryList.match_recipient", "spam"),
    ],
)
def test_a_failing_step_costs_only_that_step(trained, sink, module, name, unlisted):
    trained.with_console().configure(LISTS).start_broken(f"filterd.{module}", name)
    for data, sender in ((HAM, "a@example.net"), (SPAM, "friend@example.net"), (SPAM, "a@x.test")):
        assert send(trained.port, data, sender=f"<{sender}>").startswith("250")
    events = eventually(lambda: trained.events("message")[2:] and trained.events("message"))
    assert [event.get("reason") for event in events[:2]] == [
        "blocked: sender example.net",
        "allowed: sender friend@example.net",
    ]
    held = {row["sender"]: row["verdict"] for row in trained.held()}
    delivered = [values(x.data, "X-Spam-Indicator-Verdict")[0] for x in sink.deliveries]
    assert held.pop("a@example.net") == "spam (blocked: sender example.net)"
    assert [*delivered, *held.values()] == ["ham (allowed: sender friend@example.net)", unlisted]
    failures = trained.log.count("ZeroDivisionError")
    assert failures
    assert f'total{{error="scoring"}} {failures}.0' in trained.http("/metrics").body.decode()
