"""Finding, reading and reloading the settings file, with errors that name the key."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Any, get_args

import msgspec

from filterd.address import Address, Network
from filterd.errors import SettingsError
from filterd.mail.text import decode
from filterd.settings import Settings, Thresholds

SYSTEM_FILE = Path("/etc/filterd/filterd.toml")
_FIXED = (
    *("state_dir", "workers", "database.url", "proxy.listen", "web.listen"),
    *("milter.listen", "milter.mode", "milter.group", "spamd.listen", "digest.listen"),
)
_TYPE_NAMES = {
    "str": "a text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list in square brackets",
    "object": "a section",
}


def find_file(given: Path | None, *, system: bool = True) -> Path | None:
    named = given or os.environ.get("FILTERD_CONFIG")
    if named:
        return Path(named)
    try:
        return SYSTEM_FILE if system and SYSTEM_FILE.exists() else None
    except PermissionError:
        return SYSTEM_FILE


def load(path: Path | None) -> Settings:
    """Read a settings file, or give the defaults. Paths in it are relative to its folder."""
    if path is None:
        return Settings()

    def read_value(kind: type, value: object) -> object:
        if not isinstance(value, str) or not value.strip() or "\0" in value:
            raise TypeError("expected a text in quotes")
        if kind is Path:
            name = os.fsdecode(value.encode())  # UTF-8 on disk, even in an ASCII locale
            return path.absolute().parent / os.path.expanduser(name)
        return Address.parse(value) if kind is Address else Network(value)

    try:
        document = tomllib.loads(decode(path.read_bytes()))
        _fit_default_thresholds(document.get("thresholds"))
        return msgspec.convert(document, Settings, dec_hook=read_value)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path}: not valid TOML: {error}") from None
    except msgspec.ValidationError as error:
        raise SettingsError(f"{path}: {_explained(str(error))}") from None


def check_state_dir(settings: Settings) -> None:
    """Refuse a state directory that this user can neither enter nor create, if it is needed."""
    if settings.database.url:
        return
    folder = settings.state_dir.absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not os.access(nearest, os.X_OK | (0 if nearest == folder else os.W_OK), effective_ids=True):
        raise SettingsError(
            f"state_dir: this user cannot {'enter' if nearest == folder else 'create'} {folder};"
            " run as its owner, or name another folder in the settings or in $STATE_DIRECTORY"
        )


def reloaded(old: Settings, new: Settings) -> tuple[Settings, list[str]]:
    """Return what a running daemon can take on of `new`, and the keys that need a restart."""
    fixed = [key for key in _FIXED if _value(old, key) != _value(new, key)]
    # Listeners stay open as they are, so their sections must stay too.
    kept = {name: getattr(old, name) for name in ("state_dir", "workers", "database")}
    running = [(bool(x.active_proxy), bool(x.milter), bool(x.spamd)) for x in (old, new)]
    if running[0] != running[1]:
        kept |= {"proxy": old.active_proxy and (new.active_proxy or old.active_proxy)}
        kept |= {"milter": old.milter and (new.milter or old.milter)}
    kept |= {name: getattr(new, name) or getattr(old, name) for name in ("web", "digest")}
    kept["spamd"] = old.spamd and (new.spamd or msgspec.structs.replace(old.spamd, tell=False))
    try:
        merged: dict[str, Any] = msgspec.structs.asdict(new) | kept
        return Settings(**merged), fixed
    except ValueError as error:
        raise SettingsError(str(error)) from None


def _value(settings: Settings, key: str) -> object:
    name, _, inner = key.partition(".")
    section = settings.active_proxy if name == "proxy" else getattr(settings, name)
    return getattr(section, inner, None) if inner else section


def _fit_default_thresholds(given: Any) -> None:
    """Lower the default of `spam` or `unsure` if a later threshold was set below it."""
    if isinstance(given, dict):
        order = Thresholds.__struct_fields__
        for name in ("quarantine", "reject"):
            if given.get(name) is False:
                del given[name]
        for name in ("spam", "unsure"):
            above = [given.get(key) for key in order[order.index(name) + 1 :]]
            shares = [v for v in above if isinstance(v, int | float) and 0 <= v <= 1]
            given.setdefault(name, min([getattr(Thresholds(), name), *shares]))


def keys(section: type[msgspec.Struct] = Settings, prefix: str = "") -> dict[str, Any]:
    """Return the type of every setting and section, by its dotted name."""
    found = {}
    for item in msgspec.structs.fields(section):
        found[prefix + item.name] = item.type
        for kind in (item.type, *get_args(item.type)):
            is_section = isinstance(kind, type) and issubclass(kind, msgspec.Struct)
            if is_section and not prefix:  # `recipients.thresholds` counts as one setting
                found |= keys(kind, f"{item.name}.")
    return found


def _explained(message: str) -> str:
    cause, _, place = message.partition(" - at `$.")
    key = place.rstrip("`")
    if named := re.fullmatch(
        r"Object (contains unknown|missing required) field `(.*)`", cause, re.S
    ):
        key = f"{key}.{named[2]}".lstrip(".")
        if named[1] == "missing required":
            return f"{key}: this setting is required"
        names = [*keys(), *keys(Thresholds, "recipients.thresholds.")]
        misplaced = [known for known in names if known.rpartition(".")[2] == named[2]]
        close = difflib.get_close_matches(key, misplaced or names, 1, 0 if misplaced else 0.6)
        return f"{key}: unknown setting" + (f"; did you mean {close[0]}?" if close else "")
    if cause.startswith("Invalid enum value"):
        kind = keys()[key]
        choices = get_args(get_args(kind)[0]) or get_args(kind)
        cause = f"{cause.removeprefix('Invalid enum value ')} is none of {', '.join(choices)}"
    elif mistyped := re.fullmatch(r"Expected `(\w+)[^`]*`, got `(\w+)`", cause):
        wanted, given = (_TYPE_NAMES.get(name, name) for name in mistyped.groups())
        cause = f"expected {wanted}, not {given}"
    return f"{key}: {cause[0].lower()}{cause[1:]}" if key else cause
