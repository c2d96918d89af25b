"""One installation of filterd: its settings, its commands and its daemon."""

import contextlib
import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from typing import NamedTuple

import psutil

from filterd import settings_file
from filterd.cli.main import main
from filterd.learning.learning import Learning
from filterd.store.store import Store
from tests.support.system import eventually, free_port

FILTERD = (sys.executable, "-m", "filterd")


class Done(NamedTuple):
    status: int
    out: str
    err: str


class Site:
    def __init__(self, folder, relay_port=None):
        folder.mkdir(exist_ok=True)
        self.folder, self.state, self.config = folder, folder / "state", folder / "filterd.toml"
        self.port, self.web_port = free_port(), free_port()
        self.values = {
            "state_dir": str(self.state),
            "workers": 1,
            "proxy.listen": f"127.0.0.1:{self.port}",
            "proxy.relay": f"127.0.0.1:{relay_port or free_port()}",
        }
        self.process = None
        self.configure({})

    def configure(self, values):
        """Set dotted keys; None removes one."""
        self.values = {k: v for k, v in (self.values | values).items() if v is not None}
        self.config.write_text("".join(f"{k} = {_toml(v)}\n" for k, v in self.values.items()))
        return self

    def attempt(self, *argv, stdin=b""):
        """Run a command in this process, which is quicker than starting one."""
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", "surrogateescape", "") for _ in "12")
        old, sys.stdin = sys.stdin, io.TextIOWrapper(io.BytesIO(stdin))
        try:
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
                status = main(["--config", str(self.config), *map(str, argv)])
        except SystemExit as stop:
            status = stop.code
        finally:
            sys.stdin = old
        for stream in (out, err):
            stream.seek(0)
        return Done(status, out.read(), err.read())

    def run(self, *argv, stdin=b""):
        done = self.attempt(*argv, stdin=stdin)
        assert done.status == 0, done
        return done.out

    def json(self, *argv, stdin=b""):
        return [json.loads(x) for x in self.run(*argv, "--json", stdin=stdin).splitlines()]

    def score(self, data):
        return self.json("score", "-", stdin=data)[0]

    def held(self):
        return self.json("quarantine", "list")

    def lessons(self):
        return self.json("status")[0]["lessons"]

    def command(self, *argv):
        return [*FILTERD, "--config", str(self.config), *map(str, argv)]

    @contextlib.contextmanager
    def store(self):
        store = Store(settings_file.load(self.config))
        with contextlib.closing(store.database):
            yield store

    @contextlib.contextmanager
    def learning(self):
        with self.store() as store:
            yield Learning(settings_file.load(self.config), store.lessons)

    def start(self, *argv, prefix=(), ready="ready ", command=None, **options):
        self.log_file = self.folder / "log"
        with self.log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [*prefix, *(command or self.command(*(argv or ["serve"])))],
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        eventually(lambda: ready in self.log or self.process.poll() is not None, 150)
        assert self.process.poll() is None, self.log
        return self

    def start_broken(self, module, name):
        """Start a daemon in which one function always raises."""
        code = (
            f"import {module} as m, filterd.cli.main\n"
            "def broken(*a, **k): raise ZeroDivisionError('private detail')\n"
            f"m.{name} = broken\nfilterd.cli.main.run()"
        )
        return self.start(command=[sys.executable, "-c", code, *self.command("serve")[3:]])

    def start_dev(self, *argv):
        addresses = "--smtp", f"127.0.0.1:{self.port}", "--web", f"127.0.0.1:{self.web_port}"
        return self.start("dev", *addresses, *argv, ready="Try some spam")

    def with_console(self):
        return self.configure({"web.listen": f"127.0.0.1:{self.web_port}"})

    def stop(self):
        self.process.terminate()
        return self.process.wait(90)

    def kill(self):
        """Kill the process group that `start` made."""
        if self.process and self.process.returncode is None:
            family = self.children()
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            eventually(lambda: not any(map(is_alive, family)))

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def events(self, name):
        lines = [shlex.split(x) for x in re.findall(f"(?m)^{name}(?: .*)?$", self.log)]
        return [dict(word.split("=", 1) for word in words[1:]) for words in lines]

    @property
    def secret(self):
        return (self.state / "console-secret").read_text().strip()

    def http(self, path, data=None, method=None, *, token=True, **headers):
        if token is True and (self.state / "console-secret").exists():
            token = self.secret
        if isinstance(token, str):
            headers["Authorization"] = f"Bearer {token}"
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        url = f"http://127.0.0.1:{self.web_port}{path}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(
                urllib.request.Request(url, data, headers, method=method), timeout=60
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return Response(response.status, response.read(), response.headers, response.url)

    def api(self, path, data=None, method=None):
        body = json.dumps(data).encode() if isinstance(data, dict) else data
        response = self.http(f"/api/v1{path}", body, method)
        assert response.status == 200, response
        return json.loads(response.body)


class Response(NamedTuple):
    status: int
    body: bytes
    headers: object
    url: str


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k} = {_toml(v)}" for k, v in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
