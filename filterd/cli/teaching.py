"""`train`, `forget`, `rebuild` and `import`."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from filterd.classify.layout import LABELS, Label
from filterd.classify.terms import read_terms
from filterd.cli.context import Context, complain, progress, say
from filterd.cli.lessons import selection
from filterd.errors import InputError, UsageError
from filterd.learning.lesson import Lesson, user_name
from filterd.learning.review import Selection
from filterd.mail.junk_names import is_junk_name
from filterd.mail.mailbox import Message
from filterd.mail.text import decode
from filterd.policy import training

_HAM_NAME = re.compile(r"(?:ham|inbox)(?:\.mbox)?", re.IGNORECASE)
# This many messages of --ham and of --spam are scored first, to notice if the two are swapped.
_SAMPLE = 30
_SAMPLE_AT_LEAST = 10


def train(context: Context) -> None:
    arguments = context.arguments
    if not (arguments.ham or arguments.spam or arguments.index):
        raise UsageError("name what to learn, with --ham PATH, --spam PATH or --index FILE")
    if arguments.user is not None and not user_name(arguments.user):
        raise UsageError("--user needs an address")
    streams = [_lessons(context, context.labelled(label)) for label in LABELS]
    streams.append(_lessons(context, context.indexed(arguments.index) if arguments.index else ()))
    samples = [list(islice(stream, _SAMPLE)) for stream in streams]
    first = list(chain(*samples))
    if len(first) == 1:
        _correct(context, first[0])
    elif first:
        if not arguments.force:
            _check_labels(context, samples[0], samples[1])
        whole = chain.from_iterable(map(chain, samples, streams))
        teach_mailboxes(context, whole if arguments.index else progress(whole, "reading"))


def _lessons(context: Context, labelled: Iterable[tuple[Label, Message]]) -> Iterator[Lesson]:
    for lesson in context.lessons(labelled, user=context.arguments.user or "", way="train"):
        try:
            yield lesson.checked()
        except InputError as error:
            context.problem(str(error))


def _correct(context: Context, lesson: Lesson) -> None:
    outcome, before, after = context.on_demand.correct(lesson)
    if outcome == "ignored":
        say(f"{lesson.source}: a digest of held mail, which is never learned")
        return
    done = {"known": "already known", "waiting": "waiting for approval"}.get(outcome, outcome)
    say(
        f"{lesson.source}: {done} as {lesson.label}; before {before.indicator:.4f}"
        f" {before.verdict_text}, after {after.indicator:.4f} {after.verdict_text}"
    )
    if outcome == "waiting":
        _say_what_waits(context)


def _say_what_waits(context: Context) -> None:
    count = context.learning.review.count(Selection(only_waiting=True))
    say(
        f"Reports past a user's allowance wait, as do those of a shared newsletter: {count} in all."
        " See `filterd lessons --waiting`."
    )


def teach_mailboxes(context: Context, lessons: Iterable[Lesson]) -> None:
    counts: Counter[str] = Counter()
    for lesson, outcome in context.learning.teach_in_bulk(lessons):
        counts[outcome] += 1
        counts[lesson.label] += outcome in ("learned", "relabelled")
    standing = context.learning.table.latest().standing(context.settings.classifier)
    say(
        f"Learned {counts['ham']} ham and {counts['spam']} spam"
        f" ({counts['relabelled']} relabelled); {counts['known']} already known."
    )
    if counts["overruled"]:
        say(
            f"Left {counts['overruled']} with the other label, which a correction gave them;"
            " to change that, train them without the rest."
        )
    if counts["ignored"]:
        say(f"Left out {counts['ignored']} of filterd's own digests, which are never learned.")
    if counts["waiting"]:
        _say_what_waits(context)
    say(f"In all: {standing.totals}. {training.describe(standing)}")


def _check_labels(context: Context, ham: list[Lesson], spam: list[Lesson]) -> None:
    def named(matches: Callable[[str], object], paths: list[str]) -> bool:
        return any(matches(os.path.basename(os.path.normpath(p))) for p in paths)

    fix = "exchange them, or add --force"
    if named(is_junk_name, context.arguments.ham) and named(
        _HAM_NAME.fullmatch, context.arguments.spam
    ):
        raise InputError(f"by their names, --ham and --spam are swapped; {fix}")
    suspect = [sample[0].label for sample in (ham, spam) if _looks_opposite(context, sample)]
    if len(suspect) == len(LABELS):
        raise InputError(f"by earlier lessons, --ham and --spam are swapped; {fix}")
    for label in suspect:  # only a warning, because a folder of the filter's mistakes looks alike
        other = LABELS[label == "ham"]
        complain(f"the --{label} mail scores as {other}; if it is, train it again with --{other}")


def _looks_opposite(context: Context, sample: list[Lesson]) -> bool:
    # A message that was taught before is being corrected on purpose.
    new = [x for x in sample if not context.learning.label_of(x.data)]
    if len(new) < _SAMPLE_AT_LEAST or not all(context.on_demand.standing().totals):
        return False
    decide = context.on_demand.scorer().decide_excerpt
    opposite = sum(decide(x.excerpt).verdict not in (x.label, "unsure") for x in new)
    return opposite >= 0.7 * len(new)


def forget(context: Context) -> None:
    arguments, learning = context.arguments, context.learning
    paths, is_selecting = arguments.paths, arguments.user is not None or arguments.id
    if arguments.since is not None and arguments.user is None:
        raise UsageError("--since needs --user ADDRESS")
    if is_selecting and (paths or arguments.imports):
        raise UsageError("give --user or --id without messages or --imports")
    if not paths and not arguments.imports and not is_selecting:
        raise UsageError("name the messages to forget, or give --user, --id or --imports")
    if is_selecting:
        chosen = selection(context)
        learning.review.check(chosen)
        forgotten, dropped, restored = learning.review.undo(chosen)
        say(
            f"Forgot {forgotten} lessons and {dropped} waiting reports,"
            f" and restored {restored} other lessons."
        )
    if paths:
        messages = progress(context.messages(paths), "reading")
        known, given = learning.forget(message.data for message in messages)
        say(f"Forgot {known} of {given} messages; any others were not known.")
    if context.arguments.imports:
        say(f"Forgot {learning.forget_imports()} imports.")
    context.learning.table.latest()


def rebuild(context: Context) -> None:
    model = context.learning.table.publish(afresh=True)
    say(f"Rebuilt from {model.totals}.")


def import_terms(context: Context) -> None:
    arguments = context.arguments
    data = sys.stdin.buffer.read() if arguments.file == "-" else Path(arguments.file).read_bytes()
    try:
        counts = read_terms(decode(data), arguments.label, arguments.messages)
    except InputError as error:
        raise InputError(f"{arguments.file}: {error}") from None
    outcome = context.learning.add_import(counts, arguments.file)
    context.learning.table.latest()
    done = {"learned": "Imported", "relabelled": "Replaced an import with", "known": "Already had"}
    say(f"{done[outcome]} {len(counts.terms)} words from {counts.messages}.")
