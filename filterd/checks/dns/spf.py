"""SPF (RFC 7208), by pyspf on our resolver.

pyspf cannot wait without blocking its thread. So it runs on the answers at hand, and starts again
after each one that it had to ask for.
"""

import time
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_network

import spf

from filterd.checks.dns.resolver import Lookups, Question, Records, RecordType

# The RFC's own limits would allow more than a hundred queries, and records of any length.
MOST_QUERIES = 40
_MOST_RECORD_BYTES = 16 * 1024
# pyspf takes quadratic time on one term. Past the CPU time, a record is made to hold up other mail.
_LONGEST_TERM = 300
_MOST_CPU_SECONDS = 0.25


class _UnansweredError(Exception):
    pass


async def check_spf(lookups: Lookups, client: str, user: str, domain: str, helo: str) -> str:
    """Return the result for mail from user@domain."""
    if "." not in domain:  # section 4.3
        return "none"
    answers: dict[Question, Records | None] = {}
    sender = f"{user.replace('@', '') or 'postmaster'}@{domain}"
    spent = 0.0
    while spent < _MOST_CPU_SECONDS:
        started = time.thread_time()
        try:
            result: str = _Query(lookups, answers, client, sender, helo).check()[0]
            return result
        except _UnansweredError as error:
            spent += time.thread_time() - started
            answers[error.args] = await lookups.get(*error.args)
    return "temperror"


class _Query(spf.query):  # type: ignore[misc]
    void_lookups: int

    def __init__(
        self,
        lookups: Lookups,
        answers: dict[Question, Records | None],
        client: str,
        sender: str,
        helo: str,
    ) -> None:
        super().__init__(client, sender, helo)
        self._lookups, self._answers = lookups, answers
        self._record_bytes = 0

    def dns(self, name: str, qtype: RecordType, ignore_void: bool = False) -> list[object]:
        question = name.lower().removesuffix("."), qtype
        if question not in self._answers:
            if len(self._answers) >= MOST_QUERIES:
                raise spf.PermError("too many queries")
            if not (known := self._lookups.cached(question)):
                raise _UnansweredError(*question)
            self._answers[question] = known.records
        records = self._answers[question]
        if records is None:
            raise spf.TempError("no answer")
        if not records and not ignore_void:
            self.void_lookups += 1
            if self.void_lookups > spf.MAX_VOID_LOOKUPS:
                raise spf.PermError("too many look-ups found nothing")
        return [(record,) for record in records] if qtype == "TXT" else list(records)

    def dns_spf(self, domain: str) -> str | None:
        record: str | None = super().dns_spf(domain)
        self._record_bytes += len(record or "")
        longest = max(map(len, (record or "").split(" ")))
        if self._record_bytes > _MOST_RECORD_BYTES or longest > _LONGEST_TERM:
            raise spf.PermError("the records are too long")
        return record

    def cidrmatch(self, addresses: list[str], length: int) -> bool:
        """As pyspf's, which spends most of a check's time on reading the same networks again."""
        try:
            return any(self.ipaddr in _network(address, length) for address in addresses)
        except ValueError as error:
            raise spf.PermError(str(error)) from None

    def validated_ptrs(self) -> list[str]:
        """The client runs its own reverse DNS, so a failure there is no match (section 5.5)."""
        try:
            names: list[str] = super().validated_ptrs()
            return names
        except spf.TempError:
            return []

    def get_explanation(self, _: str) -> None:
        """No reply quotes it, so it is not worth a query."""


@lru_cache(maxsize=4096)
def _network(address: str, length: int) -> IPv4Network | IPv6Network:
    return ip_network((address, length), strict=False)
