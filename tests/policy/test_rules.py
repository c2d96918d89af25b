"""Deciding, from a score, facts and thresholds alone."""

from filterd.checks.facts import NO_FACTS, Facts
from filterd.classify.layout import Totals
from filterd.classify.standing import Standing
from filterd.mail.excerpt import GTUBE_NOTE, Excerpt
from filterd.policy.rules import ContentScore, decide
from filterd.settings import Thresholds

THRESHOLDS = Thresholds(quarantine=0.99, reject=0.9999)
TRAINED = Standing("trained", Totals(200, 200))


def said(log_odds=0.0, facts=NO_FACTS, missing=None, notes=b""):
    score = ContentScore(Excerpt(notes=notes), log_odds, TRAINED, missing)
    decision = decide(score, facts, THRESHOLDS)
    return f"{decision.action}: {decision.verdict_text}"


def test_each_threshold_in_turn():
    assert [said(score) for score in (-3, 0, 4, 6, 12)] == [
        "deliver: ham",
        "deliver: unsure",
        "deliver: spam",
        "quarantine: spam",
        "reject: spam",
    ]


def test_actions_wait_for_measured_confidence():
    for stage in ("starter set", "learning"):
        found = decide(ContentScore(Excerpt(), 20, Standing(stage)), NO_FACTS, THRESHOLDS)
        assert (found.verdict, found.action, found.held_back) == ("spam", "deliver", "reject")


def test_doubt_for_want_of_a_class_is_named():
    score = ContentScore(Excerpt(), 0, Standing("starter set", Totals(0, 7)))
    assert decide(score, NO_FACTS, THRESHOLDS).verdict_text == "unsure (untrained: 0 ham, 7 spam)"


def test_gtube_beats_allow_which_beats_block_which_needs_no_score():
    both = Facts(allowed_by="a", blocked_by="b")
    assert said(facts=both, notes=GTUBE_NOTE.encode()) == "reject: spam"
    assert said(20, facts=both) == "deliver: ham (allowed: a)"
    assert said(facts=Facts(blocked_by="b"), missing="error") == "reject: spam (blocked: b)"
    assert said(missing="rebuilding") == "deliver: unsure (rebuilding)"


def test_the_verdict_follows_the_indicator_at_any_mix_of_lessons():
    for totals in (Totals(1, 1), Totals(20, 9000), Totals(9000, 20)):
        for score in range(-40, 60):
            content = ContentScore(Excerpt(), score / 10, Standing("learning", totals))
            found = decide(content, NO_FACTS, THRESHOLDS)
            assert (found.verdict == "spam") == (found.indicator >= THRESHOLDS.spam)
            assert (found.verdict == "ham") == (found.indicator < THRESHOLDS.unsure)


def test_a_reply_is_ham_whatever_its_score_unless_it_is_blocked():
    reply = Facts(contact="reply")
    assert said(99, facts=reply) == said(facts=reply, missing="error") == "deliver: ham (reply)"
    assert said(facts=reply._replace(blocked_by="b")) == "reject: spam (blocked: b)"


def test_a_correspondent_leans_a_little_in_indicator_and_verdict_alike():
    known = Facts(contact="correspondent")
    for score in (-3, 0, 4, 6, 10, 30):
        leaning = decide(ContentScore(Excerpt(), score, TRAINED), known, THRESHOLDS)
        lower = decide(ContentScore(Excerpt(), score - 2, TRAINED), NO_FACTS, THRESHOLDS)
        assert leaning == lower._replace(reason="correspondent")
    assert said(30, facts=known) == "reject: spam (correspondent)"
    assert decide(ContentScore(Excerpt()), known, THRESHOLDS).indicator == 0.5
