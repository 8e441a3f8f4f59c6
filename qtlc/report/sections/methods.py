"""The methods section: one paragraph on how the results were obtained, which a paper can quote."""

from qtlc.diagnostics import format_count
from qtlc.ir.reports import CONTROL_AXIS
from qtlc.report.document import Note, Section
from qtlc.report.metric_formats import get_metric_format
from qtlc.report.runs import RunSet
from qtlc.report.sections.formatting import join_names, join_sentences
from qtlc.report.statistics.estimates import SIGNIFICANCE_LEVEL
from qtlc.store import StudyResults

_CITED_LIBRARIES = ("python", "numpy", "scikit-learn", "torch")
_MAX_DATA_SUMMARIES = 4


def build_methods_section(results: StudyResults, runs: RunSet) -> Section:
    """Return the methods paragraph of a study. `runs` is the set of all the rows of `results`."""
    paragraph = join_sentences(
        _describe_software(results),
        _describe_data(results),
        _describe_design(results),
        _describe_training(results),
        _describe_tuning(results),
        _describe_statistics(runs),
    )
    return Section("Methods", [Note(paragraph)])


def _describe_software(results: StudyResults) -> str:
    versions = results.provenance.versions
    libraries = join_names([f"{name} {versions[name]}" for name in _CITED_LIBRARIES if name in versions])
    program = join_sentences("qtlc", versions.get("qtlc", ""), f"({libraries})" if libraries else "")
    if not any("qubits" in row.sizes for row in results.rows):
        return f"The study was run with {program}."
    backend = results.provenance.settings.get("backend", "native")
    simulator = "qtlc's simulator" if backend == "native" else f"the simulator of {backend}"
    has_devices = any(step.get("device") for step in results.provenance.steps)
    exceptions = ", except in the steps that name a device, whose settings the spec gives" if has_devices else ""
    return f"The study was run with {program}. Circuits were simulated exactly by {simulator}{exceptions}."


def _describe_data(results: StudyResults) -> str:
    summaries = [summary.rstrip(".") for summary in results.provenance.data]
    if not summaries or len(summaries) > _MAX_DATA_SUMMARIES:
        return ""
    return f"The data were {'. '.join(summaries)}."


def _describe_design(results: StudyResults) -> str:
    repetitions = f"Each configuration was run with {format_count(results.seeds, 'seed')}"
    if results.folds:
        repetitions += (
            f" of {results.folds}-fold cross-validation, and scored on each seed's pooled out-of-fold predictions"
        )
    controls = [label for axis in results.axes if axis.name == CONTROL_AXIS for label in axis.labels[1:]]
    return join_sentences(f"{repetitions}.", f"The controls were {join_names(controls)}." if controls else "")


def _describe_training(results: StudyResults) -> str:
    histories = list({fit.key: fit.history for row in results.rows for fit in row.fits}.values())
    budgets = [history.budget for history in histories if history.budget]
    converged_count = sum(bool(history.converged) for history in histories if history.step_count and not history.budget)
    unconverged_count = sum(history.converged is False for history in histories)
    solved_count = sum(not history.step_count and history.converged is not False for history in histories)
    clauses = []
    if budgets:
        clauses.append(f"{len(budgets):,} ran for a fixed budget of {' or '.join(dict.fromkeys(budgets))}")
    if converged_count:
        clauses.append(f"{converged_count:,} ran until the training loss or a validation metric stopped improving")
    if unconverged_count:
        clauses.append(f"{unconverged_count:,} reached the limit on training without converging")
    if solved_count:
        clauses.append(f"{solved_count:,} took no optimiser step, since at most a convex head was fitted")
    return f"Of {format_count(len(histories), 'distinct fit')}, {join_names(clauses)}." if clauses else ""


def _describe_tuning(results: StudyResults) -> str:
    tunings = [row.tuned_values for row in results.rows if row.tuned_values and row.tuned_values.candidate_count > 1]
    if not tunings:
        return ""
    names = list(dict.fromkeys(name for tuning in tunings for name in tuning.values))
    metrics = dict.fromkeys(get_metric_format(tuning.metric).name for tuning in tunings)
    bases = [
        f"{fold_count}-fold cross-validation of the training samples" if fold_count else "the validation samples"
        for fold_count in sorted({tuning.fold_count for tuning in tunings})
    ]
    criterion = f"{join_names(names)} by {' or '.join(metrics)}, on {' or '.join(bases)}"
    if tunings[0].is_shared:
        return (
            f"The first seed of each cell selected {criterion}, and every seed used that selection. Intervals "
            "therefore exclude the variability of the selection."
        )
    return f"Each run selected its own {criterion}."


def _describe_statistics(runs: RunSet) -> str:
    if not runs.has_predictions:
        return "Intervals are binomial on the test counts, combined with the variance over seeds."
    sentences = [
        "Intervals (95%) and paired two-sided t-tests cluster the variance by test unit and by seed (Cameron, Gelbach "
        "and Miller, 2011)."
    ]
    if runs.fold_count:
        sentences.append("The variance was inflated for overlapping training sets (Nadeau and Bengio, 2003).")
    if any(run.is_time_ordered for run in runs.members):
        sentences.append("Autocorrelation was allowed for by the equal-weighted cosine estimator.")
    sentences.append(f"A difference counts as significant if its Holm-corrected p is below {SIGNIFICANCE_LEVEL}.")
    return join_sentences(*sentences)
