"""From the bytes of a message to its excerpt."""

from __future__ import annotations

import re

import cython

from filterd.mail.budget import Budget
from filterd.mail.clean import clean, normalize, passages
from filterd.mail.content import Format, format_of, read_content
from filterd.mail.excerpt import (
    FIELD,
    GTUBE,
    GTUBE_NOTE,
    MARKUP,
    MARKUP_TAGS,
    NOTES,
    REST,
    ROUTE,
    TEXT,
    Excerpt,
)
from filterd.mail.fields import read_fields
from filterd.mail.find import find
from filterd.mail.header import Header, read_message_header
from filterd.mail.links import Link, read_links
from filterd.mail.marks import wrapped_original
from filterd.mail.mime import Part, read_parts
from filterd.mail.sampling import fair_share, sample
from filterd.mail.scan import Data
from filterd.mail.utf8 import cut

# What is read: bytes of text parts, and the number of attachments.
SOURCE_BUDGET = 4 * 1024 * 1024
_ATTACHMENTS = 20
_DEEPEST_MESSAGE = 5
_TEXT_PART_COST = 20
_QUOTED_FROM = re.compile(b">>{0,8}+From ")
_GTUBE = GTUBE.encode()


def read_excerpt(data: Data) -> Excerpt:
    """Read any bytes as a message, in time linear in their size."""
    return _Reader(Budget(len(data))).read(data)


@cython.final
@cython.cclass
class _Reader:
    budget: Budget
    tricks: set[str]
    notes: list[str]
    is_gtube: cython.bint
    # The parts to read, each with its format and whether a mail reader shows it.
    readable: list[tuple[Part, Format, bool]]
    decoding_room: cython.long  # for attached messages that are encoded
    shown: list[bytes]
    rest: list[bytes]
    links: list[Link]
    markup: bytes

    def __init__(self, budget: Budget) -> None:
        self.budget, self.tricks, self.notes, self.is_gtube = budget, set(), [], False
        self.readable, self.decoding_room = [], SOURCE_BUDGET
        self.shown, self.rest, self.links, self.markup = [], [], [], b""

    @cython.cfunc
    def read(self, data: Data) -> Excerpt:
        header = read_message_header(data)
        parts = read_parts(data, header, self.budget)
        subject, authored, route, lists = read_fields(header, self.budget, self.tricks)
        if len(parts) > 1 and (original := wrapped_original(parts)):
            # Anyone can send such a report, so its own text and route still count.
            self.readable.append((parts[0], "plain", False))
            header, parts = self.open_message(original)
            subject, authored, inner_route, lists = read_fields(header, self.budget, self.tricks)
            route = cut(b"\n".join((route, inner_route)).strip(), ROUTE)
        self.survey(parts, True, 0)
        self.read_texts()
        whole = b"\n".join(self.shown)
        text: bytes = cut(whole, TEXT)
        if len(whole) > len(text):
            self.rest.insert(0, whole[len(text) :])
        text = normalize(text, self.tricks)
        rest = normalize(sample(self.rest, REST), set()) if self.rest else b""
        self.is_gtube |= len(subject) >= len(_GTUBE) and _GTUBE in subject
        sections = subject, text, authored, route, lists, self.all_notes(), self.markup, rest, b""
        return tuple.__new__(Excerpt, sections)  # its own constructor is not compiled

    @cython.cfunc
    def survey(self, parts: list[Part], are_shown: cython.bint, depth: cython.long) -> None:
        """Note the attachments, and collect the parts that hold text, attached messages' too."""
        found: list[tuple[Part, Format]] = []
        for part in parts:
            if len(parts) > 1 and part.is_blank:
                continue
            name: str = part.headers.filename(self.budget)
            name = name and clean(name, 4 * FIELD, self.tricks).decode()
            kind = format_of(part, name)
            if len(self.notes) < 3 * _ATTACHMENTS:
                self.note_attachment(part, name)
            if kind:
                found.append((part, kind))
        chosen: dict[int, int] = {}
        if len(found) > 1:
            chosen = _chosen_alternatives(found)
            found.sort(key=_is_attachment)  # mail readers show attachments after the body
        for part, kind in found:
            is_shown = are_shown and (kind == "calendar" or _is_chosen(part, chosen))
            if kind == "message" and depth < _DEEPEST_MESSAGE:
                self.survey(self.open_message(part)[1], is_shown, depth + 1)
            else:
                self.readable.append((part, "plain" if kind == "message" else kind, is_shown))

    @cython.cfunc
    def note_attachment(self, part: Part, name: str) -> None:
        media_type: str = part.headers.media_type
        if name:
            name = name.lower().replace(" ", "_")[-80:]
            self.notes += f"attachment:{name}", f"extension:{name.rpartition('.')[2]}"
        if name or not media_type.startswith(("text/", "message/")):
            self.notes.append(f"type:{media_type}")

    @cython.cfunc
    def open_message(self, part: Part) -> tuple[Header, list[Part]]:
        data, start, end = part.data, part.start, part.end
        if part.headers.is_base64 or part.headers.is_quoted:
            data, start = part.content(max(self.decoding_room, TEXT)), 0
            end = len(data)
            self.decoding_room -= end
        header = read_message_header(data, start, end)
        self.budget.spend(_TEXT_PART_COST + len(header.names))
        return header, read_parts(data, header, self.budget, end)

    @cython.cfunc
    def read_texts(self) -> None:
        limit = SOURCE_BUDGET
        if len(self.readable) > 1:
            limit = fair_share([part.end - part.start for part, _, _ in self.readable], limit)
            self.readable.sort(key=_is_unshown)  # the budget goes to what is shown first
        for part, kind, is_shown in self.readable:
            self.budget.spend(_TEXT_PART_COST)
            page = read_content(part, kind, limit, self.budget)
            tricks = self.tricks if is_shown else set()
            # Mailboxes quote lines that start with "From ", and not all reversibly.
            text: bytes = page.text
            if find(b">From ", text) >= 0:
                text = _QUOTED_FROM.sub(b"From ", text)
            self.is_gtube |= find(_GTUBE, text) >= 0
            found: list[bytes] = passages(text, tricks)
            if is_shown:
                first = found[0] if found else b""
                if page.tricks:
                    tricks |= page.tricks
                if page.markup and not self.markup:
                    tags = b" ".join(passages(cut(page.markup, 2 * MARKUP_TAGS), set()))
                    self.markup = cut(tags, MARKUP_TAGS) + cut(first, MARKUP - MARKUP_TAGS)
                self.links += page.links_with(first)
                if found:  # what follows a large gap is off the screen
                    self.shown.append(found.pop(0))
            # A plain twin often has the very words of its HTML.
            for passage in found:
                if not self.shown or passage != self.shown[0]:
                    self.rest.append(passage)
            for hidden in page.hidden:
                self.rest += passages(hidden, set())

    @cython.cfunc
    def all_notes(self) -> bytes:
        hosts: list[str] = read_links(self.links, self.tricks) if self.links else []
        if self.budget.left < 0:
            self.tricks.add("too-complex")
        notes = [GTUBE_NOTE] if self.is_gtube else []
        if self.tricks:
            notes += sorted([f"trick:{trick}" for trick in self.tricks])
        if self.notes:
            notes += dict.fromkeys(self.notes)
        notes += [f"link:{host}" for host in hosts]
        return " ".join(notes)[:NOTES].encode("utf-8", "replace")


@cython.cfunc
def _chosen_alternatives(found: list[tuple[Part, Format]]) -> dict[int, int]:
    """Mail readers show the last alternative that has HTML, or else the last that has text."""
    chosen: dict[int, int] = {}
    for wanted in ("message", "plain", "html"):
        for part, kind in found:
            if kind == wanted:
                chosen.update(part.alternatives)
    return chosen


@cython.cfunc
def _is_chosen(part: Part, chosen: dict[int, int]) -> bool:
    for group, child in part.alternatives:  # noqa: SIM110
        if chosen.get(group, child) != child:
            return False
    return True


def _is_attachment(found: tuple[Part, Format]) -> bool:
    return found[0].headers.is_attachment


def _is_unshown(readable: tuple[Part, Format, bool]) -> bool:
    return not readable[2]
