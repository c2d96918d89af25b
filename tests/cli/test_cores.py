"""Bulk commands give the same results on several cores as on one."""

import mmap
import os
import signal
import subprocess
import sys

import psutil
import pytest

from filterd import parallel
from filterd.parallel import in_parallel
from tests.support.mail import made_up, write_mbox
from tests.support.system import eventually
from tests.support.tables import table_of


@pytest.fixture
def cores(monkeypatch):
    def use(count):
        monkeypatch.setattr(parallel, "_cores", lambda: count)

    use(3)
    return use


def test_results_come_in_order_from_several_processes(cores):
    done = list(in_parallel(lambda n: (bytes(n * 200_000), os.getpid()), range(40)))
    assert [(n, len(data)) for n, (data, _) in done] == [(n, n * 200_000) for n in range(40)]
    workers = {pid for _, (_, pid) in done} - {os.getpid()}
    assert len(workers) == 3
    assert not any(map(psutil.pid_exists, workers))


def test_the_batches_of_workers_that_die_are_done_here(cores):
    here = os.getpid()

    def work(number):
        if number % 5 == 0 and os.getpid() != here:
            os.kill(os.getpid(), signal.SIGKILL)
        return -number

    assert list(in_parallel(work, range(30))) == [(n, -n) for n in range(30)]


def test_an_error_is_raised_here(cores):
    with pytest.raises(ZeroDivisionError):
        list(in_parallel(lambda number: 1 / (number - 7), range(10)))


def test_mapped_files_are_done_here(cores):
    batches = [mmap.mmap(-1, size) if size % 3 == 0 else bytes(size) for size in range(1, 20)]
    assert [size for _, size in in_parallel(len, batches)] == list(range(1, 20))


def test_workers_end_when_the_command_is_killed():
    program = """
import itertools
from filterd import parallel
parallel._cores = lambda: 3
for number, _ in parallel.in_parallel(abs, itertools.count()):
    if number == 20:
        print(flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as command:
        command.stdout.readline()
        workers = psutil.Process(command.pid).children()
        command.kill()
        assert len(workers) == 3
        assert command.stdout.read() == b""  # which ends once no process has the pipe
    eventually(lambda: not any(x.is_running() and x.status() != "zombie" for x in workers))


def test_train_score_and_eval_do_not_depend_on_the_cores(site, folder, cores):
    ham, spam = (write_mbox(folder / label, label, range(600)) for label in ("ham", "spam"))
    (folder / "more").write_bytes(made_up("ham", 9000) + b"x" * 5_000_000)
    outcomes = []
    for count in (1, 3):
        cores(count)
        site.state = folder / f"state{count}"
        site.configure({"state_dir": str(site.state)})
        said = site.run("train", "--ham", ham, "--spam", spam)
        scores = site.run("score", ham, folder / "more", spam)
        measured = site.run("eval", "--json", "--ham", ham, "--spam", spam)
        outcomes.append((said, table_of(site)[1], scores, measured))
    assert outcomes[0] == outcomes[1]
    assert scores.count("\n") == 1201


def test_batches_and_results_too_large_to_pass_are_done_here(cores, monkeypatch):
    monkeypatch.setattr(parallel, "_ROOM", 10_000)
    batches = [bytes(size) for size in (1, 1, 1, 20_000, 1, 6_000, 1, 1)]
    assert list(in_parallel(lambda x: x + x, batches)) == [(x, x + x) for x in batches]
