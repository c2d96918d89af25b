"""What the pytest fixture gives a test."""

import email
import email.policy
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import EmailMessage
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Self

from filterd import api
from filterd.address import Address
from filterd.dev.answers import Answer
from filterd.dev.inbox import authority_file
from filterd.dev.local import LocalRelay
from filterd.settings import Settings
from filterd.store.held import Held
from filterd.web.preview import Shown


class Link(str):
    """A URL, which also knows the text that HTML shows for it."""

    text: str

    def __new__(cls, url: str, text: str = "") -> Self:
        self = super().__new__(cls, url)
        self.text = text
        return self


@dataclass(frozen=True)
class Attachment:
    name: str
    type: str
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class Caught:
    sender: str
    recipients: list[str]
    subject: str
    indicator: float
    verdict: str  # ham, unsure or spam
    data: bytes = field(repr=False)  # as it would be delivered

    @property
    def message(self) -> EmailMessage:
        return email.message_from_bytes(self.data, policy=email.policy.default)

    @property
    def text(self) -> str:
        """The plain text, or else what the HTML shows."""
        return self._shown.text.replace("\r\n", "\n")

    @property
    def html(self) -> str:
        return self._shown.html.replace("\r\n", "\n")

    @property
    def links(self) -> list[Link]:
        return [Link(link.url, link.text) for link in self._shown.links]

    @property
    def attachments(self) -> list[Attachment]:
        return [
            Attachment(name, part.headers.media_type, part.content())
            for name, part in self._shown.attachments
        ]

    @cached_property
    def _shown(self) -> Shown:
        return Shown(self.data)


class MailTrap:
    def __init__(self, relay: LocalRelay) -> None:
        self._relay = relay
        self.host, self.port = self.address = relay.address.host, relay.address.port
        self.smtps_port = relay.smtps_address.port
        self.ca_file = authority_file(relay.pipeline.settings.state_dir)

    @property
    def messages(self) -> list[Caught]:
        """All mail so far, oldest first."""
        return [self._caught(held) for held in reversed(self._relay.store.quarantine.search())]

    def wait(
        self, count: int = 1, timeout: float = 5, *, to: str = "*", subject: str = ""
    ) -> list[Caught]:
        """Return the matching mail, oldest first, once there are at least `count` messages.

        `to` is a recipient or a glob pattern, and `subject` any part of one. Case is ignored.
        """
        deadline = time.monotonic() + timeout
        while True:
            arrived = self._relay.store.quarantine.search()[::-1]
            found = [held for held in arrived if _matches(held, to, subject)]
            if len(found) >= count:
                return [self._caught(held) for held in found]
            if time.monotonic() > deadline:
                others = [held for held in arrived if held not in found][-10:]
                raise TimeoutError(
                    f"{len(found)} of {count} messages came within {timeout:g} seconds"
                    + "".join(
                        f"\nnot matching: {held.subject!r} to {', '.join(held.envelope.recipients)}"
                        for held in others
                    )
                )
            time.sleep(0.005)

    def clear(self) -> None:
        """Delete all mail so far."""
        self._relay.store.quarantine.delete_matching("", time.time())

    def train(self, *, ham: Iterable[api.Mail] = (), spam: Iterable[api.Mail] = ()) -> None:
        """The next message is scored with these lessons."""
        learning = self._relay.pipeline.learning
        api.teach(learning, ham, spam)
        learning.table.catch_up()

    def answer(
        self, pattern: str, code: int | None = None, *, delay: float = 0, times: int | None = None
    ) -> None:
        """Refuse or delay the recipients that match a glob pattern, always or so many `times`."""
        self._relay.answers.append(Answer(pattern, code, delay, times))

    def _caught(self, held: Held) -> Caught:
        return Caught(
            *(held.envelope.sender, held.envelope.recipients, held.subject, held.indicator),
            *(held.verdict.split()[0], self._relay.store.quarantine.content(held)),
        )


def _matches(held: Held, to: str, subject: str) -> bool:
    recipients = (address.lower() for address in held.envelope.recipients)
    return subject.casefold() in held.subject.casefold() and any(
        address == to.lower() or fnmatchcase(address, to.lower()) for address in recipients
    )


@contextmanager
def mail_trap() -> Iterator[MailTrap]:
    any_port = Address("127.0.0.1", 0)
    with (
        tempfile.TemporaryDirectory(prefix="filterd-") as folder,
        LocalRelay(Settings(state_dir=Path(folder)), any_port, smtps=any_port) as relay,
    ):
        yield MailTrap(relay)
