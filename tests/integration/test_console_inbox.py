"""How mail is shown in Chromium, under `filterd dev`. The tests share one relay."""
# ruff: noqa: F811

import base64
import re
import select
import socket

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser, faint_texts, page, press, search  # noqa: F401
from tests.support.composed import PIXEL, composed, hostile, wire
from tests.support.mail import HAM, made_up
from tests.support.site import Site
from tests.support.smtp import send
from tests.support.system import eventually, open_folder


@pytest.fixture(scope="module")
def daemon():
    with open_folder() as folder:
        site = Site(folder).start_dev()
        yield site
        site.kill()


@pytest.fixture
def site(daemon):
    daemon.api("/messages", method="DELETE")
    return daemon


@pytest.fixture
def show(site, page):
    """Sends a message and opens its page. Returns the frame of the preview."""

    def show(mail, view="", **envelope):
        assert send(site.port, wire(mail), **envelope).startswith("250")
        page.goto(f"/messages/{site.api('/messages')['messages'][0]['id']}?view={view}")
        return page.frame_locator("iframe")

    return show


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd").first


def test_it_opens_on_its_mail_and_new_mail_appears_without_a_reload(site, page):
    page.goto("/")
    expect(page.get_by_text("No mail yet")).to_be_visible()
    send(site.port, HAM)
    page.locator("tbody input").check()
    send(site.port, made_up("ham", 2))
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator("tbody input").last).to_be_checked()
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("heading", name="Thresholds")).to_be_visible()


def test_subjects_are_shown_as_sent_and_can_be_found(site, page):
    subjects = {
        "Acme™ 20 m²": "m²",
        "คำสั่งซื้อของคุณ": "คำสั่ง",
        "می\u200cخواهم بروم": "می\u200cخواهم",
        "ＳＡＬＥ\u3000開催中": "ＳＡＬＥ",
        "[SPAM] 👨\u200d👩\u200d👧 at 9:41\u202fAM": "9:41\u202fam",
    }
    for subject in subjects:
        encoded = base64.b64encode(subject.encode())
        send(site.port, b"Subject: =?utf-8?b?%b?=\r\n\r\nHello\r\n" % encoded)
    newest = site.api("/messages/latest")["id"]
    eventually(lambda: site.http(f"/history/{newest}").status == 200)
    for path in ("/messages", "/history"):
        page.goto(path)
        for subject, words in subjects.items():
            search(page, words)
            assert page.locator("tbody a").all_text_contents() == [subject], path


def test_search_of_bodies_and_names_and_deleting_all(site, page):
    long = "<p>filler</p>" * 5000 + "<a href='https://example.org/?t=tok123'>Con<b>firm</b></a>"
    send(site.port, wire(composed(long, "html", Subject="One", To="Ann Lee <a@x.test>")))
    send(site.port, wire(composed("Dear Ann", Subject="Two", From="Shop <s@x.test>")))
    send(site.port, wire(composed("Hello", Subject="Three")))
    page.goto("/")
    for words, found in {
        "confirm tok123": ["One"],
        "from:shop": ["Two"],
        'to:"ann lee"': ["One"],
        "subject:ann": [],
        "ann": ["Two", "One"],
    }.items():
        search(page, words)
        expect(page.locator("tbody a")).to_have_text(found)
    press(page, "Delete all 2 messages found")
    search(page, "")
    expect(page.locator("tbody a")).to_have_text(["Three"])
    press(page, "Delete the 1 message")
    expect(page.get_by_text("No mail yet")).to_be_visible()


def test_names_and_files_are_shown_as_sent(site, page, show):
    mail = composed("Hello", To="Zoë Ng <z@x.test>", Cc="山田\u3000太郎 <y@x.test>")
    for name in ("at 9.41\u202fAM.png", "photo\u202egpj.exe"):
        mail.add_attachment(PIXEL, "image", "png", filename=name)
    show(mail, to=["<z@x.test>", "<Y@x.test>", "<hidden@x.test>"])
    shown = [fact(page, name).text_content() for name in ("To", "Cc", "Bcc")]
    assert shown == ["Zoë Ng <z@x.test>", "山田\u3000太郎 <y@x.test>", "hidden@x.test"]
    names = fact(page, "Attached").locator("a").all_text_contents()
    assert names == ["at 9.41\u202fAM.png", r"photo\u202egpj.exe"]
    latest = site.api("/messages/latest")
    assert [latest["to"], latest["cc"], *latest["bcc"]] == shown


def test_only_a_view_that_is_cut_says_so(page, show):
    mail = composed("All of the text")
    mail.add_attachment(bytes(1_000_000), "application", "pdf", filename="a.pdf")
    note = page.get_by_text("shown only in part")
    show(mail)
    expect(page.locator("pre.text")).to_have_text("All of the text")
    expect(note).to_have_count(0)
    page.get_by_role("link", name="Source").click()
    expect(note).to_be_visible()


def test_the_attributes_of_html_and_body_apply(show):
    html = (
        "<html dir=rtl lang=ar><style>.mail p {font-weight: 700}</style>"
        "<!--[if mso]><body bgcolor=red><![endif]-->"
        "<body class=mail bgcolor=#102030 link=#ffff00 style='color: white'>"
        "<p>مرحبا <a href='https://example.org/'>هنا</a>"
    )
    preview = show(composed(html, "html"))
    expect(preview.locator("body")).to_have_css("background-color", "rgb(16, 32, 48)")
    expect(preview.locator("a")).to_have_css("color", "rgb(255, 255, 0)")
    for name, value in {
        "direction": "rtl",
        "color": "rgb(255, 255, 255)",
        "font-weight": "700",
    }.items():
        expect(preview.locator("p")).to_have_css(name, value)


def test_a_message_shows_its_own_images(page, show):
    large = base64.encodebytes(PIXEL + bytes(2_000_000)).decode()
    html = (
        "<style>h1 {background: url(cid:jpg)}</style><body background='cid:jpg'><h1>a</h1>"
        '<table><td background="cid:jpg">b</table><p style="background:url(&quot;cid:jpg&quot;)">c'
        "<img src='cid:jpg'><img src=CID:Octets><img src='cid:at%40x.test'>"
        f"<img src='data:image/png;base64,{large}'><p>[cid:jpg] The end"
    )
    mail = composed(html, "html")
    for kind, name in (
        ("image/jpg", "jpg"),
        ("application/octet-stream", "octets"),
        ("image/gif", "at@x.test"),
    ):
        mail.add_related(PIXEL, *kind.split("/"), cid=f"<{name}>")
    preview = show(mail)
    expect(preview.get_by_text("[cid:jpg] The end")).to_be_visible()
    assert preview.locator("img").evaluate_all("all => all.map(x => x.naturalWidth)") == [1] * 4
    for name in ("body", "h1", "td", "p"):
        expect(preview.locator(name).first).to_have_css(
            "background-image", re.compile("data:image")
        )
    expect(page.get_by_text("shown only in part")).to_have_count(0)


def test_a_long_table_is_shown_whole_and_as_lines_of_text(page, show):
    cell = f'<td style="{"padding: 1px; " * 25}"><font size=2><b>{{}}</b></font></td>'
    rows = "".join(f"<tr>{cell.format(f'Row {n}')}{cell.format('x') * 4}</tr>" for n in range(400))
    preview = show(composed(f"<h1>Report</h1><p>One<br>Two</p><table>{rows}</table>", "html"))
    expect(preview.locator("tr")).to_have_count(400)
    page.get_by_role("link", name="Text", exact=True).click()
    lines = page.locator("pre.text").text_content().split("\n")
    assert lines[:3] == ["Report", "One", "Two"]
    assert sum(line.startswith("Row") for line in lines) == 400


def test_attached_messages_and_inline_files_stay_out_of_the_body(page, show):
    mail = composed("See below")
    mail.add_attachment(
        composed("<p>Inner words", "html", Subject="Old news"), disposition="inline"
    )
    mail.add_attachment("log line", filename="app.log", disposition="inline")
    show(mail)
    expect(page.locator("pre.text")).to_have_text("See below")
    for name, content in (("Old news.eml", b"<p>Inner words"), ("app.log", b"log line")):
        with page.expect_download() as download:
            page.get_by_role("link", name=name).click()
        assert download.value.suggested_filename == name
        assert content in download.value.path().read_bytes()


def test_links_open_and_are_listed_with_their_texts(site, page, show):
    url = f"http://127.0.0.1:{site.web_port}/healthz?a=1&b=2"
    mail = composed(f"Go to {url}. Or myapp://open/7, or mailto:help@x.test!")
    html = (
        f"<a href='{url}'>Confirm</a><a href=mailto:help@x.test>Write</a><a href=tel:+1555>Call</a>"
    )
    mail.add_alternative(f"{html}<a href='javascript:alert(1)'>Run</a>", subtype="html")
    preview = show(mail)
    urls = [url, "mailto:help@x.test", "tel:+1555", "myapp://open/7"]
    expect(page.locator(".links bdi")).to_have_text(["Confirm", "Write", "Call", "Run", ""])
    expect(page.locator(".links a")).to_have_text(urls)
    assert preview.locator("a[href]").evaluate_all("all => all.map(a => a.href)") == urls[:3]
    assert site.api("/messages/latest")["link_texts"][:2] == ["Confirm", "Write"]
    with page.context.expect_page() as opened:
        preview.get_by_text("Confirm").click()
    expect(opened.value).to_have_url(url)
    assert opened.value.evaluate("opener") is None
    page.get_by_role("link", name="Text", exact=True).click()
    expect(page.locator("pre.text a")).to_have_text([url, urls[3], urls[1]])
    assert faint_texts(page) == []


def test_the_preview_at_the_width_of_a_phone(page, show):
    html = "<style>@media (max-width: 400px) {.wide {display: none}}</style><p class=wide>Wide"
    preview = show(composed(html, "html"))
    expect(preview.get_by_text("Wide")).to_be_visible()
    page.get_by_role("link", name="Phone").click()
    page.wait_for_url("**view=phone")
    assert preview.locator("html").evaluate("() => innerWidth") == 375
    expect(preview.get_by_text("Wide")).to_be_hidden()


def test_hostile_mail_runs_nothing_and_loads_nothing(site, page):
    with socket.create_server(("127.0.0.1", 0)) as beacon:
        attack, data = hostile(f"http://127.0.0.1:{beacon.getsockname()[1]}/x")
        send(site.port, data, sender=f"<{attack}>")
        alerts = []
        page.on("dialog", lambda dialog: (alerts.append(dialog.message), dialog.dismiss()))

        page.goto("/messages")
        page.get_by_role("link", name=attack).click()
        preview, address = page.frame_locator("iframe"), page.url
        expect(preview.get_by_alt_text("own")).to_have_js_property("naturalWidth", 1)
        preview.get_by_text("run").click()
        with page.expect_download() as download:
            page.get_by_role("link", name=re.compile(r"\.html")).click()
        assert download.value.path().read_text().strip() == attack
        press(page, "Spam")
        expect(page.get_by_role("status")).to_contain_text("\"'><img")
        for view in ("?view=text", "?view=headers", "?view=source", "/preview"):
            page.goto(address + view)
            expect(page.locator("body")).to_contain_text("\"'>")
        assert (alerts, len(page.context.pages)) == ([], 1)
        assert select.select([beacon], [], [], 0.3)[0] == []
