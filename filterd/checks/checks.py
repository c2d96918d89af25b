"""Running the checks that the settings turn on."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from filterd.checks import forgery
from filterd.checks.addresses import author_domains
from filterd.checks.facts import NO_FACTS, Facts
from filterd.checks.findings import Findings
from filterd.checks.lists import AttachmentList, AuthorList, EntryList
from filterd.checks.relays import before_relays
from filterd.checks.replies import Replies
from filterd.checks.results import trusted_findings
from filterd.checks.settlements import Settlements
from filterd.mail.envelope import Envelope
from filterd.mail.header import read_header
from filterd.mail.scan import Data
from filterd.settings import Settings

Found = TypeVar("Found")


class Checks:
    """Those that wait for nothing. The ones that look something up are in `checks.dns`."""

    def __init__(
        self,
        settings: Settings,
        on_failure: Callable[[Exception], None],
        replies: Replies | None = None,
        settlements: Settlements | None = None,
    ) -> None:
        self._replies = replies
        self._contacts = [replies.contacts] if replies else []
        self._settlements = [settlements.find] if settlements else []
        self._on_failure = on_failure
        self._relays = settings.site.relays
        self._own = forgery.OwnDomains(settings.site.domains)
        self._servers = {name.lower() for name in settings.allow.authserv_ids}
        self._judges = [self._judge] if settings.checks_senders else []
        allow, block = EntryList(settings.allow), settings.block
        blocked = EntryList(block)
        self._allow, self._block = allow.checks, blocked.checks
        self._allowed_to, self._blocked_to = allow.recipient_checks, blocked.recipient_checks
        self._allow_but_sender = [check for check in allow.checks if check != allow.match_sender]
        self._allowed_authors = [AuthorList(settings.allow.from_domains).match_proven]
        given = (
            (block.from_domains, AuthorList(block.from_domains).match_claimed),
            (block.attachments, AttachmentList(block.attachments).match),
        )
        self._block_content = [check for entries, check in given if entries]
        self._has_lists = bool(self._allow or self._block or self._block_content)

    def with_first_client(self, envelope: Envelope, data: Data) -> Envelope:
        """Put the hop before `site.relays` in the client's place. Never raises."""
        find = partial(before_relays, envelope, relays=self._relays)
        return self._first([find], data) or envelope

    def gather(
        self,
        envelope: Envelope,
        data: Data,
        verified: Findings | None = None,
        is_outgoing: bool = False,
    ) -> list[Facts]:
        """Return the facts for each recipient, or one set if there is none. Never raises.

        `verified` is what `checks.dns` found, if it is on.
        """
        findings, allow, contacts = None, self._allow, self._contacts
        if self._judges and not is_outgoing:
            findings = self._first(self._judges, envelope, verified, data)
        allowed_author = None
        if findings:
            allowed_author = self._first(self._allowed_authors, findings)
            if self._first([partial(forgery.is_sender_disproved, findings)], envelope.sender):
                allow = self._allow_but_sender
                contacts = contacts if findings.authenticated_domain else []
            if forgery.is_author_disproved(findings):
                contacts = []
        common = NO_FACTS
        if findings or self._has_lists:
            common = Facts(
                allowed_by=self._first(allow, envelope) or allowed_author,
                blocked_by=self._first(self._block, envelope)
                or self._first(self._block_content, data),
                findings=findings,
            )
        known = self._first(contacts, envelope, data) or {}
        settled = self._first(self._settlements, envelope, findings, data)
        if not (envelope.rcpts and (known or settled or self._allowed_to or self._blocked_to)):
            return [common] * max(len(envelope.rcpts), 1)
        return [
            common._replace(
                allowed_by=common.allowed_by or self._first(self._allowed_to, address),
                blocked_by=common.blocked_by or self._first(self._blocked_to, address),
                contact=known.get(address),
                settled=settled.get(address) if settled else None,
            )
            for address in envelope.recipients
        ]

    def _judge(self, envelope: Envelope, findings: Findings | None, data: Data) -> Findings | None:
        header = read_header(data)
        if findings is None:
            authors = self._own.first(author_domains(header))
            findings = trusted_findings(header, self._servers, authors)
            # Mail that no client brought was written on the MTA's own host.
            findings = replace(findings, is_incomplete=envelope.client == "unknown")
        forged = forgery.why_forged(findings, self._own)
        if forged and not (
            self._replies
            and findings.spf != "fail"
            and self._replies.is_returning_post(envelope, header)
        ):
            return replace(findings, forged=forged)
        return findings if findings.spf or findings.dkim or findings.dmarc else None

    def _first(
        self, checks: Iterable[Callable[..., Found | None]], *arguments: object
    ) -> Found | None:
        """Skip a check that raises, so that crafted mail cannot switch off the others."""
        for check in checks:
            try:
                if entry := check(*arguments):
                    return entry
            except Exception as error:
                self._on_failure(error)
        return None
