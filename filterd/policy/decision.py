"""What is to be done with a message, and the headers that say why."""

from typing import Literal, NamedTuple, TypeAlias

from filterd.mail.excerpt import Excerpt

Verdict: TypeAlias = Literal["ham", "unsure", "spam"]
Action: TypeAlias = Literal["deliver", "quarantine", "reject"]

VERDICTS: tuple[Verdict, ...] = ("ham", "unsure", "spam")
# Incoming copies of these are removed.
OUR_FIELDS = (
    *("x-spam-indicator", "x-spam-indicator-verdict", "x-spam-indicator-id"),
    *("x-spam-status", "x-spam-flag"),
)
NO_EXCERPT = Excerpt()


class Decision(NamedTuple):
    indicator: float
    verdict: Verdict
    reason: str  # ASCII of our own or from the settings, never from the mail
    action: Action
    required: float
    excerpt: Excerpt = NO_EXCERPT
    log_odds: float = 0.0
    held_back: Action | None = None  # what would have been done with enough lessons
    subject_tag: str = ""

    @property
    def verdict_text(self) -> str:
        return f"{self.verdict} ({self.reason})" if self.reason else self.verdict

    def overruled(self, verdict: Verdict, reason: str, action: Action) -> "Decision":
        """Return a decision that keeps the score, but does not follow from it."""
        return self._replace(
            verdict=verdict, reason=reason, action=action, held_back=None, subject_tag=""
        )

    def headers(self, scan_id: str) -> list[tuple[str, str]]:
        # Sieve rules match "yes" anywhere in X-Spam-Status, so it carries no reason.
        answer, indicator = "Yes" if self.verdict == "spam" else "No", f"{self.indicator:.4f}"
        fields = [
            ("X-Spam-Indicator", indicator),
            ("X-Spam-Indicator-Verdict", self.verdict_text),
            ("X-Spam-Status", f"{answer}, score={indicator} required={self.required:.4f}"),
        ]
        if self.verdict == "spam":
            fields.append(("X-Spam-Flag", "YES"))
        return [*fields, ("X-Spam-Indicator-Id", scan_id)]

    def as_json(self) -> dict[str, object]:
        return {"indicator": self.indicator, "verdict": self.verdict_text, "action": self.action}
