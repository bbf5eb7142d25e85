"""Chart axes. Positions are percentages, so that a chart scales while its font size is fixed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

_GRID_COLUMNS, _GRID_ROWS = 160, 70
SCATTER_VIEW_BOX = f"0 0 {_GRID_COLUMNS} {_GRID_ROWS}"


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]
    """Round values. The first and the last are the bounds of the axis."""

    is_log: bool = False

    def at(self, value: float) -> float:
        return round(float(self.compute_positions(np.array(value))), 2)

    def compute_positions(self, values: NDArray[np.number]) -> NDArray[np.float64]:
        scale = np.log if self.is_log else np.asarray
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return np.asarray(100 * (scale(values) - low) / (high - low))


def build_linear_axis(low: float, high: float, step_count: int = 4, min_step: float = 0) -> Axis:
    raw_step = max((high - low) / step_count, min_step) or 1
    magnitude = 10 ** math.floor(math.log10(raw_step))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= raw_step)
    first_index = math.floor(low / step)
    last_index = max(math.ceil(high / step), first_index + 1)
    return Axis([round(index * step, 12) for index in range(first_index, last_index + 1)])


def build_log_axis(low: float, high: float) -> Axis:
    """Return ticks at powers of ten, with 2 and 5 in a short range, or linear if `low` <= 0."""
    if low <= 0:
        return build_linear_axis(low, high)
    factors = (1, 2, 5) if high / low < 300 else (1,)
    exponents = range(math.floor(math.log10(low)) - 1, math.floor(math.log10(high)) + 2)
    ticks = [factor * 10**exponent for exponent in exponents for factor in factors]
    first_tick = max(tick for tick in ticks if tick <= low)
    last_tick = min(tick for tick in ticks if tick >= high and tick > first_tick)
    return Axis([tick for tick in ticks if first_tick <= tick <= last_tick], is_log=True)


def build_scatter_path(x: Axis, y: Axis, x_values: pl.Series, y_values: pl.Series) -> str:
    """Return an SVG path with one dot for each grid cell that contains a point."""
    columns = np.rint(x.compute_positions(x_values.to_numpy()) * _GRID_COLUMNS / 100).astype(int)
    rows = np.rint(y.compute_positions(y_values.to_numpy()) * _GRID_ROWS / 100).astype(int)
    is_occupied = np.zeros((_GRID_COLUMNS + 1, _GRID_ROWS + 1), bool)
    is_occupied[columns, _GRID_ROWS - rows] = True
    return "".join(f"M{column} {row}h0" for column, row in np.argwhere(is_occupied).tolist())
