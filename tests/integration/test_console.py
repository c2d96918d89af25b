"""The console's guards and limits, over HTTP."""

import base64
import json
import quopri
import random
import re
import select
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest

from filterd.mail.excerpt import GTUBE
from filterd.store import reserve
from filterd.web import app
from tests.support.dns import loopback_only, nsd, txt
from tests.support.mail import HAM, SPAM, gtube
from tests.support.smtp import Client, Sink, send
from tests.support.system import eventually, fill_disk


@pytest.fixture
def console(trained):
    return trained.with_console().configure({"thresholds.quarantine": 0.95}).start()


def test_every_route_needs_the_secret(console):
    send(console.port, SPAM)
    held_id = console.held()[0]["id"]
    for route in app.ROUTES:
        path = route.path_format.format(id=held_id, number=0)
        for method in route.methods - {"HEAD"} if path != "/login" else ():
            response = console.http(
                path, method=method, token=None, Cookie="filterd-session=9999999999.00"
            )
            assert response.status == 401 or "/login" in response.url, (method, path)
    assert len(console.held()) == 1
    assert oct((console.state / "console-secret").stat().st_mode & 0o777) == "0o600"


def test_wrong_guesses_take_turns(console):
    assert console.api("/status")["trained"]
    process = console_process(console)
    process.suspend()  # so that all guesses arrive together
    guesses = [HTTPConnection("127.0.0.1", console.web_port, timeout=60) for _ in range(14)]
    for number, guess in enumerate(guesses):
        guess.request("GET", "/api/v1/status", headers={"Authorization": f"Bearer x{number}"})
    process.resume()
    statuses, waiting = set(), {guess.sock: guess for guess in guesses}
    while statuses != {401, 429}:  # the rest would take a second each
        statuses.add(waiting.pop(select.select(waiting, [], [], 60)[0][0]).getresponse().status)
    assert console.events("wrong-secret")


@pytest.mark.parametrize("mode", ["serve", "dev"])
def test_other_hosts_and_sites_are_refused(site, mode):
    site.with_console().configure({"web.hosts": ["filter.example.test"]})
    site.start() if mode == "serve" else site.start_dev()
    hosts = ("evil.example", "localhost:1", "filter.example.test", "[")
    assert [site.http("/", Host=host).status for host in hosts] == [400, 200, 200, 400]
    for headers in (
        {"Origin": "http://evil.example"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "same-site"},
    ):
        assert site.http("/api/v1/train?label=spam", HAM, **headers).status == 403
    assert site.http("/api/v1/score", HAM, Origin=f"http://127.0.0.1:{site.web_port}").status == 200


def test_the_api_scores_and_teaches_as_the_commands_do(console):
    assert (
        console.api("/score", SPAM) | {"source": "-"} == console.json("explain", "-", stdin=SPAM)[0]
    )
    taught = console.api("/train?label=ham", b"\xef\xbb\xbf" + SPAM)
    assert (taught["before"]["verdict"], taught["after"]["verdict"]) == ("spam", "ham")
    assert console.score(SPAM)["indicator"] == taught["after"]["indicator"]
    for path, body in (
        ("/train?label=x", HAM),
        ("/train?label=ham", b""),
        ("/messages", b"{"),
        ("/messages?limit=x", None),
    ):
        response = console.http(f"/api/v1{path}", body)
        assert (response.status, list(json.loads(response.body))) == (400, ["error"])
    for encoding in ("utf-8-sig", "utf-16"):  # as PowerShell saves it
        order = json.dumps({"action": "delete", "ids": ["x"]}).encode(encoding)
        assert list(console.api("/messages", order)["failed"]) == ["x"]
    assert console.http("/api/v1/score", b"", Content_Length=str(10**9)).status == 413


def test_a_held_message_shows_what_the_checks_found(new_site, folder):
    zone = [("example.org", txt("v=spf1 -all"))]
    with loopback_only(), Sink() as sink, nsd(folder / "nsd", zone) as resolver:
        site = new_site().with_console().configure({"proxy.relay": f"127.0.0.1:{sink.port}"})
        site.configure({"dns.resolver": resolver, "thresholds.quarantine": 1.0}).start()
        with Client(site.port) as client:
            client.say("XFORWARD ADDR=192.0.2.1")
            path = f"/messages/{client.send(gtube())[-12:]}"
        eventually(lambda: b"<li>SPF fail: example.org" in site.http(path).body)
        assert site.api(path)["why"]["checks"][0].startswith("SPF fail")


def console_process(site):
    return next(
        child
        for child in site.children()
        if any(link.laddr.port == site.web_port for link in child.net_connections())
    )


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1000


def hold(site, data):
    """Return the id under which the message is quarantined."""
    return send(site.port, data).rpartition("accepted as ")[2]


def test_html_that_blows_up_the_sanitizer_is_not_previewed(console):
    def preview(html):
        held_id = hold(console, f"Content-Type: text/html\r\n\r\n{GTUBE}{html}\r\n".encode())
        response = console.http(f"/messages/{held_id}/preview")
        assert response.status == 200
        return response.body

    row = f'<tr><td><a href=x style="{"color:red;" * 20}"><b><font size=2>News</font></b></a>'
    assert preview(f"<table>{row * 1500}</table>").count(b"News") == 1500
    before = peak_megabytes(console_process(console))
    for unclosed in (
        f'<b class="{"x" * 80_000}">',
        f'<b class="{"x" * 1000}">',
        f"<b {' '.join(f'a{n}' for n in range(5000))}>",
        "".join(f"<b id={n}>" for n in range(3000)),
    ):
        assert b"too involved" in preview(f"<p>{unclosed}{'<p>x' * 14_000}")
    assert peak_megabytes(console_process(console)) - before < 30


def with_attachment(encoding, encoded):
    top = (
        f"Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\n{GTUBE}\r\n--b\r\n"
        f"Content-Type: application/pdf\r\nContent-Transfer-Encoding: {encoding}\r\n\r\n"
    )
    return top.encode() + encoded.replace(b"\n", b"\r\n") + b"\r\n--b--\r\n"


def test_twenty_large_messages_at_once_take_the_memory_of_a_few(console):
    content = random.Random(1).randbytes(18_000_000)
    data = with_attachment("base64", base64.encodebytes(content))
    path = f"/messages/{hold(console, data)}"
    process = console_process(console)
    assert console.http("/api/v1/score", HAM).status == 200
    before = peak_megabytes(process)
    for request, expected in (
        ((path,), b"part-2"),
        ((f"/api/v1{path}",), b"part-2"),
        ((f"/api/v1{path}/raw",), data),
        ((f"/api/v1{path}/attachments/0",), content),
        (("/api/v1/score", data), b'"spam"'),
    ):

        def is_right(_, request=request, expected=expected):
            body = console.http(*request).body
            return body == expected if len(expected) > 100 else expected in body

        with ThreadPoolExecutor(20) as pool:
            assert all(pool.map(is_right, range(20))), request[0]
        assert peak_megabytes(process) - before < 200, request[0]


def test_attachments_are_decoded_across_pieces(console):
    content = random.Random(2).randbytes(900_001).replace(b"\n", b"").replace(b"\r", b"")
    padded_runs = (base64.b64encode(content[n : n + 100_000]) for n in range(0, 10**6, 100_000))
    for encoding, encoded in (
        ("base64", base64.b64encode(content).rstrip(b"=")),
        ("base64", b"!\n".join(padded_runs)),
        ("quoted-printable", quopri.encodestring(content)),
        ("binary", content),
    ):
        held_id = hold(console, with_attachment(encoding, encoded))
        assert console.http(f"/api/v1/messages/{held_id}/attachments/0").body == content, encoding


def test_deleting_in_the_console_makes_room_on_a_full_disk(small_disk):
    site = small_disk.with_console().start()
    held_id = hold(site, with_attachment("7bit", b"x" * 8_000_000))
    eventually(lambda: (site.state / "reserve").stat().st_size == reserve.SIZE)
    assert site.http("/messages").status == 200
    fill_disk(site.state)
    assert b"Deleted: " in site.http("/messages", f"action=delete&id={held_id}".encode()).body
    assert send(site.port, with_attachment("7bit", b"x" * 200_000)).startswith("250")


def test_a_large_message_can_be_seen_when_no_file_can_be_written(console):
    held_id = hold(console, with_attachment("7bit", b"x" * 3_000_000))
    console_process(console).rlimit(psutil.RLIMIT_FSIZE, (1_000_000, 1_000_000))
    assert b"part-2" in console.http(f"/messages/{held_id}").body
    assert console.http("/api/v1/score", b"x" * 3_000_000).status == 503


def test_the_overview_of_a_new_site_that_has_only_spamd(site):
    listen = {"proxy.listen": None, "proxy.relay": None, "spamd.listen": f"127.0.0.1:{site.port}"}
    page = site.configure(listen).with_console().start().http("/overview")
    assert (page.status, f"127.0.0.1:{site.port}" in page.body.decode()) == (200, True)
