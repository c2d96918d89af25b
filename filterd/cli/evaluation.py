"""`eval`."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path

from filterd.classify.layout import LABELS
from filterd.cli.context import Context, progress, say, say_json
from filterd.errors import UsageError
from filterd.evaluate.evaluation import Evaluation
from filterd.evaluate.summary import summarize
from filterd.learning.lesson import Lesson
from filterd.mail.header import read_message_header
from filterd.mail.scan import Data
from filterd.store.files import replacing


def evaluate(context: Context) -> None:
    arguments = context.arguments
    if bool(arguments.index) == bool(arguments.ham or arguments.spam):
        raise UsageError("give either a corpus index, or --ham and --spam")
    outputs = [path for path in (arguments.scores, arguments.report) if path]
    _check_outputs(
        outputs, [arguments.index] if arguments.index else arguments.ham + arguments.spam
    )
    results = Evaluation(context.settings, context.runner).run(_in_order(context))
    summary = summarize(results, arguments.ham_loss, context.settings)
    texts = []
    if arguments.scores:
        texts.append("".join(f"{result.label}\t{result.score!r}\n" for result in results))
    if arguments.report:
        from filterd.web.report import render_report

        texts.append(render_report(results, summary, context.settings))
    for path, text in zip(outputs, texts, strict=True):
        _write(path, text.encode())
    if arguments.json:
        say_json(summary._asdict())
        return
    for line in summary.lines():
        say(line)
    if summary.mistakes:
        print("\nThe worst mistakes, which are often wrong labels:")
        for mistake in summary.mistakes:
            say("  {label:4}  {indicator:.4f}  {source}  {subject:.60}".format_map(mistake))


def _check_outputs(outputs: list[Path], inputs: list[Path | str]) -> None:
    """Find a wrong path before the run is wasted on it, and change no file that is there."""
    taken = {os.path.realpath(path) for path in inputs}
    for path in outputs:
        if path.is_char_device() or path.is_fifo():
            continue
        if (real := os.path.realpath(path)) in taken:
            raise UsageError(f"{path} is named twice, and would be overwritten")
        taken.add(real)
        is_new = not path.exists()
        path.open("ab").close()
        if is_new:
            os.unlink(real)


def _write(path: Path, data: bytes) -> None:
    """Replace an old file whole or not at all, unless it is a link, a device or a pipe."""
    if path.is_symlink() or not path.is_file() or not os.access(path.parent, os.W_OK):
        path.write_bytes(data)
        return
    with replacing(path) as file:
        os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
        file.write(data)


def _in_order(context: Context) -> Iterable[Lesson]:
    if index := context.arguments.index:
        return context.lessons(context.indexed(index))
    dated = []
    for label in LABELS:
        own, when = [], 0
        for lesson in context.lessons(progress(context.labelled(label), label)):
            when = _arrival(lesson.data) or when
            own.append((when, lesson._replace(data=b"")))
        # Mail of one date, or of none, is spread evenly, so that the classes mix.
        dated += [(when, place / len(own), x) for place, (when, x) in enumerate(own)]
    return progress([x for *_, x in sorted(dated, key=lambda row: row[:2])], "measuring")


def _arrival(data: Data) -> int | None:
    """The last relay's clock is asked first, because spam often lies about its date."""
    header = read_message_header(data)
    times = [hop.rpartition(";")[2] for hop in header.values("received")[:1]]
    for text in times + header.values("date")[:1]:
        with suppress(ValueError, OverflowError):
            if parsed := parsedate_tz(text[:100]):
                return mktime_tz(parsed)
    return None
