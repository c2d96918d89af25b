"""Each recipient's settings, and which recipients can share one copy of a message."""

from collections.abc import Sequence
from typing import NamedTuple

from filterd.checks.addresses import mailbox_of
from filterd.checks.facts import Facts
from filterd.checks.lists import AddressSet
from filterd.mail.envelope import address_of
from filterd.policy.decision import VERDICTS, Decision
from filterd.policy.rules import ContentScore, decide
from filterd.settings import Settings, Thresholds


class Policy(NamedTuple):
    thresholds: Thresholds
    subject_tag: str

    def decide(self, score: ContentScore, facts: Facts) -> Decision:
        decision = decide(score, facts, self.thresholds)
        if self.subject_tag and decision.verdict == "spam":
            return decision._replace(subject_tag=self.subject_tag)
        return decision


class Group(NamedTuple):
    """Recipients with the same verdict and action."""

    rcpts: tuple[str, ...]
    decision: Decision
    own_verdicts: dict[str, str]  # by address, where the reason is not that of `decision`


class Policies:
    def __init__(self, settings: Settings) -> None:
        self.site = Policy(settings.thresholds, str(settings.subject_tag or ""))
        self._entries = []
        for entry, thresholds in zip(settings.recipients, settings.all_thresholds[1:], strict=True):
            tag = settings.subject_tag if entry.subject_tag is None else entry.subject_tag
            self._entries.append((AddressSet(entry.match), Policy(thresholds, str(tag or ""))))

    def of(self, rcpt: str) -> Policy:
        for addresses, policy in self._entries:
            if addresses.find(address := address_of(rcpt)) or addresses.find(mailbox_of(address)):
                return policy
        return self.site

    def decide(
        self,
        score: ContentScore,
        rcpts: tuple[str, ...],
        facts: Sequence[Facts],
        *,
        may_withhold: bool = True,
    ) -> list[Group]:
        """Take facts for each recipient. Return any held group first, and the mildest last."""
        policies = (
            list(map(self.of, rcpts)) if self._entries and rcpts else [self.site] * len(facts)
        )
        if policies.count(policies[0]) == facts.count(facts[0]) == len(facts):
            decision = policies[0].decide(score, facts[0])
            return [Group(rcpts, decision if may_withhold else _delivered(decision), {})]
        cases = list(zip(policies, facts, strict=True))
        decided = {case: case[0].decide(score, case[1]) for case in set(cases)}
        is_refused = all(decision.action == "reject" for decision in decided.values())
        for case, decision in decided.items():
            if not may_withhold:
                decided[case] = _delivered(decision)
            elif decision.action == "reject" and not is_refused:
                # SMTP has one reply for all, and a bounce would go to a forged sender.
                decided[case] = decision._replace(action="quarantine")
        return _grouped(rcpts, [decided[case] for case in cases])


def _delivered(decision: Decision) -> Decision:
    if decision.action == "deliver" and not decision.held_back:
        return decision
    return decision._replace(action="deliver", held_back=None)


def _grouped(rcpts: tuple[str, ...], decisions: list[Decision]) -> list[Group]:
    members: dict[tuple[bool, int, str], list[tuple[str, Decision]]] = {}
    for rcpt, decision in zip(rcpts, decisions, strict=True):
        is_sent = decision.action == "deliver"
        key = is_sent, -VERDICTS.index(decision.verdict), decision.subject_tag * is_sent
        members.setdefault(key, []).append((rcpt, decision))
    return [_group(members[key]) for key in sorted(members)]


def _group(members: list[tuple[str, Decision]]) -> Group:
    """A reason can name a recipient, or tell of their mail, so only a common one is shown."""
    shown = min((decision for _, decision in members), key=lambda x: bool(x.reason))
    if any(decision.reason != shown.reason for _, decision in members):
        shown = shown._replace(reason="")
    own = {address_of(rcpt): x.verdict_text for rcpt, x in members if x.reason != shown.reason}
    return Group(tuple(rcpt for rcpt, _ in members), shown, own)
