"""Headless Chromium, which can reach only this host, and what the tests of pages ask of it."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.system import need

# The colours of each text and of all that lies behind it, mixed as the browser mixes them.
_FAINT_TEXTS = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((n) => n / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  return [...document.body.querySelectorAll("*")].flatMap((element) => {
    const text = [...element.childNodes].find((n) => n.nodeType === 3 && n.data.trim());
    if (!(text || element.placeholder) || !element.checkVisibility()) return [];
    const behind = [], style = getComputedStyle(element, text ? null : "::placeholder");
    for (let e = element; e; e = e.parentElement)
      behind.unshift(getComputedStyle(e).backgroundColor);
    const ink = element instanceof SVGElement ? style.fill : style.color;
    const ratio = luminance(behind) / luminance([...behind, ink]);
    return Math.max(ratio, 1 / ratio) < 4.5 ? [`${element.outerHTML.slice(0, 80)} ${ratio}`] : [];
  });
}"""


@pytest.fixture(scope="module")
def browser():
    program = need("chromium", "chromium")
    offline = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=offline)


@pytest.fixture
def page(browser, site):
    with browser.new_context(base_url=f"http://127.0.0.1:{site.web_port}") as context:
        yield context.new_page()


def log_in(page, site, path="/"):
    page.goto(path)
    page.get_by_label("The secret").fill(site.secret)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()


def press(page, name):
    """Press a button, and wait for the page that follows."""
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).first.click()


def search(page, words):
    page.get_by_role("searchbox").fill(words)
    press(page, "Search")


def faint_texts(page):
    """Return the texts whose contrast is under 4.5:1, in the light or the dark scheme."""
    found = []
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        found += page.evaluate(_FAINT_TEXTS)
    return found
