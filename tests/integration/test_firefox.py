"""The preview's blocking in a second browser."""

import select
import socket

from tests.support.composed import hostile
from tests.support.dns import loopback_only
from tests.support.firefox import firefox
from tests.support.smtp import Sink, send


def test_hostile_mail_runs_nothing_and_loads_nothing(new_site, folder):
    with (
        loopback_only(),
        Sink() as sink,
        socket.create_server(("127.0.0.1", 0)) as beacon,
        firefox(folder) as browser,
    ):
        url = f"http://127.0.0.1:{beacon.getsockname()[1]}/x"
        served = new_site().with_console().configure({"proxy.relay": f"127.0.0.1:{sink.port}"})
        served.configure({"thresholds.quarantine": 1.0}).start()
        browser.call("Navigate", url=f"http://127.0.0.1:{served.web_port}/login")
        browser.call("ElementSendKeys", id=browser.find("#secret"), text=served.secret)
        browser.call("ElementClick", id=browser.find("button"))

        # Under `dev`, the link to the web is meant to open.
        for site, dead_links in (
            (served, ["#web", "#script"]),
            (new_site().start_dev(), ["#script"]),
        ):
            send(site.port, hostile(url)[1])
            address = (
                f"http://127.0.0.1:{site.web_port}/messages/{site.api('/messages/latest')['id']}"
            )
            for view in ("?view=text", "?view=headers", "/preview", ""):
                browser.call("Navigate", url=address + view)
                assert "\"'>" in browser.call("GetElementText", id=browser.find("body"))
            browser.call("SwitchToFrame", id=0)
            own = browser.find("img[alt=own]")
            assert browser.call("GetElementProperty", id=own, name="naturalWidth") == 1
            for link in dead_links:
                browser.call("ElementClick", id=browser.find(link))
            assert len(browser.call("GetWindowHandles")) == 1
            assert select.select([beacon], [], [], 0.3)[0] == []

        browser.call("ElementClick", id=browser.find("#web"))
        assert select.select([beacon], [], [], 60)[0] == [beacon]

        browser.call("Navigate", url=f"http://127.0.0.1:{served.web_port}/messages")
        browser.call("ElementClick", id=browser.find("td input"))
        browser.call("ElementSendKeys", id=browser.find("td input"), text="\ue007")  # Enter
        assert browser.call("IsElementSelected", id=browser.find("td input"))
        assert browser.call("GetCurrentURL").endswith("/messages")
