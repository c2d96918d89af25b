"""The small messages of fixtures/cases, and their relatives."""

import base64

import pytest

from filterd.mail.budget import Budget
from filterd.mail.html.page import read_page
from filterd.mail.links import Link, links_in_text
from filterd.mail.reading import read_excerpt
from filterd.web.preview import Shown
from tests.mail.test_reading import PITCH, multipart, part, text_of
from tests.support.mail import CASES, message

BASE64 = "Content-Transfer-Encoding: base64\n"


def case(name):
    return (CASES / f"{name}.eml").read_bytes()


def notes_of(data):
    return read_excerpt(data).notes.decode().split()


@pytest.mark.parametrize("path", sorted(CASES.glob("salt-*")), ids=lambda path: path.stem)
def test_hidden_filler_is_kept_apart_and_noted(path):
    excerpt = read_excerpt(path.read_bytes())
    assert excerpt.text.startswith(b"Congratulations winner")
    assert (b"patch" in excerpt.text, b"patch" in excerpt.rest) == (False, True)
    assert excerpt.notes == b"trick:hidden-html"


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("shown-by-descendant-rule", None),
        ("shown-by-later-inline", None),
        ("small-caps", "trick:styled-letters"),
        ("homoglyphs", "trick:lookalike-letters"),
        ("ics-folded", "link:prizes.example.org"),
        ("ics-application", "link:prizes.example.org"),
        ("svg", "link:prizes.example.org"),
        ("html-att-octet", "link:prizes.example.org"),
        ("fwd-rfc822", "attachment:m.eml"),
        ("fwd-rfc822-base64", "attachment:m.eml"),
    ],
)
def test_the_pitch_is_read_as_it_looks(name, note):
    text = text_of(case(name)).lower()
    assert "claim your free cash prize today" in text
    assert "this limited offer is absolutely free" in text
    assert note in notes_of(case(name)) if note else not notes_of(case(name))


def test_an_attached_message_is_shown_as_one_attachment():
    shown = Shown(case("fwd-rfc822"))
    assert (shown.text.strip(), [name for name, _ in shown.attachments]) == (
        "See attached.",
        ["m.eml"],
    )


def test_undeclared_and_misdeclared_charsets():
    assert text_of(case("meta-charset-1251")).startswith("Поздравляем")
    assert text_of(case("ascii-label-utf8")) == "Votre reçu est prêt"
    assert read_excerpt(case("raw-gbk-subject")).subject.decode() == "代开发票优惠"
    russian = "Поздравляем, вы выиграли главный приз"
    for codec in ("koi8-r", "cp1251", "utf-8"):
        raw = russian.encode(codec)
        excerpt = read_excerpt(b"Subject: %b\n\n%b%b" % (raw, b"x " * 1500, raw))
        assert excerpt.subject.decode() == excerpt.text.decode()[3000:] == russian


@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("cp932", "髙特別なご案内"),
        ("cp936", "代开发票"),
        ("cp949", "똠 안녕"),
        ("utf-7", "très bien"),
    ],
)
def test_labels_that_only_mail_uses(label, text):
    assert text_of(part(text.encode(label), f"text/plain; charset={label}")) == text


@pytest.mark.parametrize(
    "content_type",
    [
        'multipart/mixed; x="a boundary=zz b"; boundary=real',
        'multipart/mixed; x="a\\"; boundary=zz"; boundary="real"',
        'multipart/mixed; boundary*0=re; boundary*1="al"',
        "multipart/mixed; boundary*=us-ascii''re%61l",
        "(text/plain) multipart/mixed (a (b; boundary=zz)); boundary= (c) real (d)",
        "multipart/mixed boundary=real",
        f"multipart/mixed; x={'a' * 5000};\n boundary=real",
    ],
)
def test_the_real_boundary_is_found(content_type):
    inner = part(base64.b64encode(PITCH.encode()), more=BASE64)
    assert text_of(part(b"--real\n%b\n--real--\n" % inner, content_type)) == PITCH


def test_padded_soft_breaks_and_blank_parts():
    quoted = part(
        "wonder= \t\nful of=\r\nfer", more="Content-Transfer-Encoding: quoted-printable\n"
    )
    assert text_of(multipart(*[part(" \n")] * 300, quoted)) == PITCH


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"Subject: a\n" + part(base64.b64encode(PITCH.encode()), more=BASE64), "a.eml"),
        (b"Received: by a\n" + part(base64.b64encode(PITCH.encode()), more=BASE64), "a"),
        (f"\ufeff<!DOCTYPE html><p>{PITCH}".encode(), "a.bin"),
        (f"<p>{PITCH}".encode("utf-16"), "a.HTM"),
        (b'BEGIN:VCALENDAR\nSUMMARY;X="a:b":wonder\n ful offer\nUID:1', "a"),
    ],
)
def test_an_attachment_is_read_whatever_its_type(content, name):
    assert text_of(part(base64.b64encode(content), f"image/png; name={name}", BASE64)) == PITCH


def test_only_the_alternative_that_is_shown_is_the_text():
    decoys = part("plain https://decoy.example/"), part("<p>earlier", "text/html")
    related = multipart(part(PITCH, "text/html"), part("x", "image/png"), boundary="r")
    excerpt = read_excerpt(multipart(*decoys, related, kind="alternative"))
    assert (excerpt.text, excerpt.notes) == (PITCH.encode(), b"type:image/png")
    assert excerpt.rest == b"plain https://decoy.example/\nearlier"


@pytest.mark.parametrize(
    ("media_type", "gap"),
    [
        ("text/plain", "\r\n" * 30),
        ("text/html", "<br>" * 30),
        ("text/html", "<p>&nbsp;</p>" * 30),
        ("text/html", "<div style='height:2000px'></div>"),
        ("text/html", "<p style='margin-top:200em'>"),
    ],
)
def test_text_far_below_is_the_rest(media_type, gap):
    excerpt = read_excerpt(part(f"{PITCH}{gap}filler", media_type))
    assert (excerpt.text, excerpt.rest) == (PITCH.encode(), b"filler")


def test_long_text_is_sampled_throughout():
    rest = read_excerpt(part(" ".join(f"w{n // 10_000}" for n in range(500_000)))).rest
    assert {f"w{n}".encode() for n in range(50)} <= set(rest.split())


def test_a_preheader_and_a_wrapper_with_no_font_size_are_no_trick():
    preheader = f"<div style='display:none;max-height:0'>This week{'&zwnj;&nbsp;' * 300}</div>"
    columns = "<td style='font-size:0'> <div style='display:inline-block;font-size:14px'>News</div>"
    excerpt = read_excerpt(part(f"<title>Issue 9</title>{preheader}<table>{columns}", "text/html"))
    assert (excerpt.text, excerpt.notes) == (b"News", b"")


@pytest.mark.parametrize(
    ("text", "plain", "trick"),
    [
        ("Yоur РаyРаl ассоunt", "Your PayPal account", "lookalike-letters"),
        ("Ρlease lοgin", "Please login", "lookalike-letters"),
        ("Cкидкa нa тoвap дня", "Скидка на товар дня", "lookalike-letters"),
        ("your \u202etnuocca\u202c is", "your account is", "direction-override"),
        ("🅵🆁🅴🅴 𝐜𝐚𝐬𝐡", "free cash", "styled-letters"),
        ("Re: ТЕСТ сорока, PDFом, Wi-Fi", None, None),
        ("Καλημέρα, το ΝΑΤΟ και η Microsoft", None, None),
        ("A 5 μm gap, α = 3, from Иван Петров", None, None),
    ],
)
def test_words_as_they_look(text, plain, trick):
    excerpt = read_excerpt(message(text, subject=text))
    assert excerpt.text.decode() == excerpt.subject.decode() == (plain or text)
    assert excerpt.notes.decode() == (f"trick:{trick}" if trick else "")


def test_links_are_whole_and_the_same_in_the_console():
    assert [link.url for link in Shown(case("angle-url")).links] == [
        f"https://example.org/{path}" for path in ("a?b=1", "reset/abc", "x")
    ]
    assert [link.url for link in Shown(case("flowed-delsp")).links] == [
        "https://accounts.example.org/confirm?token=abcdef123456"
    ]
    assert notes_of(case("flowed-delsp")) == ["link:accounts.example.org"]
    assert notes_of(case("redirect-encoded")) == ["link:r.example.net", "link:prizes.example.org"]
    found = links_in_text("(www.a.example/b_(c)), HTTP://B.example! a@www.c.example")
    assert [link.url for link in found] == ["http://www.a.example/b_(c)", "HTTP://B.example"]
    page = read_page(b"<a href=' h&#116;tps://a.exa\nmple/?a=1&amp;b=2&copy=3'>x</a>", Budget(0))
    assert page.links == [Link("https://a.example/?a=1&b=2&copy=3", "x")]


@pytest.mark.parametrize(
    ("url", "text", "hosts", "misleads"),
    [
        ("https://bank.example@Ev%69l.example./", "bank.example.com", ["evil.example"], True),
        ("https:\\\\evil.example\\@bank.example", "https://bank.example", ["evil.example"], True),
        (
            "https://a.example/?u=https%253A%252F%252Fb.example",
            "Go",
            ["a.example", "b.example"],
            False,
        ),
        ("https://mail.bank.example/x", "www.bank.example", ["mail.bank.example"], False),
        ("https://notbank.example/", "www.bank.example", ["notbank.example"], True),
        ("mailto:a@b.example", "www.bank.example", [], False),
    ],
)
def test_where_a_link_goes(url, text, hosts, misleads):
    notes = notes_of(part(f'<a href="{url}"><b>{text}</b></a>', "text/html"))
    assert notes == ["trick:link-text"] * misleads + [f"link:{host}" for host in hosts]


def test_signatures_and_ids_leave_room_for_what_tells():
    digits = base64.b64encode(bytes(range(250))).decode()
    fields = f"DKIM-Signature: v=1; b={digits}; h=from:to; d=signer.example; s=k1\n" * 9
    fields += "".join(f"X-Trace-{n}: {digits}\n" for n in range(30)) + "X-Mailer: Bulk 3\n"
    authored = read_excerpt(message(headers=fields)).authored.decode()
    assert "dkim-signature: d=signer.example; s=k1" in authored
    assert authored.endswith("x-mailer: Bulk 3")


@pytest.mark.parametrize("helo", ["x with lmtp", "x (x [127.0.0.1]) by y with LMTP", "[127.0.0.1]"])
def test_no_helo_name_hides_a_hop(helo):
    hop = f"Received: from {helo} (unknown [192.0.2.1]) by mx (Postfix) with ESMTP id 7; Mon\n"
    assert b"192.0.2.1" in read_excerpt(message(headers=hop)).route


@pytest.mark.parametrize(
    "tagged",
    [
        *("[SPAM] {}", "*** SPAM *** {}", "*****SPAM***** {}", "***SPAM***{}", "{{Spam?}} {}"),
        *("[SPAM 7.3/5.0] {}", "SPAM: {}", "[Possible Spam] {}", "[SPAM?] [spam] {}", "{} [SPAM]"),
        *("*****SPAM(9.1)***** {}", "[***SPAM***] {}", "[JUNK] {}", "[SUSPECTED SPAM] {}"),
        *("=?utf-8?q?=5BSPAM=5D_?= {}", "**SPAM** (5.7) {}", "[SPAM:####] {}", "(SPAM) {}"),
        *("***** SPAM 8.2 ***** {}", "[Spam Score: 9] {}", "*** SPAMVERDACHT *** {}"),
    ],
)
def test_subject_tags_of_other_filters_change_nothing(tagged):
    assert read_excerpt(message(subject=tagged.format(PITCH))) == read_excerpt(
        message(subject=PITCH)
    )


@pytest.mark.parametrize(
    "subject", ["[spam-l] news", "Spam is a problem", "[no spam] hi", "a (junk yard)"]
)
def test_other_subjects_stay_whole(subject):
    assert read_excerpt(message(subject=subject)).subject.decode() == subject


@pytest.mark.parametrize("kind", ["message/rfc822", "text/plain"])
def test_a_report_of_spamassassin_is_unwrapped(kind):
    original = message(PITCH, headers="Received: from a (a [192.0.2.1]) by mx\n")
    report = b"Received: from localhost by mx\n\twith SpamAssassin (version 4.0.1); Mon\n"
    report += b"Subject: *****SPAM***** Test\n" + multipart(
        part("Spam detection software has identified this"),
        part(original, f"{kind}; x-spam-type=original", "Content-Disposition: attachment\n"),
    )
    assert read_excerpt(report)._replace(rest=b"") == read_excerpt(original)


def test_a_fault_in_reading_html_leaves_its_source_to_be_scored(monkeypatch):
    monkeypatch.setattr("filterd.mail.content.read_page", lambda *_: 1 / 0)
    excerpt = read_excerpt(part(f"<p>{PITCH}", "text/html"))
    assert (excerpt.text, excerpt.notes) == (f"<p>{PITCH}".encode(), b"trick:unreadable-html")
