"""`quarantine list`, `show`, `release` and `delete`."""

import os
import pwd
import re
import sys
import time

from filterd.cli.context import Context, say, say_json
from filterd.errors import InputError, UnavailableError, UsageError
from filterd.mail.text import decode


def list_held(context: Context) -> None:
    for held in context.store.quarantine.search(" ".join(context.arguments.words)):
        if context.arguments.json:
            say_json(held.as_json())
        else:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(held.received))
            route = f"<{held.envelope.sender}> to {', '.join(held.envelope.recipients)}"
            say(f"{held.id}  {when}  {held.indicator:.4f}  {route}  {held.subject}")


def show(context: Context) -> None:
    quarantine = context.store.quarantine
    held = quarantine.get(context.arguments.id)
    data = quarantine.content(held)
    if context.arguments.raw:
        sys.stdout.buffer.write(data)
        return
    for name, value in held.as_json().items():
        if value != "":
            say(f"{name + ':':12}{', '.join(value) if isinstance(value, list) else value}")
    print()
    for line in re.split("\r?\n", decode(data)):
        say(line.expandtabs())


def release_held(context: Context) -> None:
    from filterd.frontends.smtp.release import ReleaseError, release

    arguments = context.arguments
    if context.is_dev:
        raise UsageError("release the mail of `filterd dev` in its console")
    for number, held_id in enumerate(arguments.ids, 1):
        try:
            sent = release(
                *(context.store, context.learning, context.settings, held_id, arguments.to),
                teach=not arguments.no_teach,
                force=arguments.force,
                user=_user(),
            )
            say(f"Released {held_id} to {', '.join(sent)}.")
        except (InputError, UnavailableError) as error:
            context.problem(str(error))
            if isinstance(error, ReleaseError) and error.is_outage and arguments.ids[number:]:
                context.problem(f"not tried: {' '.join(arguments.ids[number:])}")
                return


def delete(context: Context) -> None:
    for held_id in context.arguments.ids:
        try:
            context.store.quarantine.delete(held_id, _user())
            say(f"Deleted {held_id}.")
        except InputError as error:
            context.problem(str(error))


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())
