"""Round numbers for a chart's edges."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class ChartAxis:
    """The ticks are values with their labels."""

    top: float
    ticks: list[tuple[float, str]]
    bottom: float = 0

    def percent(self, value: float) -> str:
        return f"{100 * (value - self.bottom) / (self.top - self.bottom):.3f}%"

    def from_top(self, value: float) -> str:
        return self.percent(self.top + self.bottom - value)


def byte_axis(top: float) -> ChartAxis:
    step = 2 ** math.ceil(math.log2(max(top, 5) / 5))
    unit, name = (1 << 20, "MiB") if step >= 1 << 20 else (1024, "KiB") if step >= 1024 else (1, "B")
    return ChartAxis(top or 1, [(at, f"{at // unit} {name}" if at else "0") for at in range(0, int(top) + 1, step)])


def count_axis(top: float, bottom: float = 0) -> ChartAxis:
    power = 10 ** math.floor(math.log10(max(top - bottom, 6) / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if (top - bottom) / (power * factor) <= 6)
    unit, name = (10**6, "M") if top >= 10**6 else (1000, "k") if top >= 2000 else (1, "")
    ticks = range(math.ceil(bottom / step) * step, int(top) + 1, step)
    return ChartAxis(top or 1, [(at, f"{at / unit:g}{name}" if at else "0") for at in ticks], bottom)
