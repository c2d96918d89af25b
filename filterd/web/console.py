"""The actions that the pages and the JSON API share."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from typing import NamedTuple, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from filterd import log
from filterd.classify.layout import LABELS, Label
from filterd.errors import InputError
from filterd.frontends.smtp.release import release
from filterd.learning.lesson import Lesson
from filterd.mail.scan import Data
from filterd.mail.spool import Spool
from filterd.pipeline.on_demand import Correction, Explanation, OnDemand
from filterd.pipeline.pipeline import Pipeline
from filterd.status import Status, read_status
from filterd.store.held import Held, addresses
from filterd.store.quarantine import Deleted
from filterd.web.downloads import decoded_pieces, download, unload
from filterd.web.notices import Notice, Recent
from filterd.web.preview import Shown

T = TypeVar("T")

CLUES = 20


class Draft(NamedTuple):
    """A message that was given to be scored, and may be taught next."""

    file_name: str
    pasted: str
    data: Data


class Console:
    def __init__(self, pipeline: Pipeline, *, is_dev: bool, may_release: bool) -> None:
        self.pipeline = pipeline
        self.store = pipeline.store
        self.learning = pipeline.learning
        self.is_dev = is_dev
        self.may_release = may_release
        self.notices = Recent[Notice](200)
        self.drafts = Recent[Draft](20)
        self.recent_forms: dict[int, asyncio.Task[str]] = {}  # each gives the page that follows
        self._turn = asyncio.Lock()

    async def in_turn(self, work: Callable[..., T], *arguments: object) -> T:
        """Run work that reads a whole message. Memory then holds one, however many are asked for.

        Requests wait here without a thread, so that other pages and /healthz stay quick.
        """
        async with self._turn:
            return await run_in_threadpool(work, *arguments)

    def open(self, message_id: str) -> tuple[Held, Data]:
        """A large message is copied to a temporary file, and mapped."""
        quarantine = self.store.quarantine
        held = quarantine.get(message_id)
        with closing(Spool(self.pipeline.settings.state_dir)) as spool:
            for chunk in quarantine.chunks(held):
                spool.write(chunk)
            with suppress(OSError):
                return held, spool.read()
        # The disk is full, which is just when somebody will look for mail to delete.
        return held, quarantine.content(held)

    def status(self) -> Status:
        return read_status(self.store, self.learning.table, self.pipeline.settings.classifier)

    def explain(self, data: Data, message_id: str = "") -> Explanation:
        return OnDemand(self.pipeline.settings, self.learning).explain_message(data, message_id)

    def correct(self, data: Data, label: Label, source: str) -> Correction:
        return self.correct_with(Lesson.read(label, data, source, way=source))

    def correct_with(self, lesson: Lesson) -> Correction:
        correction = OnDemand(self.pipeline.settings, self.learning).correct(lesson)
        lesson.log(correction.outcome)
        return correction

    def labels_of(self, messages: Sequence[Held]) -> dict[str, Label]:
        """Return, by id, what was taught of those that were."""
        if not messages:
            return {}
        found = self.store.lessons.newest([held.lesson_identity for held in messages])
        known = (held for held in messages if held.lesson_identity in found)
        return {held.id: LABELS[found[held.lesson_identity][1]] for held in known}

    def act(
        self, action: str, message_id: str, only: Collection[str] = (), *, undoable: bool = False
    ) -> Deleted:
        """Release or delete, for all recipients or `only` some; or teach as ham or spam."""
        if action == "delete":
            deleted = self.store.quarantine.delete(message_id, only=only, undoable=undoable)
            _log_deleted(deleted)
            return deleted
        if action == "release":
            if not self.may_release:
                raise InputError("`filterd dev` forwards nothing unless it is given --relay")
            release(self.store, self.learning, self.pipeline.settings, message_id, only)
        else:
            lesson = Lesson.read(
                as_label(action), self.open(message_id)[1], f"console {message_id}", way="console"
            )
            lesson.log(self.learning.teach(lesson))
        return {}

    def delete_matching(self, words: str, until: float, *, undoable: bool = False) -> Deleted:
        deleted = self.store.quarantine.delete_matching(words, until, undoable=undoable)
        _log_deleted(deleted)
        return deleted

    def restore(self, deleted: Deleted) -> list[str]:
        restored = self.store.quarantine.restore(deleted)
        for message_id in restored:
            log.event("restored", id=message_id)
        return restored

    def download(self, message_id: str) -> Response:
        held = self.store.quarantine.get(message_id)
        return download(f"{held.id}.eml", self.store.quarantine.chunks(held), held.size)

    def download_attachment(self, message_id: str, number: int) -> Response:
        data = self.open(message_id)[1]
        attachments = Shown(data).attachments
        if number >= len(attachments):
            raise HTTPException(404, "The message has no such attachment.")
        unload(data)
        return download(attachments[number].name, decoded_pieces(attachments[number].part))


def _log_deleted(deleted: Deleted) -> None:
    for message_id, (rcpts, _) in deleted.items():
        log.event("deleted", id=message_id, recipients=",".join(addresses(rcpts)))


def console_of(request: Request) -> Console:
    console: Console = request.app.state.console
    return console


def as_label(text: object) -> Label:
    if text not in LABELS:
        raise InputError("the label must be ham or spam")
    return LABELS[text == "spam"]


def number_in(request: Request, name: str, default: int, most: int = 10**9) -> int:
    text = request.query_params.get(name, str(default))
    if not text.isdecimal() or len(text) > 10 or int(text) > most:
        raise InputError(f"{name} must be a whole number up to {most}")
    return int(text)


def page_in(request: Request, total: int, page_size: int) -> tuple[int, int]:
    """Return the existing page nearest to the one asked for, and how many pages there are."""
    pages = max(1, -(-total // page_size))
    return min(max(number_in(request, "page", 1), 1), pages), pages
