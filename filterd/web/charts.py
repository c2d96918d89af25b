"""The geometry of charts, as percentages from the top left. templates/chart.html draws them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from filterd.settings import Thresholds

Scale = Callable[[float], float]


class Tick(NamedTuple):
    at: float
    text: str


class Bar(NamedTuple):
    series: str
    x: float
    y: float
    width: float
    height: float
    title: str


@dataclass
class Chart:
    title: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    caption: str = ""
    bars: list[Bar] = field(default_factory=list)
    lines: dict[str, str] = field(default_factory=dict)  # SVG points by series
    marks: list[Tick] = field(default_factory=list)

    @property
    def series(self) -> list[str]:
        return list(dict.fromkeys([*(bar.series for bar in self.bars), *self.lines]))


def linear(low: float, high: float) -> Scale:
    return lambda value: 100 * (min(max(value, low), high) - low) / (high - low)


def logarithmic(low: float, high: float) -> Scale:
    scale = linear(math.log(low), math.log(high))
    return lambda value: scale(math.log(max(value, low)))


def points(xs: Iterable[float], ys: Iterable[float], x_scale: Scale, y_scale: Scale) -> str:
    pairs = (f"{x_scale(x):.2f},{100 - y_scale(y):.2f}" for x, y in zip(xs, ys, strict=True))
    return " ".join(dict.fromkeys(pairs))


def round_top(value: float) -> int:
    """Return a round, even number from `value` up."""
    step = 10 ** math.floor(math.log10(max(value, 1)))
    return int(next(n * step for n in (1, 2, 4, 6, 8, 10) if n * step >= max(value, 2)))


def stacked(title: str, names: Sequence[str], counts: Mapping[str, Sequence[int]]) -> Chart:
    top = round_top(max(map(sum, zip(*counts.values(), strict=True))))
    y_ticks = [Tick(100 - 100 * n / top, f"{n:,}") for n in (0, top // 2, top)]
    chart, width = Chart(title, [], y_ticks), 100 / len(names)
    floors = [100.0] * len(names)
    for series, values in counts.items():
        for index, value in enumerate(values):
            # A single message must still show beside thousands.
            height = value and max(100 * value / top, 1)
            floors[index] -= height
            x, text = (index + 0.1) * width, f"{names[index]}: {value:,} {series}"
            chart.bars.append(Bar(series, x, floors[index], 0.8 * width, height, text))
    return chart


def histogram(counts: Mapping[str, Sequence[int]], thresholds: Thresholds) -> Chart:
    bins = len(next(iter(counts.values())))
    names = [f"{index / bins:g} to {(index + 1) / bins:g}" for index in range(bins)]
    chart = stacked("Indicators", names, counts)
    chart.x_ticks = [Tick(at, f"{at / 100:g}") for at in range(0, 101, 25)]
    given = msgspec.structs.asdict(thresholds).items()
    chart.marks = [Tick(100 * at, f"{name} {at:g}") for name, at in given if at is not None]
    return chart
