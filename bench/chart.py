"""Panels of horizontal bars, as SVG."""

from collections.abc import Iterator
from html import escape

from bench.report import amount
from bench.rig.contenders import REGIE

_COLUMNS, _PANEL_WIDTH, _PANEL_HEIGHT, _MARGIN = 2, 420, 130, 20
_LABEL_WIDTH, _LONGEST_BAR, _LINE = 150, 200, 26
_OURS, _THEIRS, _INK = "#c2410c", "#94a3b8", "#1e293b"


def draw(panels: dict[str, dict[str, float]]) -> str:
    width, height = _COLUMNS * _PANEL_WIDTH + _MARGIN, -(-len(panels) // _COLUMNS) * _PANEL_HEIGHT + _MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'font-family="sans-serif" font-size="13" fill="{_INK}">',
        f'<rect width="{width}" height="{height}" rx="8" fill="white"/>',
    ]
    for place, (title, bars) in enumerate(panels.items()):
        row, column = divmod(place, _COLUMNS)
        corner = f"{_MARGIN + column * _PANEL_WIDTH} {_MARGIN + row * _PANEL_HEIGHT}"
        lines += [f'<g transform="translate({corner})">', *_panel(title, bars), "</g>"]
    return "\n".join([*lines, "</svg>", ""])


def _panel(title: str, bars: dict[str, float]) -> Iterator[str]:
    yield f'<text y="12" font-weight="bold" font-size="14">{escape(title)}</text>'
    for line, (label, value) in enumerate(bars.items(), 1):
        top, length = line * _LINE, round(value / (max(bars.values()) or 1) * _LONGEST_BAR)
        colour = _OURS if label == REGIE else _THEIRS
        yield f'<text y="{top + 14}">{escape(label)}</text>'
        yield f'<rect x="{_LABEL_WIDTH}" y="{top}" width="{length}" height="18" rx="2" fill="{colour}"/>'
        yield f'<text x="{_LABEL_WIDTH + length + 6}" y="{top + 14}">{amount(value)}</text>'
