"""The command line. Each command names its function as `module.function` in this package."""

import argparse
import os
from pathlib import Path
from typing import NoReturn

from filterd.classify.layout import CLASSIFIERS, LABELS

_PATH = (
    "A PATH is a message file, an mbox, a Maildir, a folder of messages, or - for standard input."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(os.EX_USAGE, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def _positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 10**9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _percentage(text: str) -> float:
    try:
        if 0 <= (value := float(text.removesuffix("%"))) < 100:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 0.1")


def _shared_options() -> argparse.ArgumentParser:
    # They may stand before or after the command, so neither place sets a default.
    shared = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    shared.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="settings (default: $FILTERD_CONFIG, else /etc/filterd/filterd.toml)",
    )
    shared.add_argument("--dev", action="store_true", help="use the state of `filterd dev`")
    return shared


class _Commands:
    def __init__(self, parser: argparse.ArgumentParser, *, required: bool) -> None:
        self._group = parser.add_subparsers(metavar="COMMAND", required=required)

    def add(
        self, name: str, function: str, summary: str, *, json: bool = False, paths: bool = False
    ) -> argparse.ArgumentParser:
        parser = self._group.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=_PATH if paths else None,
            parents=[_shared_options()],
        )
        parser.set_defaults(function=function)
        if json:
            parser.add_argument("--json", action="store_true", help="print JSON, an object a line")
        return parser


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="filterd",
        description="A spam filter for Postfix, Sendmail and local relay testing.",
        epilog="To try it out, run `filterd dev`.",
        parents=[_shared_options()],
    )
    parser.add_argument(
        "--version",
        dest="function",
        action="store_const",
        const="state.version",
        help="print the version",
    )
    commands = _Commands(parser, required=False)
    _add_daemons(commands)
    _add_teaching(commands)
    _add_scoring(commands)
    _add_history(commands)
    _add_quarantine(commands)
    _add_state(commands)
    return parser


def _add_daemons(commands: _Commands) -> None:
    commands.add("serve", "daemons.serve", "run the daemon")
    dev = commands.add("dev", "daemons.dev", "run a local relay with an inbox and the console")
    dev.set_defaults(dev=True)
    dev.add_argument(
        "--smtp", default="127.0.0.1:10025", metavar="ADDR", help="default: %(default)s"
    )
    dev.add_argument("--smtps", metavar="ADDR", help="also listen here, with implicit TLS")
    dev.add_argument("--web", default="127.0.0.1:8025", metavar="ADDR", help="default: %(default)s")
    dev.add_argument("--relay", metavar="ADDR", help="also forward mail to this server")
    dev.add_argument(
        "--answer",
        action="append",
        default=[],
        metavar="RULE",
        help="make trouble for recipients: 'busy@*=451', 'gone@*=550' or 'slow@*=5s'",
    )


def _add_mailboxes(parser: argparse.ArgumentParser) -> None:
    for label in LABELS:
        parser.add_argument(
            f"--{label}",
            action="extend",
            nargs="+",
            default=[],
            metavar="PATH",
            help=f"mail that is {label}",
        )


def _add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--user", metavar="ADDRESS", help="this user's lessons")
    parser.add_argument("--since", metavar="TIME", help="an age such as 12h or 2d, or a date")
    parser.add_argument(
        "--id", action="extend", nargs="+", type=_positive, metavar="ID", help="these lessons"
    )


def _add_teaching(commands: _Commands) -> None:
    train = commands.add("train", "teaching.train", "learn ham and spam", paths=True)
    _add_mailboxes(train)
    train.add_argument(
        "--index", type=Path, metavar="FILE", help="`ham PATH` and `spam PATH` lines"
    )
    train.add_argument("--force", action="store_true", help="learn even if the two look swapped")
    train.add_argument("--user", metavar="ADDRESS", help="as this user's reports, within limits")

    lessons = commands.add("lessons", "lessons.lessons", "list who taught what", json=True)
    _add_selection(lessons)
    waiting = lessons.add_mutually_exclusive_group()
    waiting.add_argument("--waiting", action="store_true", help="only reports that wait")
    waiting.add_argument("--approve", action="store_true", help="learn those that wait")
    waiting.add_argument("--drop", action="store_true", help="erase those that wait")

    bootstrap = commands.add(
        "bootstrap", "bootstrap.bootstrap", "start a site from its users' Maildirs"
    )
    bootstrap.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a folder with Maildirs in or below it"
    )
    for option, what in (("--junk", "that holds spam"), ("--skip", "to leave out")):
        bootstrap.add_argument(
            option, action="append", default=[], metavar="FOLDER", help=f"a mail folder {what}"
        )
    bootstrap.add_argument("--yes", action="store_true", help="learn without asking")

    forget = commands.add("forget", "teaching.forget", "erase what messages taught", paths=True)
    forget.add_argument("paths", nargs="*", metavar="PATH")
    forget.add_argument("--imports", action="store_true", help="erase all imported counts")
    _add_selection(forget)

    commands.add("rebuild", "teaching.rebuild", "derive the token database afresh")

    terms = commands.add(
        "import", "teaching.import_terms", "take over another filter's word counts"
    )
    terms.add_argument("file", metavar="FILE", help="`bogoutil -d` output, a CSV term table, or -")
    terms.add_argument("--label", choices=LABELS, help="the class of a term table")
    terms.add_argument("--messages", type=_positive, metavar="N", help="how many it stands for")


def _add_scoring(commands: _Commands) -> None:
    score = commands.add("score", "scoring.score", "print verdicts", json=True, paths=True)
    score.add_argument("paths", nargs="+", metavar="PATH")

    explain = commands.add(
        "explain", "scoring.explain", "show what moved a score", json=True, paths=True
    )
    explain.add_argument("path", metavar="PATH")
    explain.add_argument("--top", type=_positive, default=20, metavar="N", help="clues to show")

    evaluate = commands.add(
        "eval", "evaluation.evaluate", "measure accuracy on labelled mail", json=True, paths=True
    )
    evaluate.add_argument("index", nargs="?", type=Path, metavar="INDEX", help="a corpus index")
    _add_mailboxes(evaluate)
    evaluate.add_argument(
        "--scores", type=Path, metavar="FILE", help="write label<TAB>log-odds lines"
    )
    evaluate.add_argument("--report", type=Path, metavar="FILE", help="write a page with charts")
    evaluate.add_argument(
        "--ham-loss",
        type=_percentage,
        default=0.1,
        metavar="PERCENT",
        help="suggest thresholds that lose this much ham (default: %(default)s)",
    )
    for parser in (score, explain, evaluate):
        parser.add_argument("--classifier", choices=CLASSIFIERS, help="in place of the setting")


def _add_history(commands: _Commands) -> None:
    history = commands.add("history", "history.history", "find past mail, newest first", json=True)
    history.add_argument(
        "words", nargs="*", metavar="WORD", help="in an address, subject or verdict; or any id"
    )
    history.add_argument("--since", metavar="TIME", help="an age such as 12h or 2d, or a date")
    history.add_argument("--limit", type=_positive, metavar="N", help="only the newest so many")
    history.add_argument("--teach", choices=LABELS, help="learn the messages with these ids")


def _add_quarantine(commands: _Commands) -> None:
    digest = commands.add("digest", "digest.digest", "send the digests of held mail that are due")
    digest.add_argument("--revoke", metavar="ADDRESS", help="instead, end this recipient's links")
    group = _Commands(commands.add("quarantine", "", "manage held mail"), required=True)
    listing = group.add("list", "quarantine.list_held", "list held mail, newest first", json=True)
    listing.add_argument(
        "words",
        nargs="*",
        metavar="WORD",
        help="in an address, name or subject; or from:, to: or subject:WORD",
    )
    show = group.add("show", "quarantine.show", "print a held message")
    show.add_argument("id", metavar="ID")
    show.add_argument("--raw", action="store_true", help="write its exact bytes")
    release = group.add(
        "release", "quarantine.release_held", "deliver held mail and learn it as ham"
    )
    release.add_argument("ids", nargs="+", metavar="ID")
    release.add_argument(
        "--to", action="append", default=[], metavar="ADDRESS", help="only to this recipient"
    )
    release.add_argument("--no-teach", action="store_true", help="do not learn it")
    release.add_argument("--force", action="store_true", help="even if it may have gone already")
    group.add("delete", "quarantine.delete", "delete held mail").add_argument(
        "ids", nargs="+", metavar="ID"
    )


def _add_state(commands: _Commands) -> None:
    commands.add("status", "state.status", "show the state of training and quarantine", json=True)
    commands.add("check", "state.check", "check the settings")
    commands.add(
        "fetch-model", "semantic.fetch", "download the language model that [semantic] names"
    )
    backup = commands.add("backup", "state.backup", "copy all stored data to a file")
    backup.add_argument("file", type=Path, metavar="FILE")
    restore = commands.add("restore", "state.restore", "load a backup into the configured database")
    restore.add_argument("file", type=Path, metavar="FILE")
    restore.add_argument("--replace", action="store_true", help="erase the present lessons first")
    examples = commands.add(
        "examples", "state.write_examples", "write settings, MTA snippets and unit files"
    )
    examples.add_argument("folder", type=Path, metavar="FOLDER")
