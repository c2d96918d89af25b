"""The self-contained page of `filterd eval --report`."""

import math
from importlib.resources import files

import numpy as np

from filterd.classify import measures, odds
from filterd.classify.layout import LABELS
from filterd.evaluate.evaluation import Result, by_label
from filterd.evaluate.summary import Summary, total
from filterd.settings import Settings
from filterd.web import charts
from filterd.web.charts import Bar, Chart, Tick
from filterd.web.rendering import templates

_PERCENTAGES = (0.01, 0.1, 1, 10, 100)
_SCALE = charts.logarithmic(_PERCENTAGES[0], _PERCENTAGES[-1])
_UP = [Tick(100 - _SCALE(value), f"{value:g}%") for value in _PERCENTAGES]
_CURVE_POINTS = 60
_REACH = 13  # of the log-odds axis, on either side of zero; a bar is 1 wide
_LOG_ODDS = charts.linear(-_REACH, _REACH)
_INDICATORS = (0.0001, 0.01, 0.5, 0.99, 0.9999)


def render_report(results: list[Result], summary: Summary, settings: Settings) -> str:
    ham, spam = by_label(results[summary.warm_up :])
    covered = f"The {len(ham):,} ham and {len(spam):,} spam"
    covered += " after the warm-up" if summary.warm_up else ""
    return templates.get_template("report.html").render(
        style=files("filterd.web").joinpath("static", "style.css").read_text("utf-8"),
        classifier=settings.classifier,
        summary=summary,
        charts=[
            _histogram(
                "Indicators and configured thresholds", ham, spam, summary.configured, covered
            ),
            _histogram(
                "Indicators and suggested thresholds", ham, spam, summary.suggested, covered
            ),
            _roc(ham, spam, summary, covered),
            _learning(results, summary.warm_up),
        ],
    )


def _histogram(
    title: str,
    ham: measures.Scores,
    spam: measures.Scores,
    thresholds: dict[str, float],
    covered: str,
) -> Chart:
    """Heights are logarithmic, because thresholds are about the few messages between the peaks."""
    edges = [-math.inf, *range(1 - _REACH, _REACH), math.inf]
    counts = [np.histogram(scores, edges)[0].tolist() for scores in (ham, spam)]
    powers = [10**n for n in range(len(str(max(map(max, counts)))) + 1)]
    height = charts.logarithmic(0.5, powers[-1])
    chart = Chart(
        title,
        [Tick(_LOG_ODDS(odds.log_odds(value)), f"{value:g}") for value in _INDICATORS],
        [Tick(100 - height(value), f"{value:,}") for value in powers],
        f"{covered}, by indicator on a log-odds axis. The outer bars hold all that lie beyond.",
        marks=[Tick(_LOG_ODDS(odds.log_odds(v)), f"{k} {v:g}") for k, v in thresholds.items()],
    )
    width = 100 / (len(edges) - 1)
    for side, label in enumerate(LABELS):
        for at, count in enumerate(counts[side]):
            low, high = (odds.probability(edge) for edge in edges[at : at + 2])
            x, text = (
                (at + 0.08 + 0.42 * side) * width,
                f"{low:.6f} to {high:.6f}: {count:,} {label}",
            )
            chart.bars.append(Bar(label, x, 100 - height(count), 0.42 * width, height(count), text))
    return chart


def _roc(ham: measures.Scores, spam: measures.Scores, summary: Summary, covered: str) -> Chart:
    marks = []
    for name, by_class in (
        ("configured", summary.outcomes),
        ("suggested", summary.suggested_outcomes),
    ):
        lost = 100 * by_class["ham"]["spam"] / total(by_class["ham"])
        marks.append(Tick(_SCALE(lost), name))
    return Chart(
        "ROC curve",
        [Tick(_SCALE(value), f"{value:g}%") for value in _PERCENTAGES],
        _UP,
        f"{covered}: spam missed (up) against ham lost (across). Lower left is better."
        " The marks show what each spam threshold loses.",
        lines={"filterd": charts.points(*measures.roc_curve(ham, spam), _SCALE, _SCALE)},
        marks=marks,
    )


def _learning(results: list[Result], warm_up: int) -> Chart:
    size, errors = len(results), {}
    for end in np.linspace(0, size, _CURVE_POINTS + 1).astype(int)[1:]:
        ham, spam = by_label(results[:end])
        if len(ham) and len(spam):
            errors[int(end)] = measures.roc_error(ham, spam)
    return Chart(
        "Learning curve",
        [Tick(25 * quarter, f"{size * quarter // 4:,}") for quarter in range(5)],
        _UP,
        "(1-ROCA)% of all messages so far, by their number. It ends at the first figure above.",
        marks=[Tick(100 * warm_up / size, "warm-up ends")] if warm_up else [],
        lines={"filterd": charts.points(errors, errors.values(), charts.linear(0, size), _SCALE)},
    )
