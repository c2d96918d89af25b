"""The plot of docs/accuracy.md: spam caught and ham lost, for each way of training."""

_COLOURS = {"filterd": "#1d5bbf", "bogofilter": "#a8aeb8"}
_MUCH_HAM, _WARNING = 0.5, "#c23a32"  # a loss of this many percent is printed in this colour
_LEFT, _TOP, _PANEL, _FULL_BAR, _ROW, _BAR = 212, 78, 176, 92, 34, 12  # in pixels


def write_training_plot(path, figures):
    """`figures[corpus][way][filter]` holds the percentages of ham lost and of spam caught."""
    ways = list(next(iter(figures.values())))
    width, height = _LEFT + _PANEL * len(figures), _TOP + _ROW * len(ways) + 6
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"',
        'font-family="sans-serif" font-size="12" fill="#1c2330">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        *_legend(),
    ]
    for number, way in enumerate(ways):
        y = _TOP + _ROW * number
        if number % 2 == 0:
            parts.append(f'<rect y="{y}" width="{width}" height="{_ROW}" fill="#f3f4f6"/>')
        parts.append(f'<text x="8" y="{y + 21}">{way}</text>')
        for column, results in enumerate(figures.values()):
            parts += _bars(_LEFT + _PANEL * column, y, results[way])
    for column, corpus in enumerate(figures):
        x = _LEFT + _PANEL * column
        parts.append(f'<text x="{x}" y="{_TOP - 8}" font-weight="bold">{corpus}</text>')
    path.write_text("\n".join([*parts, "</svg>\n"]))


def _legend():
    yield '<text x="8" y="20" font-size="15" font-weight="bold">Spam caught, in percent</text>'
    yield (
        '<text x="8" y="40">In brackets is the percentage of ham lost,'
        f' <tspan fill="{_WARNING}">in red from {_MUCH_HAM}</tspan>.</text>'
    )
    yield f'<text x="8" y="{_TOP - 8}" font-weight="bold">Trained on</text>'
    for number, (name, colour) in enumerate(_COLOURS.items()):
        x = _LEFT + 2 * _PANEL + 90 * number
        yield f'<rect x="{x}" y="30" width="{_BAR}" height="{_BAR}" fill="{colour}"/>'
        yield f'<text x="{x + _BAR + 5}" y="40">{name}</text>'


def _bars(x, top, results):
    for name, (lost, caught) in results.items():
        y = top + 4 + (_BAR + 2) * list(_COLOURS).index(name)
        length = round(_FULL_BAR * caught / 100)
        warning = f' fill="{_WARNING}" font-weight="bold"' if lost >= _MUCH_HAM else ""
        yield f'<rect x="{x}" y="{y}" width="{length}" height="{_BAR}" fill="{_COLOURS[name]}"/>'
        yield (
            f'<text x="{x + length + 4}" y="{y + 10}" font-size="11">{caught:.1f}'
            f" <tspan{warning}>({lost:.2f})</tspan></text>"
        )
