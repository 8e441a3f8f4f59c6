"""The display name, number format and direction of improvement of each metric."""

import math
from dataclasses import dataclass
from typing import Literal

from qtlc.components.registry import METRICS
from qtlc.ir.reports import SHOTS_METRIC, SIZE_METRICS

_HEADING_SUFFIXES = {"percent": " (%)", "points": " (points)"}


@dataclass(frozen=True)
class MetricFormat:
    """How a report names, prints and ranks one quantity.

    Attributes:
        name: The name as it appears inside a sentence.
        style: The number format. `points` is a difference of percentages, and `significant` has three significant
            digits.
        improvement_sign: 1 if higher values are better, and -1 if lower values are.
        is_test_metric: Whether it is measured on test samples, unlike training time and model sizes.
    """

    name: str
    style: Literal["percent", "points", "decimal", "significant", "count"]
    improvement_sign: Literal[1, -1] = 1
    is_test_metric: bool = True

    @property
    def scale(self) -> int:
        """The factor from a stored value to a displayed one."""
        return 100 if self.style in ("percent", "points") else 1

    @property
    def title(self) -> str:
        """The name with its first letter capitalised."""
        return self.name[0].upper() + self.name[1:]

    @property
    def heading(self) -> str:
        """The title with its unit, for a table column or a plot axis."""
        return self.title + _HEADING_SUFFIXES.get(self.style, "")

    @property
    def difference_unit(self) -> str:
        """The unit that follows a difference of two values, with its leading space. It may be empty."""
        return " points" if self.style == "percent" else ""

    def make_difference_format(self, name: str) -> MetricFormat:
        """Return the format, called `name`, of a difference of two values. Percentages differ by points."""
        return MetricFormat(name, "points" if self.style == "percent" else self.style)

    def format_value(self, value: float, sign: Literal["+", "-"] = "-") -> str:
        """Return `value` scaled and rounded for display, or a dash if it is not finite.

        Args:
            value: The stored value, such as 0.95 for 95%.
            sign: "+" prints the sign of positive values too, as in Python's format specification.
        """
        if self.style == "significant" and 0 < abs(value) < 100:
            return f"{value:{sign}#.3g}".replace("-", "−")
        scaled_value = round(value * self.scale, 9)  # so that summation order cannot change the last digit
        if not math.isfinite(scaled_value):
            return "–"
        decimal_count = self._choose_decimal_count(scaled_value)
        return f"{scaled_value:{sign}z,.{decimal_count}f}".replace("-", "−")

    def _choose_decimal_count(self, scaled_value: float) -> int:
        if self.style == "decimal":
            return 3 if abs(scaled_value) < 10 else 1
        is_integer_count = self.style == "count" and scaled_value == round(scaled_value)
        return 0 if self.style == "significant" or is_integer_count else 1


def _build_metric_formats() -> dict[str, MetricFormat]:
    formats = {
        name: MetricFormat(metric.title, metric.style, metric.improvement_sign) for name, metric in METRICS.items()
    }
    for size_metric in SIZE_METRICS:
        display_name = size_metric.replace("_qubit", "-qubit").replace("_", " ")
        formats[size_metric] = MetricFormat(display_name, "count", improvement_sign=-1, is_test_metric=False)
    formats["majority_rate"] = MetricFormat("majority rate", "percent")
    formats["seconds"] = MetricFormat("seconds", "decimal", improvement_sign=-1, is_test_metric=False)
    formats[SHOTS_METRIC] = MetricFormat("total shots", "count", improvement_sign=-1, is_test_metric=False)
    return formats


_METRIC_FORMATS = _build_metric_formats()


def get_metric_format(metric: str) -> MetricFormat:
    """Return the format of the metric that a spec calls `metric`."""
    return _METRIC_FORMATS[metric]
