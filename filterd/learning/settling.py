"""From a user's report to what it settles for that user, and whether it concerns anybody else."""

from pathlib import Path

from filterd import log
from filterd.checks.addresses import mailbox_of, only_address
from filterd.checks.findings import Findings
from filterd.checks.settlements import mailbox_name, settlement_of
from filterd.errors import UnavailableError
from filterd.learning.lesson import Lesson, Readers
from filterd.mail.header import Header, read_message_header
from filterd.mail.scan import Data
from filterd.store.lessons import Lessons
from filterd.store.settlements import SettlementFile

_LIST_FIELDS = frozenset({"list-id", "list-unsubscribe"})
_RECENT = 50  # messages of a sender in the history that show who reads it


class Settling:
    def __init__(self, lessons: Lessons, state_dir: Path) -> None:
        self._lessons = lessons
        self._rows = lessons.settlements
        self._file = SettlementFile(state_dir)

    def prepared(self, lesson: Lesson, findings: Findings | None) -> Lesson:
        """Fill in a report's `settlement` and `readers`. Call outside a transaction."""
        header, is_spam = read_message_header(lesson.data), lesson.label == "spam"
        settlement = settlement_of(header, findings, is_spam=is_spam)
        # Spam often claims to be from its recipient.
        if not settlement or settlement.party == f"sender {mailbox_of(lesson.user)}":
            return lesson
        is_alone = is_spam and not self._rows.is_junked_by_another(settlement.party, lesson.user)
        readers = self._other_readers(lesson.user, header, findings) if is_alone else ""
        return lesson._replace(settlement=settlement if lesson.settles else None, readers=readers)

    def rescue(self, user: str, identity: str, data: Data) -> None:
        """Settle as a report of ham does, without a lesson."""
        if settlement := settlement_of(read_message_header(data), None, is_spam=False):
            with self._lessons.transaction():
                self._rows.add([(user, identity, settlement, True)])
            self.try_to_publish()

    def publish(self) -> None:
        """Bring this host's file up to date."""
        if not self._file.has(version := self._rows.version()):
            self._file.write(version, self._rows.hashes())

    def try_to_publish(self) -> None:
        """For a change that is stored already. The daemon tries again each second."""
        try:
            self.publish()
        except (OSError, UnavailableError) as error:
            log.warning("settlements-not-published", cause=error)

    def _other_readers(self, user: str, header: Header, findings: Findings | None) -> Readers:
        author = only_address(header, "from")
        is_list = not _LIST_FIELDS.isdisjoint(header.names)
        is_proven = findings and findings.authenticated_domain
        if not (is_list or is_proven) or not any(map(str.isalnum, author)):
            return ""
        recent = [
            record.entry
            for record in self._lessons.history.search(author, limit=_RECENT)
            if author in record.entry.author.lower()
        ]
        own = mailbox_name(user)
        to_others = [
            entry
            for entry in recent
            if any(own not in (x, x.rpartition("@")[0]) for x in map(mailbox_of, entry.recipients))
        ]
        if len({entry.subject for entry in to_others if not entry.verdict.startswith("spam")}) > 1:
            return "known"
        # Spam gets onto lists to which anybody can post, and the list itself is then no newsletter.
        is_open = "mailto:" in header.first("list-post").lower()
        return "" if is_open or not is_list or (recent and not to_others) else "likely"
