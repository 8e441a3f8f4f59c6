"""Load a checkpoint as a fitted estimator."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from qtlc.api.estimators.classifier import Classifier
from qtlc.api.estimators.regressor import Regressor
from qtlc.export.deployment import check_deployable
from qtlc.ir.targets import CLASSIFICATION, REGRESSION, TargetKind
from qtlc.store.checkpoint import load_checkpoint
from qtlc.store.fingerprint_file import load_fingerprints

_ESTIMATOR_TYPES: dict[TargetKind, type[Classifier | Regressor]] = {CLASSIFICATION: Classifier, REGRESSION: Regressor}


def load_model(path: str | PathLike[str]) -> Classifier | Regressor:
    """Load a checkpoint as a fitted estimator.

    To train it further, call `set_params(warm_start=True)` before `fit`.

    Args:
        path: A checkpoint that a study or an estimator's `save` wrote.

    Returns:
        A `Classifier` or a `Regressor`, with default parameters. A classifier's labels are integers if every class name
        is an integer, and strings otherwise.

    Raises:
        UserError: If the file is not a checkpoint, or its model cannot predict.

    Examples:
        >>> import qtlc
        >>> model = qtlc.loads("model m { head logistic }").model("m")
        >>> qtlc.Classifier(model).fit([[0.0], [1.0], [4.0], [5.0]], ["a", "a", "b", "b"]).save("m.safetensors")
        >>> qtlc.load_model("m.safetensors").predict([[4.5]]).tolist()
        ['b']
    """
    checkpoint = load_checkpoint(Path(path))
    checkpoint = replace(checkpoint, input_schema=check_deployable(checkpoint))
    estimator = _ESTIMATOR_TYPES[checkpoint.target_kind](checkpoint.model)
    estimator._restore_checkpoint(checkpoint, load_fingerprints(Path(path)))
    return estimator
