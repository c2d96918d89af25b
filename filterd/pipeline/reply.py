"""SMTP replies: the next hop's, and our own."""

from typing import Self

import msgspec


class Reply(msgspec.Struct, frozen=True, gc=False):
    code: int
    text: bytes  # every line with its code, without the last line end

    @classmethod
    def of(cls, code: int, text: str) -> Self:
        return cls(code, f"{code} {text}".encode())

    @property
    def is_ok(self) -> bool:
        return self.code < 300

    def __str__(self) -> str:
        return " ".join(self.text.decode(errors="replace").split())


OK = Reply.of(250, "2.0.0 Ok")
DEFERRAL = Reply.of(451, "4.3.0 The mail filter cannot take this message now; try again later")
TOO_LARGE = Reply.of(552, "5.3.4 Message is larger than the mail filter's limit of 150 MiB")


def rejection(scan_id: str) -> Reply:
    advice = f"if it is not, please write to the postmaster and quote id {scan_id}"
    return Reply.of(550, f"5.7.1 Message rejected as spam; {advice}")
