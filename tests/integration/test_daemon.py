"""Processes, signals, metrics and systemd."""

import os
import pwd
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.mail import HAM, SPAM, gtube, values
from tests.support.smtp import Client, send
from tests.support.system import ROOT, eventually, is_listening, need, need_milter, run

UNIT = ROOT / "systemd/filterd.service"


def metrics(site):
    families = text_string_to_metric_families(site.http("/metrics", token=None).body.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_metrics_add_up_over_workers_and_outlive_them(trained):
    trained.with_console().configure({"workers": 2, "thresholds.quarantine": 1.0}).start()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda data: send(trained.port, data), [HAM, SPAM] * 20 + [gtube()]))
    old = trained.children()
    for child in old:
        child.kill()
    eventually(lambda: len(trained.events("process-replaced")) == len(old) == 4)
    assert send(trained.port, HAM).startswith("250")
    found = metrics(trained)
    assert (found["filterd_verdicts_total", "ham"], found["filterd_verdicts_total", "spam"]) == (
        21,
        21,
    )
    assert found["filterd_actions_total", "deliver"] == 41
    assert found["filterd_message_seconds_count",] == 42
    assert found["filterd_quarantine_messages",] == 1
    assert found["filterd_lessons", "spam"] == 120
    assert found["filterd_errors_total", "worker"] == 4
    assert trained.http("/healthz", token=None).body == b"ok\n"


def test_sigterm_finishes_the_message_in_flight(site, sink):
    site.start()
    with Client(site.port) as busy, Client(site.port) as idle:
        busy.begin()
        site.process.terminate()
        assert idle.reply().startswith("421")
        eventually(lambda: not is_listening(site.port))
        assert busy.say(HAM + b".").startswith("250")
    assert site.process.wait(20) == 0
    assert len(sink.deliveries) == 1


def test_sighup_reloads_and_keeps_good_settings(trained, sink):
    trained.configure({"workers": 2}).start()

    def reload(changes, event):
        before = len(trained.events(event))
        trained.configure(changes).process.send_signal(signal.SIGHUP)
        while len(trained.events(event)) == before:
            assert send(trained.port, HAM).startswith("250")

    with Client(trained.port) as client:
        reload({"thresholds.quarantine": 0.95, "workers": 3}, "reloaded")
        assert trained.events("restart-needed") == [{"settings": "workers"}]
        reload({"thresholds.quarantine": 7}, "reload-failed")
        assert "accepted as" in client.send(SPAM)
    assert "thresholds.quarantine" in trained.events("reload-failed")[0]["cause"]


def test_a_port_in_use_is_one_line(site):
    with socket.create_server(("127.0.0.1", site.port)):
        done = subprocess.run(site.command("serve"), capture_output=True, check=False, text=True)
    assert done.returncode == 75
    assert re.fullmatch(r"filterd: 127.0.0.1:\d+ is in use; .* proxy.listen\n", done.stderr)


@pytest.mark.parametrize("key", ["proxy.listen", "web.listen", "milter.listen"])
@pytest.mark.parametrize("host", ["192.0.2.1", "[2001:db8::1]", "mx.example.test"])
def test_an_address_that_is_not_up_yet_is_tried_again(site, folder, key, host):
    """In a network namespace with loopback alone, and with no DNS."""
    unshare, ip = need("unshare", "util-linux", root=True), need("ip", "iproute2")
    need_milter()
    (folder / "nsswitch").write_text("passwd: files\ngroup: files\nhosts: files\n")
    script = f'{ip} link set lo up && mount --bind "$0" /etc/nsswitch.conf && exec "$@"'
    alone = ["sh", "-c", script, folder / "nsswitch"]
    site.configure({"proxy.listen": f"unix:{folder}/proxy"} | {key: f"{host}:2525"})
    command = [unshare, "--net", "--mount", *alone, *site.command("serve")]
    done = subprocess.run(command, capture_output=True, check=False, text=True, timeout=60)
    assert re.fullmatch(f"filterd: {key}: cannot listen on .*network is up.*\n", done.stderr)
    assert done.returncode == 75
    assert re.findall("(?m)^RestartPreventExitStatus=(.*)", UNIT.read_text()) == ["78"]


def test_a_reload_does_not_wait_for_busy_children(trained, sink):
    trained.configure({"thresholds.quarantine": 0.95}).start()
    busy = trained.children()
    for child in busy:
        child.suspend()
    senders = [f"sender{number}@example.net" for number in range(30_000)]
    for count in (1, 2, 3):
        trained.configure({"block.senders": [*senders, f"new{count}@example.net"]})
        trained.process.send_signal(signal.SIGHUP)
        eventually(lambda count=count: len(trained.events("reloaded")) == count)
    for child in busy:
        child.resume()
    eventually(lambda: "accepted as" in send(trained.port, HAM, sender="<new3@example.net>"))
    assert "accepted as" not in send(trained.port, HAM, sender="<new2@example.net>")
    assert trained.events("process-replaced") == []


def test_serve_starts_from_the_starter_set_with_no_lessons(site, sink):
    site.start_dev().stop()
    send(site.start().port, SPAM)
    verdict = values(sink.deliveries[0].data, "X-Spam-Indicator-Verdict")
    assert (verdict, site.lessons()) == (["spam"], {"ham": 0, "spam": 0})
    assert oct(site.state.stat().st_mode & 0o777) == "0o700"


def test_systemd_hears_of_readiness_life_and_the_end(site, folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(folder / "notify"))
        manager.settimeout(30)
        site.start(
            env=os.environ | {"NOTIFY_SOCKET": str(folder / "notify"), "WATCHDOG_USEC": "300000"}
        )
        assert [manager.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        site.process.terminate()
        eventually(lambda: manager.recv(99) == b"STOPPING=1")


def test_the_unit_is_valid_and_tight():
    analyze = need("systemd-analyze", "systemd")
    run(analyze, "verify", "--recursive-errors=no", UNIT)
    run(analyze, "security", "--offline=true", "--threshold=20", UNIT)


def test_sysusers_makes_the_user_and_the_group(folder):
    (folder / "etc").mkdir()
    run(
        need("systemd-sysusers", "systemd", root=True),
        f"--root={folder}",
        ROOT / "systemd/filterd.sysusers",
    )
    assert (folder / "etc/passwd").read_text().startswith("filterd:")
    assert "filterd-report:" in (folder / "etc/group").read_text()


def allowed_calls(group):
    names = re.findall(r"(?m)^ +([@\w-]+)$", run("systemd-analyze", "syscall-filter", group))
    return {call for n in names for call in (allowed_calls(n) if n[0] == "@" else [n])}


def test_it_runs_within_the_units_sandbox(site, sink, folder, mailboxes):
    """As an unprivileged user who can write to the state directory alone."""
    need("systemd-analyze", "systemd", root=True)
    need_milter()
    nobody = pwd.getpwnam("nobody")
    site.state.mkdir(0o700)
    os.chown(site.state, nobody.pw_uid, nobody.pw_gid)
    site.run("train", *mailboxes)  # as root
    site.with_console().configure(
        {"milter.listen": f"unix:{site.state}/milter", "thresholds.quarantine": 0.95}
    )
    read_only = (
        'mount --bind "$0" "$0" && for m in / /tmp /var/tmp /dev/shm; do'
        ' ! mountpoint -q $m || mount -o remount,bind,ro $m; done && exec "$@"'
    )
    # The one capability lets it read an interpreter that lives in root's home.
    user = [
        "setpriv",
        "--reuid=nobody",
        f"--regid={nobody.pw_gid}",
        "--clear-groups",
        "--no-new-privs",
    ]
    user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    trace = [need("strace", "strace"), "-f", "-qq", "-c", "-U", "name", "-o", site.state / "calls"]
    site.start(prefix=["unshare", "--mount", "sh", "-c", read_only, site.state, *user, *trace])
    site.run("train", "--ham", "-", stdin=HAM)  # as root, beside it
    assert send(site.port, HAM + (b"x" * 70 + b"\r\n") * 9000).startswith("250")
    send(site.port, SPAM)
    assert site.api("/train?label=spam", SPAM)["outcome"] == "learned"
    (held,) = site.api("/messages")["messages"]
    assert site.http(f"/messages/{held['id']}/preview").body.startswith(b"<!doctype html>")
    os.kill(int(site.events("ready")[0]["pid"]), signal.SIGTERM)
    assert site.process.wait(30) == 0

    assert "failed" not in site.log
    assert {path.stat().st_uid for path in site.state.rglob("*")} == {nobody.pw_uid}
    used = set(re.findall(r"(?m)^[a-z]\w+$", (site.state / "calls").read_text())) - {
        "syscall",
        "total",
    }
    assert "accept4" in used
    (group,) = re.findall("(?m)^SystemCallFilter=(.*)", UNIT.read_text())
    assert used - allowed_calls(group) == set()
