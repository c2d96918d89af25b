"""Reading and writing Authentication-Results (RFC 8601)."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from filterd.checks.addresses import domain_name
from filterd.checks.domains import are_aligned, is_name
from filterd.checks.findings import DKIM_RESULTS, DMARC_RESULTS, SPF_RESULTS, Findings, Signature
from filterd.mail.header import Header
from filterd.mail.structured import pieces

FIELD = "authentication-results"

_MOST_SIGNATURES = 10
# `name=value`, where the name may be `method/version` or `type.property`.
_PAIR = re.compile(r"(?<![\w-])([\w-]++)(?:\s*+/\s*+\d++|\s*+(\.)\s*+([\w-]++))?\s*+=\s*+(\S*+)")
_NOT_IN_TOKEN = re.compile(r"[^\w.@-]")
# No standard property holds the DMARC policy. These are how common servers give it.
_POLICY_PROPERTIES = ("policy.dmarc", "policy.published-domain-policy", "polrec.p")
_POLICY_COMMENT = re.compile(r"\b(?:p|policy)=(none|quarantine|reject)\b")


class _Result(NamedTuple):
    method: str
    result: str
    properties: dict[str, str]
    comments: str


def trusted_findings(header: Header, servers: Collection[str], authors: list[str]) -> Findings:
    """Take each method from the topmost trusted field with it: the sender wrote those below."""
    by_method: dict[str, list[_Result]] = {}
    reporter = ""
    for value in header.values(FIELD):
        statements = _statements(value.lower())
        server = "".join(next(statements)[0].split()[:1]).strip('"')
        if server in servers:
            results = list(filter(None, map(_result, statements)))
            for method in ("spf", "dkim", "dmarc"):
                if own := [result for result in results if result.method == method]:
                    by_method.setdefault(method, own)
                    reporter = reporter or server
    author = authors[0] if authors else ""
    spf, spf_domain = _spf(by_method.get("spf", []))
    dmarc, policy = _dmarc(by_method.get("dmarc", []), author)
    signatures = _signatures(by_method["dkim"]) if "dkim" in by_method else None
    return Findings(
        author, len(authors) == 1, spf, spf_domain, signatures, dmarc, policy, server=reporter
    )


def write(server: str, findings: Findings, *, is_bounce: bool = False) -> str:
    """Return our field's value, folded with bare line feeds."""

    def named(name: str, domain: str) -> str:
        return f" {name}={domain}" if is_name(domain) else ""

    identity = named("smtp.helo" if is_bounce else "smtp.mailfrom", findings.spf_domain)
    lines = [server, f"spf={findings.spf or 'none'}{identity}"]
    lines += [
        f"dkim={result}{named('header.d', domain)}{named('header.s', selector)}"
        for result, domain, selector in findings.signatures or [Signature("none")]
    ]
    policy = f" (p={findings.policy})" if findings.policy else ""
    lines.append(f"dmarc={findings.dmarc}{policy}{named('header.from', findings.author)}")
    return ";\n\t".join(lines)


def bearing_name(server: str) -> str:
    """Return a pattern for the name of each field that claims to be from this server (section 5).

    It also takes any field that hides its server behind nested comments or escapes.
    """
    name = re.escape(server)
    return rf'{FIELD}(?=[ \t]*:(?:\s|\([^()\\]*+\))*+(?:"?{name}\.?(?![\w.-])|\(|"[^"\\]*+\\))'


def bears_name(value: bytes, server: str) -> bool:
    field = b"%b:%b" % (FIELD.encode(), value)
    return bool(re.match(bearing_name(server).encode(), field, re.IGNORECASE))


def _statements(value: str) -> Iterator[tuple[str, str]]:
    """Yield the text and the comments between semicolons.

    Quoted strings may hold the sender's words, so they lose all that could be taken for syntax.
    """
    text: list[str] = []
    comments: list[str] = []
    for kind, piece in pieces(value):
        if kind == "comment":
            text.append(" ")
            comments.append(piece)
        elif kind == "quoted":
            text.append(f'"{_NOT_IN_TOKEN.sub("?", piece)}"')
        else:
            *ended, rest = piece.split(";")
            for last in ended:
                yield "".join([*text, last]), "".join(comments)
                text, comments = [], []
            text.append(rest)
    yield "".join(text), "".join(comments)


def _result(statement: tuple[str, str]) -> _Result | None:
    text, comments = statement
    pairs = [("".join(name), value.replace('"', "")) for *name, value in _PAIR.findall(text)]
    return _Result(*pairs[0], dict(reversed(pairs[1:])), comments) if pairs else None


def _spf(results: list[_Result]) -> tuple[str, str]:
    for identity in ("smtp.mailfrom", "smtp.helo"):
        for _, result, properties, _ in results:
            if result in SPF_RESULTS and (domain := domain_name(properties.get(identity, ""))):
                return result, domain
    return next(((x.result, "") for x in results if x.result in SPF_RESULTS), ("", ""))


def _signatures(results: list[_Result]) -> tuple[Signature, ...]:
    return tuple(
        Signature(result, domain_name(properties.get("header.d") or properties.get("header.i", "")))
        for _, result, properties, _ in results[:_MOST_SIGNATURES]
        if result in DKIM_RESULTS
    )


def _dmarc(results: list[_Result], author: str) -> tuple[str, str]:
    """A pass must name the very domain that we read in From."""
    if not results or results[0].result not in DMARC_RESULTS:
        return "", ""
    _, result, properties, comments = results[0]
    domain = domain_name(properties.get("header.from", ""))
    if result == "pass" and (domain != author or not author):
        return "", ""
    if domain and not are_aligned(domain, author):
        return "", ""
    given = [*map(properties.get, _POLICY_PROPERTIES), *_POLICY_COMMENT.findall(comments)]
    return result, next((x for x in given if x in ("none", "quarantine", "reject")), "")
