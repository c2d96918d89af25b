"""From the bytes of a message to its excerpt."""

from filterd.mail.clean import clean, squeeze
from filterd.mail.excerpt import FIELD, GTUBE, GTUBE_NOTE, MARKUP, NOTES, TEXT, TEXT_TAIL, Excerpt
from filterd.mail.fields import read_fields
from filterd.mail.header import Header, read_header
from filterd.mail.html import visible_text
from filterd.mail.links import link_hosts
from filterd.mail.mime import Part, read_parts
from filterd.mail.scan import Data

# What is read: bytes of text parts, and numbers of parts and links.
SOURCE_BUDGET = 4 * 1024 * 1024
_TEXT_PARTS = 200
_ATTACHMENTS = 20
_LINKS = 20

_GTUBE = GTUBE.encode()


def read_excerpt(data: Data) -> Excerpt:
    """Read any bytes as a message, in time linear in their size."""
    header = read_header(data, data.find(b"\n", 0, 1000) + 1 if data[:5] == b"From " else 0)
    tricks: set[str] = set()
    subject, authored, route, lists = read_fields(header.lines, tricks)
    readable, notes = _survey(data, header, tricks)
    text, hosts, markup = _read_text(readable, tricks)
    if hosts:
        notes += [f"link:{host.lower().strip('.')}" for host in hosts]
    if tricks:
        notes[:0] = sorted(f"trick:{trick}" for trick in tricks if trick != GTUBE_NOTE)
    if GTUBE_NOTE in tricks or subject.find(_GTUBE) >= 0:
        notes.insert(0, GTUBE_NOTE)
    noted = " ".join(dict.fromkeys(notes))[:NOTES]
    return Excerpt(subject, text.encode(), authored, route, lists, noted.encode(), markup.encode())


def _survey(data: Data, header: Header, tricks: set[str]) -> tuple[list[Part], list[str]]:
    """Return the parts to read, the likeliest to be seen first, and notes on the attachments."""
    notes: list[str] = []
    readable = []
    for part in read_parts(data, header):
        form = part.form
        if form.is_text and part.end > part.start:
            readable.append(part)
        if len(notes) < 2 * _ATTACHMENTS:
            if name := form.filename:
                name = clean(name.encode(errors="replace"), FIELD, tricks)
                name = name.lower().replace(" ", "_")[-80:]
                notes += f"attachment:{name}", f"extension:{name.rpartition('.')[2]}"
            if name or not form.is_text:
                notes.append(f"type:{form.media_type[:80]}")
    if len(readable) > 1:
        # Mail readers show HTML rather than its plain twin, and both before text attachments.
        readable.sort(key=lambda p: (p.form.is_attachment, not p.form.is_html))
    return readable[:_TEXT_PARTS], notes


def _read_text(parts: list[Part], tricks: set[str]) -> tuple[str, list[str], str]:
    """Return both ends of the text, the hosts of its links, and the start of the HTML source."""
    texts: list[str] = []
    hosts: list[str] = []
    markup = ""
    budget = SOURCE_BUDGET
    for part in parts:
        share = max(budget if part is parts[-1] else budget // 2, TEXT)
        budget -= min(share, part.end - part.start)
        decoded = part.text(share)
        source = text = decoded.encode(errors="replace")
        if part.form.is_html:
            start = decoded[: 2 * MARKUP].encode(errors="replace")
            markup = markup or squeeze(start, MARKUP, set())
            text = visible_text(source, tricks).encode()
        if text.find(_GTUBE) >= 0:
            tricks.add(GTUBE_NOTE)
        if len(hosts) < _LINKS:
            hosts += link_hosts(source)
        texts += _clean_ends(text, tricks)
    whole = " ".join(filter(None, texts))
    if len(whole) > TEXT:
        whole = f"{whole[: TEXT - TEXT_TAIL]} {whole[-TEXT_TAIL:]}"
    return whole, hosts[:_LINKS], markup


def _clean_ends(text: bytes, tricks: set[str]) -> list[str]:
    """Clean no more of a long text than can be kept."""
    # Mailboxes quote lines that start with "From ", and not all in a way that can be undone.
    if text.find(b">From") >= 0:  # found much faster than with the space
        text = text.replace(b">From ", b"From ")
    start = clean(text, 2 * TEXT, tricks)
    if len(start) <= TEXT:
        return [start]
    return [start, clean(text.decode().rstrip()[-TEXT:].encode(), TEXT, tricks)[-TEXT_TAIL:]]
