"""When the findings show that an address is not the sender's own."""

from collections.abc import Iterable

from filterd.checks.addresses import domain_name
from filterd.checks.domains import are_aligned, is_within
from filterd.checks.findings import ENFORCED_POLICIES, OWN_DOMAIN, Findings


class OwnDomains:
    """`site.domains`, each with its subdomains."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._names = list(map(domain_name, entries))

    def find(self, domain: str) -> str | None:
        return next((name for name in self._names if is_within(domain, name)), None)

    def first(self, domains: list[str]) -> list[str]:
        """Sort them so that naming further authors cannot draw the checks away from our own."""
        return sorted(domains, key=lambda domain: not self.find(domain))


def why_forged(findings: Findings, own: OwnDomains) -> str:
    """For mail that is not outgoing. What could not be checked is never held against it."""
    if findings.vouches_for_author or _is_in_doubt(findings):
        return ""
    if entry := own.find(findings.author):
        return f"{OWN_DOMAIN} {entry}"
    if findings.dmarc == "fail" and findings.policy in ENFORCED_POLICIES:
        return f"DMARC policy {findings.policy}"
    return ""


def is_author_disproved(findings: Findings) -> bool:
    """A failure under a policy of `none` marks no mail, but earns no trust either."""
    return bool(findings.forged) or findings.dmarc == "fail"


def is_sender_disproved(findings: Findings, sender: str) -> bool:
    """Forwarding fails SPF, but leaves the signature of the sender's domain whole."""
    domain = domain_name(sender)
    if findings.has_aligned("pass", domain) or findings.has_aligned("temperror", domain):
        return False
    if are_aligned(findings.author, domain):
        if findings.vouches_for_author:
            return False
        if is_author_disproved(findings):
            return True
    return findings.spf == "fail" or (findings.spf == "softfail" and bool(findings.forged))


def _is_in_doubt(findings: Findings) -> bool:
    return (
        findings.is_incomplete
        or findings.dmarc == "temperror"
        or findings.has_aligned("temperror", findings.author)
    )
