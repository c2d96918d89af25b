"""One held message, and what can become of it."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from filterd.errors import InputError, NotFoundError
from filterd.mail.envelope import Envelope, address_of
from filterd.mail.text import printable
from filterd.period import timestamp


class NoSuchMessageError(NotFoundError):
    def __init__(self, message_id: str) -> None:
        super().__init__(f"no message {message_id} is held; it may have been released or deleted")


class HeldError(InputError):
    """The message's state forbids the action. `predicate` can follow any name for the message."""

    def __init__(self, message_id: str, predicate: str) -> None:
        super().__init__(f"message {message_id} {predicate}")
        self.predicate = predicate


class Held(NamedTuple):
    id: str
    received: float
    size: int
    indicator: float
    verdict: str
    subject: str  # as it was sent
    author: str  # the From field
    lesson_identity: str  # that of a lesson on it
    is_forwarded: bool  # only a copy: `filterd dev` has relayed it
    refusal: str  # why the last release did not succeed
    envelope: Envelope  # with the recipients that have not had it yet
    unconfirmed: tuple[str, ...] = ()  # those of its RCPT arguments that may have had it after all

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.id,
            "received": timestamp(self.received),
            "client": printable(self.envelope.client),
            "sender": printable(self.envelope.sender),
            "recipients": [printable(address) for address in self.envelope.recipients],
            "from": self.author,
            "subject": self.subject,
            "size": self.size,
            "indicator": self.indicator,
            "verdict": self.verdict,
            "refusal": self.refusal,
        }

    def rcpts_of(self, recipients: Collection[str]) -> tuple[str, ...]:
        """Return the RCPT arguments of these addresses, or all if none is given."""
        wanted = set(map(recipient_name, recipients))
        names = list(map(recipient_name, addresses(self.envelope.rcpts)))
        if strangers := wanted - set(names):
            raise HeldError(self.id, f"is not held for {', '.join(sorted(strangers))}")
        pairs = zip(self.envelope.rcpts, names, strict=True)
        return tuple(rcpt for rcpt, name in pairs if not wanted or name in wanted)


class Delivery(NamedTuple):
    """How a release ended, by RCPT argument."""

    delivered: list[str]
    unconfirmed: list[str]  # the next hop was sent the whole message, and did not reply
    refusals: list[str]

    def log_fields(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield the name and fields of each event that the log should show."""
        for name, rcpts in (("released", self.delivered), ("release-unknown", self.unconfirmed)):
            if rcpts:
                yield name, {"recipients": ",".join(addresses(rcpts))}


def addresses(rcpts: Collection[str]) -> list[str]:
    return [printable(address_of(rcpt)) for rcpt in rcpts]


def recipient_name(address: str) -> str:
    return address.strip("<> ").lower()
