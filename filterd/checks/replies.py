"""Remembering whom users write to, and recognising mail that comes back from them.

What is remembered is a hash of each of these statements:

    domain USER DOMAIN         the user has written to this domain
    address USER ADDRESS       and to this address
    message USER ID PARTY      the message with this id went to this address, or to this domain
    list USER PARTY            this address is a mailing list, or this domain has one
    post USER ID ORGANIZATION  the message went to this registered domain, where a list may be
"""

import re
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Protocol

from filterd.checks.addresses import domain_of, in_ascii, only_address
from filterd.checks.domains import organization_of
from filterd.checks.facts import Contact
from filterd.checks.providers import is_list_server, is_provider
from filterd.mail.envelope import Envelope
from filterd.mail.header import Header, read_header
from filterd.mail.scan import Data

_MESSAGE_ID = re.compile(r"<([^<>\s]{1,900})>")
_LIST_ADDRESS = re.compile(r"<mailto:([^<>?\s]{1,320})", re.IGNORECASE)
_LIST_FIELDS = frozenset({"list-id", "list-post", "mailing-list"})
_MOST_REFERENCES = 20
_MOST_REMEMBERED_RECIPIENTS = 500
# All recipients share one verdict, so one user's correspondent must not open every mailbox.
_MOST_REPLY_RECIPIENTS = 20


class Hashes(Protocol):
    def __contains__(self, key: int) -> bool: ...

    def add(self, keys: Iterable[int]) -> None: ...


class Replies:
    def __init__(self, hashes: Hashes, *, notes_posts: bool = False) -> None:
        """`notes_posts` is needed for `is_returning_post`."""
        self._hashes = hashes
        self._notes_posts = notes_posts

    def remember(self, envelope: Envelope, data: Data) -> None:
        """Take note of outgoing mail."""
        header = read_header(data)
        if envelope.sender and not _is_automatic_answer(header):
            posts = _hashes_of_post(envelope, header) if self._notes_posts else ()
            self._hashes.add({*_hashes_of(envelope, header), *posts})

    def is_returning_post(self, envelope: Envelope, header: Header) -> bool:
        """Tell a user's own message that comes back from a domain to which it was sent."""
        user, sender = _mailbox(only_address(header, "from")), _mailbox(envelope.sender)
        organization = organization_of(domain_of(sender)) if sender else ""
        return any(self._knows("post", user, sent, organization) for sent in _own_ids(header))

    def contact(self, envelope: Envelope, data: Data) -> Contact | None:
        """Say what the sender of incoming mail is to its recipients."""
        if len(envelope.rcpts) > _MOST_REPLY_RECIPIENTS:
            return None
        sender = _mailbox(envelope.sender)
        domains = _with_parents(domain_of(sender))
        users = [
            user
            for user in map(_mailbox, envelope.recipients)
            if any(self._knows("domain", user, domain) for domain in domains)
        ]
        if not users:  # as for most spam, whose header is then not read
            return None
        header = read_header(data)
        if _LIST_FIELDS.intersection(header.names):
            # Anyone can post to a list, and read its ids in the archive.
            self._note_list(users, header)
            return None
        # Both senders must agree. The envelope's may be a bounce address of the author's domain.
        author = _mailbox(only_address(header, "from"))
        domain = domain_of(author)
        agrees = sender == author or (domain in domains and not is_provider(domain))
        if not agrees:
            return None
        return self._closest(users, author, _answered_ids(header))

    def _closest(self, users: list[str], author: str, ids: set[str]) -> Contact | None:
        found: Contact | None = None
        for user in users:
            for party in (author, domain_of(author)):
                if self._knows("list", user, party):
                    break
                if any(self._knows("message", user, answered, party) for answered in ids):
                    return "reply"
                if self._knows("address", user, party):
                    found = "correspondent"
        return found

    def _note_list(self, users: list[str], header: Header) -> None:
        """Nothing in outgoing mail shows that it goes to a list, but the list's own mail does."""
        if found := _LIST_ADDRESS.search(header.first("list-post")[:1000]):
            address = _mailbox(found[1])
            self._hashes.add(
                _hash("list", user, party)
                for user in users
                if self._knows("address", user, address)
                for party in (address, domain_of(address))
            )

    def _knows(self, *statement: str) -> bool:
        return _hash(*statement) in self._hashes


def _hashes_of(envelope: Envelope, header: Header) -> Iterator[int]:
    answer_to = envelope.sender, only_address(header, "from"), only_address(header, "reply-to")
    users = set(filter(None, map(_mailbox, answer_to)))
    own_domains = {domain_of(user) for user in users if not is_provider(domain_of(user))}
    ids = _own_ids(header)
    for address in map(_mailbox, envelope.recipients[:_MOST_REMEMBERED_RECIPIENTS]):
        domain = domain_of(address)
        # Spam often claims to be from its recipient or a colleague, whose real mail is outgoing.
        if not address or address in users or domain in own_domains or is_list_server(domain):
            continue
        parties = (address,) if is_provider(domain) else (address, domain)
        for user in users:
            yield _hash("domain", user, domain)
            yield _hash("address", user, address)
            yield from (_hash("message", user, sent, party) for sent in ids for party in parties)


def _hashes_of_post(envelope: Envelope, header: Header) -> Iterator[int]:
    user = _mailbox(only_address(header, "from"))
    recipients = map(_mailbox, envelope.recipients[:_MOST_REMEMBERED_RECIPIENTS])
    organizations = {organization_of(domain_of(x)) for x in recipients if x}
    # Anyone can send from a provider, and a forger would pick the user's own domain.
    for organization in organizations - {organization_of(domain_of(user))} if user else ():
        if not is_provider(organization):
            yield from (_hash("post", user, sent, organization) for sent in _own_ids(header))


def _own_ids(header: Header) -> list[str]:
    """Return the Message-ID, if there is one."""
    value = header.first("message-id")[:1000].strip()
    return (_MESSAGE_ID.findall(value) or value.split())[:1]


def _is_automatic_answer(header: Header) -> bool:
    """Out-of-office notices answer spammers too (RFC 3834, section 5)."""
    submitted, precedence = (header.first(n).lower() for n in ("auto-submitted", "precedence"))
    return submitted.startswith("auto-replied") or precedence.strip() in ("junk", "auto_reply")


def _answered_ids(header: Header) -> set[str]:
    """The newest references come last (RFC 5322, section 3.6.4)."""
    fields = f"{header.first('references')[-8000:]} {header.first('in-reply-to')[:1000]}"
    return set(_MESSAGE_ID.findall(fields)[-_MOST_REFERENCES:])


def _mailbox(address: str) -> str:
    """Return the address without a `+detail`, or nothing if it has no domain."""
    user, at, domain = in_ascii(address[:1000]).rstrip(".").rpartition("@")
    return f"{user.partition('+')[0] or user}@{domain}" if at and domain else ""


def _with_parents(domain: str) -> list[str]:
    labels = domain.split(".")[-8:]
    return [".".join(labels[start:]) for start in range(len(labels) - 1)]


def _hash(*statement: str) -> int:
    text = "\0".join(statement).encode(errors="surrogateescape")
    return int.from_bytes(blake2b(text, digest_size=8).digest()) >> 1
