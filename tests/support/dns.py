"""DNS servers on loopback, and the network namespace that keeps all look-ups to them."""

import ctypes
import os
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import dns.exception
import dns.message
import dns.query
import dns.rcode
import dns.rdatatype
import dns.rrset

from tests.support.system import eventually, free_port, need, run

_CLONE_NEWNET = 0x40000000


@contextmanager
def loopback_only():
    """Move this thread, and all that it starts meanwhile, to a new network namespace."""
    ip = need("ip", "iproute2", root=True)
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            run(ip, "link", "set", "lo", "up")
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0


def _check_isolated():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]


def txt(text):
    """A TXT record as a zone file has it, in strings of at most 255 characters."""
    return "TXT " + " ".join(f'"{text[at : at + 255]}"' for at in range(0, len(text), 255))


_NSD = """
server:
    ip-address: 127.0.0.1@{port}
    username: ""
    zonesdir: "{folder}"
    database: ""
    pidfile: ""
    zonelistfile: "{folder}/zones"
    xfrdfile: ""
    xfrdir: "{folder}"
    logfile: "{folder}/log"
    rrl-ratelimit: 0
remote-control:
    control-enable: no
zone:
    name: "."
    zonefile: "root.zone"
"""


@contextmanager
def nsd(folder, records, port=None):
    """Yield the address of a real server for the whole DNS. A record is `(name, "TYPE data")`."""
    _check_isolated()
    program, port = need("nsd", "nsd"), port or free_port()
    folder.mkdir()
    lines = ["$TTL 3600", ". SOA ns.test. root.test. 1 60 60 60 3600", ". NS ns.test."]
    lines += [f"{name}. {record}" for name, record in records]
    (folder / "root.zone").write_text("\n".join([*lines, ""]))
    (folder / "nsd.conf").write_text(_NSD.format(folder=folder, port=port))

    def answers():
        with suppress(dns.exception.Timeout, OSError):
            reply = dns.query.udp(dns.message.make_query(".", "SOA"), "127.0.0.1", 0.2, port)
            assert reply.answer, (folder / "log").read_text()
            return True
        return False

    with subprocess.Popen([program, "-d", "-c", folder / "nsd.conf"]) as process:
        try:
            eventually(answers)
            yield f"127.0.0.1:{port}"
        finally:
            process.terminate()


class ScriptedDns(socketserver.ThreadingUDPServer):
    """A resolver that misbehaves on request, and notes what it is asked.

    `answer(name, type)` gives records as text or objects, a response code, or None for silence.
    """

    daemon_threads = True

    def __init__(self, answer, *, ttl=3600, delay=0):
        _check_isolated()
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.answer, self.ttl, self.delay, self.asked = answer, ttl, delay, []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()


def answers_from(records):
    """Return an `answer` for `ScriptedDns`, from records as `nsd` takes them."""

    def answer(name, kind):
        own = [record.split(" ", 1) for owner, record in records if owner == name]
        return [data for type_, data in own if type_ == kind] if own else dns.rcode.NXDOMAIN

    return answer


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        packet, sock = self.request
        query = dns.message.from_wire(packet)
        (question,) = query.question
        name = b".".join(question.name.labels[:-1]).decode().lower()
        kind = dns.rdatatype.to_text(question.rdtype)
        self.server.asked.append((name, kind))
        found = self.server.answer(name, kind)
        if found is None:
            return
        time.sleep(self.server.delay)
        reply = dns.message.make_response(query, recursion_available=True)
        if isinstance(found, int):
            reply.set_rcode(found)
        elif found and isinstance(found[0], str):
            reply.answer.append(
                dns.rrset.from_text_list(question.name, self.server.ttl, "IN", kind, found)
            )
        elif found:
            reply.answer.append(dns.rrset.from_rdata_list(question.name, self.server.ttl, found))
        with suppress(OSError):
            sock.sendto(reply.to_wire(max_size=65000), self.client_address)
