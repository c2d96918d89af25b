"""The page that scores or teaches a pasted or uploaded message."""

from contextlib import closing, suppress

from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from filterd.errors import InputError
from filterd.mail.mailbox import one_message
from filterd.mail.spool import Spool, TooLargeError
from filterd.web.console import Console, Draft, as_label, console_of
from filterd.web.notices import Notice
from filterd.web.pages import NextPage, form_action, in_turn, page


def _page(request: Request) -> Response:
    console, key = console_of(request), request.query_params.get("message", "")
    draft = console.drafts.get(key)
    why = console.explain(draft.data) if draft and draft.data else None
    errors = ["that message is no longer kept; paste or choose it again"] * bool(key and not draft)
    return page(request, "try.html", draft=draft, key=key, why=why, errors=errors)


def _act(request: Request, form: FormData) -> NextPage:
    """A file that was just chosen comes first, then the text, then the file that was last used."""
    console, action = console_of(request), form.get("action")
    text, upload = str(form.get("text", "")), form.get("file")
    draft, notice = Draft("", text, b""), None
    try:
        if isinstance(upload, UploadFile) and upload.filename:
            draft = _draft(console, upload.filename, "", upload.file.read())
        elif text.strip():
            draft = _draft(console, "", text, text.lstrip())
        elif kept := console.drafts.get(form.get("kept")):
            draft = kept
        else:
            raise InputError("paste a message or choose a file")
        if action != "score":
            correction = console.correct(draft.data, as_label(action), "console")
            notice = Notice.of_lesson(correction, action)
    except InputError as error:
        notice = Notice.of(error)
    return NextPage("/try", {"message": console.drafts.add(draft)}, notice)


def _draft(console: Console, name: str, text: str, given: bytes | str) -> Draft:
    if not given:
        raise InputError(f"{name} is empty")
    data = one_message(given)
    with closing(Spool(console.pipeline.settings.state_dir)) as spool:
        spool.write(data[:])
        with suppress(OSError, TooLargeError):
            data = spool.read()  # a large one waits in a file
    return Draft(name, text, data)


ROUTES = [
    Route("/try", in_turn(_page)),
    Route("/try", form_action(_act, takes_mail=True), methods=["POST"]),
]
