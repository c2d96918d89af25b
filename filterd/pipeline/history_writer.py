"""From messages that have had their reply to entries of the history."""

import threading
import time
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from filterd.classify.clue import PlainClue
from filterd.mail.budget import Budget
from filterd.mail.find import find
from filterd.mail.header import READ_WHOLE, read_message_header
from filterd.mail.identity import identity
from filterd.mail.legible import legible_value
from filterd.mail.scan import Data
from filterd.mail.text import printable
from filterd.pipeline.scan import Outcome, Scan
from filterd.policy.decision import NO_EXCERPT
from filterd.store.history import History
from filterd.store.history_entry import Entry, heading_of

T = TypeVar("T")

_BATCH = 64  # messages
_BATCH_BYTES = 512 * 1024
_LONGEST_FIELD = 320  # characters; a valid address has no more


# With when it was answered, and the ids of its other copies.
_Done: TypeAlias = tuple[Scan, Outcome, float, list[str]]


class HistoryWriter:
    """Works on many messages at once, a step at a time, which keeps its code in the cache."""

    def __init__(self, history: History, on_failure: Callable[[Scan, Exception], None]) -> None:
        self._history = history
        self._on_failure = on_failure
        self._lock = threading.Lock()
        self._batch: list[_Done] = []
        self._batch_bytes = 0

    def note_evidence(self, scan: Scan, clues: Callable[[], list[PlainClue]]) -> None:
        """Call right after scoring. Later the table's file may be cut short, and fatal to read."""
        scan.evidence = self._attempt(scan, scan.evidence, clues)

    def identify(self, scan: Scan) -> None:
        """Call in a thread for a large message, before `add`."""
        decision = scan.decision
        is_plain_ham = decision.verdict == "ham" and not scan.facts.findings
        if is_plain_ham and b"\nmessage-id: <" in decision.excerpt.authored:
            scan.identity = ""
        else:
            scan.identity = self._attempt(scan, "", identity, scan.data)

    def add(self, scan: Scan, outcome: Outcome, other_copies: list[str]) -> None:
        """Never raises: the message has gone, so its reply must stand."""
        with self._lock:
            self._batch.append((scan, outcome, time.time(), other_copies))
            self._batch_bytes += len(scan.data)
            is_full = len(self._batch) >= _BATCH or self._batch_bytes >= _BATCH_BYTES
        if is_full:
            self.flush()

    def flush(self) -> None:
        """Hand the batch to the history, which keeps it in memory until it is saved."""
        with self._lock:
            batch, self._batch, self._batch_bytes = self._batch, [], 0
        for scan, _, _, _ in batch:
            if scan.identity is None:
                self.identify(scan)
        for done in batch:
            self._attempt(done[0], None, self._keep, done)

    def _keep(self, done: _Done) -> None:
        scan, outcome, received, other_copies = done
        envelope, decision, own = scan.envelope, scan.decision, scan.own_verdicts
        excerpt = decision.excerpt
        if excerpt is NO_EXCERPT:  # it could not be read
            header = read_message_header(scan.data[:READ_WHOLE])
            fields = map(header.first, ("from", "subject", "message-id"))
            author, subject, message_id = map(_shown, fields)
        else:
            author, subject, message_id = heading_of(excerpt)
        entry = Entry(
            scan.id,
            received,
            _shown(envelope.client),
            _shown(envelope.sender),
            list(map(_shown, envelope.recipients)),
            author,
            subject,
            message_id,
            _shown(envelope.queue_id),
            len(scan.data),
            decision.indicator,
            decision.verdict_text,
            outcome.action,
            _shown(outcome.note or str(outcome.reply)),
            scan.identity or "",
            [] if decision.verdict == "ham" else scan.evidence,
            _sent_subject(scan.data, excerpt.subject),
            other_copies,
            own and {_shown(address): text for address, text in own.items()},
        )
        can_teach = excerpt is not NO_EXCERPT and scan.identity and decision.verdict != "ham"
        self._history.add(entry, excerpt if can_teach else None)

    def _attempt(self, scan: Scan, default: T, step: Callable[..., T], *arguments: object) -> T:
        try:
            return step(*arguments)
        except Exception as error:
            self._on_failure(scan, error)
            return default


def _sent_subject(data: Data, scored: bytes) -> str:
    """Return nothing if the classifier read it as it was sent, as it does for nearly all mail."""
    if find(b"\nSubject: %b\r\n" % scored, data, 0, READ_WHOLE) >= 0:
        return ""
    header = read_message_header(data[:READ_WHOLE])
    return legible_value(header.first("subject"), header, Budget(0))[:_LONGEST_FIELD]


def _shown(text: str) -> str:
    return printable(text[:_LONGEST_FIELD])
