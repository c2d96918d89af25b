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
from functools import lru_cache
from typing import Protocol

from filterd.checks.addresses import domain_name, domain_of, hash_of, mailbox_of, only_address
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
_MOST_RECIPIENTS = 500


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
        """Tell whether a user's own message is coming back from a domain to which it was sent."""
        user, sender = mailbox_of(only_address(header, "from")), mailbox_of(envelope.sender)
        organization = organization_of(domain_of(sender)) if sender else ""
        return any(self._knows("post", user, sent, organization) for sent in _own_ids(header))

    def contacts(self, envelope: Envelope, data: Data) -> dict[str, Contact]:
        """Say what the sender of incoming mail is to each recipient who has written to it."""
        sender = envelope.sender
        domains = _with_parents(domain_of(sender)) if "@" in sender else ()
        users = {
            recipient: mailbox_of(recipient)
            for recipient in envelope.recipients[:_MOST_RECIPIENTS]
            for domain in domains
            if hash_of("domain", mailbox_of(recipient), domain) in self._hashes
        }
        if not users:  # as for most spam, whose header is then not read
            return {}
        header = read_header(data)
        if _LIST_FIELDS.intersection(header.names):
            # Anyone can post to a list, and read its ids in the archive.
            self._note_list(list(users.values()), header)
            return {}
        # Both senders must agree. The envelope's may be a bounce address of the author's domain.
        author = mailbox_of(only_address(header, "from"))
        domain = domain_of(author)
        agrees = mailbox_of(sender) == author or (domain in domains and not is_provider(domain))
        if not agrees:
            return {}
        ids = _answered_ids(header)
        return {x: found for x in users if (found := self._closest(users[x], author, ids))}

    def _closest(self, user: str, author: str, ids: set[str]) -> Contact | None:
        found: Contact | None = None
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
            address = mailbox_of(found[1])
            self._hashes.add(
                hash_of("list", user, party)
                for user in users
                if self._knows("address", user, address)
                for party in (address, domain_of(address))
            )

    def _knows(self, *statement: str) -> bool:
        return hash_of(*statement) in self._hashes


def _hashes_of(envelope: Envelope, header: Header) -> Iterator[int]:
    answer_to = envelope.sender, only_address(header, "from"), only_address(header, "reply-to")
    users = set(filter(None, map(mailbox_of, answer_to)))
    own_domains = {domain_of(user) for user in users if not is_provider(domain_of(user))}
    ids = _own_ids(header)
    for address in map(mailbox_of, envelope.recipients[:_MOST_RECIPIENTS]):
        domain = domain_of(address)
        # Spam often claims to be from its recipient or a colleague, whose real mail is outgoing.
        if not address or address in users or domain in own_domains or is_list_server(domain):
            continue
        parties = (address,) if is_provider(domain) else (address, domain)
        for user in users:
            yield hash_of("domain", user, domain)
            yield hash_of("address", user, address)
            yield from (hash_of("message", user, sent, party) for sent in ids for party in parties)


def _hashes_of_post(envelope: Envelope, header: Header) -> Iterator[int]:
    user = mailbox_of(only_address(header, "from"))
    recipients = map(mailbox_of, envelope.recipients[:_MOST_RECIPIENTS])
    organizations = {organization_of(domain_of(x)) for x in recipients if x}
    # Anyone can send from a provider, and a forger would pick the user's own domain.
    for organization in organizations - {organization_of(domain_of(user))} if user else ():
        if not is_provider(organization):
            yield from (hash_of("post", user, sent, organization) for sent in _own_ids(header))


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


@lru_cache(maxsize=1024)
def _with_parents(domain: str) -> tuple[str, ...]:
    labels = domain_name(domain).split(".")[-8:]
    return tuple(".".join(labels[start:]) for start in range(len(labels) - 1))
