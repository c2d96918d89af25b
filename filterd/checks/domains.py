"""Domain names, and which of them belong together."""

import re
from functools import cache, lru_cache
from typing import Any

_NAME = re.compile(r"(?=.{1,253}\Z)[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")


def is_name(text: str) -> bool:
    """Tell whether a text in lower case can be looked up, and shown, as it is."""
    return bool(_NAME.fullmatch(text))


def is_within(domain: str, parent: str) -> bool:
    return domain == parent or domain.endswith(f".{parent}")


@lru_cache(maxsize=4096)
def organization_of(domain: str) -> str:
    """Return the domain that was registered, such as example.co.uk (RFC 7489, section 3.2)."""
    return _public_suffixes().privatesuffix(domain) or domain


def are_aligned(one: str, other: str, *, strictly: bool = False) -> bool:
    """RFC 7489, section 3.1."""
    if not one or not other:
        return False
    return one == other or (not strictly and organization_of(one) == organization_of(other))


@cache
def _public_suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()
