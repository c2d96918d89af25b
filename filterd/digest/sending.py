"""Sending the digests that are due, once each, however many hosts try at the same time."""

import asyncio
import re
import socket
import threading
import time
from collections.abc import Callable, Collection
from datetime import datetime
from typing import NamedTuple

from filterd.checks.addresses import domain_name
from filterd.checks.domains import is_name
from filterd.checks.forgery import OwnDomains
from filterd.digest.item import Item
from filterd.digest.message import MOST_LISTED, compose
from filterd.errors import RelayError
from filterd.frontends.smtp.relay import Connection
from filterd.mail.envelope import Envelope
from filterd.pipeline.reply import Reply
from filterd.settings import Proxy, Settings
from filterd.store.store import Store

# Under a day, so that a daily run is never too early. It holds across time zones and midnight.
_LEAST_GAP_SECONDS = 20 * 3600
_PER_CONNECTION = 100
# No `%`, `!`, quotes or source route, with which an MTA may send it on to another site, and
# no `=?`, which would read as an encoded word in the To field.
_ATOM = r"[\w#$&'*+/=^`{|}~-]+"
_PLAIN_ADDRESS = re.compile(rf"{_ATOM}(?:\.{_ATOM})*@[\w-]+(?:\.[\w-]+)*")


class Result(NamedTuple):
    recipient: str
    messages: int
    reply: Reply


def today_at(hour: int) -> float:
    return datetime.now().replace(hour=hour, minute=0, second=0, microsecond=0).timestamp()


class Mailing:
    """One run. `report` hears of each digest that the next hop took or refused."""

    def __init__(self, store: Store, settings: Settings, report: Callable[[Result], None]) -> None:
        assert settings.digest
        self._store = store
        self._settings = settings
        self._sender = settings.digest.sender
        self._report = report
        self._none_since = min(today_at(0), time.time() - _LEAST_GAP_SECONDS)
        self._last_sent: tuple[str, list[str]] | None = None  # a recipient, and the mail listed

    def due(self, held_before: float) -> list[str]:
        """Return who has new mail from before this time, and has had no digest today."""
        own = OwnDomains(self._settings.site.domains)
        done = self._store.digests.sent_since(self._none_since)
        return [
            address
            for address in self._store.quarantine.held_for.with_news(held_before)
            if address not in done
            and _PLAIN_ADDRESS.fullmatch(address)
            and is_name(domain := domain_name(address))
            and own.find(domain)
        ]

    def send(self, recipients: Collection[str], stop: threading.Event | None = None) -> None:
        """If the next hop or the database fails, raise; the rest are then still due."""
        try:
            if recipients:
                asyncio.run(self._send_all(list(recipients)[::-1], stop or threading.Event()))
        finally:
            if self._last_sent:
                with self._store.database.transaction():
                    self._store.quarantine.held_for.set_announced(*self._last_sent)

    async def _send_all(self, left: list[str], stop: threading.Event) -> None:
        """The loop is this run's own, so it may wait for the database."""
        key = self._store.digests.signing_key()
        relay = self._settings.release_relay
        timeout = (self._settings.proxy or Proxy()).relay_timeout
        while left and not stop.is_set():
            connection = await Connection.open(relay, timeout, socket.gethostname())
            try:
                for _ in range(min(len(left), _PER_CONNECTION)):
                    if stop.is_set() or not await self._send_one(connection, key, left.pop()):
                        break
            finally:
                connection.quit()

    async def _send_one(self, connection: Connection, key: str, recipient: str) -> bool:
        """Return whether the connection is fit for another.

        The claim comes first, so that no fault leads to a second digest. Mail counts as announced
        last, so that after a fault the next day's digest lists it. That shares the transaction
        of the next claim, since each commit waits for the disk.
        """
        digests, quarantine = self._store.digests, self._store.quarantine
        with self._store.database.transaction():
            if self._last_sent:
                quarantine.held_for.set_announced(*self._last_sent)
            ids = quarantine.held_for.ids(recipient, only_new=True)
            last = digests.claim(recipient, self._none_since) if ids else None
            items = [Item.of(held) for held in quarantine.get_all(ids[:MOST_LISTED])]
        self._last_sent = None
        if last is None:
            return True
        is_sent = False
        try:
            data = compose(self._settings, key, recipient, items, len(ids))
            reply = await self._transact(connection, recipient, data)
            is_sent = reply.is_ok
        finally:
            if not is_sent and not connection.is_outcome_unknown:
                digests.give_back(recipient, last)
        self._report(Result(recipient, len(ids), reply))
        if is_sent:
            self._last_sent = recipient, ids
        return is_sent and connection.is_usable

    async def _transact(self, connection: Connection, recipient: str, data: bytes) -> Reply:
        is_ascii = data.isascii()
        reply = await connection.mail(
            Envelope(f"FROM:<{self._sender}>{'' if is_ascii else ' SMTPUTF8'}")
        )
        if not reply.is_ok and is_ascii:  # it would refuse all the others too
            raise RelayError(f"next hop {connection.address}: refused digest.sender: {reply}")
        if reply.is_ok:
            reply = await connection.rcpt(f"TO:<{recipient}>")
        return await connection.data([data]) if reply.is_ok else reply
