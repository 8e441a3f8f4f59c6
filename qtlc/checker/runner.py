"""Runs every check, drops the suppressed findings, and merges the others into one warning per code and location."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from qtlc.checker.budgets import find_equal_epochs, find_unequal_budgets
from qtlc.checker.devices import find_idle_devices, find_noiseless_gates
from qtlc.checker.findings import Finding
from qtlc.checker.ranges import find_wrapped_angles
from qtlc.checker.refitting import find_refitted_features
from qtlc.checker.selection import ValidationPredicate, find_test_set_selection
from qtlc.checker.structure import check_circuit_structure
from qtlc.checker.training import find_unused_optimizers
from qtlc.diagnostics import Diagnostic, Span
from qtlc.ir.model import Model
from qtlc.ir.steps import Start
from qtlc.ir.study import Study

_MAX_NOTES = 4


class CheckedModel(NamedTuple):
    """One instance of a model declaration.

    Attributes:
        model: The elaborated model.
        call_text: Its name and arguments, such as `qcnn(3, zx)`.
        suppressed_codes: The warning codes that its declaration acknowledges.
        findings: The warnings from its elaboration.
    """

    model: Model
    call_text: str
    suppressed_codes: Collection[str]
    findings: Sequence[Diagnostic]


class CheckedStudy(NamedTuple):
    """A `study` without its controls, which are weakened by design, and the warning codes that it acknowledges."""

    study: Study
    suppressed_codes: Collection[str]


class _AttributedFinding(NamedTuple):
    finding: Finding
    call_text: str | None  # Identifies the model instance, or is None for a finding about a study.


def run_checks(
    models: Sequence[CheckedModel],
    studies: Sequence[CheckedStudy],
    suppressed_codes: Collection[str],
    is_validated: ValidationPredicate | None,
) -> list[Diagnostic]:
    """Return the warnings about a spec.

    Args:
        models: Every model instance that the spec has elaborated.
        studies: The spec's studies.
        suppressed_codes: The warning codes that the file acknowledges.
        is_validated: Whether a data set from the user's files has a validation split, or None if that is not known.
    """
    groups: dict[tuple[str, Span | None], list[_AttributedFinding]] = {}
    for attributed in (*_check_studies(studies, is_validated), *_check_models(models, studies)):
        finding = attributed.finding
        if finding.code not in suppressed_codes:
            groups.setdefault((finding.code, finding.span), []).append(attributed)
    return [_merge_findings(group) for group in groups.values()]


def _check_studies(
    studies: Sequence[CheckedStudy], is_validated: ValidationPredicate | None
) -> Iterator[_AttributedFinding]:
    for study, suppressed_codes in studies:
        for finding in (
            *find_test_set_selection(study, is_validated),
            *find_noiseless_gates(study),
            *find_idle_devices(study),
            *find_unequal_budgets(study),
            *find_equal_epochs(study),
            *find_unused_optimizers(study),
            *find_refitted_features(study),
        ):
            if finding.code not in suppressed_codes:
                yield _AttributedFinding(finding, None)


def _check_models(models: Sequence[CheckedModel], studies: Sequence[CheckedStudy]) -> Iterator[_AttributedFinding]:
    """Check `models`. If one of `studies` starts a declaration, only the instances that are started are checked."""
    studies_by_model_id = _group_studies_by_model(studies)
    started_declarations = {checked.model.span for checked in models if id(checked.model) in studies_by_model_id}
    for model, call_text, suppressed_codes, diagnostics in models:
        starting_studies = studies_by_model_id.get(id(model), [])
        if not starting_studies and model.span in started_declarations:
            continue
        elaboration_findings = [
            Finding(diagnostic.code or "", diagnostic.span, diagnostic.message, diagnostic.hint or "")
            for diagnostic in diagnostics
        ]
        for finding in (*elaboration_findings, *check_circuit_structure(model), *find_wrapped_angles(model)):
            is_suppressed_by_studies = bool(starting_studies) and all(
                finding.code in study.suppressed_codes for study in starting_studies
            )
            if finding.code not in suppressed_codes and not is_suppressed_by_studies:
                yield _AttributedFinding(finding, call_text)


def _group_studies_by_model(studies: Sequence[CheckedStudy]) -> dict[int, list[CheckedStudy]]:
    """Map the `id` of each model to those of `studies` that start it."""
    studies_by_model_id: dict[int, list[CheckedStudy]] = {}
    for checked in studies:
        model_ids = {id(step.model) for cell in checked.study.cells for step in cell.steps if isinstance(step, Start)}
        for model_id in model_ids:
            studies_by_model_id.setdefault(model_id, []).append(checked)
    return studies_by_model_id


def _merge_findings(group: Sequence[_AttributedFinding]) -> Diagnostic:
    """Return a warning with the message of the largest finding in `group`, and notes that summarise the others."""
    (largest, call_text), *others = sorted(group, key=lambda attributed: -attributed.finding.magnitude)
    notes = [f"in `{call_text}`"] if call_text else []
    for finding, other_call_text in others[:_MAX_NOTES]:
        if finding.message != largest.message:
            notes.append(f"in `{other_call_text}`, {finding.message}")
    unlisted_count = len(group) - max(1, len(notes))
    if unlisted_count:
        notes.append(f"and in {unlisted_count} more")
    notes.append(f"if this is intended, write `acknowledge {largest.code}`")
    return Diagnostic(largest.message, largest.span, largest.hint, "warning", largest.code, tuple(notes))
