"""What the checks found out about one message."""

from typing import Literal, NamedTuple, TypeAlias

from filterd.checks.findings import Findings

# A reply answers a user's message. A correspondent is someone whom a user has written to.
Contact: TypeAlias = Literal["reply", "correspondent"]


class Settled(NamedTuple):
    """What the recipient's own reports say of where the message comes from."""

    how: Literal["rescued", "junked"]
    what: str  # `sender` or `list`


class Facts(NamedTuple):
    """For one recipient. A field keeps its default if its check is off, finds nothing or fails.

    List entries are named as a verdict shows them, such as `sender example.org`.
    """

    allowed_by: str | None = None
    blocked_by: str | None = None
    settled: Settled | None = None
    contact: Contact | None = None
    is_outgoing: bool = False  # so it passes unscored and unchanged
    findings: Findings | None = None  # of SPF, DKIM, DMARC and DNS block lists

    @property
    def authenticated_domain(self) -> str:
        """The domain of From, if the checks prove that the message is from it; else nothing."""
        return self.findings.authenticated_domain if self.findings else ""

    @property
    def forged(self) -> str:
        """Why From is taken to be forged, as a verdict shows it; else nothing."""
        return self.findings.forged if self.findings else ""

    @property
    def tokens(self) -> bytes:
        return self.findings.tokens() if self.findings else b""


NO_FACTS = Facts()
