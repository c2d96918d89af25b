"""`history`."""

import sys
import time
from collections.abc import Iterator

from filterd import period
from filterd.cli.context import Context, complain, say, say_json
from filterd.errors import InputError, UsageError
from filterd.store.history import AT_ONCE, END
from filterd.store.history_entry import Record

_ON_A_TERMINAL = 50
_LISTED_RECIPIENTS = 3
_TAUGHT = {"learned": "Learned {} as {}.", "relabelled": "Corrected {} to {}."}


def history(context: Context) -> None:
    arguments = context.arguments
    if arguments.teach:
        _teach(context)
        return
    is_cut = not arguments.limit and not arguments.json and sys.stdout.isatty()
    limit = _ON_A_TERMINAL if is_cut else arguments.limit or END
    count = 0
    for record in _found(context, limit):
        count += 1
        if arguments.json:
            say_json(record.as_json())
        elif arguments.words == [record.entry.id]:
            _print_whole(record, context.store.history.other_copies(record))
        else:
            _print_line(record)
    if is_cut and count == limit:
        complain(f"these are the newest {limit}; for more, add --limit N")
    if not count and not context.settings.history.keep_days:
        complain("no history is kept, because history.keep_days is 0")
    elif not count and sys.stdout.isatty():
        complain("no message matches; words must be whole, or begin with four characters or more")


def _found(context: Context, limit: int) -> Iterator[Record]:
    words, before = " ".join(context.arguments.words), END
    since = period.since(context.arguments.since) if context.arguments.since else 0
    while limit:
        size = min(limit, AT_ONCE)
        page = context.store.history.search(words, since=since, before=before, limit=size)
        yield from page
        if len(page) < size:
            return
        before, limit = page[-1].key, limit - size


def _teach(context: Context) -> None:
    from filterd.learning.from_history import lesson_from

    arguments, label = context.arguments, context.arguments.teach
    if not arguments.words or arguments.since or arguments.limit or arguments.json:
        raise UsageError("--teach takes the ids of messages, and no other option")
    for message_id in arguments.words:
        try:
            outcome = context.learning.teach(lesson_from(context.store.history, message_id, label))
            say(_TAUGHT.get(outcome, "{} was already known as {}.").format(message_id, label))
        except InputError as error:
            context.problem(str(error))
    context.learning.table.catch_up()


def _print_line(record: Record) -> None:
    entry = record.entry
    to = ", ".join(entry.recipients[:_LISTED_RECIPIENTS]) or "(unknown)"
    if (more := len(entry.recipients) - _LISTED_RECIPIENTS) > 0:
        to += f" and {more} more"
    say(
        f"{entry.id}  {_clock(entry.received)}  {entry.indicator:.4f}  {entry.verdict}"
        f"  {record.fate()}  <{entry.sender}> to {to}  {entry.shown_subject}"
    )


def _print_whole(record: Record, other_copies: list[Record]) -> None:
    entry = record.entry
    lines = {
        "id": entry.id,
        "received": _clock(entry.received),
        "client": entry.client,
        "sender": entry.sender or "<>",
        "recipients": ", ".join(entry.recipients),
        "from": entry.author,
        "subject": entry.shown_subject,
        "message id": entry.message_id,
        "queue id": entry.queue_id,
        "size": entry.size,
        "verdict": f"{entry.verdict}, {entry.indicator:.4f}",
        "action": entry.action,
        "reply": entry.reply,
    }
    for name, value in lines.items():
        if value != "":
            say(f"{name + ':':12}{value}")
    for address, verdict in entry.own_verdicts.items():
        say(f"{'for one:':12}{address}: {verdict}")
    for other in other_copies:
        to = ", ".join(other.entry.recipients)
        say(f"{'other copy:':12}{other.entry.id}  {other.entry.verdict}  {other.fate()}  to {to}")
    for sentence in record.checks():
        say(f"{'check:':12}{sentence}")
    for event in record.later:
        say(f"{'later:':12}{_clock(event.happened)}  {event}")
    if entry.evidence:
        print("\nThe evidence at that time, in log-odds toward spam:")
    for place, text, pull in record.strongest():
        say(f"  {pull:+7.3f}  {place:8} {text}")


def _clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
