"""The pipeline between stand-ins for a front end, with a real store."""

import asyncio
import threading
import time
from contextlib import closing
from functools import partial

import pytest

from filterd.daemon import children
from filterd.errors import RelayError
from filterd.mail.envelope import Envelope
from filterd.pipeline import scorer
from filterd.pipeline.counters import Counters
from filterd.pipeline.pipeline import Pipeline
from filterd.pipeline.reply import OK, Reply
from filterd.settings import Settings, Thresholds
from filterd.store.store import Store
from tests.support.mail import HAM, gtube, message

ENVELOPE = Envelope("FROM:<a@example.org>", ("TO:<b@example.test>",), "192.0.2.1")


@pytest.fixture
def pipeline(folder):
    settings = Settings(state_dir=folder, thresholds=Thresholds(quarantine=1.0))
    store = Store(settings)
    with closing(store.database):
        yield Pipeline(settings, store, Counters())


def answering(result):
    async def hand_over(_):
        if isinstance(result, BaseException):
            raise result
        return result

    return hand_over


@pytest.mark.parametrize(
    ("result", "action", "code", "error"),
    [
        (OK, "deliver", 250, None),
        (Reply.of(452, "Later"), "defer", 452, None),
        (Reply.of(554, "Never"), "refused", 554, None),
        (RelayError("down"), "defer", 451, "relay"),
        (ZeroDivisionError(), "defer", 451, "internal"),
    ],
)
def test_the_outcome_follows_the_hand_over_and_is_counted_once(
    pipeline, result, action, code, error
):
    outcome = asyncio.run(pipeline.process(ENVELOPE, HAM, answering(result)))
    assert (outcome.action, outcome.reply.code) == (action, code)
    names = ("deliver", "defer", "refused", "relay", "internal")
    assert [pipeline.counters.total(x) for x in names] == [x in (action, error) for x in names]


def test_a_message_whose_client_left_is_recorded(pipeline):
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(pipeline.process(ENVELOPE, HAM, answering(asyncio.CancelledError())))
    assert pipeline.counters.total("defer") == 1


@pytest.mark.parametrize(("hold", "kept"), [(None, 1), (answering(OK), 0)])
def test_held_mail_is_in_one_place(pipeline, hold, kept):
    outcome = asyncio.run(pipeline.process(ENVELOPE, gtube(), answering(AssertionError()), hold))
    assert (outcome.action, outcome.reply.code) == ("quarantine", 250)
    assert pipeline.store.quarantine.count() == kept


def test_a_slow_message_holds_up_no_other(pipeline, monkeypatch):
    large, go, read = HAM + b"x\r\n" * 100_000, threading.Event(), scorer.read_excerpt
    monkeypatch.setattr(scorer, "read_excerpt", lambda x: (x is large and go.wait(60), read(x))[1])

    async def main():
        slow = asyncio.create_task(pipeline.process(ENVELOPE, large, answering(OK)))
        await asyncio.sleep(0)
        assert (await pipeline.process(ENVELOPE, HAM, answering(OK))).action == "deliver"
        assert not slow.done()
        go.set()
        assert (await slow).action == "deliver"

    asyncio.run(main())


def test_a_stalled_database_holds_up_only_held_mail_and_the_waits_overlap(pipeline, monkeypatch):
    go, deadlines, until = threading.Event(), [], pipeline.store.database.until

    def stalled(deadline):
        go.wait(60)
        deadlines.append(deadline)
        return until(time.monotonic() + 60)

    monkeypatch.setattr(pipeline.store.database, "until", stalled)

    async def main():
        held = asyncio.gather(
            *(pipeline.process(ENVELOPE, gtube(n), answering(OK)) for n in range(20))
        )
        await asyncio.sleep(0)
        arrived = time.monotonic()
        assert (await pipeline.process(ENVELOPE, HAM, answering(OK))).action == "deliver"
        assert not deadlines
        go.set()
        assert {outcome.action for outcome in await held} == {"quarantine"}
        # Each message's time runs from its arrival, not from when a thread is free for it.
        assert max(deadlines) <= arrived + 9

    asyncio.run(main())


def test_the_history_shows_the_subject_as_it_was_sent(pipeline):
    subjects = ["Acme\u2122 20 m\u00b2", "Plain"]
    for subject in subjects:
        asyncio.run(pipeline.process(ENVELOPE, message(subject=subject), answering(OK)))
    pipeline.recorder.save()
    assert [x.as_json()["subject"] for x in pipeline.store.history.search()] == subjects[::-1]


def test_saving_goes_on_after_an_unforeseen_fault(pipeline, monkeypatch):
    async def main():
        stopping, results = asyncio.Event(), [ZeroDivisionError()]
        stop = partial(asyncio.get_running_loop().call_soon_threadsafe, stopping.set)

        def save(**_):
            if results:
                raise results.pop()
            stop()

        monkeypatch.setattr(pipeline.recorder, "save", save)
        await children.serve([], pipeline, stopping)

    monkeypatch.setattr(children, "_SAVE_SECONDS", 0)
    asyncio.run(main())
    assert pipeline.counters.total("internal") == 1
