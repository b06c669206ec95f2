"""Plotly figures, as plain dictionaries: validating them would take longer than the queries behind them.

A colour is the name of a CSS variable. assets/base.css colours the axes, so that they follow the theme.
"""

import html as markup
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from dash import dcc, html

from steptape.dashboard import context
from steptape.dashboard.components import Children, aria
from steptape.dashboard.theme import SERIES
from steptape.dashboard.units import shorten

_COLOURS = {f"--series-{number}": colour for number, colour in enumerate(SERIES)}
*PALETTE, GREY = _COLOURS
Unit = Literal["count", "money", "number", "percent", "seconds"]

_AXES: dict[Unit, dict[str, Any]] = {
    "count": {"tickformat": "~s", "hoverformat": ",d"},
    "money": {"tickprefix": "$", "tickformat": ",.3~r", "hoverformat": ",.3~r"},
    "number": {"tickformat": ",.4~r", "hoverformat": ",.4~r"},
    "percent": {"tickformat": ".1~%", "hoverformat": ".1~%"},
    "seconds": {"ticksuffix": " s", "tickformat": ".3~r", "hoverformat": ".3~r"},
}


@dataclass(frozen=True)
class Series:
    name: str
    values: Sequence[float | None]
    colour: str


def legend(colours: Mapping[str, str]) -> html.Div:
    """Plotly's own takes a third of a small chart, and one of these can serve several."""
    keys = [
        html.Span([swatch(colour), shorten(name, 40)], className="row") for name, colour in colours.items()
    ]
    return html.Div(keys, className="legend")


def swatch(colour: str) -> html.I:
    return html.I(className="swatch", style={"--colour": f"var({colour})"})


def over_time(
    id: Any, label: str, times: range, series: Sequence[Series], unit: Unit, *, lines: bool = False
) -> Children:
    """`times` are the starts of equal buckets. A point's `customdata` is its bucket's start and end."""
    zone = context.zone()

    def local(seconds: float) -> str:
        return f"{datetime.fromtimestamp(seconds, zone):%Y-%m-%d %H:%M:%S.%f}"[:-3]

    span = [local(times.start - times.step / 2), local(times[-1] + times.step / 2)]
    points = {"x": [*map(local, times)], "customdata": [[start, start + times.step] for start in times]}
    layout = _layout({"type": "date", "range": span, "nticks": 7}, unit, series)
    return _graph(id, label, [_trace(one, lines) | points for one in series], layout, 190)


def per_step(id: Any, label: str, steps: Sequence[tuple[int, str]], series: Sequence[Series]) -> Children:
    """Stacked token counts for each step's index and id. A point's `customdata` is that id."""
    points = {"x": [index for index, _ in steps], "customdata": [step_id for _, step_id in steps]}
    x_axis = {"tickformat": "d", "dtick": 1 + len(steps) // 12, "unifiedhovertitle": {"text": "Step %{x}"}}
    return _graph(
        id, label, [_trace(one, False) | points for one in series], _layout(x_axis, "count", series), 130
    )


def _graph(id: Any, label: str, data: list[dict[str, Any]], layout: dict[str, Any], height: int) -> Children:
    graph = dcc.Graph(
        id=id,
        figure={"data": data, "layout": layout},
        config={"displayModeBar": False},
        responsive=True,
        style={"height": height},
    )
    return html.Div(graph, className="plot", style={"height": height}, role="img", **aria(label=label))


def _trace(series: Series, lines: bool) -> dict[str, Any]:
    # Plotly reads tags and links in a name, and fills in %{...}.
    name = markup.escape(shorten(series.name, 40), quote=False).replace("%{", "&#37;{")
    shared, colour = {"name": name, "y": list(series.values)}, _COLOURS[series.colour]
    if not lines:
        return shared | {"type": "bar", "marker": {"color": colour, "line": {"width": 0}}}
    line = {"color": colour, "width": 2}
    return shared | {"mode": "lines+markers", "line": line, "marker": {"size": 5}, "connectgaps": True}


def _layout(x_axis: dict[str, Any], unit: Unit, series: Sequence[Series]) -> dict[str, Any]:
    axis = {"fixedrange": True, "automargin": True, "zeroline": False, "ticklabelstandoff": 6}
    y_axis = axis | _AXES[unit] | {"rangemode": "tozero", "nticks": 5}
    highest = max((abs(value or 0) for one in series for value in one.values), default=0)
    if unit == "count" and highest < 4:
        y_axis["dtick"] = 1
    if not highest:
        y_axis["range"] = [0, 1]
    return {
        "font": {"family": "var(--sans)", "size": 11},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "margin": {"l": 36, "r": 8, "t": 10, "b": 24},
        "barmode": "stack",
        "bargap": 0.25,
        "hovermode": "x unified",
        "hoverlabel": {"namelength": -1},
        "showlegend": False,
        "xaxis": axis | {"showgrid": False, "showline": True, "showspikes": False} | x_axis,
        "yaxis": y_axis,
    }
