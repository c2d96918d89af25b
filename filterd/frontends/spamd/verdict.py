"""A decision in SpamAssassin's terms: points, symbols, a report and header fields.

No words of the message appear in them, since Exim copies them into headers and SMTP replies.
"""

from collections.abc import Iterator

from filterd.classify import odds
from filterd.pipeline.scan import Scan
from filterd.policy.decision import Decision

REQUIRED = 5.0
# What SpamAssassin gives for GTUBE, and for its own lists. No content scores as much.
_GTUBE, _LISTED = 1000.0, 100.0
_MOST = 50.0
_LARGEST_LOG_ODDS = 40.0  # stands in for the infinite ones of the thresholds 0 and 1


def points(decision: Decision, *, is_trained: bool) -> float:
    """Return 5.0 at the spam threshold, and one more for each unit of log-odds.

    Clients compare the number themselves, so it always agrees with the verdict.
    """
    if decision.excerpt.is_gtube:
        return _GTUBE
    if decision.reason.startswith("allowed"):
        return -_LISTED
    if decision.reason.startswith("blocked"):
        return _LISTED
    threshold = _within(odds.log_odds(decision.required), _LARGEST_LOG_ODDS)
    score = round(_within(REQUIRED + decision.log_odds - threshold, _MOST), 1) + 0.0  # not -0.0
    if decision.verdict == "spam":
        # Sites refuse mail at some higher score. Like our own refusals, that waits for training.
        return max(score, REQUIRED) if is_trained else REQUIRED
    if decision.verdict == "ham" and decision.reason not in ("", "correspondent"):
        return min(score, 0.0)  # a rule has overruled the content
    return min(score, REQUIRED - 0.1)


def symbols(scan: Scan) -> list[str]:
    decision, findings = scan.decision, scan.facts.findings
    names = [f"FILTERD_{decision.verdict}"]
    if decision.reason:
        names.append(f"FILTERD_{decision.reason.split()[0].rstrip(':')}")
    if decision.excerpt.is_gtube:
        names.append("GTUBE")
    if findings:
        results = {"SPF": findings.spf, "DKIM": findings.dkim, "DMARC": findings.dmarc}
        names += [f"{check}_{result}" for check, result in results.items() if result]
        names += sorted({f"{listing.role}_LISTED" for listing in findings.listings})
    return [name.upper() for name in names]


def report(scan: Scan, score: float) -> Iterator[str]:
    decision = scan.decision
    yield f"filterd: {decision.verdict_text}, {score:.1f} points, {REQUIRED} required."
    yield f"Indicator {decision.indicator:.4f}, id {scan.id}."
    yield f"Symbols: {', '.join(symbols(scan))}."


def header_fields(scan: Scan, score: float) -> list[tuple[str, str]]:
    """Return our usual fields, with the two that spamc's users match in SpamAssassin's form."""
    answer = "Yes" if score >= REQUIRED else "No"
    status = f"{answer}, score={score:.1f} required={REQUIRED}"
    fields = [(name, status if name == "X-Spam-Status" else text) for name, text in scan.headers()]
    return [*fields, ("X-Spam-Level", "*" * int(min(score, _MOST)))]


def _within(value: float, limit: float) -> float:
    return max(-limit, min(value, limit))
