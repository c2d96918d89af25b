"""What holds for the reading and editing of any header or text. The examples are seeded."""

import email
import mmap
import re
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filterd.mail import rewrite
from filterd.mail.clean import GAP_LINES, clean, passages
from filterd.mail.find import find
from filterd.mail.header import READ_WHOLE, read_header
from filterd.mail.utf8 import cut, length
from filterd.policy.decision import OUR_FIELDS
from tests.support.inputs import made_of

VALUES = made_of(b"\r\n ", b"\r\n\t", b"X-Spam-Flag: YES", most=5).map(
    lambda value: re.sub(rb"\r\n(?![ \t])|\r(?!\n)|(?<!\r)\n", b"", value)
)
NAMES = st.sampled_from(
    [b"X-Spam-Flag", b"x-spam-STATUS ", b"X-Spam-Indicator", b"X-Spam-Flags", b"To"]
)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(NAMES, VALUES)), made_of(b"\r\n", b"X-Spam-Flag: YES"), st.integers(1, 99)
)
def test_header_edits_change_nothing_else(fields, body, window):
    def joined(chosen):
        return b"".join(b"%b:%b\r\n" % field for field in chosen) + b"\r\n" + body

    kept = [field for field in fields if field[0].strip().lower().decode() not in OUR_FIELDS]
    with patch.object(rewrite, "WINDOW", window):
        edited = b"".join(rewrite.rewrite(joined(fields), [("New", "1")], OUR_FIELDS))
    assert edited == b"New: 1\r\n" + joined(kept)


@settings(max_examples=300)
@given(st.text("ab é\n\u00a0\u200b😀\t", max_size=30), st.integers(1, 20), st.integers(1, 40))
def test_squeezing_agrees_with_split_and_join(piece, times, limit):
    text = "a".join([piece] * times)
    expected = " ".join(text.replace("\u200b", "").split())[:limit]
    assert clean(text, limit, set()) == expected.encode()


@settings(max_examples=300)
@given(
    st.lists(st.tuples(NAMES, VALUES)),
    st.sampled_from([b"\n", b"\r\n"]),
    st.sampled_from([0, READ_WHOLE // 2]),
)
def test_fields_are_read_as_the_email_package_reads_them(fields, line_end, padding):
    fields = [(b"X-Long", b"x" * padding), *fields]
    data = b"".join(b"%b:%b\r\n" % (name.strip(), value) for name, value in fields) + b"\r\nbody"
    data = data.replace(b"\r\n", line_end)
    header = read_header(data)
    theirs = [
        (name.encode(), value.encode(errors="surrogateescape").split())
        for name, value in email.message_from_bytes(data).raw_items()
    ]
    ours = [[text.encode(errors="surrogateescape") for text in field] for field in header.fields]
    assert [(name, value.split()) for name, value in ours] == theirs
    assert data[header.body :] == b"body"


def mapped(data):
    memory = mmap.mmap(-1, len(data))
    memory[:] = data
    return memory


@pytest.mark.parametrize("end", [b"", b"\r\n", b"\r\nbody", b"no field\r\n", b"\r"])
def test_a_header_of_any_size_ends_at_the_same_place_in_memory_and_in_a_file(end):
    for size in (*range(READ_WHOLE - 20, READ_WHOLE + 3), 2 * READ_WHOLE - 9, 2 * READ_WHOLE - 5):
        fields = b"A: %b\r\nSubject: one\r\n two\r\n" % (b"x" * size)
        for data in (b"\n" + fields + end, mapped(b"\n" + fields + end)):
            header = read_header(data, 1)
            assert header.first("subject") == "one two"
            assert header.body == 1 + len(fields) + 2 * end.startswith(b"\r\n")


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from([b"\n", b"-", b"\n--", b"\xae", b"x" * 125, b"x" * 16_382]), min_size=1
    ),
    st.sampled_from([b"\n--", b"\n-\n-", b"-\xae\xae"]),
    st.integers(0, 200),
    st.integers(0, 5),
)
def test_find_agrees_with_that_of_bytes(pieces, word, start, unread):
    data = b"".join(pieces)
    end = max(len(data) - unread, 0)
    expected = data.find(word, start, end)
    assert find(word, data, start, end) == find(word, mapped(data), start, end) == expected


@given(st.text(), st.integers(0, 30))
def test_utf8_is_measured_in_characters(text, count):
    assert (length(text.encode()), cut(text.encode(), count)) == (len(text), text[:count].encode())


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b" \t\n"])
def test_a_gap_starts_a_new_passage_wherever_it_falls(line_end):
    for word in (b"x" * size for size in range(1, 30)):
        almost = line_end * (GAP_LINES - 1)
        assert passages(word + almost + b"y", set()) == [word + b" y"]
        assert passages(2 * almost + word + almost + b"\ny" + 2 * almost, set()) == [word, b"y"]
