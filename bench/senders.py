"""CPU a message with SPF, DKIM and DMARC, beside Rspamd: python -m bench.senders CORPORA [COUNT]

Both learn sa, and then take turns on COUNT of its messages, each signed with RSA-2048 by one of
many domains and sent from a client of its own. A first pass warms their DNS caches.
Needs root, and Debian's nsd, postfix, rspamd and redis-server.
"""

import json
import re
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dkim
import psutil

from bench import peers
from bench.common import (
    CLIENTS,
    corpora_folder,
    cpu_seconds,
    family,
    heading,
    on_the_wire,
    row,
    rows_of,
    smtp_sink,
    workplace,
)
from tests.support import signing
from tests.support.dns import nsd, txt
from tests.support.site import Site
from tests.support.smtp import Client
from tests.support.system import eventually

ROUNDS = 3
DOMAINS = [f"sender{number}.org" for number in range(50)]
_RSPAMD_CHECKS = """
modules { path = "$PLUGINSDIR/spf.lua"; path = "$PLUGINSDIR/dmarc.lua"; }
spf { spf_cache_size = 2k; spf_cache_expire = 1d; }
dkim { dkim_cache_size = 2k; dkim_cache_expire = 1d; }
dmarc { reporting { enabled = false; } }
"""
_PASSES = {"R_SPF_ALLOW", "R_DKIM_ALLOW", "DMARC_POLICY_ALLOW"}


def zone():
    """Each domain includes two providers of a dozen networks, and the client is in the last."""
    for name, networks in (("one", "10.1.{}.0/24"), ("two", "10.2.{}.0/24")):
        listed = " ".join(f"ip4:{networks.format(number)}" for number in range(12))
        yield (
            f"{name}.provider.org",
            txt(f"v=spf1 {listed} {'ip4:44.0.0.0/8 ' * (name == 'two')}~all"),
        )
    for domain in DOMAINS:
        yield domain, txt("v=spf1 include:one.provider.org include:two.provider.org -all")
        yield f"_dmarc.{domain}", txt("v=DMARC1; p=reject")
        yield f"test._domainkey.{domain}", txt(signing.KEY_RECORD.decode())


def signed_mail(count):
    """Return the client, sender and bytes of each message."""
    mail = []
    for number, (_, path) in enumerate(rows_of("sa")[::4]):
        domain = DOMAINS[number % len(DOMAINS)]
        header, blank, body = on_the_wire(path).partition(b"\r\n\r\n")
        header = re.sub(rb"(?im)^from:.*(\n[ \t].*)*", f"From: a@{domain}\r".encode(), header)
        try:
            data = signing.sign(header + blank + body, domain, "relaxed")
        except dkim.DKIMException:  # its header is broken
            continue
        mail.append((f"44.0.{number // 250}.{number % 250 + 1}", f"a@{domain}", data))
        if len(mail) == count:
            break
    return mail


def to_filterd(port, share):
    with Client(port) as mta:
        for client, sender, data in share:
            mta.say(f"XFORWARD ADDR={client} HELO=mail.provider.org")
            assert mta.send(data, sender=f"<{sender}>").startswith("250")


def to_rspamd(share):
    """Return how many passed all three checks."""
    passed = 0
    for client, sender, data in share:
        envelope = {"IP": client, "From": sender, "Helo": "mail.provider.org"}
        _, reply = peers.post(peers.SCAN_PORT, "/checkv2", data, envelope)
        passed += _PASSES.issubset(json.loads(reply.decode(errors="replace"))["symbols"])
    return passed


def main():
    with workplace() as (folder, stack):
        mail = signed_mail(int(sys.argv[2]) if len(sys.argv) > 2 else 1500)
        resolver = stack.enter_context(nsd(folder / "nsd", list(zone())))
        site = Site(folder / "site", stack.enter_context(smtp_sink()))
        stack.callback(site.kill)
        site.configure({"dns.resolver": resolver})
        site.run("train", "--index", corpora_folder() / "sa/index")
        (folder / "peer").mkdir()
        peer = stack.enter_context(
            peers.rspamd(folder / "peer", "", "info", _RSPAMD_CHECKS, "dkim", resolver)
        )
        for label, path in rows_of("sa"):
            peer.learn(Path(path), label)
        theirs = family(
            *(p.pid for p in psutil.Process().children() if p.name() in ("rspamd", "redis-server"))
        )
        ours = family(site.start().process.pid)
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        shares = [mail[number::CLIENTS] for number in range(CLIENTS)]

        def send_ours():
            list(pool.map(to_filterd, [site.port] * CLIENTS, shares))
            last = site.events("message")[-1]["id"]
            eventually(lambda: site.json("history", last))  # saving the history counts too

        def milliseconds(processes, send):
            before = cpu_seconds(processes)
            send()
            return 1000 * (cpu_seconds(processes) - before) / len(mail)

        send_ours()
        passes = ("SPF pass", "DKIM pass", "DMARC pass")
        own_passed = sum(
            all(word in " ".join(x["checks"]) for word in passes) for x in site.json("history")
        )
        their_passed = sum(pool.map(to_rspamd, shares))
        print(
            f"Of {len(mail)}, all three pass for {own_passed} in filterd, {their_passed} in Rspamd."
        )
        rounds = [
            (
                milliseconds(ours, send_ours),
                milliseconds(theirs, lambda: sum(pool.map(to_rspamd, shares))),
            )
            for _ in range(ROUNDS)
        ]
        ratios = [own / peer for own, peer in rounds]
        heading("filterd, CPU ms a message", "Rspamd", "ratio (range)")
        row(
            *(f"{statistics.median(column):.2f}" for column in zip(*rounds, strict=True)),
            f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        )


if __name__ == "__main__":
    main()
