"""Lays out charts for charts.html. Places are percentages, so text keeps its size at any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Point = tuple[float, float]

MOST_CHARTS = 24
_MOST_DOTS = 24
#: Beyond this factor, within a loss or between lines, a linear axis would show a flat line.
_LOG_SPAN = 50
#: A log axis ends this far below the lowest peak, since a loss or a rate may reach 0.
_LOG_DEPTH = 1e-6


@dataclass
class Line:
    label: str
    #: CSS classes, which give the colour.
    style: str
    #: In the order of x. Of a long line, each stretch's mean.
    points: Sequence[Point]
    #: Of a long line: each stretch's least and greatest, through which a paler line is drawn.
    extremes: Sequence[Point]
    last_x: float
    #: A run that blew up mustn't flatten the others. Its line stops at the chart's edge.
    sets_scale: bool

    @classmethod
    def of(
        cls,
        label: str,
        style: str,
        points: Sequence[Point],
        sets_scale: bool = True,
        stretches: int = 240,
    ) -> "Line":
        """It keeps only what is drawn, so that a page of many long runs needs little memory."""
        count, means, extremes = len(points), list[Point](), list[Point]()
        for n in range(stretches) if count > stretches else ():
            stretch = points[n * count // stretches : (n + 1) * count // stretches]
            steps, values = zip(*stretch, strict=True)
            means.append((sum(steps) / len(steps), sum(values) / len(values)))
            places = {values.index(min(values)), values.index(max(values))}
            extremes += [stretch[place] for place in sorted(places)]
        return cls(label, style, means or points, extremes, points[-1][0], sets_scale)


@dataclass
class Axis:
    low: float
    high: float
    values: list[float]
    is_log: bool = False

    def place(self, value: float) -> float:
        if self.is_log:
            value = math.log10(value) if value > 0 else self.low
        return round(min(max(100 * (value - self.low) / (self.high - self.low), 0), 100), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        is_large = max(map(abs, self.values), default=0) >= 1e4
        return [(self.place(value), _tick(value, is_large)) for value in self.values]

    @classmethod
    def linear(cls, low: float, high: float, is_whole: bool = False) -> "Axis":
        if high - low <= 1e-9 * abs(high) + 1e-300:
            margin = 1 if is_whole else abs(high) / 10 + 1e-300 if high else 1
            low, high = low - margin * (low != 0), high + margin
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        gap = next(power * n for n in (1, 2, 5, 10, 20) if (high - low) / (power * n) <= 5)
        gap = max(gap, 1) if is_whole else gap
        first, last = math.ceil(low / gap - 1e-9), math.floor(high / gap + 1e-9)
        return cls(low, high, [n * gap for n in range(first, last + 1)])

    @classmethod
    def around(cls, low: float, high: float) -> "Axis":
        margin = (high - low) / 25
        return cls.linear(max(0, low - margin) if low >= 0 else low - margin, high + margin)

    @classmethod
    def logarithmic(cls, low: float, high: float) -> "Axis":
        bottom, top = math.log10(low) - 0.16, math.log10(high) + 0.16
        powers = range(math.ceil(bottom), math.floor(top) + 1, math.ceil((top - bottom) / 6))
        return cls(bottom, top, [10.0**power for power in powers], is_log=True)


def line_chart(
    title: str,
    lines: Sequence[Line],
    marks: Sequence[tuple[int, str]] = (),
    *,
    last_step: float = 1,
    from_zero: bool = False,
) -> dict[str, Any]:
    """`marks` are steps, each with what happened there."""
    scaled = [line for line in lines if line.sets_scale] or lines
    values = [[y for _, y in line.extremes or line.points] for line in scaled]
    y = _value_axis(title, values, from_zero)
    last = max([1, last_step, *(line.last_x for line in lines), *(step for step, _ in marks)])
    x = Axis.linear(0, last, is_whole=True)
    return {
        "title": title,
        "x": x,
        "y": y,
        "x_label": "step",
        "lines": [_drawn(line, x, y) for line in lines],
        "marks": [(x.place(step), what, step) for step, what in marks],
    }


def scatter_chart(title: str, points: Sequence[Point]) -> dict[str, Any]:
    """Of (true, predicted), on two equal axes, so that the diagonal is no error."""
    values = [value for point in points for value in point]
    axis = Axis.around(min(values), max(values))
    cloud = "".join(f"M{axis.place(x):.1f} {axis.place(y):.1f}h.01" for x, y in points)
    return {"title": title, "x": axis, "y": axis, "x_label": "true", "cloud": cloud}


def _value_axis(title: str, lines: list[list[float]], from_zero: bool) -> Axis:
    peaks, low = sorted(map(max, lines)), min(map(min, lines))
    if low >= 0 and peaks[0] > 0 and not from_zero:
        least = min(value for line in lines for value in line if value > 0)
        is_loss = "loss" in title or "perplexity" in title
        if peaks[-1] > _LOG_SPAN * (least if is_loss else peaks[0]):
            return Axis.logarithmic(max(least, peaks[0] * _LOG_DEPTH, 1e-300), peaks[-1] + 1e-300)
    return Axis.around(0 if from_zero else low, peaks[-1])


def _drawn(line: Line, x: Axis, y: Axis) -> dict[str, Any]:
    def path(points: Sequence[Point]) -> str:
        return "M" + " ".join(f"{x.place(a):.1f},{y.place(b):.1f}" for a, b in points)

    dotted = line.points if len(line.points) <= _MOST_DOTS else ()
    return {
        "label": line.label,
        "style": line.style,
        "path": path(line.points),
        "extremes": path(line.extremes) if line.extremes else None,
        "dots": [(x.place(a), y.place(b), a, b) for a, b in dotted],
    }


def _tick(value: float, is_large: bool) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size and is_large:
            return f"{value / size:.7g}{letter}"
    return f"{value:.7g}".replace("e-0", "e-")
