"""Running daemons use new lessons while their tables are derived afresh."""

import fcntl

from tests.learning.test_derivation import (
    EACH,
    NEW,
    derived_from_nothing,
    table_of,
    teach_new,
    train_in_bulk,
)
from tests.support.mail import made_up, values
from tests.support.smtp import send
from tests.support.system import eventually


def test_daemons_use_a_lesson_at_once_and_end_with_the_same_table(stored, new_site, sink, folder):
    def is_spam_at(host):
        assert send(host.port, NEW).startswith("250")
        return float(values(sink.deliveries[-1].data, "X-Spam-Indicator")[0]) > 0.5

    train_in_bulk(stored, folder, range(EACH))
    url = stored.values.get("database.url")
    hosts = [stored, *([new_site().configure({"database.url": url})] if url else [])]
    for host in hosts:
        host.run("rebuild")
        assert not is_spam_at(host.start())

    # Its lock keeps the last host's derivation from ending.
    with (hosts[-1].state / "tokens.deriving.lock").open() as lock, stored.learning() as learning:
        fcntl.flock(lock, fcntl.LOCK_EX)
        learning.forget([made_up("ham", 3)])
        teach_new(learning)
        eventually(lambda: all(map(is_spam_at, hosts)))
        hosts[-1].kill()
        assert is_spam_at(hosts[-1].start())
        provisional = table_of(hosts[-1])

    eventually(lambda: table_of(hosts[-1]) != provisional)
    final = table_of(hosts[-1])
    eventually(lambda: table_of(hosts[0]) == final)
    assert [host.stop() for host in hosts] == [0] * len(hosts)
    assert derived_from_nothing(stored) == final
