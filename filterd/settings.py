"""The settings: one typed, frozen object, read once and passed down."""

import os
import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, field

from filterd.address import Address, Network, parse_ip
from filterd.classify.layout import Classifier

_LOOPBACK = (Network("127.0.0.0/8"), Network("::1"))

Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[int, Meta(ge=1)]


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


def _check_domains(entries: tuple[str, ...], *, may_start_with: str = "") -> None:
    for entry in entries:
        name = entry.strip().lstrip(may_start_with).removesuffix(".")
        if not re.fullmatch(r"[\w-]{1,63}(?:\.[\w-]{1,63})*", name):
            raise ValueError(f"{entry!r} is not a domain name such as example.org")


def _check_addresses(entries: tuple[str, ...]) -> None:
    for entry in entries:
        if not re.fullmatch(r"\s*([^\s<>@*,]*@)?[^\s<>@*,]*\s*", entry) or not entry.strip("@. "):
            raise ValueError(
                f"{entry!r} is none of user@example.org, example.org, .example.org and user@"
            )


def _check_subject_tag(tag: str | bool | None) -> None:
    if tag is True:
        raise ValueError('subject_tag is a text such as "[SPAM]", or false')
    if tag and not (tag.isprintable() and tag.strip() and len(tag) <= 40 and "=?" not in tag):
        raise ValueError(f'subject_tag {tag!r} is not up to 40 plain characters, such as "[SPAM]"')


class Site(_Section, frozen=True):
    domains: tuple[str, ...] = ()
    clients: tuple[Network, ...] = ()
    relays: tuple[Network, ...] = ()

    def __post_init__(self) -> None:
        _check_domains(self.domains)


class Dns(_Section, frozen=True):
    resolver: str = "system"
    client_lists: tuple[str, ...] = ()
    domain_lists: tuple[str, ...] = ()

    @property
    def address(self) -> Address | None:
        """The resolver, or None for the system's."""
        if self.resolver == "system":
            return None
        if ip := parse_ip(self.resolver):
            return Address(str(ip), 53)
        with suppress(ValueError):
            if parse_ip((given := Address.parse(self.resolver)).host) and given.port:
                return given
        raise ValueError(
            f'resolver {self.resolver!r} is neither "system" nor an IP address'
            ' with or without a port, such as "127.0.0.1:53"'
        )

    def __post_init__(self) -> None:
        _ = self.address
        _check_domains((*self.client_lists, *self.domain_lists))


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


class OwnThresholds(_Section, frozen=True):
    """Those of some recipients. One that is left out is the site's, and false turns one off."""

    unsure: Share | bool | None = None
    spam: Share | bool | None = None
    quarantine: Share | bool | None = None
    reject: Share | bool | None = None

    def over(self, site: Thresholds) -> Thresholds:
        """Fill in the site's thresholds, moved as far as is needed to keep the order."""
        own = msgspec.structs.astuple(self)
        merged: list[float | None] = []
        for place, inherited in enumerate(msgspec.structs.astuple(site)):
            if own[place] is None and inherited is not None:
                below = [v for v in own[:place] if isinstance(v, float)]
                above = [v for v in own[place + 1 :] if isinstance(v, float)]
                merged.append(min([max([inherited, *below]), *above]))
            else:
                merged.append(None if own[place] is False else own[place])
        unsure, spam, quarantine, reject = merged
        if spam is None:  # no score reaches 1, and only spam is held or refused
            spam, quarantine, reject = 1.0, self.quarantine or None, self.reject or None
        return Thresholds(spam if unsure is None else unsure, spam, quarantine, reject)

    def __post_init__(self) -> None:
        if any(value is True for value in msgspec.structs.astuple(self)):
            raise ValueError("a threshold is a number from 0 to 1, or false")
        if self.spam is False and (self.quarantine or self.reject):
            raise ValueError("spam is off, so nothing would be held or refused")
        self.over(Thresholds())


class Recipients(_Section, frozen=True):
    match: Annotated[tuple[str, ...], Meta(min_length=1)]
    subject_tag: str | bool | None = None  # None is the site's
    thresholds: OwnThresholds = OwnThresholds()

    def __post_init__(self) -> None:
        _check_addresses(self.match)
        _check_subject_tag(self.subject_tag)


class Proxy(_Section, frozen=True):
    listen: Address = Address("127.0.0.1", 10025)
    relay: Address = Address("127.0.0.1", 10026)
    submission_relay: Address | None = None
    placement: Literal["before-queue", "after-queue"] | None = None
    clients: tuple[Network, ...] = _LOOPBACK
    xforward_clients: tuple[Network, ...] = _LOOPBACK
    client_timeout: Annotated[float, Meta(gt=0)] = 300
    # Under the 100 seconds after which Postfix gives up on a before-queue filter.
    relay_timeout: Annotated[float, Meta(gt=0)] = 90

    def __post_init__(self) -> None:
        if self.listen == self.relay:
            raise ValueError("relay is the same as listen, so mail would loop; name the next hop")
        if self.listen == self.submission_relay:
            raise ValueError("submission_relay is the same as listen, so mail would loop")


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


class Digest(_Section, frozen=True):
    sender: str
    url: str  # by which recipients reach `listen`
    listen: Address = Address("127.0.0.1", 8026)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(\.[\w-]+)*", self.sender, re.ASCII):
            raise ValueError(
                f"sender {self.sender!r} is not an address such as postmaster@example.org"
            )
        with suppress(ValueError):
            is_plain = re.fullmatch(r"https?://[\w.:/~%\[\]-]+", self.url, re.ASCII)
            if is_plain and (parts := urlsplit(self.url)).hostname and parts.port != 0:
                return
        raise ValueError(f"url {self.url!r} is not a web address such as https://mail.example.org")


class Spamd(_Section, frozen=True):
    listen: Address = Address("127.0.0.1", 783)
    clients: tuple[Network, ...] = _LOOPBACK
    tell: bool = False


class Semantic(_Section, frozen=True):
    model: str = "Xenova/all-MiniLM-L6-v2"  # a name on Hugging Face, or a folder

    def __post_init__(self) -> None:
        if not re.fullmatch(r"/[^\0]*|\w[\w.-]*(/\w[\w.-]*)?", self.model, re.ASCII):
            raise ValueError(f"model {self.model!r} is neither owner/name nor an absolute path")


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


class History(_Section, frozen=True):
    keep_days: Annotated[float, Meta(ge=0)] = 30


class Lessons(_Section, frozen=True):
    keep: Positive = 50_000
    reports: Path | None = None


class EnvelopeLists(_Section, frozen=True):
    clients: tuple[Network, ...] = ()
    senders: tuple[str, ...] = ()
    recipients: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_addresses((*self.senders, *self.recipients))


class Block(EnvelopeLists, frozen=True):
    from_domains: tuple[str, ...] = ()
    attachments: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_domains(self.from_domains, may_start_with=".@")
        for entry in self.attachments:
            if not re.fullmatch(r"\.?[\w+~-]{1,30}", entry, re.ASCII):
                raise ValueError(f'{entry!r} is not the last extension of a file, such as "exe"')


class Allow(EnvelopeLists, frozen=True):
    from_domains: tuple[str, ...] = ()
    authserv_ids: tuple[str, ...] = ()


def _default_state_dir() -> Path:
    if given := os.environ.get("STATE_DIRECTORY"):
        return Path(given.split(":")[0])
    from platformdirs import user_data_path

    with suppress(RuntimeError):
        if (own := user_data_path("filterd")).is_absolute():
            return own
    return Path("/var/lib/filterd")  # the user has no home


class Settings(_Section, frozen=True):
    state_dir: Path = field(default_factory=_default_state_dir)
    workers: Annotated[int, Meta(ge=1, le=256)] = field(default_factory=lambda: os.cpu_count() or 1)
    classifier: Classifier = "ensemble"
    semantic: Semantic | None = None
    subject_tag: str | bool = ""
    thresholds: Thresholds = Thresholds()
    recipients: tuple[Recipients, ...] = ()
    site: Site = Site()
    dns: Dns | None = None
    proxy: Proxy | None = None
    milter: Milter | None = None
    spamd: Spamd | None = None
    web: Web | None = None
    digest: Digest | None = None
    database: Database = Database()
    quarantine: Quarantine = Quarantine()
    history: History = History()
    lessons: Lessons = Lessons()
    allow: Allow = Allow()
    block: Block = Block()

    @property
    def active_proxy(self) -> Proxy | None:
        """The proxy runs unless only the milter or spamd is given."""
        return self.proxy or (None if self.milter or self.spamd else Proxy())

    @property
    def checks_senders(self) -> bool:
        """Whether anything can show that mail is, or is not, from whom it says."""
        return bool(self.dns or self.allow.authserv_ids or self.site.domains)

    @property
    def all_thresholds(self) -> list[Thresholds]:
        """The site's, and those of each entry of `recipients`."""
        return [self.thresholds, *(r.thresholds.over(self.thresholds) for r in self.recipients)]

    @property
    def subject_tags(self) -> frozenset[str]:
        given = self.subject_tag, *(entry.subject_tag for entry in self.recipients)
        return frozenset(tag for tag in given if tag and isinstance(tag, str))

    @property
    def release_relay(self) -> Address:
        return self.quarantine.relay or (self.proxy or Proxy()).relay

    def __post_init__(self) -> None:
        if self.allow.from_domains and not self.allow.authserv_ids and not self.dns:
            raise ValueError(
                "allow.from_domains needs authserv_ids, the names of the servers"
                " whose Authentication-Results you trust, or else [dns]"
            )
        _check_subject_tag(self.subject_tag)
        if self.semantic and self.classifier != "ensemble":
            raise ValueError('[semantic] needs classifier = "ensemble"')
        if self.digest and not self.site.domains:
            raise ValueError("[digest] needs site.domains, since digests go only to those domains")
        if self.digest and self.web and self.digest.listen == self.web.listen:
            raise ValueError("digest.listen is the same as web.listen; give each its own address")
        proxy = self.active_proxy
        rejects = any(thresholds.reject is not None for thresholds in self.all_thresholds)
        if rejects and proxy and proxy.placement != "before-queue":
            raise ValueError(
                'thresholds.reject needs proxy.placement = "before-queue": after the queue,'
                " a rejection would bounce to a forged sender"
            )
