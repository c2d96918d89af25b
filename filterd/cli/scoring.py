"""`score` and `explain`."""

import sys
from collections.abc import Sequence

from filterd.cli.context import Context, as_json_line, complain, in_batches, progress, say, say_json
from filterd.mail.mailbox import Message
from filterd.mail.scan import Data
from filterd.mail.text import printable
from filterd.pipeline.on_demand import Explanation

_WIDEST_CLUE = 90


def score(context: Context) -> None:
    scorer, as_json = context.on_demand.scorer(), context.arguments.json

    def lines(batch: Sequence[tuple[str, Data]]) -> str:
        decisions = scorer.decide_all([data for _, data in batch])
        return "".join(
            f"{as_json_line({'source': source} | x.as_json())}\n"
            if as_json
            else f"{x.indicator:.4f}\t{x.verdict_text}\t{printable(source)}\n"
            for (source, _), x in zip(batch, decisions, strict=True)
        )

    messages = context.messages(context.arguments.paths)
    # On a terminal, the lines themselves show progress.
    shown = messages if sys.stdout.isatty() else progress(messages, "scoring")
    batches = in_batches(map(_noting_empty, shown), lambda message: len(message[1]))
    for _, text in context.runner(lines, batches):
        sys.stdout.write(text)


def _noting_empty(message: Message) -> tuple[str, Data]:
    """Return a plain tuple, which is quicker to pickle."""
    if not message.data:
        complain(f"{message.source}: empty, so its score means nothing")
    return message.source, message.data


def explain(context: Context) -> None:
    arguments = context.arguments
    for number, (source, data) in enumerate(context.messages([arguments.path])):
        explanation = context.on_demand.explain_message(data)
        if arguments.json:
            say_json({"source": source} | explanation.as_json(arguments.top))
        else:
            print(end="\n" if number else "")
            _print(source, explanation, arguments.top)


def _print(source: str, explanation: Explanation, most: int) -> None:
    decision, evidence, checks = explanation
    say(f"{source}: {decision.indicator:.4f} {decision.verdict_text}")
    if decision.excerpt.is_gtube:
        say("It holds the GTUBE test string, which always scores 1.")
    say("  ".join(f"{name} {value:.4f}" for name, value in evidence.indicators.items()))
    if checks:
        print("\nWhen it arrived:")
    for sentence in checks:
        say(f"  {sentence}")
    clues = evidence.strongest(most)
    for label, sign in (("spam", 1), ("ham", -1)):
        if chosen := [clue for clue in clues if clue.pull * sign > 0]:
            print(f"\nToward {label}, in log-odds:")
            for place, text, pull in chosen:
                say(f"  {pull:+7.3f}  {place:8} {text[:_WIDEST_CLUE]}")
