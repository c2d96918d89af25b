"""How far filterd and Chromium agree on what HTML shows: python -m bench.visibility CORPORA

Needs root and Debian's chromium, which runs in a network namespace with loopback alone.
"""

import shutil
from collections import Counter
from pathlib import Path

from playwright.sync_api import sync_playwright

from bench import peers
from bench.common import heading, row, rows_of
from bench.padding import taken_apart
from filterd.mail.budget import Budget
from filterd.mail.html.page import read_page
from tests.support.browser_text import Viewer, made_up_page, words_shown

MADE_UP = range(1000, 2000)  # the tests use the first numbers


def letters(text):
    return Counter(filter(str.isalnum, text))


def compare(viewer, pages, units):
    """`units` counts what is compared in a text."""
    totals = Counter()
    for html in pages:
        shown, hidden = map(units, viewer.shown_and_hidden(html))
        read = units(read_page(html.encode(), Budget(len(html))).shown)
        missed, extra = (shown - read).total(), (read - shown).total()
        totals.update(shown=shown.total(), hidden=hidden.total(), missed=missed, extra=extra)
        totals["same"] += missed + extra <= 0.01 * shown.total()
    whole = totals["shown"] + totals["hidden"]
    return (
        f"{len(pages):,}",
        f"{totals['same'] / len(pages):.1%}",
        *(f"{totals[key] / whole:.2%}" for key in ("hidden", "missed", "extra")),
    )


def main():
    peers.isolate()
    with sync_playwright() as playwright:
        viewer = Viewer(playwright.chromium.launch(executable_path=shutil.which("chromium")))
        columns = (
            "text that Chromium hides",
            "shown, but taken as hidden",
            "hidden, but taken as shown",
        )
        heading("HTML", "pages", "that agree within 1%", *columns)
        pages = [made_up_page(number) for number in MADE_UP]
        row("made up, by words", *compare(viewer, pages, lambda text: Counter(words_shown(text))))
        for name in ("sa", "inbox-a"):
            texts = (taken_apart(Path(path).read_bytes()) for _, path in rows_of(name))
            pages = [text for _, kind, text in texts if kind == "html"]
            row(f"{name}, by letters", *compare(viewer, pages, letters))


if __name__ == "__main__":
    main()
