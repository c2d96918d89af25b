"""What the history knows about one message."""

import hashlib
from typing import NamedTuple

import msgspec

from filterd.checks.findings import Findings
from filterd.classify.clue import PlainClue
from filterd.mail.excerpt import Excerpt
from filterd.mail.text import printable
from filterd.period import timestamp
from filterd.store.word_index import words_of

_QUEUED_AS = "queued as "


def heading_of(excerpt: Excerpt) -> tuple[str, str, str]:
    """Return From, the subject and the Message-ID, as an entry has them."""
    author, message_id = excerpt.field("from"), excerpt.field("message-id")
    return printable(author), printable(excerpt.subject.decode()), printable(message_id)


def fingerprint(author: str, subject: str, message_id: str) -> str:
    """Link ham to later lessons on it. Its identity would cost a pass over every message."""
    return hashlib.sha256(f"{author}\n{subject}\n{message_id}".encode()).hexdigest()[:16]


class Entry(msgspec.Struct, array_like=True, gc=False):
    """As it was when the message was scored. Fields are stored in order, so new ones go last."""

    id: str
    received: float
    client: str
    sender: str
    recipients: list[str]
    author: str  # the From field
    subject: str
    message_id: str
    queue_id: str
    size: int
    indicator: float
    verdict: str  # with its reason
    action: str
    reply: str  # the one that the client got
    identity: str  # that of a lesson on it; may be empty for ham with a Message-ID
    evidence: list[PlainClue]  # none for ham
    sent_subject: str = ""  # if it differs from the classifier's, which the fingerprint needs
    other_copies: list[str] = []  # the ids under which other recipients had another fate
    own_verdicts: dict[str, str] = {}  # by recipient, where the reason was theirs alone

    @property
    def shown_subject(self) -> str:
        return self.sent_subject or self.subject

    def lesson_key(self) -> str:
        return self.identity or fingerprint(self.author, self.subject, self.message_id)

    def words(self) -> str:
        """Return all that it can be found by. Before the queue, only the reply has a queue id."""
        return words_of(
            f"{self.id} {self.verdict} {self.action} {self.queue_id} {self.client}"
            f" {self.reply.partition(_QUEUED_AS)[2]} {self.message_id} {self.subject}"
            f" {self.author} {self.sender} {self.sent_subject} {' '.join(self.recipients)}"
            f" {' '.join(self.own_verdicts.values())}"
        )


class Event(NamedTuple):
    """Something that happened to a message later."""

    happened: float
    name: str  # released, release-unknown, deleted, expired or taught
    user: str  # who did it, if that is known
    detail: str  # to whom it was released, or as what it was taught

    def __str__(self) -> str:
        name = "perhaps released" if self.name == "release-unknown" else self.name
        return " ".join(filter(None, [name, self.detail, self.user and f"by {self.user}"]))


class Record(NamedTuple):
    """An entry, and what has happened since."""

    key: int  # its place in time, from which a search can go on
    entry: Entry
    later: list[Event]
    can_teach: bool
    findings: Findings | None = None

    def fate(self) -> str:
        """Return the action and the kinds of later event, such as `quarantine, released`."""
        return ", ".join([self.entry.action, *dict.fromkeys(event.name for event in self.later)])

    def checks(self) -> list[str]:
        """Return what was found about the sender, in words."""
        return self.findings.in_words() if self.findings else []

    def strongest(self) -> list[PlainClue]:
        """Return the evidence: views and then words, each by the size of its pull."""
        return sorted(self.entry.evidence, key=lambda clue: (clue[0] != "view", -abs(clue[2])))

    def as_json(self) -> dict[str, object]:
        fields = msgspec.structs.asdict(self.entry)
        del fields["identity"], fields["sent_subject"]
        return {"from" if name == "author" else name: value for name, value in fields.items()} | {
            "subject": self.entry.shown_subject,
            "received": timestamp(self.entry.received),
            "evidence": [
                {"place": place, "text": text, "pull": round(pull, 3)}
                for place, text, pull in self.strongest()
            ],
            "checks": self.checks(),
            "later": [
                {"at": timestamp(happened), "event": name, "user": user, "detail": detail}
                for happened, name, user, detail in self.later
            ],
            "can_teach": self.can_teach,
        }
