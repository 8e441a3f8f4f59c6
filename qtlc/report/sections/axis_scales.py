"""The positions of a sweep's labels on the horizontal axis of a plot."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MIN_LOGARITHMIC_GAIN = 1.5  # the factor by which a logarithmic scale must widen the smallest spacing


class AxisScale(NamedTuple):
    """The layout of some labels on a plot axis.

    Attributes:
        positions: The coordinate of each label, between 0 and the number of labels minus 1.
        is_numeric: Whether the labels are numbers that are drawn to scale.
        is_logarithmic: Whether that scale is logarithmic.
    """

    positions: np.ndarray
    is_numeric: bool = False
    is_logarithmic: bool = False


def create_axis_scale(labels: Sequence[str]) -> AxisScale:
    """Return a linear or logarithmic scale for numeric `labels`, whichever separates the closest two clearly more.

    Labels that are not all distinct finite numbers are evenly spaced, in their order.
    """
    categorical_scale = AxisScale(np.arange(len(labels), dtype=float))
    try:
        values = np.array([float(label) for label in labels])
    except ValueError:
        return categorical_scale
    if len(labels) < 2 or not np.isfinite(values).all() or len(np.unique(values)) < len(values):
        return categorical_scale
    linear_positions = _normalize_positions(values)
    if values.min() > 0:
        log_positions = _normalize_positions(np.log(values))
        if _compute_min_spacing(log_positions) > _MIN_LOGARITHMIC_GAIN * _compute_min_spacing(linear_positions):
            return AxisScale(log_positions, is_numeric=True, is_logarithmic=True)
    return AxisScale(linear_positions, is_numeric=True)


def _normalize_positions(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / np.ptp(values) * (len(values) - 1)


def _compute_min_spacing(positions: np.ndarray) -> float:
    return float(np.diff(np.sort(positions)).min())
