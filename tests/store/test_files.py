import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from filterd.store import watchdog
from filterd.store.files import OPINION_FILE
from filterd.store.markers import Markers


def test_markers_come_and_go_beside_each_other_and_leave_no_folder(tmp_path):
    markers = Markers(tmp_path / "state/markers")

    def is_seen(number):
        with markers.keeping(str(number)):
            return str(number) in markers.names()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_seen, range(2000)))
    assert (markers.names(), os.listdir(tmp_path / "state")) == ([], [])


def test_what_a_killed_process_left_is_removed_once_it_is_old(site):
    left = ["releasing/a-b", "sending/c", "settlements.part-abcd1234"]
    for name in left:
        (site.state / name).parent.mkdir(parents=True, exist_ok=True)
        (site.state / name).touch()
    for age, are_kept in ((60, True), (7200, False)):
        for name in left:
            os.utime(site.state / name, (time.time() - age,) * 2)
        with site.store() as store:
            store.expire_files()
            assert not list(store.quarantine.expire(0))
        assert [(site.state / name).exists() for name in left] == [are_kept] * 3
    assert not (site.state / "releasing").exists()


def test_the_second_opinions_vectors_go_when_it_is_turned_off(site):
    site.state.mkdir()
    (site.state / OPINION_FILE).touch()
    for model in ("/model", None):
        with site.configure({"semantic.model": model}).store() as store:
            store.expire_files()
        assert (site.state / OPINION_FILE).exists() == bool(model)


def test_the_watchdog_acts_only_on_a_block_that_outlasts_its_time():
    early, late = threading.Event(), threading.Event()
    with watchdog.after(3600, early.set), watchdog.after(0.1, late.set):
        assert late.wait(60)
    assert not early.is_set()
