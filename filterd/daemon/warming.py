"""Having all compiled code ready before the first message."""

from filterd.classify.layout import CLASSIFIERS, SPAM
from filterd.classify.model import Model
from filterd.classify.tokens import tokenize
from filterd.mail.reading import read_excerpt
from filterd.smtp.framing import encode_data, with_crlf

_SAMPLE = b"Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/html\n\nWarm up"


def warm_up() -> None:
    """Load or compile every function that a message may need."""
    data = b"".join(encode_data([with_crlf(_SAMPLE)]))
    model, tokens = Model(), tokenize(read_excerpt(data).pack())
    model.learn(tokens, SPAM, None)
    for classifier in CLASSIFIERS:
        model.log_odds(tokens, classifier)
