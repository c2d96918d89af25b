"""No message takes more than linear time to read. bench/limits.py has the times themselves."""

import gc
import time
import tracemalloc

import pytest

from filterd.mail.identity import identity
from filterd.mail.reading import read_excerpt
from tests.support.crafted import CRAFTED


def cpu_seconds(data):
    start = time.process_time()
    read_excerpt(data)
    identity(data)
    return time.process_time() - start


@pytest.mark.parametrize("make", CRAFTED.values(), ids=CRAFTED)
def test_ten_times_the_size_takes_far_less_than_a_hundred_times_as_long(make):
    small, large = make(30_000), make(300_000)
    # Further tries make up for a busy machine, and the constant for sizes that cost nothing.
    factor = 3 * len(large) / len(small)
    assert any(cpu_seconds(large) < factor * cpu_seconds(small) + 0.02 for _ in range(4))


def test_long_texts_from_mail_do_not_stay_in_caches():
    def read(number):
        style = f"<style>{'a,' * 400}b{number}{{top:0}}</style>"
        read_excerpt(f"Content-Type: text/html; charset={'x' * 9000}{number}\n\n{style}".encode())

    read(0)
    tracemalloc.start()
    try:
        for number in range(1, 11):
            read(number)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 50_000
    finally:
        tracemalloc.stop()
