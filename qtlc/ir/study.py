"""A study, with its sweeps expanded into cells and its tuned hyperparameters into candidates."""

from collections.abc import Iterator
from dataclasses import field

from qtlc.diagnostics import Span
from qtlc.ir.base.metric import DEFAULT_METRIC
from qtlc.ir.model import Model
from qtlc.ir.records import declare_unhashed, record
from qtlc.ir.reports import Report
from qtlc.ir.steps import Step, Test, Train, iter_steps_with_models

NOT_SWEPT = "n/a"  # a cell's label on an axis whose `sweep` is inside an `if` that the cell skips


@record("Axis")
class Axis:
    """A swept parameter, with the `labels` of its values over all cells, in order of first use."""

    name: str
    labels: tuple[str, ...]


@record("Candidate")
class Candidate:
    """One combination of a cell's hyperparameters: each tuned name with the label of its value, and the `steps`."""

    values: tuple[tuple[str, str], ...]
    steps: tuple[Step, ...]


@record("Cell")
class Cell:
    """One configuration of a study, with a label for each axis. It has one candidate unless it is tuned."""

    labels: tuple[str, ...]
    candidates: tuple[Candidate, ...]

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps of all candidates, concatenated."""
        return tuple(step for candidate in self.candidates for step in candidate.steps)


@record("Tuning")
class Tuning:
    """How `tune` selects a candidate.

    Attributes:
        metric: The validation metric.
        folds: The number of folds of the training split, if the data have no validation split.
        trials: The maximum number of candidates to try, or None for all.
        once: Whether the search of the first seed selects the candidate of every seed.
    """

    metric: str = DEFAULT_METRIC
    folds: int = 3
    trials: int | None = None
    once: bool = False


@record("Study")
class Study:
    """A set of cells, each of which runs once for each seed and each fold.

    Attributes:
        name: Its name in the spec.
        axes: The swept parameters.
        seeds: The number of seeds.
        cells: The configurations.
        reports: The requested tables, comparisons and plots.
        folds: The number of cross-validation folds, or None for a single test split.
        tuning: How `tune` selects a candidate.
        first_seed: The first of the consecutive seeds.
        span: Its location in the spec.
    """

    name: str
    axes: tuple[Axis, ...]
    seeds: int
    cells: tuple[Cell, ...]
    reports: tuple[Report, ...] = ()
    folds: int | None = None
    tuning: Tuning = field(default_factory=Tuning)
    first_seed: int = 0
    span: Span | None = declare_unhashed(default=None)

    @property
    def seed_numbers(self) -> range:
        """The seeds."""
        return range(self.first_seed, self.first_seed + self.seeds)

    def iter_device_steps(self) -> Iterator[tuple[Model, Train | Test]]:
        """Yield each step that names a device, with its model. Steps on a saved checkpoint are skipped."""
        for cell in self.cells:
            for step, model in iter_steps_with_models(cell.steps):
                if isinstance(step, Train | Test) and step.device is not None and isinstance(model, Model):
                    yield model, step
