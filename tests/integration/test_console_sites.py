"""Release and the overview in Chromium, behind the milter and with two hosts on PostgreSQL."""
# ruff: noqa: F811

from playwright.sync_api import expect

from tests.support.browser import browser, log_in, page, press  # noqa: F401
from tests.support.mail import HAM, SPAM, made_up, values
from tests.support.smtp import send
from tests.support.system import eventually, need_milter


def expect_counts(page, address, counts):
    """Ham, unsure, spam and held. Each process saves its counts every few seconds."""

    def shown():
        page.goto(address)
        return list(map(int, page.locator(".tiles dd").all_text_contents()))

    eventually(lambda: shown() == counts)


def test_mail_that_the_milter_held(trained, postfix, sink, page):
    need_milter()
    postfix.apply("milter").start()
    trained.with_console().configure({"proxy.listen": None, "proxy.relay": None})
    trained.configure({"milter.listen": postfix.milter_socket, "thresholds.quarantine": 0.95})
    trained.configure({"quarantine.relay": f"127.0.0.1:{postfix.return_port}"}).start()
    for data in (HAM, made_up("spam", 9002), SPAM):
        assert send(postfix.port, data, to=["<a@x.test>", "<b@x.test>"]).startswith("250")
    sink.wait()
    log_in(page, trained)
    expect_counts(page, "/", [1, 0, 2, 2])

    page.get_by_role("link", name="in quarantine").click()
    page.locator("tbody a").first.click()
    page.get_by_label("a@x.test").uncheck()
    press(page, "Release")
    expect(page.get_by_role("status")).to_contain_text("Released only to b@x.test")
    page.get_by_label("a@x.test").check()
    press(page, "Release")
    released = sink.wait(3)[1:]
    assert sorted(delivery.commands[-1].split()[1] for delivery in released) == [
        "TO:<a@x.test>",
        "TO:<b@x.test>",
    ]
    for delivery in released:
        assert delivery.data.endswith(SPAM)
        assert values(delivery.data, "X-Spam-Flag") == []
    expect_counts(page, "/", [1, 0, 2, 1])


def test_two_hosts_on_postgresql(postgres, new_site, mailboxes, sink, browser):
    shared = {"database.url": postgres.new_url(), "thresholds.quarantine": 0.95}
    hosts = [new_site().with_console().configure(shared) for _ in range(2)]
    hosts[0].run("train", *mailboxes)
    for number, host in enumerate(hosts):
        host.score(HAM)  # which derives its table
        host.start()
        for label in ("ham", "spam"):
            assert send(host.port, made_up(label, 9000 + number)).startswith("250")
    with browser.new_context() as one, browser.new_context() as other:
        pages, addresses = [one.new_page(), other.new_page()], []
        for tab, host in zip(pages, hosts, strict=True):
            addresses.append(f"http://127.0.0.1:{host.web_port}/")
            log_in(tab, host, addresses[-1])
            expect_counts(tab, addresses[-1], [2, 0, 2, 2])
            tab.get_by_role("link", name="in quarantine").click()
            tab.get_by_label("Tick all").check()
        press(pages[0], "Delete")
        press(pages[0], "Undo")
        press(pages[1], "Release")
        expect(pages[1].get_by_role("status")).to_contain_text("2 messages")
        pages[0].get_by_label("Tick all").check()
        press(pages[0], "Release")
        expect(pages[0].get_by_role("alert")).to_have_text(
            "Already released or deleted: 2 messages."
        )
        assert len(sink.deliveries) == 4
        expect_counts(pages[0], addresses[0], [2, 0, 2, 0])
