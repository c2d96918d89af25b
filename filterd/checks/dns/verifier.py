"""All look-ups for one message, side by side and under one deadline."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import product
from typing import Any, TypeVar

from msgspec.structs import replace

from filterd.address import parse_ip
from filterd.checks.addresses import author_domains, domain_name
from filterd.checks.dns import block_lists, dmarc
from filterd.checks.dns.resolver import Lookups, Question, RecordType, Resolver
from filterd.checks.dns.signatures import SignedMessage
from filterd.checks.dns.spf import check_spf
from filterd.checks.domains import organization_of
from filterd.checks.findings import ENFORCED_POLICIES, Findings, Listing, Signature
from filterd.checks.forgery import OwnDomains
from filterd.mail.envelope import Envelope
from filterd.mail.header import read_header
from filterd.mail.scan import Data
from filterd.settings import Dns

T = TypeVar("T")
# Calls a function with arguments, in a thread if the message is large.
Runner = Callable[..., Awaitable[Any]]

MOST_AUTHORS = 3
_NO_SUCH_NAME = "filterd-test.invalid"  # RFC 6761, section 6.4
_SIGNS_OF_LIFE: tuple[RecordType, ...] = ("TXT", "MX", "SOA", "A")


class Verifier:
    def __init__(
        self, settings: Dns, own_domains: Sequence[str], on_failure: Callable[[Exception], None]
    ) -> None:
        self._resolver = Resolver(settings.address)
        self._client_lists = list(map(domain_name, settings.client_lists))
        self._domain_lists = list(map(domain_name, settings.domain_lists))
        self._own = OwnDomains(own_domains)
        self._on_failure = on_failure

    async def verify(
        self, envelope: Envelope, data: Data, links: Sequence[str], run: Runner
    ) -> Findings:
        """Never raises. `links` are the hosts that the message links to."""
        unchecked = Findings(dmarc="temperror", is_incomplete=True)
        return await self._or_default(self._verify(envelope, data, links, run), unchecked)

    async def _verify(
        self, envelope: Envelope, data: Data, links: Sequence[str], run: Runner
    ) -> Findings:
        authors = self._own.first(await run(_authors_of, data))[:MOST_AUTHORS] or [""]
        user, at, _ = envelope.sender.rpartition("@")
        domain = domain_name(envelope.sender if at else "" if envelope.sender else envelope.helo)
        lookups = Lookups(self._resolver)
        no_policies: list[dmarc.Published | None] = [None] * len(authors)
        spf, signatures, policies, listings, is_resolver_sound = await asyncio.gather(
            self._or_default(self._spf(lookups, envelope, user, domain), "temperror"),
            self._or_default(self._dkim(lookups, data, authors, run), None),
            self._or_default(self._policies(lookups, authors), no_policies),
            self._or_default(
                self._listings(lookups, envelope.client, [domain, *authors], links), ()
            ),
            self._or_default(self._is_resolver_sound(lookups, authors[0]), False),
        )
        if not is_resolver_sound:
            spf, policies, listings = spf and "temperror", no_policies, ()
            signatures = tuple(x._replace(result="temperror") for x in signatures or ())
        common = Findings(
            has_one_author=len(authors) == 1,
            spf=spf,
            spf_domain=domain,
            signatures=signatures,
            is_incomplete=not spf or signatures is None,
            listings=listings,
        )
        each = [
            replace(
                common,
                author=author,
                dmarc=dmarc.result_for(author, published, common),
                policy=published.policy if published else "",
            )
            for author, published in zip(authors, policies, strict=True)
        ]
        # Of several authors, the one with the strictest failed policy counts (RFC 7489 6.6.1).
        return next(
            (x for x in each if x.dmarc == "fail" and x.policy in ENFORCED_POLICIES), each[0]
        )

    async def _spf(self, lookups: Lookups, envelope: Envelope, user: str, domain: str) -> str:
        if not parse_ip(envelope.client):
            return ""
        client = envelope.client.partition("%")[0]
        return await check_spf(lookups, client, user[:256], domain, envelope.helo[:255])

    async def _dkim(
        self, lookups: Lookups, data: Data, authors: list[str], run: Runner
    ) -> tuple[Signature, ...] | None:
        message: SignedMessage = await run(SignedMessage, data, authors)
        names = message.key_names()
        records = await lookups.get_all([(name, "TXT") for name in names])
        signatures: tuple[Signature, ...] = await run(
            message.verify, dict(zip(names, records, strict=True))
        )
        return signatures

    async def _policies(self, lookups: Lookups, authors: list[str]) -> list[dmarc.Published | None]:
        return await _all([dmarc.find_policy(lookups, author) for author in authors])

    async def _listings(
        self, lookups: Lookups, client: str, senders: list[str], links: Sequence[str]
    ) -> tuple[Listing, ...]:
        steps = []
        if self._client_lists:
            steps.append(block_lists.client_listings(lookups, self._client_lists, client))
        if self._domain_lists:
            steps.append(block_lists.domain_listings(lookups, self._domain_lists, senders, links))
        return tuple(listing for found in await _all(steps) for listing in found)

    async def _is_resolver_sound(self, lookups: Lookups, author: str) -> bool:
        """Return False if the resolver makes up answers, or denies the site's own domain."""
        questions: list[Question] = [(_NO_SUCH_NAME, "A"), (_NO_SUCH_NAME, "TXT")]
        if own := self._own.find(author):
            questions.append((f"_dmarc.{own}", "TXT"))
            questions += product({own, organization_of(own)}, _SIGNS_OF_LIFE)
        address, text, *of_own = await lookups.get_all(questions)
        if address or text:
            lookups.warn("dns-untrusted", cause="the resolver answers for names that do not exist")
            return False
        if own and not any(of_own):
            lookups.warn("dns-untrusted", own, cause=f"the resolver gives no record of {own}")
            return False
        return True

    async def _or_default(self, check: Awaitable[T], otherwise: T) -> T:
        """A check that raises is logged, and does not stop the others."""
        try:
            return await check
        except Exception as error:
            self._on_failure(error)
            return otherwise


def _authors_of(data: Data) -> list[str]:
    return author_domains(read_header(data))


async def _all(steps: Sequence[Awaitable[T]]) -> list[T]:
    """As `asyncio.gather`, without the cost of a task for a single step."""
    return await asyncio.gather(*steps) if len(steps) > 1 else [await step for step in steps]
