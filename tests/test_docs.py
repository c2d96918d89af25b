"""The manual is held to the code."""

import argparse
import re
import tomllib

import pytest

from filterd import limits, settings_file
from filterd.cli.arguments import build_parser
from filterd.policy.decision import Decision
from filterd.web import api
from tests.support.system import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def first_cells(page, heading):
    text = (ROOT / "docs" / page).read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return dict(re.findall(r"(?m)^\| `([^`]+)` \|(.*)", text))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leaf_settings():
    keys = settings_file.keys()
    return {key for key in keys if not any(other.startswith(f"{key}.") for other in keys)}


def commands(parser, prefix=""):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                yield from list(commands(child, f"{prefix}{name} ")) or [(prefix + name, child)]


def test_every_setting_is_in_the_reference():
    assert set(first_cells("reference.md", "Settings")) == leaf_settings()


def test_the_shipped_settings_file_shows_every_setting(tmp_path):
    text = re.sub(r"(?m)^#(?=\S)", "", (ROOT / "config/filterd.toml").read_text())
    (tmp_path / "all.toml").write_text(text)
    loaded = settings_file.load(tmp_path / "all.toml")
    assert len(re.findall(r"(?m)^\w+ = ", text)) == len(leaf_settings())
    assert (
        loaded.thresholds.spam == settings_file.load(ROOT / "config/filterd.toml").thresholds.spam
    )


def test_every_command_and_option_is_in_the_reference():
    rows = first_cells("reference.md", "Commands")
    documented = {re.match(r"[a-z]+([ -][a-z]+)*", usage)[0]: usage for usage in rows}
    for name, parser in commands(build_parser()):
        options = set(parser._option_string_actions) - {"-h", "--help", "--config", "--dev"}
        assert set(re.findall(r"--[\w-]+", documented.pop(name))) == options
    assert documented == {}


def test_every_header_and_api_call_is_documented():
    headers = Decision(1, "spam", "", "deliver", 0.9).headers("6b9820efac5b")
    assert list(first_cells("reference.md", "Headers")) == [name for name, _ in headers]
    routes = {f"{min(route.methods)} {route.path_format}" for route in api.ROUTES}
    assert set(first_cells("reference.md", "HTTP API")) == routes


def test_the_stated_limits_are_the_real_ones():
    text = (ROOT / "docs/operations.md").read_text()
    counts = (limits.RECIPIENTS, limits.CONNECTIONS, limits.COMMAND_LENGTH)
    for stated in (f"{limits.MESSAGE_SIZE >> 20} MiB", *(f"{count:,}" for count in counts)):
        assert f"| {stated}" in text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_settings_load(page, tmp_path):
    text = page.read_text()
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    for name in re.findall(r"python -m bench\.(\w+)", text):
        assert (ROOT / "bench" / f"{name}.py").exists()
    assert page == PAGES[0] or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()
    appended = re.findall(r"(?s)filterd.toml <<'EOF'\n(.*?)EOF", text)
    shown = re.findall(r"(?s)```toml\n(.*?)```", text)
    if page.name == "first-week.md":  # its steps add up, and a section may appear only once
        appended = ["".join(appended)]
    for block in (*shown, *appended):
        site = "" if "[site]" in block else '[site]\ndomains = ["example.org"]\n'
        (tmp_path / "settings").write_text(block + site)
        settings_file.load(tmp_path / "settings")


def test_the_changelog_starts_with_the_present_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    newest = re.search(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())[1]
    assert newest == ("Unreleased" if "dev" in version else version)
