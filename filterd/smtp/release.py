"""Sending a quarantined message on its way."""

import asyncio
import socket
from collections.abc import Collection

from filterd import log
from filterd.address import Address
from filterd.errors import InputError, UnavailableError
from filterd.mail.envelope import Envelope, address_of
from filterd.mail.reading import read_excerpt
from filterd.mail.rewrite import rewrite
from filterd.mail.text import printable
from filterd.policy.decision import OUR_FIELDS
from filterd.smtp.framing import with_crlf
from filterd.smtp.relay import Connection, RelayError
from filterd.store.lessons import Lesson
from filterd.store.quarantine import CLAIM_SECONDS
from filterd.store.store import Store

_TIMEOUT = 90


def release(
    store: Store, relay: Address, message_id: str, only: Collection[str] = (), *, teach: bool = True
) -> list[str]:
    """Deliver with the original envelope and bytes, to all recipients or `only` to some; teach ham.

    The message stays for the others, and for any whom the next hop refuses, which raises.
    """
    quarantine = store.quarantine
    held = quarantine.claim(message_id)
    delivered: list[str] = []
    refusals: list[str] = []
    try:
        chosen = _chosen(held.envelope, only)
        data = with_crlf(quarantine.content(held))  # a milter may have been shown bare line ends
        asyncio.run(_send(relay, held.envelope._replace(rcpts=chosen), data, delivered, refusals))
    finally:
        remaining = [rcpt for rcpt in held.envelope.rcpts if rcpt not in delivered]
        quarantine.settle(held, remaining, "; ".join(refusals))
    recipients = [printable(address_of(rcpt)) for rcpt in delivered]
    if delivered:
        log.event("released", id=held.id, recipients=",".join(recipients))
        if teach:
            store.lessons.teach(Lesson("ham", read_excerpt(data), f"release {held.id}"))
    if refusals:
        done = f"went to {', '.join(recipients)}, but " if delivered else ""
        raise UnavailableError(
            f"message {held.id} {done}stays in quarantine: {'; '.join(refusals)}"
        )
    return recipients


def _chosen(envelope: Envelope, only: Collection[str]) -> tuple[str, ...]:
    wanted = {address.strip("<> ").lower() for address in only}
    names = [printable(address).lower() for address in envelope.recipients]
    if strangers := wanted - set(names):
        raise InputError(f"the message is not held for {', '.join(sorted(strangers))}")
    pairs = zip(envelope.rcpts, names, strict=True)
    return tuple(rcpt for rcpt, name in pairs if not wanted or name in wanted)


async def _send(
    relay: Address, envelope: Envelope, data: bytes, delivered: list[str], refusals: list[str]
) -> None:
    try:
        # Ends well before the claim does, so that no second release can overlap this one.
        async with asyncio.timeout(CLAIM_SECONDS / 2):
            connection = await Connection.open(relay, _TIMEOUT, socket.gethostname())
            try:
                delivered += await _transact(connection, envelope, data, refusals)
            finally:
                connection.quit()
    except (RelayError, TimeoutError) as error:
        refusals.append(str(error) or f"next hop {relay}: too slow")


async def _transact(
    connection: Connection, envelope: Envelope, data: bytes, refusals: list[str]
) -> list[str]:
    reply = await connection.mail(envelope)
    if reply.is_ok:
        accepted = []
        for rcpt in envelope.rcpts:
            if (reply := await connection.rcpt(rcpt)).is_ok:
                accepted.append(rcpt)
            else:
                refusals.append(f"{address_of(rcpt)}: {reply}")
        # Without our headers, which would only send it to the Junk folder.
        if not accepted or (reply := await connection.data(rewrite(data, [], OUR_FIELDS))).is_ok:
            return accepted
    refusals.append(str(reply))
    return []
