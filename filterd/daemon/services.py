"""From the settings to open listeners, each with the front end that will serve it."""

from functools import partial

from filterd.daemon import listeners
from filterd.daemon.children import Service
from filterd.errors import MissingExtraError
from filterd.frontends.accepting import BACKLOG
from filterd.frontends.smtp.hop import send_alone
from filterd.settings import Milter, Proxy, Settings, Spamd


def open_services(settings: Settings) -> tuple[list[Service], dict[str, Service]]:
    """Return the services that take mail, and by its role each that has a process of its own."""
    mail: list[Service] = []
    others: dict[str, Service] = {}
    if settings.milter:
        mail.append(_open_milter(settings.milter))
    if proxy := settings.active_proxy:
        mail.append(_open_proxy(proxy))
    if settings.spamd:
        mail.append(_open_spamd(settings.spamd))
    if settings.web:
        from filterd.web.access import read_secret
        from filterd.web.server import ConsoleServer

        make = partial(ConsoleServer, secret=read_secret(settings.state_dir))
        others["console"] = make, listeners.listen(settings.web.listen, "web.listen")
    if settings.digest:
        from filterd.digest.server import DigestServer

        others["digest"] = DigestServer, listeners.listen(settings.digest.listen, "digest.listen")
    return mail, others


def _open_proxy(settings: Proxy) -> Service:
    from filterd.frontends.smtp.protocol import stop_logging_commands
    from filterd.frontends.smtp.proxy import ProxyServer

    stop_logging_commands()
    return ProxyServer, listeners.listen(settings.listen, "proxy.listen")


def _open_spamd(settings: Spamd) -> Service:
    from filterd.frontends.spamd.server import SpamdServer

    listener = listeners.listen(settings.listen, "spamd.listen")
    if settings.listen.path:  # as open as loopback, since every user may run spamc
        listeners.set_access(settings.listen.path, "0666", None)
    return SpamdServer, listener


def _open_milter(settings: Milter) -> Service:
    try:
        from filterd.frontends.milter.libmilter import open_socket
        from filterd.frontends.milter.server import MilterServer
    except ImportError as error:
        raise MissingExtraError("[milter]", "milter") from error
    # libmilter does not say why it cannot listen, so try the address first.
    with listeners.listen(settings.listen, "milter.listen") as probe:
        address = listeners.address_of(probe)
    listener = open_socket(address)
    listener.listen(BACKLOG)
    if address.path:
        listeners.set_access(address.path, settings.mode, settings.group)
    return partial(MilterServer, relay=send_alone), listener
