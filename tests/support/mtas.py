"""Private instances of Postfix and Sendmail on loopback, set up by the shipped snippets."""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.site import is_alive
from tests.support.system import ROOT, eventually, free_port, is_listening, need, run, shipped

_SETTINGS = ROOT / "tests/fixtures/postfix"


class Postfix:
    """Its public smtpd is chrooted, as Debian's is."""

    filterd_user = "root"

    def __init__(self, folder, sink_port):
        need("postfix", "postfix", root=True)
        self.folder, self.conf = folder, folder / "conf"
        self.port, self.return_port = free_port(), free_port()
        self.milter_socket = f"unix:{folder}/queue/filterd/milter.sock"
        self.conf.mkdir(parents=True)
        (folder / "queue").mkdir()
        values = {"folder": folder, "sink": sink_port, "port": self.port, "chroot": "y"}
        for template in _SETTINGS.iterdir():
            (self.conf / template.name).write_text(template.read_text().format(**values))
        self._environment = {"MAIL_CONFIG": str(self.conf), "PATH": "/usr/sbin:/usr/bin:/bin"}

    def tool(self, *argv, **options):
        self._backdate()
        return run(*argv, env=self._environment, **options)

    def script(self, name, *options, source="config/postfix"):
        """Run a script whose port 25, return port and user are this instance's."""
        changes = {
            "(smtp|25)": f"(smtp|{self.port})",
            "smtp/inet": f"127.0.0.1:{self.port}/inet",
            "10025": self.return_port - 1,
            "10026": self.return_port,
            "filterd_user=filterd": f"filterd_user={self.filterd_user}",
            "-o filterd": f"-o {self.filterd_user}",
        }
        for path in (ROOT / source).rglob("*.sh"):
            copy = self.folder / path.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(shipped(path, changes))
        self._backdate()
        command = ["sh", self.folder / source / f"{name}.sh", *map(str, options)]
        return subprocess.run(
            command, env=self._environment, capture_output=True, text=True, check=False
        )

    def apply(self, name, filter_port=0):
        options = ("--filter-port", filter_port) if filter_port else ()
        done = self.script(name, "--return-port", self.return_port, *options)
        assert done.returncode == 0, done.stderr
        return self

    def add(self, main="", master=""):
        for name, text in (("main.cf", main), ("master.cf", master)):
            with (self.conf / name).open("a") as file:
                file.write(f"{text}\n" if text else "")
        self._backdate()
        return self

    def _backdate(self):
        for name in ("main.cf", "master.cf"):  # Postfix waits for files that are very new
            os.utime(self.conf / name, (time.time() - 60,) * 2)

    def start(self):
        self.tool("postfix", "start")
        eventually(lambda: is_listening(self.port))
        return self

    def reload(self):
        """Return once no process with the old settings is left."""
        master = self._master()
        old = set(master.children())
        self.tool("postfix", "reload")
        eventually(lambda: not old & set(master.children()))

    def stop(self):
        """`postfix stop` would sleep for a second, even if nothing runs."""
        with suppress(FileNotFoundError, psutil.Error):
            if self._master().cwd() == str(self.folder / "queue"):  # the pid may be stale
                self._end(signal.SIGTERM)

    def kill(self):
        self._end(signal.SIGKILL)

    def _end(self, how):
        """Return once the master that `start` made, and its children, have let go of the ports."""
        master = self._master()
        master.suspend()
        family = [*master.children(recursive=True), master]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(how)
                process.resume()
        eventually(lambda: not any(map(is_alive, family)))

    def _master(self):
        return psutil.Process(int((self.folder / "queue/pid/master.pid").read_text()))

    def retry(self):
        self.tool("postqueue", "-f")

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def queue(self):
        return [json.loads(line) for line in self.tool("postqueue", "-j").splitlines()]

    def on_hold(self):
        return sum(entry["queue_name"] == "hold" for entry in self.queue())


_SENDMAIL = """
include(`{cf}/m4/cf.m4')
OSTYPE(`linux')
define(`confDOMAIN_NAME', `mx.example.test')
define(`QUEUE_DIR', `{folder}/queue')
define(`confPID_FILE', `{folder}/pid')
define(`confSERVICE_SWITCH_FILE', `{folder}/switch')
define(`confDONT_PROBE_INTERFACES', `True')
define(`confTO_IDENT', `0')
define(`ALIAS_FILE', `')
undefine(`STATUS_FILE')
define(`SMART_HOST', `relay:[127.0.0.1]')
define(`RELAY_MAILER_ARGS', `TCP $h {sink}')
define(`confDONT_BLAME_SENDMAIL', `TrustStickyBit')
define(`confQUEUE_LA', `999')
define(`confREFUSE_LA', `999')
FEATURE(`nocanonify')
FEATURE(`accept_unresolvable_domains')
FEATURE(`promiscuous_relay')
FEATURE(`no_default_msa')
DAEMON_OPTIONS(`Addr=127.0.0.1, Port={port}, Name=MTA')
DAEMON_OPTIONS(`Addr=127.0.0.1, Port={submission}, Name=MSA, M=a, InputMailFilters={filters}')
define(`confAUTH_MECHANISMS', `PLAIN')
define(`confCW_FILE', `-o /dev/null')
include(`{folder}/filterd.m4')
MAILER(`smtp')
LOCAL_RULE_3
Rsame-as-postmaster < @ $+ >\t$: postmaster < @ $1 >
LOCAL_CONFIG
ESASL_CONF_PATH={folder}
"""
# Sendmail looks up its own name before it reads any setting, so it gets a name and hosts file
# of its own, and no DNS.
_ALONE = (
    'hostname mx.example.test && mount --bind "$0/hosts" /etc/hosts'
    ' && mount --bind "$0/nsswitch" /etc/nsswitch.conf && exec "$@"'
)


class Sendmail:
    def __init__(self, folder, sink_port):
        unpacked = ROOT / ".sendmail"
        need("m4", "m4", root=True)
        if not (unpacked / "usr/libexec/sendmail/sendmail").exists():
            pytest.skip("needs sendmail-bin and sendmail-cf: run tests/unpack-sendmail.sh")
        self.folder, self.process = folder, None
        self.port = self.return_port = free_port()
        self.submission = free_port()
        self.milter_socket = f"unix:{folder}/milter.sock"
        (folder / "queue").mkdir(0o700, parents=True)
        program = shutil.copyfile(unpacked / "usr/libexec/sendmail/sendmail", folder / "sendmail")
        program.chmod(0o755)
        cf = unpacked / "usr/share/sendmail/cf"
        for name, text in {
            "switch": "hosts files\naliases files\n",
            "hosts": "127.0.0.1 localhost\n127.0.1.1 mx.example.test\n",
            "nsswitch": "passwd: files\ngroup: files\nhosts: files\n",
            "filterd.m4": shipped("config/sendmail/filterd.m4", {"/run/filterd": folder}),
            "test.mc": _SENDMAIL.format(
                cf=cf,
                folder=folder,
                sink=sink_port,
                port=self.port,
                submission=self.submission,
                filters="filterd-submission",
            ),
            "Sendmail.conf": f"pwcheck_method: saslauthd\nsaslauthd_path: {folder}/saslauthd\n",
        }.items():
            (folder / name).write_text(text)
        (folder / "test.cf").write_text(run("m4", f"-D_CF_DIR_={cf}/", folder / "test.mc"))
        self._command = ["unshare", "--uts", "--mount", "sh", "-c", _ALONE, folder]
        self._command += [program, "-C", folder / "test.cf"]

    def start(self):
        self.process = subprocess.Popen([*self._command, "-bD"], start_new_session=True)
        eventually(lambda: is_listening(self.port))
        return self

    def stop(self):
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def kill(self):
        self.stop()

    def retry(self):
        run(*self._command, "-q")

    def on_hold(self):
        return run(*self._command, "-bp", "-qQ").count("spam indicator")
