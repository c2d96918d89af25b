"""What the settings refuse, and how they combine."""

import pytest

from filterd import settings_file
from filterd.errors import SettingsError
from filterd.settings import Thresholds

SITE = '[site]\ndomains = ["example.org"]\n'
DIGEST = '[digest]\nsender = "postmaster@example.org"\nurl = "https://mail.example.org"\n'
ENTRY = '[[recipients]]\nmatch = ["example.org"]\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "filterd.toml").write_text(text)
        return settings_file.load(tmp_path / "filterd.toml")

    return load


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("", (0.3, 0.95, 0.99, 0.9999)),
        ("spam = 0.99, quarantine = false", (0.3, 0.99, None, 0.9999)),
        ("spam = 0.999", (0.3, 0.999, 0.999, 0.9999)),
        ("spam = 1", (0.3, 1, 1, 1)),
        ("reject = 0.2", (0.2, 0.2, 0.2, 0.2)),
        ("unsure = false, reject = false", (0.95, 0.95, 0.99, None)),
        ("spam = false", (0.3, 1, None, None)),
    ],
)
def test_the_sites_thresholds_fill_in_around_a_recipients_own(load, own, expected):
    site = '[proxy]\nplacement = "before-queue"\n[thresholds]\nquarantine = 0.99\nreject = 0.9999\n'
    settings = load(f"{site}{ENTRY}thresholds = {{ {own} }}")
    assert settings.all_thresholds[1] == Thresholds(*expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('subject_tag = "a\\r\\nBcc: b"', "subject_tag .* is not up to 40 plain"),
        ("subject_tag = true", "subject_tag is a text"),
        (ENTRY + 'subject_tag = " "', r"recipients\[0\]: subject_tag"),
        ("[[recipients]]\nmatch = []", r"recipients\[0\].match"),
        ("[[recipients]]", "match: this setting is required"),
        ('[[recipients]]\nmatch = ["*@example.org"]', "is none of user@example.org"),
        (ENTRY + "thresholds = { spam = true }", "from 0 to 1, or false"),
        (ENTRY + "thresholds = { spam = 5 }", r"recipients\[0\].thresholds.spam"),
        (ENTRY + "thresholds = { spam = 0.9, quarantine = 0.8 }", "keep them in the order"),
        (ENTRY + "thresholds = { spam = false, quarantine = 0.8 }", "spam is off"),
        (ENTRY + "thresholds = { reject = 0.999 }", "needs proxy.placement"),
        (ENTRY + "thresholds = { spamm = 0.9 }", "did you mean recipients.thresholds.spam"),
        (ENTRY + "spam = 0.9", "did you mean recipients.thresholds.spam"),
        ('[semantic]\nmodel = "../models"', "neither owner/name nor an absolute path"),
        ('classifier = "robinson"\n[semantic]', "needs classifier"),
        ('[thresholds]\nspam = "0.9"', "spam: expected a number, not a text in quotes"),
        ('[site]\ndomains = "a.test"', "expected a list in square brackets, not a text"),
        (DIGEST, "needs site.domains"),
        (SITE + DIGEST.replace("postmaster@", ""), "is not an address"),
        (SITE + DIGEST.replace("https://", ""), "is not a web address"),
        (SITE + DIGEST.replace("mail.example.org", "x:y"), "is not a web address"),
        (SITE + DIGEST + 'listen = "127.0.0.1:8025"\n[web]', "same as web.listen"),
    ],
)
def test_a_mistake_is_named(load, text, cause):
    with pytest.raises(SettingsError, match=cause):
        load(text)


def test_new_listeners_are_on_loopback_and_tell_ends_with_its_section(load):
    old = load(SITE + DIGEST + "[spamd]\ntell = true\n[thresholds]\nreject = false")
    assert (old.digest.listen.is_loopback, str(old.spamd.listen)) == (True, "127.0.0.1:783")
    taken, fixed = settings_file.reloaded(old, load(SITE + DIGEST))
    assert (taken.spamd.tell, taken.active_proxy) == (False, None)
    assert fixed == ["proxy.listen", "spamd.listen"]
