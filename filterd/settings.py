"""The settings: one typed, frozen object, read once and passed down."""

import difflib
import os
import re
import tomllib
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, field

from filterd.address import Address, Network
from filterd.classify.layout import Classifier
from filterd.errors import SettingsError
from filterd.mail.text import decode

SYSTEM_FILE = Path("/etc/filterd/filterd.toml")
_LOOPBACK = (Network("127.0.0.0/8"), Network("::1"))
_FIXED = (
    *("state_dir", "workers", "database.url", "proxy.listen", "web.listen"),
    *("milter.listen", "milter.mode", "milter.group"),
)

Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[int, Meta(ge=1)]


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class Thresholds(_Section, frozen=True):
    unsure: Share = 0.3
    spam: Share = 0.95
    quarantine: Share | None = None
    reject: Share | None = None

    def __post_init__(self) -> None:
        given = [(k, v) for k, v in msgspec.structs.asdict(self).items() if v is not None]
        for (lower, low), (higher, high) in pairwise(given):
            if low > high:
                raise ValueError(
                    f"{lower} ({low}) is above {higher} ({high});"
                    " keep them in the order unsure, spam, quarantine, reject"
                )


class Proxy(_Section, frozen=True):
    listen: Address = Address("127.0.0.1", 10025)
    relay: Address = Address("127.0.0.1", 10026)
    placement: Literal["before-queue", "after-queue"] | None = None
    clients: tuple[Network, ...] = _LOOPBACK
    xforward_clients: tuple[Network, ...] = _LOOPBACK
    client_timeout: Annotated[float, Meta(gt=0)] = 300
    # Under the 100 seconds after which Postfix gives up on a before-queue filter.
    relay_timeout: Annotated[float, Meta(gt=0)] = 90

    def __post_init__(self) -> None:
        if self.listen == self.relay:
            raise ValueError("relay is the same as listen, so mail would loop; name the next hop")


class Milter(_Section, frozen=True):
    listen: Address
    mode: str = "0660"
    group: str | None = None
    hold_queue: bool = False
    score_authenticated: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch("0?[0-7]{3}", self.mode):
            raise ValueError(f'mode {self.mode!r} is not an octal file mode such as "0660"')


class Web(_Section, frozen=True):
    listen: Address = Address("127.0.0.1", 8025)
    hosts: tuple[str, ...] = ()


class Database(_Section, frozen=True):
    url: str | None = None

    def __post_init__(self) -> None:
        if self.url is not None and not self.url.startswith(("postgresql://", "postgres://")):
            raise ValueError("url must start with postgresql://; leave it out to use SQLite")


class Quarantine(_Section, frozen=True):
    relay: Address | None = None
    keep_days: Annotated[float, Meta(gt=0)] = 30
    max_megabytes: Positive = 10_000

    @property
    def capacity(self) -> int:
        return self.max_megabytes * 10**6


class Lessons(_Section, frozen=True):
    keep: Positive = 50_000
    reports: Path | None = None


class Block(_Section, frozen=True):
    clients: tuple[Network, ...] = ()
    senders: tuple[str, ...] = ()
    recipients: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for entry in (*self.senders, *self.recipients):
            if not re.fullmatch(r"\s*([^\s<>@*,]*@)?[^\s<>@*,]*\s*", entry) or not entry.strip(
                "@. "
            ):
                raise ValueError(
                    f"{entry!r} is none of user@example.org, example.org, .example.org and user@"
                )


class Allow(Block, frozen=True):
    from_domains: tuple[str, ...] = ()
    authserv_ids: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.from_domains and not self.authserv_ids:
            raise ValueError(
                "from_domains needs authserv_ids, the names of the servers"
                " whose Authentication-Results you trust"
            )


def user_folder() -> Path:
    from platformdirs import user_data_path

    return user_data_path("filterd")


def _default_state_dir() -> Path:
    given = os.environ.get("STATE_DIRECTORY")
    return Path(given.split(":")[0]) if given else user_folder()


class Settings(_Section, frozen=True):
    state_dir: Path = field(default_factory=_default_state_dir)
    workers: Annotated[int, Meta(ge=1, le=256)] = field(default_factory=lambda: os.cpu_count() or 1)
    classifier: Classifier = "ensemble"
    thresholds: Thresholds = Thresholds()
    proxy: Proxy | None = None
    milter: Milter | None = None
    web: Web | None = None
    database: Database = Database()
    quarantine: Quarantine = Quarantine()
    lessons: Lessons = Lessons()
    allow: Allow = Allow()
    block: Block = Block()

    @property
    def active_proxy(self) -> Proxy | None:
        """The proxy runs unless only the milter is given."""
        return self.proxy or (None if self.milter else Proxy())

    @property
    def release_relay(self) -> Address:
        return self.quarantine.relay or (self.proxy or Proxy()).relay

    def __post_init__(self) -> None:
        proxy = self.active_proxy
        if self.thresholds.reject is not None and proxy and proxy.placement != "before-queue":
            raise ValueError(
                'thresholds.reject needs proxy.placement = "before-queue": after the queue,'
                " a rejection would bounce to a forged sender"
            )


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
            return path.absolute().parent / os.path.expanduser(value)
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


def reloaded(old: Settings, new: Settings) -> tuple[Settings, list[str]]:
    """Return what a running daemon can take on of `new`, and the keys that need a restart."""
    fixed = [key for key in _FIXED if _value(old, key) != _value(new, key)]
    # Listeners stay open as they are, so their sections must stay too.
    kept = {name: getattr(old, name) for name in ("state_dir", "workers", "database")}
    if bool(old.active_proxy) != bool(new.active_proxy) or bool(old.milter) != bool(new.milter):
        kept |= {"proxy": old.proxy, "milter": old.milter}
    try:
        merged: dict[str, Any] = msgspec.structs.asdict(new) | kept | {"web": new.web or old.web}
        return Settings(**merged), fixed
    except ValueError as error:
        raise SettingsError(str(error)) from None


def _value(settings: Settings, key: str) -> object:
    name, _, inner = key.partition(".")
    section = settings.active_proxy if name == "proxy" else getattr(settings, name)
    return getattr(section, inner, None) if inner else section


def _fit_default_thresholds(given: Any) -> None:
    """A threshold that was left out gives way to a lower one above it."""
    if isinstance(given, dict):
        order = Thresholds.__struct_fields__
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
            if isinstance(kind, type) and issubclass(kind, _Section):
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
        misplaced = [known for known in keys() if known.rpartition(".")[2] == named[2]]
        close = difflib.get_close_matches(key, misplaced or keys(), 1, 0 if misplaced else 0.6)
        return f"{key}: unknown setting" + (f"; did you mean {close[0]}?" if close else "")
    if cause.startswith("Invalid enum value"):
        kind = keys()[key]
        choices = get_args(get_args(kind)[0]) or get_args(kind)
        cause = f"{cause.removeprefix('Invalid enum value ')} is none of {', '.join(choices)}"
    return f"{key}: {cause[0].lower()}{cause[1:]}" if key else cause
