"""`serve` and `dev`."""

import logging
import signal
import sys

import msgspec

from filterd import log
from filterd.address import Address
from filterd.cli.context import Context
from filterd.errors import UsageError
from filterd.settings import Proxy, Quarantine

_TRY = {
    "ham": "Subject: Lunch on Monday?\\r\\n\\r\\nShall we talk about the report over lunch? Thanks",
    "spam": "Subject: You have WON\\r\\n\\r\\nClick here now to claim your free cash prize",
}


def serve(context: Context) -> None:
    if context.is_dev:
        raise UsageError("`serve` does not use the state of `dev`; leave out --dev")
    from filterd.daemon.supervisor import Supervisor

    log.start(logging.INFO)
    Supervisor(context.settings, context.settings_file).run()


def dev(context: Context) -> None:
    from filterd.dev.answers import Answer
    from filterd.dev.inbox import authority_file
    from filterd.dev.local import LocalRelay

    arguments, replace = context.arguments, msgspec.structs.replace
    try:
        smtp, web = Address.parse(arguments.smtp), Address.parse(arguments.web)
        smtps = Address.parse(arguments.smtps) if arguments.smtps else None
        answers = [Answer.parse(rule) for rule in arguments.answer]
        proxy = (
            Proxy(listen=smtp, relay=Address.parse(arguments.relay)) if arguments.relay else Proxy()
        )
    except ValueError as error:
        raise UsageError(str(error)) from None
    proxy = replace(proxy, placement="before-queue")
    settings = replace(context.settings, proxy=proxy, milter=None, quarantine=Quarantine())
    log.start(logging.INFO, sys.stdout)
    relay = LocalRelay(settings, smtp, web, smtps=smtps, forwards=bool(arguments.relay))
    relay.answers += answers
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with relay:
        print(f"\n  SMTP     {relay.address}, with any AUTH")
        if smtps:
            print(f"  SMTPS    {relay.smtps_address}, with implicit TLS")
        print(f"  Console  http://{relay.web_address}/")
        print(f"  TLS      trust {authority_file(settings.state_dir)}")
        print(f"  Forwards {f'to {proxy.relay}' if arguments.relay else 'nothing'}")
        for label, message in _TRY.items():
            server = f'smtplib.SMTP("{relay.address.host}", {relay.address.port})'
            send = f'sendmail("me@example.org", "you@example.org", "{message}")'
            print(f"\nTry some {label}:\n  python3 -c 'import smtplib; {server}.{send}'")
        print(flush=True)
        try:
            while True:
                signal.pause()
        except KeyboardInterrupt:
            return
