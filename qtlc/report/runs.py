"""The result rows of a study as a set that can be filtered and grouped by axis.

The name of the `test` statement is treated as one more axis, `TEST_AXIS`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from qtlc.ir.reports import SHOTS_METRIC
from qtlc.ir.study import NOT_SWEPT
from qtlc.ir.targets import TargetKind, get_target_kind
from qtlc.store import Fit, Row, StudyResults
from qtlc.store.pooling import pool_rows

TEST_AXIS = "test"

Labels = tuple[str, ...]
"""One label for each of some axes, in the order of those axes."""


@dataclass(frozen=True)
class ScoredRun:
    """One result row, with the labels and metrics under which a report shows it.

    Attributes:
        labels: The label of each axis, including `TEST_AXIS`.
        row: The stored row, or a row that was pooled over folds or spliced by `best=`.
        metrics: Every value that `metric=` can name.
        selected_labels: The labels that `best=` selected, as text.
        is_cross_selected: Whether each half of the test samples selected the labels for the other half.
        is_selected_on_test: Whether the run's own test samples selected it for the report.
        merged_rows: The stored rows that `row` was pooled or spliced from. Empty if `row` is itself stored.
    """

    labels: Mapping[str, str]
    row: Row
    metrics: Mapping[str, float]
    selected_labels: str = ""
    is_cross_selected: bool = False
    is_selected_on_test: bool = False
    merged_rows: tuple[Row, ...] = ()

    @property
    def source_rows(self) -> tuple[Row, ...]:
        """The stored rows behind this run."""
        return self.merged_rows or (self.row,)

    @property
    def has_predictions(self) -> bool:
        """Whether the row has per-sample predictions and test units, and not only aggregate counts."""
        return self.row.test_set is not None

    @property
    def is_time_ordered(self) -> bool:
        """Whether the test samples come from a source with `time=`."""
        return self.row.test_set is not None and bool(self.row.test_set.time_indices)

    @cached_property
    def fits_by_name(self) -> dict[str, Fit]:
        """The fit of each `train`, keyed by the name of its data. A repeated name is numbered, as in `target (2)`."""
        name_counts: Counter[str] = Counter()
        fits = {}
        for fit in self.row.fits:
            name_counts[fit.data_name] += 1
            count = name_counts[fit.data_name]
            fits[fit.data_name if count == 1 else f"{fit.data_name} ({count})"] = fit
        return fits

    def get_labels(self, axes: Iterable[str]) -> Labels:
        """Return the run's label on each of `axes`."""
        return tuple(self.labels[axis] for axis in axes)


@dataclass(frozen=True)
class RunSet:
    """An immutable subset of the runs of one study. Every field but `members` describes the whole study.

    Attributes:
        label_indices: For each axis, the index of each label in the order of its sweep.
        seed_count: The number of seeds that each cell should have.
        cooccurring_labels: For each (axis, label), the labels that every swept axis takes in the cells with that label.
        members: The runs in this subset.
        fold_count: The number of cross-validation folds, or None without `folds`.
    """

    label_indices: Mapping[str, Mapping[str, int]]
    seed_count: int
    cooccurring_labels: Mapping[tuple[str, str], Sequence[set[str]]]
    members: Sequence[ScoredRun]
    fold_count: int | None = None
    # A cache that all subsets of a study share, keyed by the ids of the folds' rows.
    _pooled_runs: dict[tuple[int, ...], ScoredRun] = field(default_factory=dict)

    @classmethod
    def from_results(cls, results: StudyResults) -> RunSet:
        """Return the set of all the rows of `results`."""
        labels_by_axis = {axis.name: axis.labels for axis in results.axes}
        labels_by_axis[TEST_AXIS] = tuple(dict.fromkeys(row.test for row in results.rows))
        label_indices = {}
        for axis_name, labels in labels_by_axis.items():
            label_indices[axis_name] = {label: index for index, label in enumerate(labels)}
        members = [
            ScoredRun(dict(zip(label_indices, (*row.labels, row.test), strict=True)), row, row.metrics)
            for row in results.rows
        ]
        return cls(label_indices, results.seeds, _find_cooccurring_labels(results), members, results.folds)

    def __len__(self) -> int:
        return len(self.members)

    @property
    def axes(self) -> list[str]:
        """The names of all axes in the order of the sweeps, followed by `TEST_AXIS`."""
        return list(self.label_indices)

    @property
    def has_predictions(self) -> bool:
        """Whether every run has per-sample predictions."""
        return all(run.has_predictions for run in self.members)

    @property
    def target_kind(self) -> TargetKind:
        """What the runs predict. A study with both kinds of test counts as classification."""
        return get_target_kind(all(run.row.evaluation.target_kind.is_regression for run in self.members))

    @property
    def primary_metric(self) -> str:
        """The metric that tables and plots show if their report states none."""
        return self.target_kind.get_default_metric()

    def get_comparison_metric(self) -> str:
        """Return the metric of a comparison that states none: balanced accuracy if any test is imbalanced."""
        for run in self.pool_folds().members:
            if run.row.evaluation.is_imbalanced:
                return self.target_kind.get_default_metric(run.row.evaluation.class_sizes)
        return self.primary_metric

    def pool_folds(self) -> RunSet:
        """Return one run for each cell, test and seed that has all its folds, scored on their pooled predictions."""
        if not self.fold_count:
            return self
        runs_by_repetition: defaultdict[tuple[Labels, int], list[ScoredRun]] = defaultdict(list)
        for run in self.members:
            runs_by_repetition[run.get_labels(self.label_indices), run.row.seed].append(run)
        pooled_runs = []
        for fold_runs in runs_by_repetition.values():
            is_already_pooled = fold_runs[0].row.fold is None
            if is_already_pooled:
                pooled_runs += fold_runs
            elif len(fold_runs) == self.fold_count:
                pooled_runs.append(self._pool_runs(fold_runs))
        return replace(self, members=pooled_runs)

    def _pool_runs(self, fold_runs: Sequence[ScoredRun]) -> ScoredRun:
        """Return the run that pools `fold_runs`. Its time, shots and model sizes are means over the folds."""
        key = tuple(id(run.row) for run in fold_runs)
        if key not in self._pooled_runs:
            fold_rows = tuple(run.row for run in fold_runs)
            row = pool_rows(fold_rows)
            names = ["seconds", *row.sizes]
            if all(SHOTS_METRIC in run.metrics for run in fold_runs):
                names.append(SHOTS_METRIC)
            costs = {name: fmean(run.metrics[name] for run in fold_runs) for name in names}
            self._pooled_runs[key] = ScoredRun({}, row, row.metrics | costs, merged_rows=fold_rows)
        pooled = self._pooled_runs[key]
        return replace(fold_runs[0], row=pooled.row, metrics=pooled.metrics, merged_rows=pooled.merged_rows)

    def filter(self, predicate: Callable[[ScoredRun], bool]) -> RunSet:
        """Return the runs for which `predicate` is true."""
        return replace(self, members=[run for run in self.members if predicate(run)])

    def filter_by_target_kind(self, target_kind: TargetKind) -> RunSet:
        """Return the runs whose test predicts `target_kind`."""
        return self.filter(lambda run: run.row.evaluation.target_kind == target_kind)

    def filter_by_label(self, axis: str, label: str) -> RunSet:
        """Return the runs that have `label` on `axis`."""
        return self.filter(lambda run: run.labels[axis] == label)

    def filter_by_labels(self, conditions: Iterable[tuple[str, Sequence[str]]]) -> RunSet:
        """Return the runs that satisfy every (axis, allowed labels) pair in `conditions`."""
        condition_list = list(conditions)
        return self.filter(lambda run: all(run.labels[axis] in allowed for axis, allowed in condition_list))

    def group_by(self, axes: Sequence[str]) -> dict[Labels, RunSet]:
        """Return the runs for each combination of labels of `axes` that has any, in the order of the sweeps."""
        groups: dict[Labels, list[ScoredRun]] = {}
        for run in self.members:
            groups.setdefault(run.get_labels(axes), []).append(run)

        def get_sort_key(labels: Labels) -> list[int]:
            return [self.label_indices[axis][label] for axis, label in zip(axes, labels, strict=True)]

        return {labels: replace(self, members=groups[labels]) for labels in sorted(groups, key=get_sort_key)}

    def group_by_label(self, axis: str) -> dict[str, RunSet]:
        """Return the runs for each label of `axis` that has any, in the order of the sweep."""
        return {label: group for (label,), group in self.group_by([axis]).items()}

    def group_with_unswept(self, axes: Sequence[str]) -> dict[Labels, RunSet]:
        """Group as `group_by` does, but treat the label `NOT_SWEPT` as a wildcard.

        Runs that never reached the sweep of an axis join the group of each label of that axis. They form a group of
        their own only if they match no other group.
        """
        groups = self.group_by(axes)
        patterns = [labels for labels in groups if NOT_SWEPT in labels]
        merged_groups = {}
        for labels, group in groups.items():
            if labels in patterns and any(_is_wildcard_match(labels, other) for other in groups):
                continue
            members = list(group.members)
            for pattern in patterns:
                if _is_wildcard_match(pattern, labels):
                    members += groups[pattern].members
            merged_groups[labels] = replace(group, members=members)
        return merged_groups

    def find_varying_axes(self, exclude: Iterable[str | None] = ()) -> list[str]:
        """Return the axes, other than those in `exclude`, that have more than one label in these runs."""
        excluded_axes = set(exclude)
        return [
            axis
            for axis in self.label_indices
            if axis not in excluded_axes and len({run.labels[axis] for run in self.members}) > 1
        ]

    def is_determined_by(self, axes: Sequence[str], get_value: Callable[[ScoredRun], Hashable]) -> bool:
        """Return whether runs with the same seed, fold and labels of `axes` always have the same `get_value(run)`."""
        return self._is_constant_within_groups(
            lambda run: (run.get_labels(axes), run.row.seed, run.row.fold), get_value
        )

    def is_constant_across_seeds(self, get_value: Callable[[ScoredRun], object]) -> bool:
        """Return whether all the runs of each cell and test have the same `get_value(run)`."""
        return self._is_constant_within_groups(lambda run: run.get_labels(self.label_indices), get_value)

    def _is_constant_within_groups(
        self, get_group_key: Callable[[ScoredRun], Hashable], get_value: Callable[[ScoredRun], object]
    ) -> bool:
        first_values: dict[Hashable, object] = {}
        for run in self.members:
            value = get_value(run)
            if first_values.setdefault(get_group_key(run), value) != value:
                return False
        return True

    def find_determining_axes(self, get_value: Callable[[ScoredRun], Hashable]) -> list[str]:
        """Return a minimal list of axes whose labels determine `get_value(run)`. Earlier axes are preferred."""
        axes = self.find_varying_axes()
        for axis in axes[::-1]:
            remaining_axes = [other for other in axes if other != axis]
            if self.is_determined_by(remaining_axes, get_value):
                axes = remaining_axes
        return axes

    def find_disjoint_axes(self, axis: str, first_label: str, second_label: str) -> list[str]:
        """Return the axes on which the cells of two labels of `axis` have no label in common.

        An example is a later sweep whose values depend on the label of `axis`.
        """
        first_sets = self.cooccurring_labels.get((axis, first_label), ())
        second_sets = self.cooccurring_labels.get((axis, second_label), ())
        return [
            other_axis
            for other_axis, first_set, second_set in zip(self.label_indices, first_sets, second_sets, strict=False)
            if first_set.isdisjoint(second_set)
        ]


def _find_cooccurring_labels(results: StudyResults) -> dict[tuple[str, str], list[set[str]]]:
    """Return `RunSet.cooccurring_labels`, from the cells that either finished or failed."""
    cells = {row.labels for row in results.rows} | {failure.labels for failure in results.failures}
    cooccurring_labels: defaultdict[tuple[str, str], list[set[str]]] = defaultdict(
        lambda: [set() for _ in results.axes]
    )
    for cell in cells:
        for axis, label in zip(results.axes, cell, strict=True):
            for label_set, other_label in zip(cooccurring_labels[axis.name, label], cell, strict=True):
                label_set.add(other_label)
    return dict(cooccurring_labels)


def _is_wildcard_match(pattern: Labels, labels: Labels) -> bool:
    """Return whether `pattern` differs from `labels`, but only where `pattern` has `NOT_SWEPT`."""
    return pattern != labels and all(
        pattern_label in (label, NOT_SWEPT) for pattern_label, label in zip(pattern, labels, strict=True)
    )
