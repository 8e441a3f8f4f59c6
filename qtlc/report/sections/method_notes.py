"""Sentences that tell the reader what a table's values average over, and what its intervals cover.

Each function returns an empty string if it has nothing to say.
"""

from collections.abc import Iterable, Mapping, Sequence

from qtlc.diagnostics import format_count
from qtlc.report.metric_formats import MetricFormat
from qtlc.report.runs import RunSet
from qtlc.report.sections.formatting import join_names
from qtlc.report.sections.scopes import ResolvedScope


def describe_averaging(entries: Iterable[RunSet]) -> str:
    """Return a sentence that names the axes that `entries` average over, and says if they cover different cells."""
    non_empty_entries = [runs for runs in entries if runs]
    axes = _find_averaged_axes(non_empty_entries)
    if not axes:
        return ""
    cell_sets = {frozenset(run.get_labels(axes) for run in runs.members) for runs in non_empty_entries}
    caveat = "; not every entry has the same cells" if len(cell_sets) > 1 else ""
    return f"Averaged over {join_names(axes)} within each seed{caveat}."


def describe_conditions(sides: Sequence[RunSet], scope: ResolvedScope) -> str:
    """Return the clauses that qualify a verdict on `sides`: the averaged axes and the selection of `scope`.

    Each clause starts with a comma.
    """
    clauses = ""
    if axes := _find_averaged_axes(sides):
        clauses += f", averaged over {join_names(axes)}"
    if scope.selection:
        clauses += f", with {scope.selection}"
    return clauses


def _find_averaged_axes(entries: Sequence[RunSet]) -> list[str]:
    """Return the axes that vary within any one of `entries`, in the order of the sweeps."""
    varying_axes = {axis for runs in entries for axis in runs.find_varying_axes()}
    return [axis for axis in entries[0].axes if axis in varying_axes] if varying_axes else []


def describe_budgets(sides: Mapping[str, RunSet]) -> str:
    """Return a sentence that names the stated training budgets of `sides`, which is keyed by label."""
    descriptions = {}
    for label, runs in sides.items():
        budget_sequences = dict.fromkeys(
            ", then ".join(fit.history.budget for fit in run.row.fits if fit.history.budget) for run in runs.members
        )
        if description := " or ".join(filter(None, budget_sequences)):
            descriptions[label] = description
    if not descriptions:
        return ""
    distinct_descriptions = set(descriptions.values())
    if len(descriptions) == len(sides) and len(distinct_descriptions) == 1:
        return f"This holds for the stated training budget: {distinct_descriptions.pop()}."
    budgets = "; ".join(f"{description} for {label}" for label, description in descriptions.items())
    return f"This holds for the stated training budgets: {budgets}."


def describe_evidence(runs: RunSet) -> str:
    """Return a phrase that lists the sources of variance in an interval on a test metric of `runs`."""
    sources = ["the test samples or their groups", format_count(runs.seed_count, "seed")]
    if runs.fold_count:
        sources.append(f"{runs.fold_count} overlapping folds")
    return join_names(sources)


def describe_intervals(runs: RunSet, metric_format: MetricFormat) -> str:
    """Return a sentence that says what the intervals on a metric of `runs` cover."""
    if metric_format.is_test_metric:
        return f"Mean and 95% interval, over {describe_evidence(runs)}."
    return f"Mean and 95% interval over {runs.seed_count} seeds." if runs.seed_count > 1 else ""


def describe_interval_limits(runs: RunSet) -> str:
    """Return sentences on the sources of variance that the intervals of `runs` cannot measure."""
    if not runs.has_predictions:
        return (
            "These stored results have no per-sample predictions. Intervals come from the test counts, treat each "
            "sample as independent and are otherwise conservative; the loss has none. Run the spec again for tighter "
            "ones."
        )
    is_random = any(run.row.is_random for run in runs.members)
    if is_random and runs.seed_count == 1:
        return (
            "With one seed, the intervals leave out the variance due to initial weights and training samples; "
            "add `seeds`."
        )
    if is_random and runs.seed_count == 2:
        return (
            "Two seeds may agree by chance, so the intervals may understate the effect of initial weights; add `seeds`."
        )
    if runs.fold_count or not runs.is_constant_across_seeds(lambda run: [fit.data_key for fit in run.row.fits]):
        return ""
    return (
        "Every seed has the same training samples, so the intervals are for models trained on them; "
        "`folds` varies them."
    )
