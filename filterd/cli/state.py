"""`status`, `check`, and moving data in and out."""

import grp
import importlib.util
import os
import shutil
from pathlib import Path

import msgspec

from filterd.classify.tokens import IS_COMPILED
from filterd.cli.context import Context, say, say_json
from filterd.errors import (
    UNCOMPILED,
    InputError,
    MissingExtraError,
    NoSuchGroupError,
    SettingsError,
)
from filterd.semantic import model_files
from filterd.settings import Milter
from filterd.status import read_status
from filterd.store.backup import restore_backup, write_backup
from filterd.store.store import engine_for


def version(_: Context) -> None:
    from importlib import metadata

    say(f"filterd {metadata.version('filterd')}")


def status(context: Context) -> None:
    settings = context.settings
    found = read_status(context.store, context.learning.table, settings.classifier)
    if context.arguments.json:
        say_json(found.as_json() | {"classifier": settings.classifier, "compiled": IS_COMPILED})
        return
    thresholds = msgspec.structs.asdict(settings.thresholds).items()
    lines = {
        "Settings": context.settings_file or "the defaults",
        "Database": context.store.database.engine.name,
        "Classifier": settings.classifier,
        "Thresholds": ", ".join(f"{k} {'off' if v is None else v}" for k, v in thresholds),
        "Lessons": found.lessons,
        "Waiting": f"{found.who_waits}; see `filterd lessons --waiting`"
        if found.waiting
        else "no reports",
        "Imported": found.imported if any(found.imported) else "nothing",
        "Quarantine": f"{found.held} messages, {found.held_bytes / 1e6:.1f} MB",
    }
    for name, value in lines.items():
        say(f"{name + ':':12}{value}")
    say(found.training)
    if not IS_COMPILED:
        say(f"{UNCOMPILED}.")


def check(context: Context) -> None:
    """Reading the settings has checked their form. This checks them against the host."""
    settings = context.settings
    engine_for(settings)
    nearest = next(
        p for p in (settings.state_dir, *settings.state_dir.parents) if os.path.exists(p)
    )
    if not nearest.is_dir():
        raise SettingsError(f"state_dir: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise SettingsError(f"state_dir: cannot write to {nearest}; run as its owner or as root")
    if settings.milter:
        _check_milter(settings.milter)
    if settings.semantic:
        from filterd.semantic.encoder import Encoder

        Encoder(model_files.find(settings.semantic.model, settings.state_dir))
    if (reports := settings.lessons.reports) and not reports.is_dir():
        raise SettingsError(f"lessons.reports: {reports} is not a folder; create it")
    say(f"{context.settings_file or 'No settings file, so the defaults'}: OK")


def backup(context: Context) -> None:
    path = context.arguments.file
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist")
    write_backup(context.store.database, path)
    say(f"Wrote {path}. It holds private mail.")


def restore(context: Context) -> None:
    kept = restore_backup(
        context.arguments.file, context.store.database, replace=context.arguments.replace
    )
    context.learning.table.latest()
    found = read_status(context.store, context.learning.table, context.settings.classifier)
    say(f"Restored {found.lessons} and {found.held - kept} quarantined messages.")
    if kept:
        say(f"Kept the {kept} messages that were in quarantine already.")


def write_examples(context: Context) -> None:
    from importlib import metadata

    shipped = Path(str(metadata.distribution("filterd").locate_file("filterd/examples")))
    folder = context.arguments.folder
    files = {f: folder / f.relative_to(shipped) for f in sorted(shipped.rglob("*")) if f.is_file()}
    for source, target in files.items():
        if target.exists() and target.read_bytes() != source.read_bytes():
            context.problem(f"{target} differs, so it was left as it is")
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            say(str(shutil.copy(source, target)))


def _check_milter(milter: Milter) -> None:
    if not importlib.util.find_spec("milter"):
        raise MissingExtraError("[milter]", "milter")
    if milter.group and milter.group not in {group.gr_name for group in grp.getgrall()}:
        raise NoSuchGroupError(milter.group)
    if milter.listen.path and not (folder := Path(milter.listen.path).parent).is_dir():
        raise SettingsError(f"milter.listen: the folder {folder} does not exist; create it")
