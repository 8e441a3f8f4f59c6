"""The section that compares a model with its controls, and answers whether each ingredient helped."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from qtlc.ir.reports import CONTROL_AXIS, ORIGINAL_LABEL, Controls
from qtlc.report.document import Conclusion, Note, ReportBlock, ReportTable, Section
from qtlc.report.metric_formats import MetricFormat
from qtlc.report.runs import TEST_AXIS, RunSet
from qtlc.report.sections.difference_blocks import (
    DIFFERENCE_HEADER,
    build_forest_figure,
    describe_test_method,
    explain_withheld,
    format_evidence,
    make_difference_cells,
)
from qtlc.report.sections.formatting import join_sentences, join_title
from qtlc.report.sections.method_notes import (
    describe_averaging,
    describe_budgets,
    describe_conditions,
    describe_interval_limits,
)
from qtlc.report.sections.panels import MAX_PANELS
from qtlc.report.sections.scopes import EMPTY_SCOPE_NOTE, resolve_scope
from qtlc.report.statistics.differences import Difference, compute_difference, correct_family

# For each question, the controls that answer it and their descriptions.
_DISTILLATION_QUESTION = "Did the teacher help?"
_FORECAST_QUESTION = "Did the model beat simple forecasts?"
_OPTIONAL_QUESTIONS = (_DISTILLATION_QUESTION, _FORECAST_QUESTION)  # asked only of a cell that has their controls
_QUESTIONS = {
    _FORECAST_QUESTION: {"persistence": "persistence", "autoregression": "a linear autoregression"},
    "Did transfer help?": {"scratch": "training from scratch", "random_frozen": "random frozen layers"},
    _DISTILLATION_QUESTION: {"no_teacher": "training without a teacher"},
    "Did entanglement help?": {"no_entanglement": "the circuit without entanglement"},
    "Did the circuit help?": {
        "no_circuit": "the model without its circuit",
        "rbf_svm": "an RBF SVM",
        "ridge": "RBF kernel ridge regression",
        "gradient_boosting": "gradient-boosted trees",
        "matched_mlp": "a classical network of its size",
        "low_weight": "a linear head on low-weight Pauli strings",
        "shadows": "a linear head on classical shadows of as many copies",
        "pretrained_shadows": "that head trained on the pretraining data",
    },
}


def build_controls_section(runs: RunSet, report: Controls) -> Section:
    """Return each cell's answers to the questions, with the differences between its model and the controls."""
    # Without `by=`, each cell is a separate model with its own answers.
    separate_axes = list(report.scope.by) or runs.find_varying_axes(exclude=(CONTROL_AXIS, TEST_AXIS))
    scope = resolve_scope(runs, report.scope, [CONTROL_AXIS, *separate_axes])
    scope = replace(scope, panel_axes=tuple(dict.fromkeys((*separate_axes, *scope.panel_axes))))
    metric_format = scope.metric_format
    title = metric_format.make_difference_format(f"the model against its controls, in {metric_format.name}").heading
    blocks: list[ReportBlock] = []
    families = {}
    for cell_name, cell in scope.group_panels().items():
        controls = cell.group_by_label(CONTROL_AXIS)
        model = controls.pop(ORIGINAL_LABEL, None)
        if model is None or not controls:
            continue
        family = correct_family(
            [compute_difference(model, control, CONTROL_AXIS, scope.metric) for control in controls.values()]
        )
        sides = [model, *controls.values()]
        conditions = describe_conditions(sides, scope)
        budgets = describe_budgets({"the model": model})
        has_only_forecast_controls = controls.keys() <= _QUESTIONS[_FORECAST_QUESTION].keys()
        for question, descriptions in _QUESTIONS.items():
            is_optional = question in _OPTIONAL_QUESTIONS or has_only_forecast_controls
            if is_optional and controls.keys().isdisjoint(descriptions):
                continue
            answer = _answer_question(descriptions, family, metric_format, conditions, budgets)
            cell_question = f"{question.removesuffix('?')} ({cell_name})?" if cell_name else question
            blocks.append(replace(answer, question=cell_question))
        note = join_sentences(describe_test_method(family, cell, metric_format), describe_averaging(sides), scope.note)
        rows = [make_difference_cells(difference, metric_format) for difference in family]
        blocks.append(ReportTable(join_title(title, cell_name), DIFFERENCE_HEADER, rows, note))
        families[cell_name] = family
    if 0 < len(families) <= MAX_PANELS:
        blocks.append(build_forest_figure(title, families, metric_format))
    if blocks and (note := describe_interval_limits(scope.runs)):
        blocks.append(Note(note))
    return Section(join_title("Controls", scope.qualifier), blocks or [EMPTY_SCOPE_NOTE])


def _answer_question(
    descriptions: Mapping[str, str],
    family: Sequence[Difference],
    metric_format: MetricFormat,
    conditions: str,
    budgets: str,
) -> Conclusion:
    """Return the answer to one question.

    Args:
        descriptions: The description of each control that bears on the question, by name.
        family: The corrected differences between the model and each control that was run.
        metric_format: The format of the compared metric.
        conditions: The clauses from `describe_conditions`.
        budgets: The sentence from `describe_budgets`.
    """
    differences = {difference.second_label: difference for difference in family if not difference.has_identical_runs}
    evidence = [differences[control] for control in descriptions if control in differences]
    if not evidence:
        return Conclusion("Not tested", "No control that tests this was run, or each equals the model.")
    verdict = _choose_verdict(evidence, metric_format)
    clauses = [
        f"{format_evidence(difference, metric_format)} against {descriptions[difference.second_label]}"
        for difference in evidence
    ]
    subject = f"The model's {metric_format.name}"
    if conditions:
        subject += f"{conditions},"
    text = join_sentences(
        f"{subject} differs by {', and by '.join(clauses)}.",
        explain_withheld(evidence),
        "" if verdict == "Withheld" else budgets,
    )
    return Conclusion(verdict, text, is_conclusive=verdict in ("Yes", "No"))


def _choose_verdict(evidence: Sequence[Difference], metric_format: MetricFormat) -> str:
    """Return "Yes" if the model beats every control in `evidence`, and "No" or "Mixed" if any control beats it."""
    significant = [difference for difference in evidence if difference.is_significant]
    win_count = sum(difference.is_first_better(metric_format) for difference in significant)
    if win_count == len(evidence):
        return "Yes"
    if win_count < len(significant):
        return "Mixed" if win_count else "No"
    return "Withheld" if any(difference.is_withheld for difference in evidence) else "Inconclusive"
