"""Plot styles, and the panels that show estimates: strip, forest, bar, line and box plots."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qtlc.report.document import Panel, SeriesStyles
from qtlc.report.metric_formats import MetricFormat
from qtlc.report.sections.axis_scales import create_axis_scale
from qtlc.report.statistics.estimates import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, followed by two of Tol's. Readers with colour blindness can distinguish them.
SERIES_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#332288", "#999933")
TEXT_COLOR = "#1f2937"
SECONDARY_COLOR = "#6b7280"
MUTED_COLOR = "#9ca3af"
ROTATED_TICK_STYLE: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
MAX_SERIES = len(SERIES_COLORS)
MAX_PANELS = 24
MAX_TICKS = 40
_SERIES_MARKERS = "osD^vPX*"
_TICK_CHARACTERS_PER_INCH = 13

EstimateSeries = dict[str, dict[str, Estimate | None]]
"""For each line of a plot, the estimate at each tick label."""


class _ErrorBar(NamedTuple):
    """A displayed value, and the distances from it to the ends of its interval."""

    value: float
    lower_margin: float
    upper_margin: float


def assign_styles(labels: Sequence[str]) -> SeriesStyles:
    """Return a colour and a marker for each of `labels`. The markers keep a figure readable in greyscale."""
    styles = zip(labels, cycle(SERIES_COLORS), cycle(_SERIES_MARKERS), strict=False)
    return {label: {"color": color, "marker": marker} for label, color, marker in styles}


def make_marker_legend(styles: SeriesStyles) -> SeriesStyles:
    """Return `styles` as legend entries that show markers without lines."""
    return {label: {**style, "linestyle": "none"} for label, style in styles.items()}


def limit_panels(panels: list[Panel]) -> tuple[list[Panel], str]:
    """Return the first `MAX_PANELS` of `panels`, and a sentence that reports any omission."""
    if len(panels) <= MAX_PANELS:
        return panels, ""
    return panels[:MAX_PANELS], f"These are the first {MAX_PANELS} of {len(panels):,} panels; choose with where=."


def shorten_label(label: str, max_length: int = 44) -> str:
    """Return `label`, with its middle replaced by an ellipsis if it is longer than `max_length`."""
    if len(label) <= max_length:
        return label
    half_length = max_length // 2
    return f"{label[:half_length]}…{label[-half_length:]}"


def build_strip_panel(
    strips: Mapping[str, tuple[Sequence[float], Estimate | None]], colors: Sequence[str], metric_format: MetricFormat
) -> Panel:
    """Return a strip plot with one row for each cell.

    Args:
        strips: For each row label, the value of each seed and the estimate of their mean.
        colors: The colour of each row.
        metric_format: The format of the plotted metric.
    """

    def draw(axes: Axes) -> None:
        for row_index, ((seed_values, estimate), color) in enumerate(zip(strips.values(), colors, strict=True)):
            if estimate:
                values = np.array(seed_values) * metric_format.scale
                heights = row_index + 0.16 + np.linspace(0, 0.14, len(values))
                axes.plot(values, heights, "o", color=color, alpha=0.45, markersize=4, markeredgewidth=0)
                _draw_horizontal_interval(
                    axes, estimate, row_index - 0.08, metric_format, color=color, markersize=6.5, linewidth=2
                )
        _label_rows(axes, list(strips), metric_format.heading)
        if metric_format.style == "percent":
            low, high = axes.get_xlim()
            axes.set_xlim(max(low, -1), min(high, 100 + 0.02 * (100 - low)))

    return Panel("", draw)


def build_forest_panel(
    title: str, rows: Mapping[str, tuple[Estimate | None, bool]], metric_format: MetricFormat
) -> Panel:
    """Return a forest plot. `rows` gives, for each row label, a difference and whether it is significant."""

    def draw(axes: Axes) -> None:
        axes.axvline(0, color=TEXT_COLOR, linewidth=0.8)
        for row_index, (estimate, is_significant) in enumerate(rows.values()):
            if estimate:
                color = SERIES_COLORS[0] if is_significant else SECONDARY_COLOR
                fill_color = color if is_significant else "white"
                _draw_horizontal_interval(
                    axes, estimate, row_index, metric_format, color=color, markerfacecolor=fill_color
                )
        _label_rows(axes, list(rows), metric_format.make_difference_format("difference").heading)

    return Panel(title, draw)


def build_bar_panel(
    title: str, bars: Mapping[str, Estimate], styles: SeriesStyles, metric_format: MetricFormat
) -> Panel:
    """Return a bar chart with a position for each label of `styles`. A label that `bars` lacks is marked as empty."""

    def draw(axes: Axes) -> None:
        for index, (label, style) in enumerate(styles.items()):
            if label in bars:
                bar = _compute_error_bar(bars[label], metric_format)
                margins = [[bar.lower_margin], [bar.upper_margin]]
                error_style = {"lw": 1, "ecolor": TEXT_COLOR}
                axes.bar(index, bar.value, 0.62, color=style["color"], yerr=margins, error_kw=error_style)
            else:
                axes.text(index, 0, "no cells", ha="center", va="bottom", color=MUTED_COLOR, size=6.5)
        _label_columns(axes, list(styles), "", metric_format.heading)
        axes.set_ylim(bottom=0, auto=None)

    return Panel(title, draw)


def build_series_panel(
    title: str,
    series: EstimateSeries,
    ticks: Sequence[str],
    styles: SeriesStyles,
    x_label: str,
    metric_format: MetricFormat,
    reference_value: float | None = None,
) -> Panel:
    """Return a plot of estimates with error bars against the labels of one axis.

    Args:
        title: The title of the panel.
        series: For each series, the estimate at each tick.
        ticks: The labels on the horizontal axis. Numeric labels are drawn to scale and joined by lines. Other labels
            have no order, so they are evenly spaced and not joined.
        styles: The style of each series.
        x_label: The name of the horizontal axis.
        metric_format: The format of the plotted metric.
        reference_value: The height of a dashed horizontal line, if there is one.
    """

    def draw(axes: Axes) -> None:
        if reference_value is not None:
            axes.axhline(reference_value, color=MUTED_COLOR, linewidth=0.8, linestyle="--")
        scale = create_axis_scale(ticks)
        order = np.argsort(scale.positions)
        line_style = "-" if scale.is_numeric else "none"
        # The series are offset horizontally, so that their error bars do not overlap.
        offset = min(0.08, 0.5 / len(series)) * (0.5 if scale.is_numeric else 1.5)
        for index, (label, estimates) in enumerate(series.items()):
            error_bars = np.array([_compute_error_bar(estimates.get(tick), metric_format) for tick in ticks])
            values, *margins = error_bars[order].T
            positions = scale.positions[order] + offset * (index - (len(series) - 1) / 2)
            axes.errorbar(positions, values, margins, linestyle=line_style, elinewidth=0.8, **styles[label])
        scaled_label = f"{x_label} (log scale)" if scale.is_logarithmic else x_label
        _label_columns(axes, ticks, scaled_label, metric_format.heading, scale.positions)

    return Panel(title, draw)


def build_box_panel(
    title: str, boxes: Mapping[str, Mapping[int, float]], styles: SeriesStyles, metric_format: MetricFormat
) -> Panel:
    """Return a box plot with a position for each label of `styles`. `boxes` gives each label's value for each seed."""

    def draw(axes: Axes) -> None:
        for index, (label, style) in enumerate(styles.items()):
            if not boxes.get(label):
                continue
            values = np.array(list(boxes[label].values())) * metric_format.scale
            color = style["color"]
            axes.boxplot(
                values,
                positions=[index],
                widths=0.55,
                patch_artist=True,
                manage_ticks=False,
                showfliers=False,
                showcaps=False,
                boxprops={"facecolor": (color, 0.18), "edgecolor": color},
                medianprops={"color": color, "linewidth": 2},
                whiskerprops={"color": color},
            )
            offsets = np.linspace(-0.14, 0.14, len(values) + 2)[1:-1]
            axes.plot(index + offsets, values, "o", markersize=3, color=color)
        _label_columns(axes, list(styles), "", metric_format.heading)

    return Panel(title, draw)


def _compute_error_bar(estimate: Estimate | None, metric_format: MetricFormat) -> _ErrorBar:
    """Return `estimate` in display units. The value is NaN if it is missing or not finite."""
    if estimate is None or not np.isfinite(estimate.value):
        return _ErrorBar(np.nan, 0.0, 0.0)
    low, high = estimate.interval or (estimate.value, estimate.value)
    scale = metric_format.scale
    return _ErrorBar(scale * estimate.value, scale * abs(estimate.value - low), scale * abs(high - estimate.value))


def _draw_horizontal_interval(
    axes: Axes, estimate: Estimate, height: float, metric_format: MetricFormat, **line_style: Any
) -> None:
    bar = _compute_error_bar(estimate, metric_format)
    positions = [bar.value - bar.lower_margin, bar.value, bar.value + bar.upper_margin]
    axes.plot(positions, [height] * 3, marker="o", markevery=[1], **line_style)


def _label_rows(axes: Axes, names: Sequence[str], x_label: str) -> None:
    axes.set_yticks(range(len(names)), [shorten_label(name, 60) for name in names])
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=x_label)
    axes.grid(axis="x")


def _label_columns(
    axes: Axes, names: Sequence[str], x_label: str, y_label: str, positions: np.ndarray | None = None
) -> None:
    """Put `names` at `positions`, which lie in [0, len(names) - 1] and are evenly spaced by default."""
    if positions is None:
        positions = np.arange(len(names))
    width_inches = axes.bbox.width / axes.figure.dpi
    min_spacing = np.diff(np.sort(positions)).min(initial=1.0)
    is_crowded = len(names) * max(map(len, names)) > _TICK_CHARACTERS_PER_INCH * width_inches * min_spacing
    tick_style = ROTATED_TICK_STYLE if is_crowded else {}
    axes.set_xticks(positions, [shorten_label(name, 24) for name in names], **tick_style)
    axes.set(xlim=(-0.6, len(names) - 0.4), xlabel=x_label, ylabel=y_label)
    axes.grid(axis="y")
