"""Short trials with every feature in use at once. `python -m bench.faults` runs long ones."""

from contextlib import ExitStack

import pytest

from tests.support.dns import loopback_only
from tests.support.postgres import Postgres
from tests.support.system import need_milter
from tests.support.trial import Trial


@pytest.mark.parametrize("fault", ["kill", "full", "stopped"])
def test_every_accepted_message_and_report_is_accounted_for(folder, mailboxes, fault):
    need_milter()
    with loopback_only(), ExitStack() as stack:
        postgres = None
        if fault == "stopped":
            (folder / "postgres").mkdir()
            postgres = Postgres(folder / "postgres").start()
            stack.callback(postgres.stop)
        trial = stack.enter_context(Trial(folder, mailboxes, postgres))
        with trial.traffic():
            for _ in range(3 if fault == "kill" else 1):
                trial.wait_for_more_mail(40)
                if fault == "kill":
                    trial.kill_one()
                else:
                    with trial.fault(fault):
                        trial.wait_for_more_mail()
            trial.wait_for_more_mail()
        trial.account()
    assert trial.problems == []
    assert all(trial.counts[x] for x in ("copies delivered", "copies held", "reports confirmed"))
