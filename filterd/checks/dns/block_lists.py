"""DNS block lists of addresses and of domains (RFC 5782)."""

import asyncio
from collections.abc import Iterable, Sequence

from filterd.address import parse_ip
from filterd.checks.addresses import domain_name
from filterd.checks.dns.resolver import Lookups
from filterd.checks.domains import is_name, organization_of
from filterd.checks.findings import Listing

MOST_NAMES = 20  # of one message, in each list of domains
# The entry that every list must have, and the one that it must not (section 5).
_ADDRESS_TESTS = "2.0.0.127", "1.0.0.127"
_DOMAIN_TESTS = "test", "invalid"


async def client_listings(lookups: Lookups, zones: Sequence[str], client: str) -> list[Listing]:
    ip = parse_ip(client)
    if not ip or client in ("127.0.0.1", "::1"):
        return []
    key = ip.reverse_pointer.rsplit(".", 2)[0]
    return await _in_all(lookups, zones, _ADDRESS_TESTS, {key: Listing("client", client, "")})


async def domain_listings(
    lookups: Lookups, zones: Sequence[str], senders: Iterable[str], links: Iterable[str]
) -> list[Listing]:
    """Some lists hold host names, and some only registered domains, which are asked for first."""
    hosts = [Listing("sender", domain, "") for domain in senders]
    hosts += [Listing("link", domain_name(host), "") for host in links]
    hosts = [x for x in hosts if is_name(x.name) and "." in x.name and not parse_ip(x.name)]
    wanted: dict[str, Listing] = {}
    for listing in (*(x._replace(name=organization_of(x.name)) for x in hosts), *hosts):
        if len(wanted) < MOST_NAMES:
            wanted.setdefault(listing.name, listing)
    return await _in_all(lookups, zones, _DOMAIN_TESTS, wanted) if wanted else []


async def _in_all(
    lookups: Lookups, zones: Sequence[str], tests: tuple[str, str], wanted: dict[str, Listing]
) -> list[Listing]:
    found = await asyncio.gather(*(_in_one(lookups, zone, tests, wanted) for zone in zones))
    return [listing for listings in found for listing in listings]


async def _in_one(
    lookups: Lookups, zone: str, tests: tuple[str, str], wanted: dict[str, Listing]
) -> list[Listing]:
    asked = await lookups.get_all([(f"{key}.{zone}", "A") for key in (*tests, *wanted)])
    present, absent, *answers = asked
    errors = [code for codes in asked for code in codes or () if _is_error(code)]
    if errors:
        cause = f"it answers with the error code {errors[0]}"
    elif absent is None:
        cause = "it does not answer"
    elif absent:
        cause = "it lists the test entry that no list may have"
    else:
        if present == ():
            fix = "check its name, and that its terms allow your resolver"
            lookups.warn("dns-list-lacks-test-entry", zone, list=zone, fix=fix)
        pairs = zip(wanted.values(), answers, strict=True)
        return [listing._replace(zone=zone) for listing, codes in pairs if codes]
    lookups.warn("dns-list-ignored", zone, list=zone, cause=cause)
    return []


def _is_error(code: str) -> bool:
    """Lists refuse a resolver with these, and a parked domain answers with a real address."""
    return (
        not code.startswith("127.")
        or code.startswith("127.255.")
        or code.endswith(".255")
        or code == "127.0.0.1"
    )
