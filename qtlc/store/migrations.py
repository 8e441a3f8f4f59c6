"""Upgrades files of earlier formats to the current one. No other module knows an earlier format.

Migrations work on stored JSON and array names, so they do not depend on the names of classes or attributes.
"""

from collections.abc import Callable

import numpy as np

from qtlc.components.registry import compute_confusion_metrics
from qtlc.diagnostics import format_count
from qtlc.ir.data import UNRECORDED_PIXEL_KIND
from qtlc.ir.fingerprints import Fingerprints, SplitFingerprints
from qtlc.store.checksummed_arrays import ChecksummedArrays, select_arrays
from qtlc.store.checksummed_json import FORMAT_VERSION, JsonObject

# Format 1 had one stored type for all heads, one for all losses, and one for both convolutions. For each keyword, this
# gives the stored type of format 2 and the fields that it keeps.
_CONVOLUTION_FIELDS = ("layer", "channels", "kernel", "activation", "stride", "padding")
_FORMAT_1_COMPONENTS: dict[str, tuple[str, tuple[str, ...]]] = {
    "conv1d": ("Conv1d", _CONVOLUTION_FIELDS),
    "conv2d": ("Conv2d", _CONVOLUTION_FIELDS),
    "linear": ("Linear", ("layer",)),
    "logistic": ("Logistic", ("layer",)),
    "direct": ("Direct", ("layer",)),
    "svm": ("Svm", ("layer", "kernel", "c", "intercept")),
    "cross_entropy": ("CrossEntropy", ()),
    "mse": ("Mse", ()),
    "compress": ("Compress", ("qubits", "labelled")),
}


def migrate_checkpoint(stored: ChecksummedArrays) -> ChecksummedArrays:
    """Return the checkpoint `stored` in the current format."""
    while stored.version < FORMAT_VERSION:
        stored = _CHECKPOINT_MIGRATIONS[stored.version](stored)
    return stored


def extract_embedded_fingerprints(stored: ChecksummedArrays) -> Fingerprints | None:
    """Return the fingerprints that format 2 kept inside the checkpoint `stored`, or None for any other format."""
    if stored.version != 2:
        return None
    hashes = stored.arrays["seen.marks"]
    splits = [SplitFingerprints("train", hashes)] if len(hashes) else []
    for _, thumbnails in sorted(select_arrays(stored.arrays, "seen.thumbnails").items()):
        splits.append(SplitFingerprints("train", hashes[:0], thumbnails))
    return Fingerprints(tuple(splits), stored.content["seen"]["is_complete"])


def migrate_record(content: JsonObject) -> JsonObject:
    """Add, in place, what the `content` of a `record.json` lacks, and return it. Current content is unchanged."""
    _migrate_record_from_format_1(content)
    _migrate_record_from_format_2(content)
    return content


def migrate_step_record(content: JsonObject) -> JsonObject:
    """Add, in place, what the `content` of a `steps/KEY.json` lacks, and return it. Current content is unchanged."""
    if content["history"] is not None:
        _migrate_history(content["history"])
    if content["evaluation"] is not None:
        content["evaluation"].setdefault("per_item", {})
    return content


def _migrate_checkpoint_from_format_1(stored: ChecksummedArrays) -> ChecksummedArrays:
    """Upgrade to format 2. Format 1 had no inactive heads, no record of its data, and only a divisor for pixels."""
    content = stored.content
    schema = None if content["layout"] is None else dict(content["layout"])
    if schema is not None:
        divisor = schema.pop("divisor")
        if schema["kind"] == "image":
            schema["pixels"] = {"type": "Pixels", "kind": UNRECORDED_PIXEL_KIND, "high": divisor or 255.0, "low": 0.0}
    model = content["model"]
    model = model | {
        "stages": [_migrate_component(stage) for stage in model["stages"]],
        "head": None if model["head"] is None else _migrate_component(model["head"]),
        "loss": _migrate_component(model["loss"]),
    }
    changes = {"model": model, "layout": schema, "shelf": [], "seen": {"published": [], "is_complete": False}}
    return stored._replace(version=2, content=content | changes)


def _migrate_component(content: JsonObject) -> JsonObject:
    """Return the format 2 form of the stage, head or loss `content` of format 1."""
    if content["type"] not in ("Head", "Loss", "Convolution"):
        return content
    keyword = content.get("kind") or f"conv{content['dimensions']}d"
    type_name, field_names = _FORMAT_1_COMPONENTS[keyword]
    return {"type": type_name} | {name: content[name] for name in field_names}


def _migrate_checkpoint_from_format_2(stored: ChecksummedArrays) -> ChecksummedArrays:
    """Upgrade to format 3. Format 2 recorded no head's task, and embedded fingerprints that may be of a user's data."""
    content = stored.content
    has_user_data = not content["seen"]["is_complete"] or len(stored.arrays["seen.marks"]) > 0
    changes = {
        "task": None,
        "is_head_trained": True,
        "shelf": [[keyword, classes, None] for keyword, classes in content["shelf"]],
        "seen": {"type": "TrainingSources", "builtin": content["seen"]["published"], "has_user_data": has_user_data},
    }
    arrays = {name: array for name, array in stored.arrays.items() if not name.startswith("seen.")}
    return stored._replace(version=3, content=content | changes, arrays=arrays)


def _migrate_record_from_format_1(content: JsonObject) -> None:
    """Format 1 had no test sets, folds, tuning, circuits or predictions, fewer metrics, and one `best` axis."""
    content.setdefault("test_sets", [])
    content.setdefault("folds", None)
    content.setdefault("circuits", [])
    content["provenance"].setdefault("data", [])
    for report in content["reports"]:
        if best_axis := report.pop("best", None):
            report["scope"]["best"] = [best_axis]
    for failure in content["failures"]:
        failure.setdefault("fold", None)
    for row in content["rows"]:
        row.setdefault("fold", None)
        row.setdefault("choice", None)
        row.setdefault("test_set", None)
        evaluation = row["evaluation"]
        evaluation.setdefault("per_item", {})
        if evaluation["confusion"] and not evaluation["per_item"]:
            evaluation["metrics"] = compute_confusion_metrics(np.array(evaluation["confusion"])) | evaluation["metrics"]


def _migrate_record_from_format_2(content: JsonObject) -> None:
    """Format 2 had no convergence, time indices or copies of used files, and no facts for verdict preconditions."""
    provenance = content["provenance"]
    provenance.setdefault("spec_path", "")
    provenance.setdefault("used_files", {})
    for test_set in content["test_sets"]:
        test_set.setdefault("times", "")
    histories = {fit["key"]: fit["history"] for fit in content["fits"]}
    for history in histories.values():
        _migrate_history(history)
    validation_tests = {step["name"] for step in provenance["steps"] if step.get("on_validation")}
    for row in content["rows"]:
        row.setdefault("is_random", True)  # the cautious assumption
        if "is_selection_set" not in row:
            tuned = row["choice"]
            is_tuned_on_validation = tuned is not None and tuned["tried"] > 1 and tuned["folds"] == 0
            has_best_epoch = any(histories[key]["kept"] is not None for key, _ in row["fits"])
            row["is_selection_set"] = row["test"] in validation_tests and (is_tuned_on_validation or has_best_epoch)


def _migrate_history(history: JsonObject) -> None:
    """Up to format 2, every optimiser ran under a stated budget and had no stopping criterion."""
    history.setdefault("converged", None)
    if "budget" not in history:
        history["budget"] = format_count(history["at"][-1], history["unit"]) if history["at"] else ""


_CHECKPOINT_MIGRATIONS: dict[int, Callable[[ChecksummedArrays], ChecksummedArrays]] = {
    1: _migrate_checkpoint_from_format_1,
    2: _migrate_checkpoint_from_format_2,
}
