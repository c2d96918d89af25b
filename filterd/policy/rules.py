"""The rules by which a message gets its verdict and action."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Literal, NamedTuple

from filterd.checks.facts import Facts
from filterd.classify import odds
from filterd.classify.clue import PlainClue
from filterd.classify.standing import Standing
from filterd.mail.excerpt import Excerpt
from filterd.policy.decision import Action, Decision, Verdict
from filterd.settings import Thresholds

# The log-odds taken off mail from someone whom a recipient has written to. It is small, because
# addresses are forged and accounts are stolen.
CORRESPONDENT_LEAN = 2.0


class ContentScore(NamedTuple):
    """What the token table says about a message's content."""

    excerpt: Excerpt
    log_odds: float = 0.0
    standing: Standing = Standing()  # how far the score can be trusted
    missing: Literal["error", "rebuilding"] | None = None  # why there is no score
    clues: Callable[[], list[PlainClue]] = list  # works out the strongest evidence


def decide(score: ContentScore, facts: Facts, thresholds: Thresholds) -> Decision:
    """In order: GTUBE, the allow and block lists, forgery, replies, own reports and the score."""
    excerpt = score.excerpt
    if excerpt.is_gtube:
        action = _action(math.inf, thresholds)
        return Decision(1.0, "spam", "", action, thresholds.spam, excerpt, math.inf)
    leans = facts.contact and not score.missing and score.standing.stage != "untrained"
    if leans:
        score = score._replace(log_odds=score.log_odds - CORRESPONDENT_LEAN)
    decision = _by_score(score, thresholds)
    if facts.allowed_by:
        return decision.overruled("ham", f"allowed: {facts.allowed_by}", "deliver")
    if facts.blocked_by:
        action = _action(math.inf, thresholds)
        decision = decision.overruled("spam", f"blocked: {facts.blocked_by}", action)
    elif facts.forged:
        # Lists and forwarders break SPF and DKIM, so only the score may hold or refuse it.
        decision = decision._replace(verdict="spam", reason=f"forged: {facts.forged}")
    elif facts.contact == "reply":
        return decision.overruled("ham", "reply", "deliver")
    elif facts.settled and facts.settled.how == "rescued":
        return decision.overruled("ham", " ".join(facts.settled), "deliver")
    elif facts.settled:
        # It goes to Junk, from where the user can rescue it. Only the score may withhold it.
        decision = decision._replace(verdict="spam", reason=" ".join(facts.settled))
    elif leans and not decision.reason:
        decision = decision._replace(reason="correspondent")
    return decision


def _by_score(score: ContentScore, thresholds: Thresholds) -> Decision:
    excerpt, log_odds, standing, missing, _ = score
    required, stage = thresholds.spam, standing.stage
    if missing:
        return Decision(0.5, "unsure", missing, "deliver", required, excerpt)
    verdict: Verdict = "unsure"
    due: Action = "deliver"
    if stage != "untrained":
        verdict, due = _verdict(log_odds, thresholds), _action(log_odds, thresholds)
    held_back = None if due == "deliver" or stage == "trained" else due
    action = "deliver" if held_back else due
    # Without both classes much ham is unsure, which must not count as doubt about that mail.
    lacks_a_class = verdict == "unsure" and stage in ("untrained", "starter set")
    reason = f"untrained: {standing.totals}" if lacks_a_class else ""
    indicator = odds.probability(log_odds)
    return Decision(indicator, verdict, reason, action, required, excerpt, log_odds, held_back)


def _verdict(score: float, thresholds: Thresholds) -> Verdict:
    if score >= _log_odds(thresholds.spam):
        return "spam"
    return "ham" if score < _log_odds(thresholds.unsure) else "unsure"


def _action(score: float, thresholds: Thresholds) -> Action:
    if thresholds.reject is not None and score >= _log_odds(thresholds.reject):
        return "reject"
    if thresholds.quarantine is not None and score >= _log_odds(thresholds.quarantine):
        return "quarantine"
    return "deliver"


_log_odds = lru_cache(odds.log_odds)
