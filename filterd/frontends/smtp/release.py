"""Sending a quarantined message on its way."""

import asyncio
import socket
import time
from collections.abc import Collection

from filterd import log
from filterd.errors import RelayError, UnavailableError
from filterd.frontends.smtp.framing import with_crlf
from filterd.frontends.smtp.relay import Connection
from filterd.learning.learning import Learning
from filterd.learning.lesson import Lesson
from filterd.mail.envelope import Envelope, address_of
from filterd.mail.identity import content_identity
from filterd.mail.rewrite import rewrite
from filterd.policy.decision import OUR_FIELDS
from filterd.settings import Proxy, Settings
from filterd.store.held import Delivery, Held, addresses
from filterd.store.quarantine import CLAIM_SECONDS
from filterd.store.store import Store

_SETTLE_SECONDS = 60


class ReleaseError(UnavailableError):
    """The message stays for some who were to get it. `predicate` can follow any name for it."""

    def __init__(self, held: Held, delivery: Delivery, *, is_outage: bool) -> None:
        self.delivered = addresses(delivery.delivered)
        # The next hop or the database is down, so another release would only wait as long.
        self.is_outage = is_outage
        done = f"went to {', '.join(self.delivered)}, but " if self.delivered else ""
        self.predicate = f"{done}stays in quarantine: {'; '.join(delivery.refusals)}"
        super().__init__(f"message {held.id} {self.predicate}")


def release(
    store: Store,
    learning: Learning,
    settings: Settings,
    message_id: str,
    only: Collection[str] = (),
    *,
    teach: bool = True,
    force: bool = False,
    user: str | None = None,
) -> list[str]:
    """Deliver with the original envelope and bytes, to all recipients or `only` to some; teach ham.

    The message stays for the others, and for any whom the next hop does not confirm, which raises.
    Only `force` sends it to somebody who may have it already. `user` is who runs a command,
    or the recipient who releases it.
    """
    quarantine = store.quarantine
    held = quarantine.get(message_id)
    envelope = held.envelope._replace(rcpts=held.rcpts_of(only))
    data = with_crlf(quarantine.content(held))  # a milter may have been shown bare line ends
    identity = content_identity(data)
    delivery = Delivery([], [], [])
    held = quarantine.claim(held.id, envelope.rcpts, identity, force=force)
    try:
        with quarantine.announcing_release(held, identity):
            is_up = asyncio.run(_send(settings, envelope, data, delivery))
    finally:
        if not user:  # whose release the daemon logs from the stored events
            for name, fields in delivery.log_fields():
                log.event(name, id=held.id, **fields)
        _settle(store, held, delivery, user)
    if delivery.delivered and teach:
        try:
            learning.teach(Lesson.of("ham", data, f"release {held.id}", way="release"))
        except UnavailableError as error:  # the mail has gone, so the release must not look failed
            log.warning("release-not-learned", id=held.id, cause=error)
    if delivery.refusals:
        raise ReleaseError(held, delivery, is_outage=not is_up)
    return addresses(delivery.delivered)


def _settle(store: Store, held: Held, delivery: Delivery, user: str | None) -> None:
    deadline = time.monotonic() + _SETTLE_SECONDS
    while True:
        try:
            store.quarantine.settle(held, delivery, user)
            return
        except UnavailableError as error:
            if time.monotonic() > deadline:
                log.failure("release-not-recorded", error, id=held.id)
                delivery.refusals.append(f"the outcome was not recorded: {error}")
                raise ReleaseError(held, delivery, is_outage=True) from None
            time.sleep(1)


async def _send(settings: Settings, envelope: Envelope, data: bytes, delivery: Delivery) -> bool:
    """Return whether the next hop answered to the end, whatever it said."""
    relay, timeout = settings.release_relay, (settings.proxy or Proxy()).relay_timeout
    try:
        # Ends well before the claim does, so that no second release can overlap this one.
        async with asyncio.timeout(CLAIM_SECONDS / 2):
            connection = await Connection.open(relay, timeout, socket.gethostname())
            try:
                await _transact(connection, envelope, data, delivery)
            finally:
                connection.quit()
    except (RelayError, TimeoutError) as error:
        unknown = "outcome unknown: " if delivery.unconfirmed else ""
        delivery.refusals.append(unknown + (str(error) or f"next hop {relay}: too slow"))
        return False
    return True


async def _transact(
    connection: Connection, envelope: Envelope, data: bytes, delivery: Delivery
) -> None:
    if not (reply := await connection.mail(envelope)).is_ok:
        delivery.refusals.append(str(reply))
        return
    accepted = []
    for rcpt in envelope.rcpts:
        if (reply := await connection.rcpt(rcpt)).is_ok:
            accepted.append(rcpt)
        else:
            delivery.refusals.append(f"{address_of(rcpt)}: {reply}")
    if not accepted:
        return
    try:
        # Without our headers, which would only send it to the Junk folder.
        reply = await connection.data(rewrite(data, [], OUR_FIELDS))
    finally:
        if connection.is_outcome_unknown:
            delivery.unconfirmed.extend(accepted)
    if reply.is_ok:
        delivery.delivered.extend(accepted)
    else:
        delivery.refusals.append(str(reply))
