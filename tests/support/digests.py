"""A site with digests, and reading them."""

import email
import email.policy
import os
import re
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from urllib.parse import urlencode

from filterd.mail.envelope import Envelope
from filterd.mail.reading import read_excerpt
from filterd.store.quarantine import new_id
from tests.support.mail import gtube
from tests.support.system import free_port

ANN, BOB = "ann@example.test", "bob@example.test"
_numbers = count()


def with_digests(site, path=""):
    site.digest_port = free_port()
    return site.configure(
        {
            "thresholds.quarantine": 0.95,
            "site.domains": ["example.test"],
            "digest.sender": "postmaster@example.test",
            "digest.listen": f"127.0.0.1:{site.digest_port}",
            "digest.url": f"http://127.0.0.1:{site.digest_port}{path}",
        }
    )


def at_hour(hour):
    """The environment of a process whose local time is in this hour."""
    return os.environ | {"TZ": f"TEST{(time.gmtime().tm_hour - hour + 12) % 24 - 12}"}


def hold(site, subject="Test", to=(ANN,), indicator=1.0, data=None, verdict="spam"):
    """Put a message straight into the quarantine, and return its id."""
    data, held_id = data or gtube(next(_numbers), subject=subject), new_id()
    envelope = Envelope("FROM:<team@example.org>", tuple(f"TO:<{name}>" for name in to))
    with site.store() as store:
        store.quarantine.add(held_id, envelope, data, read_excerpt(data), indicator, verdict)
    return held_id


def pass_a_day(site):
    with site.store() as store:
        store.database.run("UPDATE digests SET sent = sent - 86400")
        store.database.run("UPDATE messages SET received = received - 86400")


def recipients_of(delivery):
    return [
        found for line in delivery.commands for found in re.findall("^RCPT T[Oo]:<(.*?)>", line)
    ]


class Digest:
    def __init__(self, delivery):
        self.data, self.to = delivery.data, recipients_of(delivery)
        self.message = email.message_from_bytes(self.data, policy=email.policy.default)
        self.text, self.html = (self.message.get_body([x]).get_content() for x in ("plain", "html"))
        self.link = re.search(r"http://\S+", self.text)[0]
        self.subjects = re.findall(r"(?m)^\d+\. (.*?)\r?$", self.text)


def digests_in(sink):
    return [Digest(x) for x in sink.deliveries if b"Auto-Submitted: auto-generated" in x.data]


def run_aside(site, *argv):
    """Run a command that relays. Playwright keeps an event loop running in this thread."""
    with ThreadPoolExecutor() as threads:
        return threads.submit(site.attempt, *argv).result()


def send_digests(site, sink):
    """Run the command, and return its digests by recipient."""
    sink.deliveries = []
    assert run_aside(site, "digest").status == 0
    digests, sink.deliveries = digests_in(sink), []
    return {digest.to[0]: digest for digest in digests}


def fetch(url, method=None, **form):
    """Return the status and the text of the page that a request ends on."""
    data = urlencode(form, doseq=True).encode() if form else None
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = opener.open(urllib.request.Request(url, data, method=method), timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()
