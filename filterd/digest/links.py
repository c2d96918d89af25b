"""The link in a digest. Its token names one address, and is all the login that there is."""

import base64
import time
from urllib.parse import unquote, urlsplit

from filterd.errors import InputError
from filterd.settings import Digest, Settings
from filterd.store.digests import Digests, signature

FOLDER = "/held"
MOST_SECONDS = 30 * 86400


class LinkError(InputError):
    pass


def lifetime(settings: Settings) -> float:
    """A link lasts as long as the mail that its digest lists, up to a limit."""
    return min(settings.quarantine.keep_days * 86400, MOST_SECONDS)


def new_link(settings: Digest, key: str, recipient: str) -> str:
    name = base64.urlsafe_b64encode(recipient.encode()).decode().rstrip("=")
    issued = f"{time.time_ns() // 1000:x}"
    # It ends in a letter or digit, since mail programs take other signs for punctuation.
    token = f"{name}.{signature(key, _signed_text(name, issued))}.{issued}"
    return f"{settings.url.rstrip('/')}{FOLDER}/{token}"


def base_path(settings: Digest) -> str:
    """Return what `digest.url` puts before the page's own paths."""
    return unquote(urlsplit(settings.url).path).rstrip("/")


def recipient_of(token: str, digests: Digests, settings: Settings) -> str:
    parts = token.split(".")
    if len(parts) != 3 or not digests.is_signed(_signed_text(parts[0], parts[2]), parts[1]):
        raise LinkError("This link is not valid. Part of it may have been lost in copying.")
    recipient = base64.urlsafe_b64decode(f"{parts[0]}==").decode()
    issued = int(parts[2], 16) / 1e6
    if issued <= max(time.time() - lifetime(settings), digests.revoked_at(recipient)):
        raise LinkError("This link has expired. Use the one in your newest digest.")
    return recipient


def _signed_text(name: str, issued: str) -> str:
    return f"link {name}.{issued}"
