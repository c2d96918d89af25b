"""`digest`."""

import time

from filterd.cli.context import Context, say
from filterd.digest.sending import Mailing, Result
from filterd.errors import SettingsError, UsageError
from filterd.mail.text import printable
from filterd.store.held import recipient_name
from filterd.web.notices import counted


def digest(context: Context) -> None:
    if context.is_dev:
        raise UsageError("`filterd dev` sends no digests; leave out --dev")
    if not context.settings.digest:
        raise SettingsError("digests are off; add [digest], with sender and url, to the settings")
    if context.arguments.revoke is None:
        _send(context)
        return
    address = recipient_name(printable(context.arguments.revoke))
    if not context.store.digests.revoke(address):
        raise UsageError(f"--revoke: {address!r} has had no digest lately, so it has no link")
    say(f"The links that {address} has been sent no longer work. The next digest has a new one.")


def _send(context: Context) -> None:
    sent = 0

    def report(result: Result) -> None:
        nonlocal sent
        sent += result.reply.is_ok
        if not result.reply.is_ok:
            context.problem(f"the digest for {result.recipient} was refused: {result.reply}")

    while context.store.quarantine.reindex():  # in case no daemon has run since an upgrade
        pass
    mailing = Mailing(context.store, context.settings, report)
    try:
        mailing.send(mailing.due(time.time()))
    finally:
        say(f"Sent {counted(sent, 'digest')}.")
