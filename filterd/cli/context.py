"""What every command needs: arguments, settings, the store, and ways to read and report."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from filterd import settings, settings_file
from filterd.classify.layout import LABELS, Label
from filterd.mail.file_formats import has_header
from filterd.mail.index import read_index
from filterd.mail.mailbox import Message, Reader
from filterd.mail.text import printable
from filterd.parallel import Runner, in_parallel, in_turn
from filterd.settings import Settings
from filterd.store.store import Store

if TYPE_CHECKING:
    from filterd.learning.learning import Learning
    from filterd.learning.lesson import Lesson
    from filterd.pipeline.on_demand import OnDemand

T = TypeVar("T")

_FIRST_BATCH, _BATCH = 32, 128
_LESSON_BATCH = 512  # enough to keep the workers busy while a page of lessons is stored
_USUAL_BYTES = 8 * 1024  # a batch of larger messages has fewer of them


def complain(text: str) -> None:
    print(f"filterd: {printable(text)}", file=sys.stderr)


def say(text: str) -> None:
    print(printable(text))


def say_json(document: object) -> None:
    print(as_json_line(document))


def as_json_line(document: object) -> str:
    """Escape to ASCII, since JSON leaves some characters raw that steer a terminal."""
    return json.dumps(document)


def progress(items: Iterable[T], what: str) -> Iterable[T]:
    """Show a bar on a terminal, once the work has taken half a second."""
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, what, leave=False, delay=0.5, unit=" messages")


def in_batches(
    items: Iterable[T], size_of: Callable[[T], int], most: int = _BATCH
) -> Iterator[list[T]]:
    """Reading some messages and then working on them is a quarter faster than taking turns.

    The first batches are small, so that results start soon.
    """
    batch: list[T] = []
    size, limit = 0, _FIRST_BATCH
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) == limit or size > limit * _USUAL_BYTES:
            yield batch
            batch, size, limit = [], 0, min(2 * limit, most)
    if batch:
        yield batch


class Context:
    settings: Settings

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.problems = 0
        self.is_dev: bool = getattr(arguments, "dev", False)
        self.settings_file: Path | None = None

    def prepare(self) -> None:
        if self.arguments.function in ("state.version", "state.write_examples"):
            return
        given = getattr(self.arguments, "config", None)
        self.settings_file = settings_file.find_file(given, system=not self.is_dev)
        self.settings = settings_file.load(self.settings_file)
        replace = msgspec.structs.replace
        if self.is_dev:
            own = self.settings.state_dir / "dev"
            self.settings = replace(
                self.settings,
                state_dir=own,
                database=settings.Database(),
                lessons=settings.Lessons(),
            )
        if classifier := getattr(self.arguments, "classifier", None):
            self.settings = replace(self.settings, classifier=classifier)

    def close(self) -> None:
        if "store" in self.__dict__:
            self.store.database.close()

    @property
    def runner(self) -> Runner:
        # The language model has threads of its own, which a fork would lack.
        return in_turn if self.settings.semantic else in_parallel

    @cached_property
    def store(self) -> Store:
        settings_file.check_state_dir(self.settings)
        return Store(self.settings)

    @cached_property
    def learning(self) -> "Learning":
        from filterd.learning.learning import Learning

        lessons = self.store.lessons
        return Learning(self.settings, lessons, lambda x: progress(x, "learning"), self.runner)

    @cached_property
    def on_demand(self) -> "OnDemand":
        from filterd.pipeline.on_demand import OnDemand

        return OnDemand(self.settings, self.learning)

    def problem(self, text: str) -> None:
        """Report a fault that the command goes on past. It will end with status 1."""
        self.problems += 1
        complain(text)

    def messages(self, paths: list[str], label: Label | None = None) -> Iterator[Message]:
        named = [*self.arguments.ham, *self.arguments.spam] if label else paths
        reader = Reader(
            self.problem,
            complain,
            without_junk=label == "ham",
            named=named,
            needs_header=bool(label),
        )
        for path in paths:
            yield from reader.read(path)

    def lessons(
        self, labelled: Iterable[tuple[Label, Message]], *, user: str = "", way: str = ""
    ) -> Iterator["Lesson"]:
        """Read messages as lessons, several at once."""
        from filterd.learning.lesson import Lesson

        rows = ((label, source, data) for label, (source, data) in labelled)
        batches = in_batches(rows, lambda row: len(row[2]), _LESSON_BATCH)
        return Lesson.of_each(batches, self.runner, user, way)

    def labelled(self, label: Label) -> Iterator[tuple[Label, Message]]:
        """The messages of --ham or of --spam."""
        return ((label, m) for m in self.messages(getattr(self.arguments, label), label))

    def indexed(self, index: Path) -> Iterator[tuple[Label, Message]]:
        reader = Reader(self.problem, complain)
        for label, path in progress(read_index(index), "reading"):
            for message in reader.read_file(path, may_be_mbox=False):
                # It is kept, so that the rows of `eval --scores` stay those of the index.
                if not has_header(message.data):
                    complain(f"{path}: starts with no header, so it counts as bare text")
                yield LABELS[label == "spam"], message
