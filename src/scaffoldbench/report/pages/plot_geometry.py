"""Converts chart data to pixel coordinates. The template `plot.html` draws the result as SVG."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

WIDTH, HEIGHT = 520, 260
LEFT, RIGHT, TOP, BOTTOM = 76, 496, 12, 218

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    """An axis: its range, and its ticks as (value, label)."""

    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    @classmethod
    def of(
        cls, title: str, low: float, high: float, format_value: Callable[[float], str], min_step: float = 0
    ) -> "Axis":
        """Make an axis with about five ticks, at round numbers."""
        high = high if high > low else low + (min_step or 1)
        rough = (high - low) / 5
        power = 10 ** math.floor(math.log10(rough))
        step = max(min_step, next(power * size for size in (1, 2, 5, 10) if power * size >= rough))
        values = [n * step for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]
        return cls(title, low, high, [(value, format_value(value)) for value in values])

    def to_pixel(self, value: float, start: float, end: float) -> float:
        return round(start + (value - self.low) / (self.high - self.low) * (end - start), 1)


RATE = Axis("", 0, 1, [(quarter / 4, f"{quarter * 25}%") for quarter in range(5)])


@dataclass(frozen=True)
class Mark:
    """One shape in a chart, in pixel coordinates, with its CSS classes."""

    shape: str
    """`line`, `area` or `dot`."""
    points: Sequence[Point]
    classes: str
    tooltip: str = ""


@dataclass
class Plot:
    """A chart: two axes and the marks drawn on them."""

    title: str
    x: Axis
    y: Axis
    marks: list[Mark] = field(default_factory=list)

    def add(self, shape: str, points: Iterable[Point], classes: str, tooltip: str = "") -> None:
        placed = [(self.x_pixel(x), self.y_pixel(y)) for x, y in points]
        if placed:
            self.marks.append(Mark(shape, placed, classes, tooltip))

    def x_pixel(self, value: float) -> float:
        return self.x.to_pixel(value, LEFT, RIGHT)

    def y_pixel(self, value: float) -> float:
        return self.y.to_pixel(value, BOTTOM, TOP)


def abbreviated(number: float) -> str:
    size, suffix = (1e6, "M") if number >= 1e6 else (1e3, "k") if number >= 1e3 else (1, "")
    return f"{number / size:.3g}{suffix}"
