"""`bootstrap`: a site's first lessons, from how its users have sorted their mail."""

import re
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from filterd.classify.layout import LABELS, Label
from filterd.cli.context import Context, complain, progress, say
from filterd.cli.teaching import teach_mailboxes
from filterd.errors import InputError
from filterd.learning.actions import is_suspect
from filterd.learning.lesson import Lesson
from filterd.mail.folders import Role, role_of
from filterd.mail.header import read_message_header
from filterd.mail.mailbox import Reader
from filterd.mail.maildirs import File, Folder, files_of, find_folders
from filterd.mail.scan import Data

_SPECIAL_USES: dict[str, Role] = {
    "junk": "junk",
    "trash": "trash",
    "sent": "written",
    "drafts": "written",
}
_RULES: dict[Role, str] = {
    "inbox": "read, answered or flagged",
    "kept": "read, answered or flagged",
    "junk": "Junk, less what filterd put there",
    "trash": "thrown away or skipped",
    "written": "the user's own writing",
}


class _Choice(NamedTuple):
    label: Label
    folder: Folder
    file: File


def bootstrap(context: Context) -> None:
    roles = _folders(context)
    users: defaultdict[str, list[Folder]] = defaultdict(list)
    for folder in roles:
        users[folder.user].append(folder)
    # More would only push other users' lessons out again.
    share = max(1, context.settings.lessons.keep // (len(LABELS) * len(users)))
    chosen: list[_Choice] = []
    say(f"{'ham':>7} {'spam':>7} {'left':>7}  user and folder")
    for user, folders in users.items():
        files = {folder: list(files_of(folder, context.problem)) for folder in folders}
        choices = list(_choose(context, files, roles, share))
        counts = Counter((choice.folder, choice.label) for choice in choices)
        for folder in folders:
            ham, spam = counts[folder, "ham"], counts[folder, "spam"]
            left, rule = len(files[folder]) - ham - spam, _RULES[roles[folder]]
            say(f"{ham:7} {spam:7} {left:7}  {user}  {folder.name}  ({rule})")
        chosen += choices
    totals = Counter(choice.label for choice in chosen)
    say(
        f"To learn: {totals['ham']} ham and {totals['spam']} spam,"
        f" at most the newest {share} of each from a user."
    )
    if chosen and (context.arguments.yes or _is_confirmed()):
        # Spam comes last, so that it stands if one user kept a message and another junked it.
        chosen.sort(key=lambda choice: (choice.label == "spam", choice.file.arrived))
        teach_mailboxes(context, progress(_lessons(context, chosen), "reading"))


def _folders(context: Context) -> dict[Folder, Role]:
    arguments, found = context.arguments, []
    for path in arguments.paths:
        path.stat()  # to name a missing one
        if not (below := list(find_folders(path, context.problem))):
            raise InputError(f"{path}: no Maildir here or below; for other mailboxes, use `train`")
        found += below
    given: dict[str, Role] = dict.fromkeys(map(_key, arguments.junk), "junk")
    given.update(dict.fromkeys(map(_key, arguments.skip), "trash"))
    if unknown := given.keys() - {_key(folder.name) for folder in found}:
        raise InputError(f"no user has a folder named {min(unknown)}")
    named = _special_folders() | given
    return {folder: _role(folder.name, named) for folder in found}


def _key(name: str) -> str:
    return name.casefold().replace("/", ".").lstrip(".").removeprefix("inbox.")


def _role(name: str, named: dict[str, Role]) -> Role:
    key = _key(name)
    if key in named:
        return named[key]
    above = [role for parent, role in named.items() if key.startswith(f"{parent}.")]
    return ("written" if above[0] == "written" else "trash") if above else role_of(name)


def _special_folders() -> dict[str, Role]:
    """Ask Dovecot, if it is on this host, which folders have a special use."""
    if not (program := shutil.which("doveconf")):
        return {}
    done = subprocess.run([program, "-n"], capture_output=True, check=False)
    if done.returncode:
        complain("`doveconf -n` failed, so Junk and Trash are known only by their names")
    blocks = re.findall(r'mailbox "?([^"\n]+?)"? \{([^}]*)', done.stdout.decode(errors="replace"))
    return {
        _key(name): role
        for name, block in blocks
        for use, role in _SPECIAL_USES.items()
        if re.search(rf"special_use = .*\\{use}\b", block, re.IGNORECASE)
    }


def _choose(
    context: Context, files: dict[Folder, list[File]], roles: dict[Folder, Role], share: int
) -> Iterator[_Choice]:
    """Go through one user's mail, newest first."""
    candidates = [
        _Choice(label, folder, file)
        for folder in files
        for file in files[folder]
        if (label := _label(roles[folder], file.flags))
    ]
    taken: Counter[Label] = Counter()
    for choice in sorted(candidates, key=lambda choice: choice.file.arrived, reverse=True):
        if taken[choice.label] < share and any(
            _was_sorted_by_user(choice, data) for data in _read(context, choice)
        ):
            taken[choice.label] += 1
            yield choice


def _label(role: Role, flags: str) -> Label | None:
    if role == "junk":
        return "spam"
    # Unread mail may be spam that nobody has seen yet, even where a rule has filed it.
    is_kept = role in ("inbox", "kept") and not set(flags) & set("DT")
    return "ham" if is_kept and set(flags) & set("FRS") else None


def _was_sorted_by_user(choice: _Choice, data: Data) -> bool:
    if choice.label == "spam":
        return not read_message_header(data).first("x-spam-indicator-verdict").startswith("spam")
    return bool(set(choice.file.flags) & set("FR")) or not is_suspect(data, is_read=True)


def _read(context: Context, choice: _Choice) -> Iterator[Data]:
    reader = Reader(context.problem, complain, needs_header=True)
    return (message.data for message in reader.read_file(choice.file.path, may_be_mbox=False))


def _is_confirmed() -> bool:
    if sys.stdin.isatty():
        print("Learn them? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return True
    say("Nothing was learned. Correct a folder with --skip or --junk, and add --yes to learn.")
    return False


def _lessons(context: Context, chosen: list[_Choice]) -> Iterator[Lesson]:
    for choice in chosen:
        for data in _read(context, choice):
            user = choice.folder.user
            yield Lesson.of(choice.label, data, choice.file.path, user=user, way="bootstrap")
