"""What the Postfix scripts do to its settings: refusals, second runs and undoing."""

import re
import socket

import pytest

from filterd import limits
from tests.support.mail import HAM
from tests.support.postfix_site import GrownSite, printed_settings
from tests.support.smtp import send
from tests.support.system import ROOT, eventually, free_port, need_milter

SETUPS = ["milter", "before-queue", "after-queue"]
SCRIPTS = [*SETUPS, "reinjection"]
RELEASED = "tests/fixtures/postfix-0.1"


def files(postfix):
    return {path.name: path.read_bytes() for path in postfix.conf.iterdir()}


def settings(postfix):
    """Everything that Postfix reads, whatever its layout."""
    lines = "".join(postfix.tool("postconf", flag) for flag in ("-n", "-F", "-P")).splitlines()
    return sorted(line.partition(" -o ")[0] for line in lines), sorted(files(postfix))


def run(postfix, name, *options, **source):
    done = postfix.script(name, *options, **source)
    assert done.returncode == 0, done.stderr
    return done


def refusal(postfix, name, *options):
    before = files(postfix), list((postfix.folder / "queue").glob("filterd"))
    done = postfix.script(name, *options)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.endswith("Nothing was changed.\n")
    assert (files(postfix), list((postfix.folder / "queue").glob("filterd"))) == before
    return done.stderr


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_second_run_changes_nothing_and_undo_restores_the_site(name, postfix, sink):
    need_milter()
    with GrownSite(postfix, sink) as site:
        if name == "before-queue":
            assert "Use milter.sh" in refusal(postfix, name)
            site.give_up_milters_and_routing()
        own = ("content_filter=scanner:[127.0.0.1]:9", "smtpd_proxy_options=speed_adjust")
        postfix.tool("postconf", "-P", *(f"smtpd/pass/{option}" for option in own))
        postfix.add(master="  -o { smtpd_banner = $myhostname with spaces }")
        before = settings(postfix)
        first, after = run(postfix, name).stdout, files(postfix)
        assert settings(postfix) != before
        assert postfix.tool("sh", "-c", "postconf -n 2>&1 >/dev/null") == ""
        for again in (name, "reinjection"):
            assert (run(postfix, again).stdout, files(postfix)) == (first, after)
        for _ in range(2):
            run(postfix, name, "--undo")
            assert settings(postfix) == before
        assert b"filterd" not in files(postfix)["master.cf"]


def test_a_switch_leaves_nothing_of_the_last_setup(postfix):
    postfix.add(master="  -o { receive_override_options = no_unknown_recipient_checks, }")
    before, alone = settings(postfix), {}
    for name in SETUPS:
        run(postfix, name)
        alone[name] = settings(postfix)
        run(postfix, name, "--undo")
    run(postfix, SETUPS[0])
    for name in (SETUPS[number] for number in (1, 2, 0, 2, 1, 0)):  # from each to each other
        run(postfix, name)
        assert settings(postfix) == alone[name]
    run(postfix, "reinjection", "--undo")
    assert settings(postfix) == before


def test_undo_keeps_later_changes_and_does_not_guess(postfix):
    service = f"127.0.0.1:{postfix.port}/inet"
    run(postfix, "after-queue")
    postfix.tool("postconf", "-P", f"{service}/smtpd_helo_required=yes")
    postfix.tool("postconf", "-P", f"{service}/receive_override_options=no_milters")
    for options in ((), ("--undo",)):
        assert "changed by hand" in refusal(postfix, "after-queue", *options)
    postfix.tool("postconf", "-P", f"{service}/receive_override_options=no_address_mappings")
    run(postfix, "after-queue", "--undo")
    assert postfix.tool("postconf", "-P") == f"{service}/smtpd_helo_required = yes\n"


@pytest.mark.parametrize(
    ("old", "name"),
    [
        *((name, name) for name in SETUPS),
        ("reinjection", "milter"),
        ("milter", "reinjection"),
        ("before-queue", "after-queue"),
        ("milter before-queue after-queue", "before-queue"),
    ],
)
def test_a_site_set_up_by_release_0_1(postfix, old, name):
    postfix.add("non_smtpd_milters = $smtpd_milters")
    if name != "before-queue" and old != "before-queue":
        postfix.add("smtpd_milters = inet:127.0.0.1:8891")
    before = settings(postfix)
    run(postfix, old.split()[-1] if name == "reinjection" else name)
    fresh = settings(postfix)
    run(postfix, name, "--undo")
    for upgrades in (True, False):
        if (postfix.folder / "queue/filterd").exists():
            (postfix.folder / "queue/filterd").rmdir()
        for script in old.split():
            run(postfix, script, source=RELEASED)
        if upgrades:
            run(postfix, name)
            assert settings(postfix) == fresh
        run(postfix, name, "--undo")
        assert settings(postfix) == before


def test_a_milter_that_was_adjusted_under_0_1_stays_so(postfix):
    run(postfix, "milter", source=RELEASED)
    milter = "{ inet:127.0.0.1:7357, default_action=accept }"
    postfix.tool("postconf", "-e", f"smtpd_milters=inet:127.0.0.1:8891, {milter}")
    assert "Name it with --milter" in refusal(postfix, "milter")
    for options in (("--milter", milter), ()):
        printed = printed_settings(run(postfix, "milter", *options))
        assert printed["milter.listen"] == "127.0.0.1:7357"
        assert postfix.tool("postconf", "-h", "smtpd_milters") == "inet:127.0.0.1:8891\n"
        assert milter in postfix.tool("postconf", "-P", "*/*/smtpd_milter_maps")


def test_a_site_where_0_1_took_a_port_that_was_in_use(postfix):
    run(postfix, "after-queue", source=RELEASED)
    with socket.create_server(("127.0.0.1", postfix.return_port)):
        relay = printed_settings(run(postfix, "after-queue"))["proxy.relay"]
        assert relay != f"127.0.0.1:{postfix.return_port}"
        postfix.start()


def test_ports(postfix):
    usual = postfix.return_port
    with socket.create_server(("127.0.0.1", usual)):
        assert "--return-port" in refusal(postfix, "milter", "--return-port", usual)
    assert "--return-port" in refusal(postfix, "milter", "--return-port", postfix.port)
    assert "--filter-port" in refusal(postfix, "after-queue", "--filter-port", postfix.port)
    assert "--filter-port" in refusal(postfix, "after-queue", "--filter-port", usual)

    # A scanner that is not running at the moment keeps its port.
    postfix.add(f"content_filter = smtp:[127.0.0.1]:{usual}")
    chosen = printed_settings(run(postfix, "after-queue"))
    assert not {chosen["proxy.listen"], chosen["proxy.relay"]} & {
        f"127.0.0.1:{port}" for port in (usual - 1, usual)
    }
    # Postfix's own hold on the return port is no reason to move.
    postfix.start()
    assert printed_settings(run(postfix, "after-queue")) == chosen


def test_every_service_on_port_25_is_found(postfix):
    postfix.add(
        master="""smtp inet n - n - 1 postscreen
  -o smtpd_service_name=screened
screened pass - - n - - smtpd
[::1]:smtp inet n - n - - smtpd
submission inet n - n - - smtpd"""
    )

    def filtered():
        return set(re.findall(r"(.*)/smtpd_proxy_filter = \S", postfix.tool("postconf", "-P")))

    run(postfix, "before-queue")
    assert filtered() == {f"127.0.0.1:{postfix.port}/inet", "screened/pass", "[::1]:smtp/inet"}
    for options in (("--service", "smtp", "--service", "submission"), ()):
        run(postfix, "before-queue", *options)
        assert filtered() == {"screened/pass", "submission/inet"}


SENDERS = "smtpd_sender_restrictions = check_sender_access"
REFUSALS = [
    ("before-queue", "smtpd_milters = inet:127.0.0.1:8891", "", "has milters"),
    ("before-queue", "", "  -o smtpd_milter_maps=static:inet:127.0.0.1:8891", "has milters"),
    ("before-queue", f"{SENDERS} static:hold", "", "HOLD in static:hold"),
    ("before-queue", f"{SENDERS} inline:{{ {{a = DISCARD b}} }}", "", "DISCARD in inline"),
    ("before-queue", f"{SENDERS} regexp:{{ {{/a b/ BCC c@d}} }}", "", "BCC in regexp"),
    ("before-queue", "smtpd_helo_restrictions = regexp:$config_directory/table", "", "REDIRECT in"),
    ("before-queue", "smtpd_restriction_classes = own\nown = static:HOLD", "", "HOLD in"),
    ("before-queue", "", "  -o smtpd_data_restrictions=static:HOLD", "HOLD in"),
    ("before-queue", f"{SENDERS} mysql:/none", "", "--tables-checked"),
    ("after-queue", f"{SENDERS} static:{{FILTER smtp:a}}", "", "FILTER in"),
    ("after-queue", "body_checks = regexp:{ {/a/ FILTER smtp:a} }", "", "FILTER in"),
    ("after-queue", "message_size_limit = 0", "", "Set message_size_limit"),
    ("after-queue", f"message_size_limit = {limits.MESSAGE_SIZE}", "", "Set message_size_limit"),
    ("after-queue", "smtpd_proxy_filter = 127.0.0.1:9", "", "Use before-queue.sh"),
    ("after-queue", "", "filterd unix - - n - - smtp", "Rename or remove"),
    ("milter", "smtpd_proxy_filter = 127.0.0.1:9", "", "Use before-queue.sh"),
    ("milter", "receive_override_options = no_milters", "", "no_milters"),
    # All scripts share the code of these.
    ("before-queue", "smtpd_milters = unix:filterd/milter.sock", "", "filtered twice"),
    ("milter", "inet_protocols = ipv6", "", "Add ipv4"),
    ("after-queue", "", "smtp inet n - n - - smtpd -o content_filter=smtp:a", "differ in content_"),
    ("milter", "", "smtp inet n - n - 1 postscreen", "no smtpd service smtpd/pass"),
]


@pytest.mark.parametrize(("name", "main", "master", "says"), REFUSALS)
def test_refusals(postfix, name, main, master, says):
    (postfix.conf / "table").write_text("# comment\n/a \\/ b/i\n  redirect c@example.test\n")
    assert says in refusal(postfix.add(main, master), name)


def test_a_refusal_leaves_the_last_setup_in_place(postfix):
    run(postfix.add("smtpd_milters = inet:127.0.0.1:8891"), "milter")
    assert "has milters" in refusal(postfix, "before-queue")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (["--colour"], "no option --colour"),
        (["--service"], "needs a value"),
        (["--service", "none"], "no smtpd service none/inet"),
        (["--return-port", "65536"], "port number"),
        (["--filter-port", "1;2"], "port number"),
        (["--milter", "7357"], "not a milter"),
    ],
)
def test_bad_options(postfix, options, says):
    assert says in refusal(postfix, "milter", *options)


def test_the_milter_needs_its_user(postfix):
    postfix.filterd_user = "no-such-user"
    assert "Install filterd first" in refusal(postfix, "milter")


def test_a_site_without_port_25(postfix):
    postfix.tool("postconf", "-MX", f"127.0.0.1:{postfix.port}/inet")
    assert "--service" in refusal(postfix, "milter")


def test_tables_that_are_no_obstacle(postfix):
    (postfix.conf / "table").write_text("#a HOLD\n/on hold / REJECT We discard this\n")
    run(postfix.add(f"{SENDERS} regexp:$config_directory/table"), "before-queue")
    policy = f"check_policy_service {{ inet:127.0.0.1:{free_port()}, timeout=5s }}"
    postfix.add(f"smtpd_recipient_restrictions = {policy}")
    assert "--tables-checked" in refusal(postfix, "before-queue")
    run(postfix, "before-queue", "--tables-checked")


def test_routing_by_client_calls_for_the_hold_queue(postfix):
    assert "milter.hold_queue" not in printed_settings(run(postfix, "milter"))
    postfix.add("smtpd_client_restrictions = check_client_access static:{FILTER smtp:a}")
    assert printed_settings(run(postfix, "milter"))["milter.hold_queue"]


def test_the_return_port_alone_makes_no_loop(postfix):
    postfix.add(f"content_filter = smtp:[127.0.0.1]:{postfix.return_port - 1}")
    run(postfix, "reinjection")
    key = f"127.0.0.1:{postfix.return_port}/inet/content_filter"
    assert postfix.tool("postconf", "-P", key).split() == [key, "="]


def test_mail_that_waits_for_filterd_is_not_stranded(postfix):
    postfix.apply("after-queue", free_port()).start()
    assert send(postfix.port, HAM).startswith("250")
    eventually(lambda: [entry["queue_name"] for entry in postfix.queue()] == ["deferred"])
    waiting = postfix.queue()[0]["queue_id"]
    assert waiting in refusal(postfix, "milter")
    assert waiting in refusal(postfix, "after-queue", "--undo")
    run(postfix, "after-queue")
    postfix.tool("postsuper", "-d", waiting)
    run(postfix, "after-queue", "--undo")


def test_the_scripts_know_filterds_limits():
    text = (ROOT / "config/postfix/lib/main.sh").read_text()
    assert f"\nlargest_message={limits.MESSAGE_SIZE - 65536}\n" in text
    assert f"\nmost_recipients={limits.RECIPIENTS}\n" in text
