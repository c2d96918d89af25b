"""DMARC (RFC 7489): a domain's published policy, and whether a message meets it."""

import re
from typing import NamedTuple

from filterd.checks.dns.resolver import Lookups
from filterd.checks.domains import organization_of
from filterd.checks.findings import Findings

_VERSION = re.compile(rb"[vV]\s*=\s*DMARC1\s*(?:;|$)")
_POLICIES = ("none", "quarantine", "reject")


class Published(NamedTuple):
    policy: str = ""  # empty if there is none
    strict_spf: bool = False
    strict_dkim: bool = False


async def find_policy(lookups: Lookups, domain: str) -> Published | None:
    """Return None if a look-up failed (section 6.6.3)."""
    for name in dict.fromkeys((domain, organization_of(domain))) if domain else ():
        if (answer := await lookups.get(f"_dmarc.{name}", "TXT")) is None:
            return None
        if records := list(filter(_VERSION.match, answer)):
            return _read(records[0], is_own=name == domain) if len(records) == 1 else Published()
    return Published()


def result_for(domain: str, published: Published | None, findings: Findings) -> str:
    if published is None:
        return "temperror"
    if not published.policy:
        return "none"
    _, spf, dkim = published
    for result in ("pass", "temperror"):
        if findings.has_aligned(result, domain, strict_spf=spf, strict_dkim=dkim):
            return result
    return "temperror" if findings.is_incomplete else "fail"


def _read(record: bytes, *, is_own: bool) -> Published:
    """`is_own` is false for the record of the domain's organization."""
    pairs = (tag.partition("=") for tag in record.decode("latin-1").lower().split(";"))
    tags = {name.strip(): value.strip() for name, _, value in pairs}
    policy = tags.get("p", "")
    if policy not in _POLICIES or tags.get("sp", policy) not in _POLICIES:
        policy = "none" if "rua" in tags else ""
    elif not is_own:
        policy = tags.get("sp", policy)
    if policy and tags.get("pct") == "0":  # a trial, in which the next milder policy applies
        policy = _POLICIES[max(_POLICIES.index(policy) - 1, 0)]
    return Published(policy, tags.get("aspf") == "s", tags.get("adkim") == "s")
