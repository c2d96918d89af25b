"""One copy of a message in the pipeline, and what became of it."""

from collections.abc import Awaitable, Callable, Collection, Iterator
from typing import Literal, TypeAlias

from msgspec import Struct, field

from filterd.checks import results
from filterd.checks.facts import Facts
from filterd.classify.clue import PlainClue
from filterd.errors import RelayError
from filterd.mail.envelope import Envelope
from filterd.mail.rewrite import rewrite
from filterd.mail.scan import Data
from filterd.pipeline.reply import Reply
from filterd.policy.decision import OUR_FIELDS, Action, Decision
from filterd.store.quarantine import new_id


class Outcome(Struct, frozen=True, gc=False):
    action: Action | Literal["defer", "refused"]  # refused: for good, by the next hop
    reply: Reply  # for the client
    note: str = ""  # for the log


class Scan(Struct, eq=False):
    """A message has one for each group of recipients with the same verdict and action."""

    envelope: Envelope
    data: Data
    facts: Facts
    decision: Decision
    started: float  # by the monotonic clock
    authserv_id: str = ""  # our name in Authentication-Results, if we verified the message
    # By address, for recipients whose verdict has a reason that the others must not see.
    own_verdicts: dict[str, str] = field(default_factory=dict)
    id: str = field(default_factory=new_id)
    evidence: list[PlainClue] = field(default_factory=list)  # for the history, unless it is ham
    identity: str | None = None  # that of a lesson on it, once the history has worked it out
    outcome: Outcome | None = None

    def keep_only(self, rcpts: Collection[str]) -> None:
        self.envelope = self.envelope._replace(rcpts=tuple(rcpts))
        kept = set(self.envelope.recipients)
        self.own_verdicts = {x: text for x, text in self.own_verdicts.items() if x in kept}

    def headers(self) -> list[tuple[str, str]]:
        """Return the fields that go on top. Values are folded with bare line feeds."""
        fields = self.decision.headers(self.id)
        if self.authserv_id and (findings := self.facts.findings):
            value = results.write(self.authserv_id, findings, is_bounce=not self.envelope.sender)
            return [("Authentication-Results", value), *fields]
        return fields

    def tagged(
        self, fields: list[tuple[str, str]] | None = None, also_drop: tuple[str, ...] = ()
    ) -> Iterator[bytes]:
        """Yield the message to deliver: with our fields, or else these, and any subject tag."""
        added = self.headers() if fields is None else fields
        dropped = OUR_FIELDS + also_drop + self._false_results()
        return rewrite(self.data, added, dropped, self.decision.subject_tag)

    def without_false_results(self) -> Data:
        """Return the message to keep, since a release sends it on without passing here again."""
        if not self.authserv_id:
            return self.data
        patterns = self._false_results()
        if sum(map(len, rewrite(self.data, [], patterns))) == len(self.data):
            return self.data
        return b"".join(rewrite(self.data, [], patterns))

    def _false_results(self) -> tuple[str, ...]:
        return (results.bearing_name(self.authserv_id),) if self.authserv_id else ()


class RecipientsRefusedError(RelayError):
    """The next hop will never take a copy for these, and has been sent it for nobody."""

    def __init__(self, rcpts: list[str], reply: Reply) -> None:
        super().__init__(str(reply))
        self.rcpts, self.reply = rcpts, reply


# How a front end passes a message on. A 250 means that the next hop or the MTA has it.
HandOver: TypeAlias = Callable[[Scan], Awaitable[Reply]]
