"""The allow and block lists."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TypeAlias

from filterd.address import Network
from filterd.checks.addresses import author_domains, in_ascii
from filterd.checks.findings import Findings
from filterd.mail.attachments import UNLISTED, extensions
from filterd.mail.envelope import Envelope
from filterd.mail.header import read_header
from filterd.mail.scan import Data
from filterd.settings import EnvelopeLists

Check: TypeAlias = Callable[[Envelope], str | None]


@lru_cache(maxsize=256)
def is_among(client: str, networks: tuple[Network, ...]) -> bool:
    return any(client in network for network in networks)


class AddressSet:
    """Entries are `user@example.org`, `example.org`, `.example.org` (subdomains) or `user@`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = {in_ascii(entry.strip().removeprefix("@")) for entry in entries}

    def find(self, address: str) -> str | None:
        if not self._entries:
            return None
        user, at, domain = in_ascii(address).rstrip(".").rpartition("@")
        if not at:  # RFC 5321 4.1.1.3 allows <postmaster> alone
            user, domain = domain, ""
        parents = [domain[dot.start() :] for dot in re.finditer(r"\.", domain[:255])]
        candidates = f"{user}@{domain}", domain, *parents, f"{user}@"
        return next((name for name in candidates if name in self._entries), None)


class EntryList:
    """Each `match_` method names the entry that covers the message, if there is one."""

    def __init__(self, settings: EnvelopeLists) -> None:
        self._clients = settings.clients
        self._senders = AddressSet(settings.senders)
        self._recipients = AddressSet(settings.recipients)
        given = (settings.clients, self.match_client), (settings.senders, self.match_sender)
        self.checks: list[Check] = [check for entries, check in given if entries]
        self.recipient_checks = [self.match_recipient] if settings.recipients else []

    def match_client(self, envelope: Envelope) -> str | None:
        return next((f"client {net}" for net in self._clients if envelope.client in net), None)

    def match_sender(self, envelope: Envelope) -> str | None:
        entry = self._senders.find(envelope.sender)
        return entry and f"sender {entry}"

    def match_recipient(self, address: str) -> str | None:
        entry = self._recipients.find(address)
        return entry and f"recipient {entry}"


class AuthorList:
    """From domains. Claiming one is enough to be blocked, but only proof gets mail allowed."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._domains = AddressSet(entries)

    def match_claimed(self, data: Data) -> str | None:
        return next(filter(None, map(self._match, author_domains(read_header(data)))), None)

    def match_proven(self, findings: Findings) -> str | None:
        return self._match(findings.authenticated_domain) if findings.dmarc == "pass" else None

    def _match(self, domain: str) -> str | None:
        entry = self._domains.find(f"@{domain}") if domain else None
        return entry and f"from domain {entry}"


class AttachmentList:
    def __init__(self, entries: Iterable[str]) -> None:
        self._extensions = {entry.lower().removeprefix(".") for entry in entries}

    def match(self, data: Data) -> str | None:
        for extension in extensions(data):
            if extension in self._extensions:
                return f"attachment {extension}"
            if extension == UNLISTED:  # or filler would hide any attachment
                return "attachments too complex to check"
        return None
