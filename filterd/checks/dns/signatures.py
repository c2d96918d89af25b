"""DKIM (RFC 6376, 8301 and 8463), by dkimpy.

Its `verify` holds several copies of the whole message, and takes quadratic time on runs of spaces.
So its steps are called one by one here, on bounded input, and the body goes through it in pieces.
"""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import dkim
from dkim.canonicalization import (
    CanonicalizationPolicy,
    Relaxed,
    compress_whitespace,
    strip_trailing_whitespace,
)
from dkim.util import parse_tag_value

from filterd.checks.addresses import domain_name
from filterd.checks.dns.resolver import Records
from filterd.checks.domains import are_aligned, is_name
from filterd.checks.findings import Signature
from filterd.mail.header import READ_WHOLE
from filterd.mail.scan import WINDOW, Data

MOST_SIGNATURES = 5
RSA_BITS = range(1024, 4096 + 1)
_LARGEST_EXPONENT = 2**32 + 1
_MOST_KEY_RECORDS = 3
_MOST_FIELDS = 1000
_MOST_CANDIDATES = 50  # signatures among which those of the author's domain are sought
_MOST_SIGNED_FIELDS = 200
_LONGEST_TAG_LIST = 8192
_LONG_GAP = re.compile(rb"\s{100}")
_FOLDED_B = b";\r\n\tb="
_HEADER_END = re.compile(rb"\n\r?\n")

Field = list[bytes]  # its name, and its value as it was written


class _Candidate(NamedTuple):
    field: Field
    tags: dict[bytes, bytes]
    outcome: Signature  # without a result, until it has been verified


class _Key(NamedTuple):
    public: Any
    bits: int
    kind: bytes
    tags: dict[bytes, bytes]


class SignedMessage:
    """Read one, look up its `key_names`, and then `verify` it."""

    def __init__(self, data: Data, authors: Sequence[str]) -> None:
        self._data = data
        self._digests: dict[bool, tuple[bytes, int]] = {}
        self._fields: list[Field] = []
        blank_line = _HEADER_END.search(data, 0, READ_WHOLE)
        self._body = blank_line.end() if blank_line else len(data)
        header = data[: min(self._body, READ_WHOLE)]
        self._candidates = []
        if b"dkim-signature" not in header.lower():
            return
        if self._body <= READ_WHOLE:
            with suppress(dkim.DKIMException, IndexError):
                self._fields = dkim.rfc822_parse(header)[0]
        if not 0 < len(self._fields) <= _MOST_FIELDS:
            self._candidates = [_Candidate([], {}, Signature("neutral"))]
            return
        fields = [field for field in self._fields if field[0].lower() == b"dkim-signature"]
        found = list(map(_candidate, fields[:_MOST_CANDIDATES]))
        found.sort(key=lambda x: not any(are_aligned(x.outcome.domain, a) for a in authors))
        self._candidates = found[:MOST_SIGNATURES]

    def key_names(self) -> list[str]:
        return list(dict.fromkeys(_key_name(x) for x in self._candidates if not x.outcome.result))

    def verify(self, keys: dict[str, Records | None]) -> tuple[Signature, ...]:
        """`keys` has the TXT records at each key's name, or None if the look-up failed."""
        return tuple(
            x.outcome._replace(result=x.outcome.result or self._result(x, keys[_key_name(x)]))
            for x in self._candidates
        )

    def _result(self, candidate: _Candidate, records: Records | None) -> str:
        if records is None:
            return "temperror"
        field, tags, _ = candidate
        usable = [record for record in records if len(record) <= _LONGEST_TAG_LIST]
        keys = filter(None, map(_read_key, usable[:_MOST_KEY_RECORDS]))
        if not (key := next((key for key in keys if _may_sign(key, tags)), None)):
            return "permerror"
        if key.kind == b"rsa" and (
            key.bits not in RSA_BITS or key.public["publicExponent"] > _LARGEST_EXPONENT
        ):
            return "policy"
        digest, length = self._body_digest(tags)
        if int(tags.get(b"l", length)) < length:  # anybody may have written the rest (section 8.2)
            return "policy"
        if digest != base64.b64decode(tags[b"bh"]):
            return "fail"
        forms = [field]
        if key.kind == b"ed25519" and _FOLDED_B in field[1]:
            # OpenDKIM 2.11 folds the line here after it has signed it, which breaks `simple`.
            forms.append([field[0], field[1].replace(_FOLDED_B, b"; b=")])
        return "pass" if any(self._signs_header(form, tags, key) for form in forms) else "fail"

    def _signs_header(self, field: Field, tags: dict[bytes, bytes], key: _Key) -> bool:
        names = _listed(tags[b"h"])
        verifier = dkim.DKIM()
        verifier.headers = [x for x in self._fields if x[0].lower() in names]
        verifier.pk, verifier.keysize, verifier.ktag = key.public, key.bits, key.kind
        # Without `bh`, it checks the header alone.
        rest = {tag: value for tag, value in tags.items() if tag != b"bh"}
        try:
            return bool(verifier.verify_sig_process(rest, names, field, None))
        except (dkim.DKIMException, ValueError, AssertionError):  # a signature of the wrong size
            return False

    def _body_digest(self, tags: dict[bytes, bytes]) -> tuple[bytes, int]:
        relaxed = CanonicalizationPolicy.from_c_value(tags.get(b"c")).body_algorithm is Relaxed
        if relaxed not in self._digests:
            digest, length = hashlib.sha256(), 0
            for piece in canonical_body(self._data, self._body, relaxed=relaxed):
                digest.update(piece)
                length += len(piece)
            self._digests[relaxed] = digest.digest(), length
        return self._digests[relaxed]


def canonical_body(data: Data, start: int, *, relaxed: bool) -> Iterator[bytes]:
    """Yield data[start:] in the form that is signed (sections 3.4.3 and 3.4.4)."""
    end, blank = len(data), b" \t\r\n" if relaxed else b"\r\n"
    while end > start and data[end - 1] in blank:
        window = max(start, end - 4096)
        end = window + len(data[window:end].rstrip(blank))
    undecided = b""  # a space that may turn out to end its line
    for at in range(start, end, WINDOW):
        piece = data[at : min(at + WINDOW, end)]
        if relaxed:
            piece = undecided + piece
            if b"\t" in piece or b"  " in piece:
                piece = compress_whitespace(piece)
            if b" \r\n" in piece:
                piece = strip_trailing_whitespace(piece)
            undecided = next((tail for tail in (b" \r", b" ") if piece.endswith(tail)), b"")
            piece = piece.removesuffix(undecided)
        yield piece
    if end > start or not relaxed:
        yield b"\r\n"


def _candidate(field: Field) -> _Candidate:
    tags: dict[bytes, bytes] = {}
    result = "neutral"
    if len(field[1]) <= _LONGEST_TAG_LIST and not _LONG_GAP.search(field[1]):
        with suppress(Exception):  # dkimpy raises all kinds on a malformed signature
            tags = parse_tag_value(field[1])
            dkim.validate_signature_fields(tags)
            CanonicalizationPolicy.from_c_value(tags.get(b"c"))
            base64.b64decode(tags[b"bh"]), int(tags.get(b"l", 0))
            names = _listed(tags[b"h"])
            if b"from" in names and len(names) <= _MOST_SIGNED_FIELDS:
                result = "" if tags[b"a"].endswith(b"-sha256") else "policy"
    domain, selector = (tags.get(tag, b"").decode(errors="replace") for tag in (b"d", b"s"))
    outcome = Signature(result, domain_name(domain), selector.lower()[:254])
    if not is_name(outcome.domain) or not is_name(outcome.selector):
        outcome = Signature("neutral")
    return _Candidate(field, tags, outcome)


def _key_name(candidate: _Candidate) -> str:
    return f"{candidate.outcome.selector}._domainkey.{candidate.outcome.domain}"


@lru_cache(maxsize=512)
def _read_key(record: bytes) -> _Key | None:
    try:
        public, bits, kind, is_for_tls_reports = dkim.evaluate_pk("", record)
        if public is None or is_for_tls_reports:
            return None
        return _Key(public, bits, kind, parse_tag_value(record))
    except Exception:  # likewise on a malformed or revoked key
        return None


def _may_sign(key: _Key, tags: dict[bytes, bytes]) -> bool:
    """The limits that a key's record can set (section 3.6.1)."""
    signer = tags.get(b"i", tags[b"d"]).rpartition(b"@")[2]
    return (
        tags[b"a"].startswith(key.kind)
        and b"sha256" in _listed(key.tags.get(b"h", b"sha256"))
        and (b"s" not in _listed(key.tags.get(b"t", b"")) or signer.lower() == tags[b"d"].lower())
    )


def _listed(value: bytes) -> list[bytes]:
    return [item.strip() for item in value.lower().split(b":")]
