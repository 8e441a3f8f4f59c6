"""Converts results and step records to and from the JSON content of `record.json` and `steps/KEY.json`.

The string keys in this module, and their order, are the stored format. They are independent of attribute names, and
changing one needs a new format version and a migration. Decoders expect content of the current format.
"""

from dataclasses import replace

from qtlc.ir.records import from_json, to_json
from qtlc.store.checksummed_json import JsonObject
from qtlc.store.outcomes import Evaluation, History, StepRecord
from qtlc.store.results import (
    CorruptionPreview,
    Failure,
    Fit,
    Provenance,
    Row,
    StudyResults,
    TargetTimes,
    TestSet,
    TunedValues,
)


def encode_results(results: StudyResults) -> JsonObject:
    """Return the content of `record.json`. Each distinct fit and test set is stored once, and rows refer to it."""
    fits = {fit.key: fit for row in results.rows for fit in row.fits}
    test_set_indices: dict[TestSet, int] = {}
    for row in results.rows:
        if row.test_set is not None:
            test_set_indices.setdefault(row.test_set, len(test_set_indices))
    return {
        "name": results.name,
        "axes": to_json(results.axes),
        "seeds": results.seeds,
        "rows": [_encode_row(row, test_set_indices) for row in results.rows],
        "reports": to_json(results.reports),
        "failures": [_encode_failure(failure) for failure in results.failures],
        "samples": [_encode_preview(preview) for preview in results.samples],
        "provenance": _encode_provenance(results.provenance),
        "unfinished": results.unfinished,
        "folds": results.folds,
        "circuits": to_json(results.circuits),
        "fits": [_encode_fit(fit) for fit in fits.values()],
        "test_sets": [_encode_test_set(test_set) for test_set in test_set_indices],
    }


def decode_results(content: JsonObject) -> StudyResults:
    """Invert `encode_results`. Malformed `content` raises KeyError or TypeError."""
    fits = {fit["key"]: _decode_fit(fit) for fit in content["fits"]}
    test_sets = dict(enumerate(map(_decode_test_set, content["test_sets"])))
    return StudyResults(
        name=content["name"],
        axes=from_json(content["axes"]),
        seeds=content["seeds"],
        rows=tuple(_decode_row(row, fits, test_sets) for row in content["rows"]),
        reports=from_json(content["reports"]),
        failures=tuple(map(_decode_failure, content["failures"])),
        samples=tuple(map(_decode_preview, content["samples"])),
        provenance=_decode_provenance(content["provenance"]),
        unfinished=content["unfinished"],
        folds=content["folds"],
        circuits=from_json(content["circuits"]),
    )


def encode_step_record(record: StepRecord, key: str) -> JsonObject:
    """Return the content of `steps/KEY.json`. It includes `key`, so that a renamed file is detected."""
    content: JsonObject = {
        "history": None if record.history is None else _encode_history(record.history),
        "evaluation": None if record.evaluation is None else _encode_evaluation(record.evaluation),
        "failure": record.failure,
        "seconds": record.seconds,
        "sizes": record.sizes,
        "versions": record.versions,
        "checkpoint_digest": record.checkpoint_digest,
        "key": key,
    }
    if record.shot_count is not None:
        content["shots"] = record.shot_count
    return content


def decode_step_record(content: JsonObject) -> tuple[StepRecord, str]:
    """Invert `encode_step_record`, and return the record and its step key."""
    record = StepRecord(
        history=None if content["history"] is None else _decode_history(content["history"]),
        evaluation=None if content["evaluation"] is None else _decode_evaluation(content["evaluation"]),
        failure=content["failure"],
        seconds=content["seconds"],
        sizes=content["sizes"],
        versions=content["versions"],
        checkpoint_digest=content["checkpoint_digest"],
        shot_count=content.get("shots"),
    )
    return record, content["key"]


def _encode_row(row: Row, test_set_indices: dict[TestSet, int]) -> JsonObject:
    content: JsonObject = {
        "labels": row.labels,
        "seed": row.seed,
        "test": row.test,
        "evaluation": _encode_evaluation(row.evaluation),
        "fits": [[fit.key, fit.data_name] for fit in row.fits],  # cells that share a fit may name its data differently
        "data_key": row.data_key,
        "model": row.model,
        "sizes": row.sizes,
        "checkpoint": row.checkpoint,
        "key": row.key,
        "fold": row.fold,
        "choice": None if row.tuned_values is None else _encode_tuned_values(row.tuned_values),
        "test_set": None if row.test_set is None else test_set_indices[row.test_set],
        "is_random": row.is_random,
        "is_selection_set": row.is_selection_set,
    }
    if row.step_shots is not None:
        content["shots"] = row.step_shots
    if row.unmitigated_key:
        content |= {"mitigation": row.mitigation, "unmitigated_key": row.unmitigated_key}
    return content


def _decode_row(content: JsonObject, fits: dict[str, Fit], test_sets: dict[int, TestSet]) -> Row:
    return Row(
        labels=tuple(content["labels"]),
        seed=content["seed"],
        test=content["test"],
        evaluation=_decode_evaluation(content["evaluation"]),
        fits=tuple(replace(fits[key], data_name=data_name) for key, data_name in content["fits"]),
        data_key=content["data_key"],
        model=content["model"],
        sizes=content["sizes"],
        checkpoint=content["checkpoint"],
        key=content["key"],
        fold=content["fold"],
        tuned_values=None if content["choice"] is None else _decode_tuned_values(content["choice"]),
        test_set=test_sets.get(content["test_set"]),
        is_random=content["is_random"],
        is_selection_set=content["is_selection_set"],
        step_shots=content.get("shots"),
        mitigation=content.get("mitigation", ""),
        unmitigated_key=content.get("unmitigated_key", ""),
    )


def _encode_fit(fit: Fit) -> JsonObject:
    return {
        "key": fit.key,
        "data": fit.data_name,
        "data_key": fit.data_key,
        "seconds": fit.seconds,
        "history": _encode_history(fit.history),
    }


def _decode_fit(content: JsonObject) -> Fit:
    return Fit(
        key=content["key"],
        data_name=content["data"],
        data_key=content["data_key"],
        seconds=content["seconds"],
        history=_decode_history(content["history"]),
    )


def _encode_history(history: History) -> JsonObject:
    content: JsonObject = {
        "items": history.sample_count,
        "steps": history.step_count,
        "passes": history.epoch_count,
        "trained_weights": history.trained_weight_count,
        "unit": history.unit,
        "at": history.curve_points,
        "curves": history.curves,
        "kept": history.best_point,
        "diagnostics": history.diagnostics,
        "converged": history.converged,
        "budget": history.budget,
    }
    if history.shot_count:
        content["shots"] = history.shot_count
    return content


def _decode_history(content: JsonObject) -> History:
    return History(
        sample_count=content["items"],
        step_count=content["steps"],
        epoch_count=content["passes"],
        trained_weight_count=content["trained_weights"],
        unit=content["unit"],
        curve_points=content["at"],
        curves=content["curves"],
        best_point=content["kept"],
        diagnostics=content["diagnostics"],
        converged=content["converged"],
        budget=content["budget"],
        shot_count=content.get("shots", 0),
    )


def _encode_evaluation(evaluation: Evaluation) -> JsonObject:
    return {
        "metrics": evaluation.metrics,
        "classes": evaluation.classes,
        "confusion": evaluation.confusion,
        "validation": evaluation.validation,
        "flags": evaluation.flags,
        "diagnostics": evaluation.diagnostics,
        "per_item": evaluation.per_item,
    }


def _decode_evaluation(content: JsonObject) -> Evaluation:
    return Evaluation(
        metrics=content["metrics"],
        classes=content["classes"],
        confusion=content["confusion"],
        validation=content["validation"],
        flags=content["flags"],
        diagnostics=content["diagnostics"],
        per_item=content["per_item"],
    )


def _encode_test_set(test_set: TestSet) -> JsonObject:
    content: JsonObject = {
        "items": test_set.sample_indices,
        "units": test_set.leakage_group_ids,
        "times": test_set.time_indices,
    }
    if test_set.parameters:
        content["parameters"] = test_set.parameters
    if targets := test_set.target_times:
        content["target_times"] = {
            "times": targets.times,
            "series": targets.series_indices,
            "series_names": targets.series_names,
            "are_dates": targets.are_dates,
        }
    return content


def _decode_test_set(content: JsonObject) -> TestSet:
    target_times = None
    if targets := content.get("target_times"):
        series_names = tuple(targets["series_names"])
        target_times = TargetTimes(targets["times"], targets["series"], series_names, targets["are_dates"])
    parameters = tuple((name, values) for name, values in content.get("parameters", ()))
    return TestSet(content["items"], content["units"], content["times"], target_times, parameters)


def _encode_tuned_values(tuned: TunedValues) -> JsonObject:
    content: JsonObject = {
        "values": tuned.values,
        "tried": tuned.candidate_count,
        "failed": tuned.failed_count,
        "folds": tuned.fold_count,
        "metric": tuned.metric,
        "edges": tuned.grid_edge_names,
    }
    if tuned.is_shared:
        content["once"] = True
    return content


def _decode_tuned_values(content: JsonObject) -> TunedValues:
    return TunedValues(
        values=content["values"],
        candidate_count=content["tried"],
        failed_count=content["failed"],
        fold_count=content["folds"],
        metric=content["metric"],
        grid_edge_names=content["edges"],
        is_shared=content.get("once", False),
    )


def _encode_failure(failure: Failure) -> JsonObject:
    return {
        "labels": failure.labels,
        "seed": failure.seed,
        "step": failure.step,
        "message": failure.message,
        "fold": failure.fold,
    }


def _decode_failure(content: JsonObject) -> Failure:
    return Failure(
        labels=tuple(content["labels"]),
        seed=content["seed"],
        step=content["step"],
        message=content["message"],
        fold=content["fold"],
    )


def _encode_preview(preview: CorruptionPreview) -> JsonObject:
    return {
        "test": preview.test,
        "corruption": preview.corruption,
        "clean": preview.clean,
        "corrupted": preview.corrupted,
    }


def _decode_preview(content: JsonObject) -> CorruptionPreview:
    return CorruptionPreview(
        test=content["test"],
        corruption=content["corruption"],
        clean=content["clean"],
        corrupted=content["corrupted"],
    )


def _encode_provenance(provenance: Provenance) -> JsonObject:
    return {
        "spec_name": provenance.spec_name,
        "spec_text": provenance.spec_text,
        "settings": provenance.settings,
        "versions": provenance.versions,
        "warnings": provenance.warnings,
        "notes": provenance.notes,
        "data": provenance.data,
        "steps": provenance.steps,
        "spec_path": provenance.spec_path,
        "used_files": provenance.used_files,
    }


def _decode_provenance(content: JsonObject) -> Provenance:
    return Provenance(
        spec_name=content["spec_name"],
        spec_text=content["spec_text"],
        settings=content["settings"],
        versions=content["versions"],
        warnings=content["warnings"],
        notes=content["notes"],
        data=content["data"],
        steps=content["steps"],
        spec_path=content["spec_path"],
        used_files=content["used_files"],
    )
