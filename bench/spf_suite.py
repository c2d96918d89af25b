"""The OpenSPF test suite through filterd's resolver: python -m bench.spf_suite rfc7208-tests.yml

Each scenario's zone is served over UDP, in a network namespace with loopback only. Results are
compared. Explanations are not, since filterd never fetches them.
"""

import asyncio
import sys
from pathlib import Path

import dns.name
import dns.rcode
import dns.rdata
import dns.rdataclass
import dns.rdatatype
import yaml

from bench import peers
from filterd.checks.dns.verifier import Verifier
from filterd.mail.envelope import Envelope
from filterd.settings import Dns
from tests.support.dns import ScriptedDns


def record_of(kind, value):
    def name(text):
        return dns.name.Name([*filter(None, text.encode().split(b".")), b""])

    if kind == "TXT":
        values = [[x.encode() for x in ([value] if isinstance(value, str) else value)] or [b""]]
    elif kind == "MX":
        values = [value[0], name(value[1])]
    else:
        values = [name(value) if kind == "PTR" else value]
    number = dns.rdatatype.from_text(kind)
    return dns.rdata.get_rdata_class(dns.rdataclass.IN, number)(dns.rdataclass.IN, number, *values)


def answers_from(zonedata):
    """The suite's rules: SPF records stand in for absent TXT, and TIMEOUT covers what is left."""
    zone = {name.lower().rstrip("."): entries for name, entries in zonedata.items()}

    def answer(name, kind, aliases=()):
        if name not in zone:
            return dns.rcode.NXDOMAIN
        pairs = [pair for entry in zone[name] if entry != "TIMEOUT" for pair in entry.items()]
        if target := dict(pairs).get("CNAME"):
            target = target.lower().rstrip(".")
            is_loop = target in aliases
            return dns.rcode.SERVFAIL if is_loop else answer(target, kind, (*aliases, target))
        stored = "SPF" if kind == "TXT" and "TXT" not in dict(pairs) else kind
        values = [value for type_, value in pairs if type_ == stored and value != "NONE"]
        if "TIMEOUT" in values or (not values and "TIMEOUT" in zone[name]):
            return None
        return [record_of(kind, value) for value in values]

    return answer


async def failures_of(scenario):
    def fail(error):
        raise error

    async def inline(step, *arguments):
        return step(*arguments)

    async def result_of(test):
        envelope = Envelope(f"FROM:<{test['mailfrom']}>", client=test["host"], helo=test["helo"])
        return (await verifier.verify(envelope, b"\r\n", [], inline)).spf

    with ScriptedDns(answers_from(scenario["zonedata"])) as server:
        verifier = Verifier(Dns(server.address), [], fail)
        results = await asyncio.gather(*map(result_of, scenario["tests"].values()))
    return [
        f"{name}: {result}, not {test['result']}"
        for (name, test), result in zip(scenario["tests"].items(), results, strict=True)
        if result not in (test["result"] if isinstance(test["result"], list) else [test["result"]])
    ]


def main():
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_file():
        sys.exit("name the suite's file, rfc7208-tests.yml")
    peers.isolate()
    scenarios = list(yaml.safe_load_all(Path(sys.argv[1]).read_bytes()))
    failures = [line for scenario in scenarios for line in asyncio.run(failures_of(scenario))]
    total = sum(len(scenario["tests"]) for scenario in scenarios)
    print(*failures, f"{total - len(failures)} of {total} tests pass.", sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
