"""Plotly figures, as plain dictionaries: validating them would take longer than the queries behind them.

A colour is a CSS variable and a time is seconds since the epoch. assets/plot.js resolves both.
"""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from steptape.dashboard.markup import Node, el
from steptape.dashboard.units import shorten

PALETTE = tuple(f"--series-{number}" for number in range(6))
GREY = "--series-6"
Unit = Literal["count", "money", "percent", "seconds"]

_AXES: dict[Unit, dict[str, Any]] = {
    "count": {"tickformat": "~s", "hoverformat": ",d"},
    "money": {"tickprefix": "$", "tickformat": ",.3~r", "hoverformat": ",.3~r"},
    "percent": {"tickformat": ".1~%", "hoverformat": ".1~%"},
    "seconds": {"ticksuffix": " s", "tickformat": ".3~r", "hoverformat": ".3~r"},
}


@dataclass(frozen=True)
class Series:
    name: str
    values: Sequence[float | None]
    colour: str


def _trace(series: Series, x: Sequence[float], lines: bool) -> dict[str, Any]:
    # Plotly reads tags and links in a name, and fills in %{...}.
    name = html.escape(shorten(series.name, 40), quote=False).replace("%{", "&#37;{")
    shared = {"name": name, "x": list(x), "y": list(series.values)}
    if not lines:
        return shared | {"type": "bar", "marker": {"color": series.colour, "line": {"width": 0}}}
    line = {"color": series.colour, "width": 2}
    return shared | {"mode": "lines+markers", "line": line, "marker": {"size": 5}, "connectgaps": True}


def _layout(x_axis: dict[str, Any], unit: Unit, series: Sequence[Series]) -> dict[str, Any]:
    axis = {"fixedrange": True, "automargin": True, "zeroline": False, "ticklabelstandoff": 6}
    y_axis = axis | _AXES[unit] | {"gridcolor": "--line", "rangemode": "tozero", "nticks": 5}
    highest = max((value or 0 for one in series for value in one.values), default=0)
    if unit == "count" and highest < 4:
        y_axis["dtick"] = 1
    if not highest:
        y_axis["range"] = [0, 1]
    return {
        "font": {"family": "--sans", "size": 11, "color": "--muted"},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "margin": {"l": 36, "r": 8, "t": 10, "b": 24},
        "barmode": "stack",
        "bargap": 0.25,
        "hovermode": "x unified",
        "hoverlabel": {
            "bgcolor": "--surface",
            "bordercolor": "--line-strong",
            "namelength": -1,
            "font": {"color": "--text"},
        },
        "showlegend": False,
        "xaxis": axis
        | {"showgrid": False, "showline": True, "linecolor": "--line-strong", "showspikes": False}
        | x_axis,
        "yaxis": y_axis,
    }


def legend(colours: Mapping[str, str]) -> Node:
    """Plotly's own takes a third of a small chart, and one of these can serve several."""
    keys = [el("span.row", swatch(colour), shorten(name, 40)) for name, colour in colours.items()]
    return el("div.legend", keys)


def swatch(colour: str) -> Node:
    return el("i.swatch", style={"--colour": f"var({colour})"})


def over_time(label: str, times: range, series: Sequence[Series], unit: Unit, *, lines: bool = False) -> Node:
    """`times` are the starts of equal buckets."""
    span = [times.start - times.step / 2, times[-1] + times.step / 2]
    x_axis = {"type": "date", "range": span, "nticks": 7}
    figure = {"data": [_trace(one, times, lines) for one in series], "layout": _layout(x_axis, unit, series)}
    return el("Plot", figure=figure, height=190, label=label)


def per_step(label: str, steps: Sequence[tuple[int, str]], series: Sequence[Series]) -> Node:
    """Stacked token counts for each step's index and id. A click on a bar goes to its step."""
    indexes = [index for index, _ in steps]
    x_axis = {"tickformat": "d", "dtick": 1 + len(steps) // 12, "unifiedhovertitle": {"text": "Step %{x}"}}
    figure = {
        "data": [_trace(one, indexes, False) for one in series],
        "layout": _layout(x_axis, "count", series),
    }
    return el("Plot", figure=figure, height=130, label=label, steps=[step_id for _, step_id in steps])
