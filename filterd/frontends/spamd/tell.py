"""TELL: a user reports a message as ham or spam, or takes the report back."""

import os
from typing import NamedTuple

from filterd.classify.layout import LABELS, Label
from filterd.errors import InputError
from filterd.frontends.spamd.request import Request, RequestError
from filterd.learning.learning import Learning
from filterd.learning.lesson import Lesson, user_name
from filterd.mail.scan import Data


class Tell(NamedTuple):
    user: str
    label: Label | None  # None takes the report back

    def carry_out(self, data: Data, learning: Learning) -> bytes:
        """Return the answer's header fields. With none, spamc says that nothing was new."""
        if not self.label:
            return b"DidRemove: local\r\n" if learning.withdraw(self.user, data) else b""
        try:
            lesson = Lesson.read(self.label, data, "TELL", user=self.user, way="spamd")
        except InputError as error:
            raise RequestError(str(error), os.EX_DATAERR) from None
        outcome = learning.teach(lesson)
        lesson.log(outcome)
        return b"" if outcome == "known" else b"DidSet: local\r\n"


def read_tell(request: Request) -> Tell:
    """`remote` means services that many sites share. We report to none, and so leave it undone."""
    # A lesson without a user would be the administrator's, which has no limits.
    if not user_name(request.user):
        raise RequestError("TELL needs a User, whose report it is")
    sets, removes = ("local" in request.fields.get(name, "").lower() for name in ("set", "remove"))
    if sets == removes:
        raise RequestError("TELL needs one of Set: local and Remove: local")
    given = request.fields.get("message-class", "").lower()
    label = next((label for label in LABELS if label == given), None)
    if sets and not label:
        raise RequestError("Message-class must be ham or spam")
    return Tell(request.user, label if sets else None)
