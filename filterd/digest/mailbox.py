"""One recipient's held mail, and what they may do with it."""

import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from filterd import log
from filterd.checks.lists import AttachmentList
from filterd.classify.layout import Label
from filterd.digest.item import Item
from filterd.errors import InputError, UnavailableError
from filterd.frontends.smtp.release import ReleaseError, release
from filterd.learning.lesson import Lesson
from filterd.learning.review import Selection
from filterd.mail.scan import Data
from filterd.store.held import HeldError, NoSuchMessageError
from filterd.store.quarantine import Deleted
from filterd.web.bulk import BulkResult, act_on_all
from filterd.web.console import Console

_WAY = "digest"


class RefusedError(InputError):
    """Its text is fit for a recipient, and can follow any name for the message."""


class Done(NamedTuple):
    result: BulkResult
    lessons: tuple[int, ...]  # the ids of those that it taught


class Mailbox:
    """Mail that is held for others looks exactly like mail that is not held at all."""

    def __init__(self, console: Console, address: str) -> None:
        self.address = address
        # Lessons go under the address without `+detail`, so that a user has only one allowance.
        self._user = re.sub(r"(?<=.)\+[^@]*(?=@)", "", address)
        self._console = console
        self._quarantine = console.store.quarantine

    def ids(self) -> list[str]:
        return self._quarantine.held_for.ids(self.address)

    def items(self, ids: Sequence[str]) -> list[Item]:
        return [Item.of(held) for held in self._quarantine.get_all(self._own(ids))]

    def open(self, message_id: str) -> tuple[Item, Data]:
        if not self._own([message_id]):
            raise NoSuchMessageError(message_id)
        held, data = self._console.open(message_id)
        return Item.of(held), data

    def has_blocked_attachment(self, data: Data) -> bool:
        """Only the administrator may release a kind of file that the site blocks."""
        blocked = self._console.pipeline.settings.block.attachments
        return bool(blocked and AttachmentList(blocked).match(data))

    def release(self, ids: Sequence[str]) -> Done:
        return self._act_on_all(ids, "ham")

    def may_allow(self, item: Item, data: Data) -> bool:
        """The site's block list comes before a user's wishes."""
        return not item.is_blocked and self._console.learning.can_allow_sender(data, item.id)

    def allow(self, message_id: str) -> bool:
        """Have later mail from a message's sender or list delivered, if that can be done."""
        item, data = self.open(message_id)
        if not self.may_allow(item, data):
            return False
        self._console.learning.allow_sender(self._user, data, item.id)
        log.event("sender-allowed", id=item.id, user=self.address)
        return True

    def delete(self, ids: Sequence[str]) -> Done:
        return self._act_on_all(ids, "spam")

    def undo(self, deleted: Deleted, lessons: tuple[int, ...]) -> list[str]:
        """Take back a deletion, and its lessons even if the mail is gone."""
        restored = self._quarantine.restore(deleted, self.address)
        if lessons:
            selection = Selection(self._user, ids=lessons)
            self._console.learning.review.undo(selection, keep_repeats=True)
        return restored

    def _own(self, ids: Sequence[str]) -> list[str]:
        return self._quarantine.held_for.among(self.address, ids)

    def _act_on_all(self, ids: Sequence[str], label: Label) -> Done:
        lessons = []

        def act(message_id: str) -> Deleted:
            data = self.open(message_id)[1]
            lesson = Lesson.of(label, data, f"{_WAY} {message_id}", user=self._user, way=_WAY)
            deleted = {}
            try:
                if label == "ham":
                    self._release(message_id, data)
                else:
                    deleted = self._quarantine.delete(
                        message_id, self.address, only=[self.address], undoable=True
                    )
            except HeldError as error:
                raise self._why_not(message_id) from error
            lessons.append(lesson._replace(settles=False))  # that is what `allow` is for
            return deleted

        result = act_on_all(self._console, ids, act)
        result.subjects = {
            key: subject
            for key, subject in result.subjects.items()
            if key in result.done or self._own([key])
        }
        return Done(result, self._teach(lessons))

    def _release(self, message_id: str, data: Data) -> None:
        if self.has_blocked_attachment(data):
            raise RefusedError("has a blocked kind of attachment; ask your mail administrator")
        console = self._console
        try:
            release(
                *(console.store, console.learning, console.pipeline.settings),
                *(message_id, [self.address]),
                teach=False,
                user=self.address,
            )
        except ReleaseError as error:
            log.warning("release-failed", id=message_id, user=self.address, cause=error)
            raise

    def _why_not(self, message_id: str) -> InputError:
        """The store's own reasons speak to the administrator, and can name other recipients."""
        if not self._own([message_id]):
            return NoSuchMessageError(message_id)
        held = self._quarantine.get(message_id)
        if set(held.rcpts_of([self.address])) & set(held.unconfirmed):
            return RefusedError(
                "may have been delivered already; if not, ask your mail administrator"
            )
        return RefusedError("is busy; try again in a moment")

    def _teach(self, lessons: list[Lesson]) -> tuple[int, ...]:
        """The mail has gone, so a fault here must not make the action look failed."""
        started, sources = time.time(), {lesson.source for lesson in lessons}
        try:
            for lesson, outcome in self._console.learning.teach_all(lessons):
                lesson.log(outcome)
            taught = self._console.store.lessons.search.every(Selection(self._user, started))
        except (UnavailableError, OSError) as error:
            log.warning("digest-not-learned", user=self.address, cause=error)
            return ()
        return tuple(record.seq for record in taught if record.source in sources)
