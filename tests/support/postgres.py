"""A private PostgreSQL server on loopback."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

from tests.support.system import free_port, run

PASSWORD = "pw-7f3a9c41"


class Postgres:
    def __init__(self, folder):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
        if not found[-1]:
            pytest.skip("needs the package postgresql")
        self._psycopg = pytest.importorskip("psycopg", reason="needs the extra postgres")
        self._bin, self._folder = Path(found[-1]).parent, folder
        self._user = None if os.geteuid() else "postgres"
        self._numbers = itertools.count()
        self.port = free_port()
        (folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(folder, self._user)
        self._run(
            "initdb",
            "-N",
            "-U",
            "filterd",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--pwfile=password",
        )

    def _run(self, program, *argv):
        run(self._bin / program, "-D", "data", *argv, user=self._user, cwd=self._folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k ''"
        self._run("pg_ctl", "-w", "-l", "log", "-o", options, "start")
        return self

    def stop(self):
        self._run("pg_ctl", "-w", "-m", "immediate", "stop")

    def new_url(self):
        name, server = (
            f"db{next(self._numbers)}",
            f"postgresql://filterd:{PASSWORD}@127.0.0.1:{self.port}",
        )
        with self._psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"
