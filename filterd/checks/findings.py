"""What SPF, DKIM, DMARC and block lists said about a message: as tokens, and in words."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from filterd.checks.domains import are_aligned, is_name

# The results of RFC 8601, section 2.7, in words. Of several signatures, the first of these counts.
_NO_ANSWER = "could not be checked, since DNS gave no usable answer"
DKIM_RESULTS = {
    "pass": "the signature of {} is valid",
    "temperror": f"the signature of {{}} {_NO_ANSWER}",
    "fail": "the signature of {} does not match the message",
    "policy": "the signature of {} is too weak to count, or covers only part of the message",
    "permerror": "the signature of {} has no usable key",
    "neutral": "the signature of {} is malformed or has expired",
}
SPF_RESULTS = {
    "pass": "{} allows the client to send its mail",
    "fail": "{} does not allow the client to send its mail",
    "softfail": "{} does not expect the client to send its mail",
    "neutral": "{} says nothing about the client",
    "none": "{} publishes no record",
    "permerror": "the record of {} is broken",
    "temperror": f"{{}} {_NO_ANSWER}",
}
DMARC_RESULTS = {
    "pass": "the message is from {}, as it says",
    "fail": "nothing shows that the message is from {}",
    "none": "{} publishes no policy",
    "permerror": "the policy of {} cannot be applied",
    "temperror": f"{{}} {_NO_ANSWER}",
}
ENFORCED_POLICIES = ("quarantine", "reject")
OWN_DOMAIN = "own domain"


class Signature(NamedTuple):
    result: str
    domain: str = ""
    selector: str = ""


class Listing(NamedTuple):
    role: Literal["client", "sender", "link"]
    name: str  # the address or domain that is listed
    zone: str


class Findings(msgspec.Struct, frozen=True, array_like=True):
    """A result is empty if nothing checked it. Fields are stored in order, so new ones go last."""

    author: str = ""  # the From domain that these are about
    has_one_author: bool = True  # From names no other domain
    spf: str = ""
    spf_domain: str = ""  # of the envelope sender, or for a bounce the client's HELO name
    signatures: tuple[Signature, ...] | None = None
    dmarc: str = ""
    policy: str = ""  # what the author's domain asks for mail that fails DMARC
    is_incomplete: bool = False  # a check that might have vouched for the author could not be made
    listings: tuple[Listing, ...] = ()
    server: str = ""  # the trusted server whose results these are, if they are not our own
    forged: str = ""  # why, as a verdict shows it

    @property
    def dkim(self) -> str:
        if self.signatures is None:
            return ""
        results = [signature.result for signature in self.signatures]
        return next((result for result in DKIM_RESULTS if result in results), "none")

    def has_aligned(
        self, result: str, domain: str, *, strict_spf: bool = False, strict_dkim: bool = False
    ) -> bool:
        """Tell whether SPF or a signature has this result for a domain that belongs to `domain`."""
        if self.spf == result and are_aligned(self.spf_domain, domain, strictly=strict_spf):
            return True
        return any(
            signature.result == result
            and are_aligned(signature.domain, domain, strictly=strict_dkim)
            for signature in self.signatures or ()
        )

    @property
    def vouches_for_author(self) -> bool:
        """A domain that publishes no DMARC policy is judged as if it had the mildest."""
        if self.dmarc in ("pass", "fail"):
            return self.dmarc == "pass"
        return self.has_aligned("pass", self.author)

    @property
    def authenticated_domain(self) -> str:
        is_sure = self.has_one_author and is_name(self.author) and self.vouches_for_author
        return self.author if is_sure else ""

    def tokens(self) -> bytes:
        """Return `Excerpt.facts`. A resolver's trouble says nothing about mail, so it has none."""
        results = {"spf": self.spf, "dkim": self.dkim, "dmarc": self.dmarc}
        if self.dmarc == "temperror":
            results = {name: result for name, result in results.items() if result == "pass"}
        words = [f"{name}:{x}" for name, x in results.items() if x not in ("", "temperror")]
        if self.dmarc == "fail" and self.policy:
            words.append(f"policy:{self.policy}")
        if domain := self.authenticated_domain:
            words.append(f"auth:{domain}")
        if self.forged:
            words.append("forged:own-domain" if OWN_DOMAIN in self.forged else "forged:dmarc")
        for role, _, zone in self.listings:
            words.append(f"listed:{zone}" if role == "client" else f"listed-{role}:{zone}")
        return " ".join(dict.fromkeys(words)).encode()

    def in_words(self) -> list[str]:
        """Return a sentence for each fact."""
        return [f"{sentence}." for sentence in self._sentences()]

    def _sentences(self) -> Iterator[str]:
        author = _shown(self.author, "the From domain")
        if self.forged:
            yield f"Forged: {self.forged}, and neither outgoing nor authenticated"
        if self.authenticated_domain:
            yield f"Authenticated as {author}"
        if self.spf:
            domain = _shown(self.spf_domain, "the sender")
            yield f"SPF {self.spf}: {SPF_RESULTS[self.spf].format(domain)}"
        if self.signatures == ():
            yield "DKIM none: the message is not signed"
        for result, signer, _ in self.signatures or ():
            yield f"DKIM {result}: {DKIM_RESULTS[result].format(_shown(signer, 'someone'))}"
        if self.dmarc:
            asked = f", whose policy is {self.policy}" * bool(self.dmarc == "fail" and self.policy)
            yield f"DMARC {self.dmarc}: {DMARC_RESULTS[self.dmarc].format(author)}{asked}"
        if self.server:
            yield f"These are the results of {self.server}"
        for role, name, zone in self.listings:
            yield f"The {role}{'' if role == 'client' else ' domain'} {name} is listed in {zone}"


def _shown(domain: str, otherwise: str) -> str:
    return domain if is_name(domain) else otherwise
