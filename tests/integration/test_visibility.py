"""The reader and Chromium agree on what made-up pages show."""

from tests.support.browser import browser  # noqa: F401
from tests.support.browser_text import Viewer, made_up_page, words_read, words_shown


def test_at_least_97_of_100_words_are_judged_as_chromium_judges_them(browser):  # noqa: F811
    viewer, words, hidden, differing = Viewer(browser), 0, 0, 0
    for html in map(made_up_page, range(60)):
        theirs = words_shown(viewer.shown_and_hidden(html)[0])
        words += len(words_shown(html))
        hidden += len(words_shown(html) - theirs)
        differing += len(theirs ^ words_read(html))
    assert hidden > 0.2 * words
    assert differing < 0.03 * words
