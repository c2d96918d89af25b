"""Clients of SpamAssassin's protocol: a literal one, and the real ones from .spamd/."""

import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from typing import NamedTuple

import pytest

from tests.support.system import ROOT, eventually, free_port, is_listening

UNPACKED = ROOT / ".spamd"
_LIBRARIES = {str(path.parent) for path in UNPACKED.glob("**/lib*.so.*")}
ENVIRONMENT = {
    "PATH": f"{UNPACKED}/usr/bin:/usr/bin:/bin:/usr/sbin",
    "LD_LIBRARY_PATH": ":".join(sorted(_LIBRARIES)),
}


class Answer(NamedTuple):
    status: str
    fields: dict
    body: bytes

    @property
    def points(self):
        return float(self.fields["Spam"].split()[2])


def exchange(port, raw, source="127.0.0.1"):
    with socket.create_connection(("127.0.0.1", port), 60, (source, 0)) as client:
        client.sendall(raw)
        client.shutdown(socket.SHUT_WR)
        return read_answer(client)


def read_answer(client):
    raw = b"".join(iter(lambda: client.recv(1 << 20), b""))
    head, _, body = raw.partition(b"\r\n\r\n")
    status, *lines = head.decode().splitlines() or [""]
    fields = dict(line.split(": ", 1) for line in lines if line)
    assert int(fields.get("Content-length", len(body))) == len(body)
    return Answer(status, fields, body)


def request(command, data, version="1.5", **fields):
    fields = {"User": "nobody", "Content_length": len(data)} | fields
    lines = [f"{k.replace('_', '-')}: {v}\r\n" for k, v in fields.items() if v is not None]
    return f"{command} SPAMC/{version}\r\n{''.join(lines)}\r\n".encode() + data


def ask(port, command, data, **fields):
    return exchange(port, request(command, data, **fields))


def unpacked(path):
    if not (UNPACKED / path).exists():
        pytest.skip(f"needs {path.rpartition('/')[2]}: run tests/unpack-spamd.sh")
    return UNPACKED / path


def run_unpacked(program, *argv, stdin=b"", **options):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    command = [unpacked(f"usr/bin/{program}"), *map(str, argv)]
    return subprocess.run(
        command, input=stdin, capture_output=True, check=False, env=ENVIRONMENT, **options
    )


def from_guide(language):
    """The guide's blocks in this language, word for word."""
    return re.findall(f"(?s)```{language}\n(.*?)```", (ROOT / "docs/spamd.md").read_text())


_EXIM = """
primary_hostname = mx.example.test
spool_directory = {folder}/spool
log_file_path = {folder}/spool/%slog
pid_file_path = {folder}/spool/pid
local_interfaces = 127.0.0.1.{port}
keep_environment =
tls_advertise_hosts =
deliver_drop_privilege
acl_smtp_rcpt = accept
acl_smtp_data = acl_check_data

begin acl
acl_check_data:
{acl}
accept

begin routers
sink:
  driver = manualroute
  route_list = * 127.0.0.1::{sink}
  self = send
  transport = smtp

begin transports
smtp:
  driver = smtp
  hosts_try_fastopen =

begin authenticators
plain:
  driver = plaintext
  public_name = PLAIN
  server_condition = ${{if eq{{$auth3}}{{secret}}}}
"""
# Debian's Exim insists on its own user, which exists only in this mount namespace.
_WITH_USER = (
    'mount --bind "$0/passwd" /etc/passwd && mount --bind "$0/group" /etc/group && exec "$@"'
)


@contextmanager
def exim(folder, sink_port, acl):
    """Yield the port of a real Exim that relays all mail to the sink."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    program, port = unpacked("usr/sbin/exim4"), free_port()
    (folder / "spool").mkdir(parents=True)
    shutil.chown(folder / "spool", 65534, 65534)
    (folder / "passwd").write_text("root:x:0:0::/:\nDebian-exim:x:65534:65534::/:\n")
    (folder / "group").write_text("root:x:0:\nDebian-exim:x:65534:\n")
    (folder / "conf").write_text(_EXIM.format(folder=folder, port=port, sink=sink_port, acl=acl))
    command = ["unshare", "--mount", "sh", "-c", _WITH_USER, folder]
    command += [program, "-C", folder / "conf", "-bdf"]
    with subprocess.Popen(command, env=ENVIRONMENT, start_new_session=True) as process:
        try:
            eventually(lambda: is_listening(port) or process.poll() is not None)
            assert process.poll() is None
            yield port
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
