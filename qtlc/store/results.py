"""The results of a study, from which its report is built. `qtlc.store.serialization` defines their stored keys."""

from dataclasses import dataclass, field
from typing import Any

from qtlc.ir.circuit import Circuit
from qtlc.ir.reports import SHOTS_METRIC, Report
from qtlc.ir.study import Axis
from qtlc.store.outcomes import Evaluation, History


@dataclass(frozen=True)
class Fit:
    """One finished `train` step.

    Attributes:
        key: The step key. Rows that share the fit have the same key.
        data_name: The name of the training data in the spec.
        data_key: The content key of the training split. Equal keys mean equal samples.
        seconds: The wall-clock duration of the fit.
        history: The training curves and step counts.
    """

    key: str
    data_name: str
    data_key: str
    seconds: float
    history: History


@dataclass(frozen=True)
class TargetTimes:
    """The time and series of the target of each tested window.

    Attributes:
        times: The packed times, shape (sample_count,): numbers, or seconds since 1970 if `are_dates`.
        series_indices: Packed indices into `series_names`, shape (sample_count,).
        series_names: The names of the source's series.
        are_dates: Whether the times are dates.
    """

    times: str
    series_indices: str
    series_names: tuple[str, ...]
    are_dates: bool


@dataclass(frozen=True)
class TestSet:
    """The identity of the samples of one test. Each string is a packed array of shape (sample_count,).

    Attributes:
        sample_indices: The index of each sample in its source.
        leakage_group_ids: A hash that a sample shares with its duplicates and its group, in every test set.
        time_indices: The index of each sample's time among the source's sorted distinct times. Empty without `time=`.
        target_times: The times of the targets, if the samples are windows of time series.
        parameters: The name and packed values of each parameter of generated samples, such as a coupling.
    """

    __test__ = False  # stops pytest from collecting the class

    sample_indices: str
    leakage_group_ids: str
    time_indices: str = ""
    target_times: TargetTimes | None = None
    parameters: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class TunedValues:
    """The hyperparameters that `tune` selected for one cell, seed and fold.

    Attributes:
        values: The label of the selected value, for each tuned name.
        candidate_count: The number of candidates that were tried.
        failed_count: The number of candidates that got no score.
        fold_count: The number of inner folds that scored each candidate, or 0 if the validation split did.
        metric: The metric that ranked the candidates.
        grid_edge_names: The tuned names whose selected value is the minimum or maximum of their grid.
        is_shared: Whether the first seed's search made the selection for every seed, under `tuning once=true`.
    """

    values: dict[str, str]
    candidate_count: int = 1
    failed_count: int = 0
    fold_count: int = 0
    metric: str = "accuracy"
    grid_edge_names: list[str] = field(default_factory=list)
    is_shared: bool = False


@dataclass(frozen=True)
class Row:
    """The result of one `test` step for one cell, seed and fold.

    Attributes:
        labels: The cell's label on each axis.
        seed: The seed of the run.
        test: The name of the test.
        evaluation: The metrics, predictions and diagnostics.
        fits: Every `train` step that led to the tested model, in order.
        data_key: The content key of the scored split. Equal keys mean equal samples.
        model: The name of the model in the spec.
        sizes: The number of `weights` and, for a circuit, its `qubits`, `depth`, `gates` and `two_qubit_gates`.
        checkpoint: The path of the tested model, relative to the run directory.
        key: The step key of the test. Rows with equal keys are one result, which several cells share.
        fold: The index of the fold, or None without cross-validation.
        tuned_values: The selected hyperparameters, or None without `tune`.
        test_set: The identity of the scored samples, or None if that was not recorded.
        is_random: Whether another seed could give another model.
        is_selection_set: Whether the scored samples also selected hyperparameters or an epoch.
        step_shots: The shots of each step behind the result that took any, by a name such as "train digits", "tune" or
            "test". It is None if they were not recorded.
        mitigation: The mitigation methods of those steps, as text.
        unmitigated_key: A hash of those steps without their mitigation. Empty if the study has no mitigation.
    """

    labels: tuple[str, ...]
    seed: int
    test: str
    evaluation: Evaluation
    fits: tuple[Fit, ...] = ()
    data_key: str = ""
    model: str = "model"
    sizes: dict[str, int] = field(default_factory=dict)
    checkpoint: str = ""
    key: str = ""
    fold: int | None = None
    tuned_values: TunedValues | None = None
    test_set: TestSet | None = None
    is_random: bool = True
    is_selection_set: bool = False
    step_shots: dict[str, int] | None = None
    mitigation: str = ""
    unmitigated_key: str = ""

    @property
    def total_shots(self) -> int | None:
        """The shots of all the steps behind the result, or None if they were not recorded."""
        return None if self.step_shots is None else sum(self.step_shots.values())

    @property
    def converged(self) -> bool | None:
        """Whether every fit met its stopping criterion.

        It is False if any fit reached its limit. Otherwise it is None if there is no fit, or any had a stated budget.
        """
        states = [fit.history.converged for fit in self.fits]
        if False in states:
            return False
        return None if None in states or not states else True

    @property
    def metrics(self) -> dict[str, float]:
        """Every value that a report's `metric=` may name, including model sizes, training time and shots."""
        class_sizes = self.evaluation.class_sizes
        seconds = sum(fit.seconds for fit in self.fits)
        majority = {"majority_rate": max(class_sizes) / sum(class_sizes)} if class_sizes else {}
        shots = {} if self.total_shots is None else {SHOTS_METRIC: self.total_shots}
        return self.evaluation.metrics | self.sizes | majority | {"seconds": seconds} | shots


@dataclass(frozen=True)
class Failure:
    """A run that stopped at a failed step. The tests that depend on that step have no rows.

    Attributes:
        labels: The cell's label on each axis.
        seed: The seed of the run.
        step: A description of the step, such as "train target (line 31)".
        message: The cause of the failure.
        fold: The index of the fold, or None without cross-validation.
    """

    labels: tuple[str, ...]
    seed: int
    step: str
    message: str
    fold: int | None = None


@dataclass(frozen=True)
class CorruptionPreview:
    """A few test images with and without the corruption of one `test` step.

    Attributes:
        test: The name of the test.
        corruption: The corruption in DSL syntax, such as "gaussian_noise(0.2)".
        clean: A row of the original images, as a base64 PNG.
        corrupted: The same images after the corruption, as a base64 PNG.
    """

    test: str
    corruption: str
    clean: str
    corrupted: str


@dataclass(frozen=True)
class Provenance:
    """The information needed to reproduce a study.

    Attributes:
        spec_name: The file name of the spec.
        spec_text: The source text of the spec.
        settings: The options that affect results, such as `--set`.
        versions: The versions of each library that produced a step.
        warnings: The checker's warnings, rendered as text.
        notes: Notes on the data, such as skipped files and excluded duplicates.
        data: A summary of each data set and its splits.
        steps: The IR of each distinct step as JSON, with every default filled in.
        spec_path: The path of the spec, relative to the common directory of all its files. Empty if not recorded.
        used_files: The text of each `use`d file, by its path relative to that directory.
    """

    spec_name: str = ""
    spec_text: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)
    steps: list[Any] = field(default_factory=list)
    spec_path: str = ""
    used_files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class StudyResults:
    """The results of one study, as `load_results` returns them.

    Attributes:
        name: The name of the study.
        axes: The swept axes, with only the labels that were run.
        seeds: The number of seeds.
        rows: The test results, ordered by cell, then seed, then fold, then test.
        reports: The `report` statements of the study.
        failures: The runs that failed.
        samples: A preview of the images of each corrupted test.
        provenance: The information needed to reproduce the study.
        unfinished: The number of runs that an interruption left unfinished.
        folds: The number of cross-validation folds, or None.
        circuits: The title and circuit of the first few distinct circuits that were tested.
    """

    name: str
    axes: tuple[Axis, ...]
    seeds: int
    rows: tuple[Row, ...]
    reports: tuple[Report, ...] = ()
    failures: tuple[Failure, ...] = ()
    samples: tuple[CorruptionPreview, ...] = ()
    provenance: Provenance = field(default_factory=Provenance)
    unfinished: int = 0
    folds: int | None = None
    circuits: tuple[tuple[str, Circuit], ...] = ()

    def format_cell_name(self, labels: tuple[str, ...]) -> str:
        """Return the name of the cell with `labels`, such as "net=quantum, size=10"."""
        return ", ".join(f"{axis.name}={label}" for axis, label in zip(self.axes, labels, strict=True))
