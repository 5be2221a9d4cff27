"""Renders an evaluation as one HTML page that needs no network and runs no script."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, isfinite, log10

import jinja2

from rbm_tf.evaluation import formatting
from rbm_tf.evaluation.breakdowns import MAX_SHORT_HISTORY_LENGTH
from rbm_tf.evaluation.schema import EvaluationResults

type Point = tuple[float, float]


@dataclass(frozen=True)
class LineChart:
    """The points and the axes of a line chart, in data coordinates."""

    series: dict[str, list[Point]]  # by CSS class
    x_ticks: dict[float, str]
    x_range: tuple[float, float]
    y_ticks: list[float]


def render_report(results: EvaluationResults) -> str:
    """Returns the HTML page for `results`. Autoescaping keeps ids and titles from being markup."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rbm_tf.evaluation", "templates"),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"format_as": format, "enumerate": enumerate, "zip": zip}
    environment.globals |= {"build_line_chart": build_line_chart, "formatting": formatting}
    template = environment.get_template("report.html")
    return template.render(results=results, max_short_history_length=MAX_SHORT_HISTORY_LENGTH)


def build_line_chart(series: Mapping[str, Iterable[Point]], categories: Sequence[str]) -> LineChart:
    """Fits axes to the finite points of `series`. With `categories`, x is an index into them."""
    finite = {key: [(x, y) for x, y in points if isfinite(y)] for key, points in series.items()}
    all_points = [point for points in finite.values() for point in points]
    xs, ys = zip(*all_points or [(0, 0)], strict=True)
    y_ticks = _compute_ticks(min(ys), max(ys))
    if categories:
        return LineChart(
            finite, dict(enumerate(categories)), (-0.3, len(categories) - 0.7), y_ticks
        )
    min_step = 1 if all(isinstance(x, int) for x in xs) else 0
    x_ticks = _compute_ticks(min(xs), max(xs), min_step)
    return LineChart(finite, {x: f"{x:g}" for x in x_ticks}, (x_ticks[0], x_ticks[-1]), y_ticks)


def _compute_ticks(low: float, high: float, min_step: float = 0) -> list[float]:
    """Returns at least two evenly spaced round numbers that enclose `low` and `high`."""
    raw_step = max((high - low) / 5, min_step, abs(high) / 1e4) or 0.1
    magnitude = 10.0 ** floor(log10(raw_step))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= raw_step)
    first = floor(low / step)
    return [step * index for index in range(first, max(ceil(high / step), first + 1) + 1)]
