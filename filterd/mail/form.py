"""What the header of a MIME part says about its content."""

import email.message
import re
from functools import cached_property, lru_cache

from filterd.mail.header import split_fields
from filterd.mail.text import decode_words

_LONGEST_VALUE = 2000
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+")
_PARAMETER = re.compile(r"""[;\s](boundary|charset)\s*=\s*(?:"([^"]*)|([^;\s]+))""", re.IGNORECASE)


class Form:
    def __init__(self, fields: dict[str, str], media_type: str) -> None:
        self._fields = fields
        self.media_type = media_type
        parameters = _PARAMETER.findall(fields.get("content-type", ""))
        values = {name.lower(): quoted or bare for name, quoted, bare in reversed(parameters)}
        self.charset = values.get("charset", "")
        self.is_multipart = media_type.startswith("multipart/")
        self.is_text = media_type.startswith(("text/", "message/"))
        self.is_html = media_type == "text/html"
        self.boundary = values.get("boundary", "").rstrip().encode() if self.is_multipart else b""
        encoding = fields.get("content-transfer-encoding", "").lower()
        self.is_base64, self.is_quoted = "base64" in encoding, "quoted" in encoding
        is_message = media_type in ("message/rfc822", "message/global")
        self.can_be_opened = is_message and not (self.is_base64 or self.is_quoted)
        self.is_attachment = fields.get("content-disposition", "").lower().startswith("attachment")
        self.content_id = fields.get("content-id", "").strip("<> ")

    def as_plain_text(self) -> "Form":
        return Form(self._fields, "text/plain")

    @cached_property
    def filename(self) -> str:
        if "name" not in " ".join(self._fields.values()).lower():
            return ""
        message = email.message.Message()
        for name, value in self._fields.items():
            message.set_raw(name, value)
        try:
            return decode_words(message.get_filename(""))
        except (TypeError, ValueError):  # as it does on some broken RFC 2231 parameters
            return ""


@lru_cache(maxsize=64)  # most text parts say one of a few things
def read_form(lines: bytes, default_type: str) -> Form:
    fields = {name.lower(): value[:_LONGEST_VALUE] for name, value in split_fields(lines)}
    found = _MEDIA_TYPE.search(fields.get("content-type", "").partition(";")[0])
    return Form(fields, found[0].lower() if found else default_type)
