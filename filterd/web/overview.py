"""The overview: verdicts over time, the thresholds and the state of training."""

import time
from collections import Counter
from datetime import date, timedelta

import msgspec
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from filterd.policy.decision import VERDICTS
from filterd.store.tallies import BINS, Tally, this_hour
from filterd.web import charts
from filterd.web.console import console_of
from filterd.web.pages import page

_HOURS = 24
_DAYS = 30


def _start(request: Request) -> Response:
    return RedirectResponse("/messages", 303) if console_of(request).is_dev else _overview(request)


def _overview(request: Request) -> Response:
    console = console_of(request)
    period = "month" if request.query_params.get("period") == "month" else "day"
    names, bar_of = _days() if period == "month" else _hours()
    tallies = [t for t in console.store.tallies.since(min(bar_of)) if t.hour in bar_of]
    by_bin = {verdict: [0] * BINS for verdict in map(str, VERDICTS)}
    for tally in tallies:
        by_bin[tally.verdict][tally.bin] += tally.messages
    thresholds = console.pipeline.settings.thresholds
    return page(
        request,
        "overview.html",
        here="/overview",
        status=console.status(),
        period=period,
        thresholds=msgspec.structs.asdict(thresholds),
        totals={verdict: sum(counts) for verdict, counts in by_bin.items()},
        charts=[_timeline(tallies, names, bar_of), charts.histogram(by_bin, thresholds)],
    )


def _hours() -> tuple[list[str], dict[int, int]]:
    """Return the names of the bars, and the bar of each hour."""
    first = this_hour() - _HOURS + 1
    bar_of = {first + bar: bar for bar in range(_HOURS)}
    return [time.strftime("%H:%M", time.localtime(hour * 3600)) for hour in bar_of], bar_of


def _days() -> tuple[list[str], dict[int, int]]:
    """As `_hours`, for local days. An hour that spans midnight counts for the day of its start."""
    now, today = this_hour(), date.today()
    days = [today - timedelta(back) for back in reversed(range(_DAYS))]
    day_of = {hour: date.fromtimestamp(hour * 3600) for hour in range(now - _DAYS * 24, now + 1)}
    bar_of = {hour: days.index(day) for hour, day in day_of.items() if day in days}
    return [f"{day:%d %b}" for day in days], bar_of


def _timeline(tallies: list[Tally], names: list[str], bar_of: dict[int, int]) -> charts.Chart:
    counts: Counter[tuple[str, int]] = Counter()
    for tally in tallies:
        counts[tally.verdict, bar_of[tally.hour]] += tally.messages
    bars = len(names)
    series = {str(v): [counts[v, bar] for bar in range(bars)] for v in VERDICTS}
    chart = charts.stacked("Verdicts over time", names, series)
    ticks = range(bars - 1, 0, -bars // 4)
    chart.x_ticks = [charts.Tick(100 * (n + 0.5) / bars, names[n]) for n in ticks]
    chart.caption = f"In the server's time zone, {time.strftime('%Z')}."
    return chart


ROUTES = [Route("/", _start), Route("/overview", _overview)]
