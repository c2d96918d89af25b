"""What a user's reports have settled about a sender or a list, for that user alone.

A party is a List-Id or, for mail without one, the address in From. Scoring knows only a hash of
each of these statements, which it finds under a hash of the user's mailbox:

    junked USER PARTY             the party's mail is spam to this user
    unproven USER PARTY           so is mail that claims to be the party's, unless authenticated
    rescued USER PARTY            its authenticated mail is ham
    rescued USER PARTY AUTHOR     for a list: also when it is authenticated as from this author
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias

from filterd.checks.addresses import domain_of, hash_of, mailbox_of, only_address
from filterd.checks.domains import is_name, organization_of
from filterd.checks.facts import Settled
from filterd.checks.findings import Findings
from filterd.checks.providers import is_provider
from filterd.mail.envelope import Envelope
from filterd.mail.header import Header, read_header
from filterd.mail.scan import Data
from filterd.mail.text import printable

Kind: TypeAlias = Literal["rescued", "junked", "unproven"]

_LIST_ID = re.compile(r"<([^<>]{1,255})>[^<>]*$")  # RFC 2919, section 3


class Settlement(NamedTuple):
    party: str  # `list ID` or `sender ADDRESS`
    kind: Kind
    author: str  # the address in From


def settlement_of(header: Header, findings: Findings | None, *, is_spam: bool) -> Settlement | None:
    """Return what a report settles. `findings` are from the message's arrival, if still known."""
    author = _author(header)
    if not (parties := _parties(header, author)):
        return None
    # A report on unauthenticated mail covers only such mail, in case that was a forgery.
    is_unproven = findings and not findings.is_incomplete and not _is_proven(parties[0], findings)
    return Settlement(
        parties[0], ("unproven" if is_unproven else "junked") if is_spam else "rescued", author
    )


def can_be_rescued(header: Header, findings: Findings | None) -> bool:
    """Tell whether a rescue would count for more mail like this."""
    found = settlement_of(header, findings, is_spam=False)
    return bool(found and findings and not findings.forged and _is_proven(found.party, findings))


def mailbox_name(user: str) -> str:
    """Return the mailbox for which a user's reports count. A system account has no domain."""
    return mailbox_of(user) or user


def hashes_of(user: str, settlements: Iterable[Settlement]) -> bytes:
    """Take one mailbox's settlements, oldest first. The last report on a party holds."""
    statements: dict[str, set[tuple[str, ...]]] = {}
    for party, kind, author in settlements:
        held = statements.setdefault(party, set())
        if kind == "junked" or (kind == "rescued" and ("rescued",) not in held):
            held.clear()
        elif kind == "rescued":
            held.discard(("unproven",))
        held.add((kind,))
        if kind == "rescued" and party.startswith("list ") and author:
            held.add((kind, _owner_of(author)))
    return b"".join(
        _packed(said, user, party, *rest)
        for party in statements
        for said, *rest in statements[party]
    )


class Settlements:
    def __init__(self, current: Callable[[], Mapping[int, bytes]]) -> None:
        self._current = current

    def find(self, envelope: Envelope, findings: Findings | None, data: Data) -> dict[str, Settled]:
        """Return, by recipient, what those who have reported this sender or list have settled."""
        if not (by_user := self._current()):
            return {}
        users = [
            (recipient, user, known)
            for recipient in envelope.recipients
            for user in _names_of(recipient)
            if (known := by_user.get(hash_of(user)))
        ]
        if not users:
            return {}
        header = read_header(data)
        author = _author(header)
        found: dict[str, Settled] = {}
        for recipient, user, known in users:
            for party in _parties(header, author):
                if settled := _settled(known, user, party, author, findings):
                    found.setdefault(recipient, settled)
                if _packed("rescued", user, party) in known:
                    break  # even a rescue that does not count ends the Junk folder for a list
        return found


def _packed(*statement: str) -> bytes:
    return hash_of(*statement).to_bytes(8)


def _settled(
    known: bytes, user: str, party: str, author: str, findings: Findings | None
) -> Settled | None:
    what = party.partition(" ")[0]
    if _packed("junked", user, party) in known:
        return Settled("junked", what)
    if _packed("rescued", user, party) in known and findings:
        # Anyone who is authenticated as themselves can claim any List-Id.
        is_author = findings.authenticated_domain == domain_of(author) != ""
        if _is_own_list(party, findings) or (
            is_author
            and (what == "sender" or _packed("rescued", user, party, _owner_of(author)) in known)
        ):
            return Settled("rescued", what)
    if _packed("unproven", user, party) in known and not (findings and _is_proven(party, findings)):
        return Settled("junked", what)
    return None


def _author(header: Header) -> str:
    return printable(mailbox_of(only_address(header, "from")))[:320]


def _parties(header: Header, author: str) -> list[str]:
    """Return the list and then the sender, as far as the message names them."""
    value = header.first("list-id")[-1000:].strip().lower()
    found = _LIST_ID.search(value)
    name = printable(found[1].strip() if found else value)[:255]
    return [f"list {name}"] * bool(name) + [f"sender {author}"] * bool(author)


def _is_proven(party: str, findings: Findings) -> bool:
    return bool(findings.authenticated_domain) or _is_own_list(party, findings)


def _is_own_list(party: str, findings: Findings) -> bool:
    """Tell whether SPF or DKIM passes for the domain under which a list is named."""
    what, _, name = party.partition(" ")
    if what != "list" or not is_name(name) or is_provider(organization_of(name)):
        return False
    return findings.has_aligned("pass", name)


def _owner_of(author: str) -> str:
    domain = domain_of(author)
    return author if is_provider(domain) else organization_of(domain)


def _names_of(recipient: str) -> tuple[str, ...]:
    """Where users are system accounts, Dovecot reports them without a domain."""
    address = mailbox_of(recipient)
    return (address, address.rpartition("@")[0]) if address else (recipient.lower(),)
