"""Whatever a message's form, the words that its reader sees are found."""

import base64
import quopri
import unicodedata

import pytest

from filterd.classify.tokens import tokenize
from filterd.mail import excerpt as limits
from filterd.mail.excerpt import GTUBE
from filterd.mail.reading import read_excerpt
from tests.support.mail import message

PITCH = "wonderful offer"


def part(content, media_type="text/plain", more=""):
    content = content if isinstance(content, bytes) else content.encode()
    return f"Content-Type: {media_type}\n{more}\n".encode() + content


def multipart(*parts, kind="mixed", boundary="b"):
    body = b"".join(b"--%b\n%b\n" % (boundary.encode(), p) for p in parts)
    return part(body + f"--{boundary}--\n".encode(), f'multipart/{kind}; boundary="{boundary}"')


def text_of(data):
    return read_excerpt(data).text.decode()


def text_tokens(data):
    tokens = tokenize(read_excerpt(data))
    return [set(tokens.slots[tokens.bounds[v] : tokens.bounds[v + 1]]) for v in (1, 3)]


@pytest.mark.parametrize(
    "field",
    [
        b"Message-ID: <[a1b2]@example.org>",
        b'To: "',
        b"Content-Type: text/plain; charset",
        b"Content-Type: text/plain; name*0*=x; name*=y",
        b"Content-Type: text/plain; name*=nonsense''%ff; charset=",
        b"Content-Type: text/plain; name*=idna''%ff",
        b"Content-Type: text/plain; name*" + b"9" * 1900 + b"=a",
        b"Content-Type: text",
        b"Content-Type: text/plain; charset=no-such",
        b"Content-Type: text/plain; charset=\xff\x00",
        b"Content-Type: text/plain; charset=iso-2022-kr",
        b"Content-Type: multipart/mixed",
        b"Content-Type: multipart/mixed; boundary=never",
        b"Content-Transfer-Encoding: nonsense",
        b"Content-Transfer-Encoding: base64",
        b"Subject: \xe4\xf6 =?x?b?%%%?= =?utf-8?q?=ZZ?=",
        b" starts with a space",
    ],
)
def test_broken_fields_do_not_hide_the_text(field):
    assert PITCH in text_of(field + b"\n\n" + PITCH.encode())


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("windows-874", "cp874", "สวัสดีครับ"),
        ("iso-8859-8-i", "iso8859-8", "שלום עולם"),
        ("ks_c_5601-1987", "cp949", "안녕하세요 똠"),
        ("gb2312", "gbk", "發票 镕"),
        ("iso-2022-jp", "iso-2022-jp", "特別なご案内です"),
        ("Shift_JIS", "shift_jis", "特別なご案内です"),
        ("EUC-JP", "euc-jp", "特別なご案内です"),
        ("iso-8859-1", "latin-1", "offre spéciale à Noël"),
        ("utf-16", "utf-16", "offre spéciale à Noël"),
    ],
)
def test_every_charset_gives_the_tokens_of_utf8(label, codec, text):
    encoded = part(text.encode(codec), f"text/plain; charset={label}")
    assert text_of(encoded) == text
    assert text_tokens(encoded) == text_tokens(part(text))
    word = f"Subject: =?{label}?B?{base64.b64encode(text.encode(codec)).decode()}?=\n\n"
    assert read_excerpt(word.encode()).subject.decode() == text


def test_valid_utf8_that_declares_nothing_is_read_as_utf8():
    text = 'Noël: write <meta charset="koi8-r">'
    assert text_of(b"\n" + text.encode()) == text


def test_a_character_split_between_encoded_words():
    assert (
        read_excerpt(b"Subject: =?utf-8?q?caf=C3?=\n =?utf-8?q?=A9?= x\n\n").subject
        == "café x".encode()
    )


def test_encodings_line_ends_and_composition_give_the_same_tokens():
    text = "Offre spéciale à Noël, " * 8 + "\nmerci\n"
    plain = part(text)
    for other in (
        part(base64.encodebytes(text.encode()), more="Content-Transfer-Encoding: BASE64\n"),
        part(
            quopri.encodestring(text.encode()), more="Content-Transfer-Encoding: quoted-printable\n"
        ),
        part(unicodedata.normalize("NFD", text)),
        plain.replace(b"\n", b"\r\n"),
        b"From team@example.org Mon Jan  4 10:00:00 2027\n" + plain,
    ):
        assert text_tokens(other) == text_tokens(plain)


def test_case_is_folded_in_any_script():
    assert text_tokens(part("СКИДКА École"))[0] == text_tokens(part("скидка école"))[0]


def nested(depth):
    level = "Content-Type: multipart/mixed; boundary=b{0}x\n\n--b{0}x\n"
    return "".join(map(level.format, range(depth))).encode() + part(PITCH)


LONG_NAMES = "".join(f".{n}{'𝐚' * 95},.{n}{'a' * 95}{{display:none}}" for n in range(999))
HIDING_PLACES = {
    "no header": PITCH.encode,
    "no blank line": lambda: b"Subject: x\n" + PITCH.encode(),
    "unclosed multipart": lambda: multipart(part(PITCH))[:-7],
    "inner boundary never occurs": lambda: multipart(part(PITCH, "multipart/mixed; boundary=z")),
    "inner multipart never closes": lambda: multipart(
        multipart(part("a"), boundary="z")[:-7], part(PITCH)
    ),
    "junk in base64": lambda: part(
        b"!" + base64.b64encode(PITCH.encode()) + b"\n-- footer",
        more="Content-Transfer-Encoding: base64\n",
    ),
    "attached message": lambda: multipart(
        part("see"), part(multipart(part(PITCH), boundary="z"), "message/rfc822")
    ),
    "encoded attached message": lambda: part(
        base64.b64encode(part(PITCH)), "message/rfc822", "Content-Transfer-Encoding: base64\n"
    ),
    "after 20 MB": lambda: multipart(part(b"A" * 20_000_000, "application/pdf"), part(PITCH)),
    "beside a harmless part": lambda: multipart(
        part("minutes " * 9000), part(f"<p>{PITCH}", "text/html"), kind="alternative"
    ),
    "after white filler": lambda: part(
        f"<font color=white>{'minutes ' * 50_000}</font>{PITCH}", "text/html"
    ),
    "after blank lines": lambda: part("\n \t" * 300_000 + PITCH),
    "after invisible characters": lambda: part("\u200b\u00a0" * 100_000 + PITCH),
    "after CSS": lambda: part(f"<style>{'a{color:red}' * 40_000}</style>{PITCH}", "text/html"),
    "after filler fields": lambda: (
        b"X-Filler: a\n" * 100_000
        + part(base64.b64encode(PITCH.encode()), more="Content-Transfer-Encoding: base64\n")
    ),
    "after a 10 MB field": lambda: b"X-Filler: " + b"a" * 10_000_000 + b"\n" + part(PITCH),
    "after encoded words": lambda: b"Subject: " + b" =?a?q?" * 100_000 + b"\n" + part(PITCH),
    "10,000 levels deep": lambda: nested(10_000),
    "before a megabyte of <": lambda: part(PITCH + "<" * 1_000_000, "text/html"),
    "in deep HTML": lambda: part("<div>" * 200_000 + PITCH, "text/html"),
    "in unclosed hidden HTML": lambda: part("<i style=display:none>" * 50_000 + PITCH, "text/html"),
    "after many long hidden names": lambda: part(
        f"<style>{LONG_NAMES}</style>{PITCH}", "text/html"
    ),
    "after many kinds of tag": lambda: part(
        "<b hidden>" + "".join(f"<t{n}>" for n in range(999)) + PITCH, "text/html"
    ),
    "after fields that grow when unfolded": lambda: b"a:\n" * 100_000 + part(PITCH),
    "after fields that grow when decoded": lambda: b"To:%b\n" % (b"\xff" * 70_000) + part(PITCH),
    "after a long number": lambda: part(f"&#{'9' * 9000}; {PITCH}", "text/html"),
    "before combining marks": lambda: part(PITCH + " a" + "\u0316\u0301" * 400_000),
}


@pytest.mark.parametrize("make", HIDING_PLACES.values(), ids=HIDING_PLACES)
def test_the_pitch_is_found(make):
    excerpt = read_excerpt(make())
    assert PITCH.encode() in excerpt.text + excerpt.rest
    assert len(tokenize(excerpt).slots) > 0


@pytest.mark.parametrize(
    "filler", [b"--b\n\n" * 1_000_000, b"--\n" * 1_000_000], ids=["parts", "dashes"]
)
def test_past_the_limits_the_rest_is_raw_text(filler):
    assert PITCH in text_of(multipart(part(PITCH), b"\n" + filler))


@pytest.mark.parametrize(
    "hidden",
    [
        '<div style="display: none"><div>{}</div>{}</div>',
        "<span style='color:red;VISIBILITY:hidden'>{}{}</span>",
        '<font style="font-size:0px">{}{}</font>',
        "<p hidden>{}{}</p>",
        '<P TITLE="<" STYLE=OPACITY:0>{}{}</P>',
        '<style>.x, #y {{display:none}}</style><p class="a x">{}</p><b id=y>{}</b>',
        "<!-- {} --><script>{}</script>",
    ],
)
def test_hidden_html_is_left_out(hidden):
    filler = "minutes of the meeting " * 3000
    assert text_of(part(hidden.format(filler, filler) + PITCH, "text/html")) == PITCH


@pytest.mark.parametrize(
    "html",
    [
        '<td style="font-size:0"><div style="font-size:14px">{}</div></td>',
        '<div title="display:none">{}</div>',
        '<div aria-hidden="true" style="overflow:hidden;opacity:0.9">{}</div>',
        "<div><span hidden>x</div>{}</span>",
        "<p hidden>x<p>{}</p>",
        '<img style="display:none"><b>{}</b>',
        "<style>@media print {{.x {{display:none}}}}</style><p class=x>{}</p>",
        '<a title=">">{}</a>',
        "<style>.x {{backface-visibility:hidden}}</style><p class=x>{}</p>",
        "<style>#x {{display:none}}</style><p class=x>{}</p>",
        '<p style="mso-bidi-font-size:0">{}</p>',
        '<p title="font-size:0">{}</p>',
        '<p title=" style=display:none">{}</p>',
        "<!-- <div hidden> -->{}<!-- </div> -->",
        '<a title="<b hidden>">{}</b></a>',
        "<div hidden><!-- <div> --></div>{}</div>",
        '<p style="display:none;display:block">{}</p>',
        '<p style="visibility:hidden"><b style="visibility:visible">{}</b></p>',
    ],
)
def test_shown_html_is_not_taken_for_hidden(html):
    assert text_of(part(html.format(PITCH), "text/html")) == PITCH


@pytest.mark.parametrize(
    ("disguised", "trick"),
    [
        ("via\u200bgra", "invisible-character"),
        ("via\u00adgra", "invisible-character"),
        ("via&shy;gra", "invisible-character"),
        ("via<!-- x -->gra", "comment-in-word"),
        ("v&#105;agr&#x61;", "encoded-letter"),
        ("ｖｉａｇｒａ", "styled-letters"),
        ("via<span hidden>x</span>gra", "hidden-html"),
    ],
)
def test_a_disguised_word_gives_the_word_and_the_trick(disguised, trick):
    excerpt = read_excerpt(part(disguised, "text/html"))
    assert (excerpt.text, excerpt.notes) == (b"viagra", f"trick:{trick}".encode())


def test_links_and_attachments_are_noted():
    excerpt = read_excerpt(
        multipart(
            part('<a href="https://bank.example@Shop.Example.NET/x">go</a>', "text/html"),
            part(
                "MZ",
                "application/x-msdownload",
                "Content-Disposition: attachment; filename*=utf-8''r%C3%A9 1.EXE\n",
            ),
        )
    )
    assert excerpt.notes.decode().split() == [
        *("attachment:ré_1.exe", "extension:exe", "type:application/x-msdownload"),
        "link:shop.example.net",
    ]


def test_filler_fields_do_not_push_out_subject_and_author():
    excerpt = read_excerpt(message(subject=PITCH, headers=f"X-Filler: {'a' * 200}\n" * 900))
    assert (excerpt.subject.decode(), excerpt.field("from")) == (PITCH, "team@example.org")
    assert len(excerpt.authored) <= limits.AUTHORED


@pytest.mark.parametrize(
    ("hops", "route"),
    [
        (["from a (a [192.0.2.1]) by mx id 7 for <x@y>; Mon"], "from a (a [192.0.2.1]) by mx"),
        (["by mx with SMTP", "from b by mx with lmtp", "FROM c BY mx ID 7"], "FROM c BY mx"),
        (
            ["from a ([IPv6:::1]) by mx", "from a (a [::1])", "from a [192.0.2.1]"],
            "from a [192.0.2.1]",
        ),
        (["from a by mx", "by a"], "from a by mx\nreceived: by a"),
    ],
)
def test_the_route_starts_where_mail_came_in_and_holds_no_ids_or_times(hops, route):
    fields = "".join(f"Received: {hop}\n" for hop in hops)
    assert read_excerpt(f"{fields}\n".encode()).route.decode() == f"received: {route}"


def test_gtube_counts_in_the_middle_of_a_long_text():
    assert read_excerpt(part(f"{'word ' * 50_000}{GTUBE}{' word' * 50_000}")).is_gtube
    assert not read_excerpt(
        part("x", more="Content-Disposition: a; filename=test:gtube\n")
    ).is_gtube


def test_what_delivery_and_filters_add_changes_nothing():
    original = message("Hello\nFrom here on", headers="Received: from a (a [192.0.2.1]) by mx\n")
    added = (
        "Return-Path: <team@example.org>\nDelivered-To: inbox@example.test\n"
        "Received: from mx by mx with LMTP id 7; Mon, 4 Jan 2027 10:00:01 +0000\n"
        "Received: from mx (localhost [127.0.0.1]) by mx (Postfix) with ESMTP id 9\n"
        "X-Spam-Indicator: 0.99\nX-Spam-Flag: YES\nX-Rspamd-Score: 9\nX-Bogosity: Spam\n"
        "Status: RO\nX-UID: 4\nX-Keywords: Junk\nX-Mozilla-Status: 0001\n"
    )
    copy = added.encode() + original.replace(b"\r\n", b"\n").replace(b"\nFrom h", b"\n>From h")
    assert read_excerpt(copy + b"\n") == read_excerpt(original)


def test_line_ends_inside_tags_make_no_difference():
    page = b"Content-Type: text/html\n\n" + b"<p\n\n\nclass=a>Hello</p>" * 200
    assert read_excerpt(page) == read_excerpt(page.replace(b"\n", b"\r\n"))
