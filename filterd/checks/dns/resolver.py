"""DNS look-ups that are cached by their TTL, and shared by the messages that wait for them."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import dns.asyncbackend
import dns.asyncresolver
import dns.exception
import dns.message
import dns.name
import dns.resolver

from filterd import limits, log
from filterd.address import Address

RecordType: TypeAlias = Literal["A", "AAAA", "MX", "PTR", "SOA", "TXT"]
Question: TypeAlias = tuple[str, RecordType]  # the name is in lower case, with no dot at its end
# An address or a name as text, the joined strings of a TXT record, or an MX's preference and name.
Records: TypeAlias = tuple[Any, ...]

_RETRY_SECONDS = 2
_UDP_BYTES = 1232
_MOST_IN_FLIGHT = 500  # each has a socket
_CACHE_BYTES = 16 * 1024 * 1024
_ENTRY_OVERHEAD, _RECORD_OVERHEAD = 400, 100
# The longest that records, their absence and a failure are remembered, in seconds.
_LONGEST_TTL, _LONGEST_ABSENCE, _FAILURE_SECONDS = 86400, 300, 5
_WARNING_SECONDS = 300


class Answer(NamedTuple):
    records: Records | None  # None for a failure
    expires: float
    size: int


class Resolver:
    """Each process has one, and uses it on its event loop."""

    def __init__(self, address: Address | None) -> None:
        """Without an address, it asks the servers in /etc/resolv.conf."""
        self._address = address
        self._cache: OrderedDict[Question, Answer] = OrderedDict()
        self._cache_bytes = 0
        self._asking: dict[Question, asyncio.Task[Records | None]] = {}
        self._sockets = asyncio.Semaphore(_MOST_IN_FLIGHT)
        self._warned: dict[tuple[str, str], float] = {}

    def cached(self, question: Question) -> Answer | None:
        answer = self._cache.get(question)
        if not answer or answer.expires <= time.monotonic():
            return None
        self._cache.move_to_end(question)
        return answer

    def ask(self, question: Question) -> asyncio.Task[Records | None]:
        """The task runs on past any one message's deadline, for the next message's sake."""
        if question not in self._asking:
            self._asking[question] = asyncio.create_task(self._ask_and_keep(question))
        return self._asking[question]

    def warn(self, event: str, about: str = "", /, **fields: object) -> None:
        """Log a trouble that every message would meet, but only now and then."""
        if time.monotonic() >= self._warned.get((event, about), 0):
            self._warned[event, about] = time.monotonic() + _WARNING_SECONDS
            log.warning(event, **fields)

    async def _ask_and_keep(self, question: Question) -> Records | None:
        records: Records | None
        try:
            async with asyncio.timeout(limits.DNS_SECONDS), self._sockets:
                records, seconds = await self._ask(*question)
        except (dns.exception.DNSException, OSError, EOFError) as error:
            self.warn("dns-failed", name=question[0], cause=str(error) or "no answer in time")
            records, seconds = None, _FAILURE_SECONDS
        finally:
            del self._asking[question]
        size = _ENTRY_OVERHEAD + sum(_RECORD_OVERHEAD + len(record) for record in records or ())
        self._keep(question, Answer(records, time.monotonic() + seconds, size))
        return records

    async def _ask(self, text: str, kind: RecordType) -> tuple[Records, float]:
        try:
            # Not `from_text`, which would take a backslash for an escape.
            name = dns.name.Name([*text.encode("ascii").split(b"."), b""])
        except (dns.exception.DNSException, UnicodeError):
            return (), _LONGEST_ABSENCE
        backend = dns.asyncbackend.get_backend("asyncio")
        try:
            answer = await self._client.resolve(
                name, kind, raise_on_no_answer=False, search=False, backend=backend
            )
        except dns.resolver.NXDOMAIN as error:
            return (), min(_ttl(error.kwargs["responses"][name]), _LONGEST_ABSENCE)
        records = tuple(_value(kind, record) for record in answer.rrset or ())
        return records, min(_ttl(answer.response), _LONGEST_TTL if records else _LONGEST_ABSENCE)

    def _keep(self, question: Question, answer: Answer) -> None:
        if old := self._cache.pop(question, None):
            self._cache_bytes -= old.size
        self._cache[question] = answer
        self._cache_bytes += answer.size
        while self._cache_bytes > _CACHE_BYTES:
            self._cache_bytes -= self._cache.popitem(last=False)[1].size

    @cached_property
    def _client(self) -> dns.asyncresolver.Resolver:
        client = dns.asyncresolver.Resolver(configure=self._address is None)
        if self._address:
            client.port = self._address.port
            client.nameservers = [self._address.host]
        client.timeout, client.lifetime = _RETRY_SECONDS, limits.DNS_SECONDS
        client.use_edns(0, 0, _UDP_BYTES)
        return client


class Lookups:
    """A resolver with the deadline that all look-ups for one message share."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._deadline = time.monotonic() + limits.DNS_SECONDS
        self.cached, self.warn = resolver.cached, resolver.warn

    async def get(self, name: str, kind: RecordType) -> Records | None:
        """Return None if there is no answer in time, or an error. CNAMEs are followed.

        A name that does not exist, or cannot, has no records.
        """
        return (await self.get_all([(name, kind)]))[0]

    async def get_all(self, questions: Sequence[Question]) -> list[Records | None]:
        """As `get`, side by side."""
        answers = {x: known.records for x in questions if (known := self.cached(x))}
        missing = [question for question in questions if question not in answers]
        if missing and (left := self._deadline - time.monotonic()) > 0:
            tasks = {question: self._resolver.ask(question) for question in missing}
            await asyncio.wait(tasks.values(), timeout=left)
            answers |= {question: task.result() for question, task in tasks.items() if task.done()}
        return list(map(answers.get, questions))


def _ttl(response: dns.message.Message) -> int:
    assert isinstance(response, dns.message.QueryMessage)
    return response.resolve_chaining().minimum_ttl


def _value(kind: RecordType, record: Any) -> object:
    if kind == "TXT":
        return b"".join(record.strings)
    if kind == "MX":
        return record.preference, _text(record.exchange)
    return _text(record.target) if kind == "PTR" else record.to_text()


def _text(name: dns.name.Name) -> str:
    return b".".join(name.labels[:-1]).decode("latin-1")
