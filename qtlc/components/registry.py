"""The registry of components and metrics: those built into qtlc, and those that installed plug-in packages add."""

import copyreg
import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from qtlc.components.features import (
    autoencoder,
    impute,
    last_values,
    minmax,
    pca,
    pretrained,
    resize,
    shadows,
    standardize,
    text_embedding,
)
from qtlc.components.heads import direct, identity, linear, nearest_centroid, ridge, svm, trees
from qtlc.components.losses import alignment, compress, cross_entropy, mse, pairs
from qtlc.components.metrics import auc, confusion, loss, regression
from qtlc.components.optimizers import adagrad, adam, rmsprop, scipy_solvers, sgd, spsa
from qtlc.components.stages import (
    activation,
    batchnorm,
    branches,
    compute,
    convolution,
    dense,
    dropout,
    finetune,
    maxpool,
    patches,
    recurrence,
    recurrent_layers,
    scale,
    tensor_power,
    transpose,
)
from qtlc.data.sources import arrays, builtin, chaotic_series, folder, fourier, generators, ground_states, ising, tables
from qtlc.diagnostics import UserError
from qtlc.ir.base.component import Component
from qtlc.ir.base.feature import Feature
from qtlc.ir.base.head import DescendedHead, FittedHead
from qtlc.ir.base.loss import CircuitLoss, ClassLoss
from qtlc.ir.base.metric import ConfusionMetric, Metric, ScoredSamples
from qtlc.ir.base.optimizer import Optimizer
from qtlc.ir.base.sample_loss import SampleLoss
from qtlc.ir.base.source import Source
from qtlc.ir.base.stage import Stage
from qtlc.ir.records import register_type
from qtlc.ir.targets import TargetKind

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "qtlc.components"
BASE_CLASSES = (Feature, Stage, DescendedHead, FittedHead, ClassLoss, CircuitLoss, Optimizer, Source)

# The keys are the type names in checkpoints and step keys, and must never change.
_BUILT_IN_BY_STORED_NAME: dict[str, type[Component]] = {
    "Identity": identity.Identity,  # before the stages, for which its keyword also names an activation
    "Pca": pca.Pca,
    "Autoencoder": autoencoder.Autoencoder,
    "Resize": resize.Resize,
    "MinMax": minmax.MinMax,
    "Impute": impute.Impute,
    "Standardize": standardize.Standardize,
    "Pretrained": pretrained.Pretrained,
    "TextEmbedding": text_embedding.TextEmbedding,
    "Shadows": shadows.Shadows,
    "Dense": dense.Dense,
    "Rnn": recurrent_layers.Rnn,
    "Lstm": recurrent_layers.Lstm,
    "Gru": recurrent_layers.Gru,
    "Activation": activation.ActivationStage,
    "Scale": scale.Scale,
    "Conv1d": convolution.Conv1d,
    "Conv2d": convolution.Conv2d,
    "MaxPool": maxpool.MaxPool,
    "Transpose": transpose.Transpose,
    "Dropout": dropout.Dropout,
    "BatchNorm": batchnorm.BatchNorm,
    "Finetune": finetune.Finetune,
    "Linear": linear.Linear,
    "Logistic": linear.Logistic,
    "Direct": direct.Direct,
    "Svm": svm.Svm,
    "Ridge": ridge.Ridge,
    "NearestCentroid": nearest_centroid.NearestCentroid,
    "RandomForest": trees.RandomForest,
    "GradientBoosting": trees.GradientBoosting,
    "CrossEntropy": cross_entropy.CrossEntropy,
    "Mse": mse.Mse,
    "Compress": compress.Compress,
    "Alignment": alignment.Alignment,
    "Adam": adam.Adam,
    "AdamW": adam.AdamW,
    "Sgd": sgd.Sgd,
    "Nesterov": sgd.Nesterov,
    "RmsProp": rmsprop.RmsProp,
    "Adagrad": adagrad.Adagrad,
    "Spsa": spsa.Spsa,
    "Lbfgs": scipy_solvers.Lbfgs,
    "Cobyla": scipy_solvers.Cobyla,
    "Digits": builtin.Digits,
    "Mnist": builtin.Mnist,
    "FashionMnist": builtin.FashionMnist,
    "Cifar10": builtin.Cifar10,
    "BreastCancer": builtin.BreastCancer,
    "Folder": folder.Folder,
    "ArrayFile": arrays.ArrayFile,
    "Csv": tables.Csv,
    "Excel": tables.Excel,
    "Parquet": tables.Parquet,
    "Arff": tables.Arff,
    "Ising": ising.Ising,
    "Fourier": fourier.Fourier,
    "LinearlySeparable": generators.LinearlySeparable,
    "HiddenManifold": generators.HiddenManifold,
    "TwoCurves": generators.TwoCurves,
    "Hyperplanes": generators.Hyperplanes,
    "BarsAndStripes": generators.BarsAndStripes,
    "Henon": chaotic_series.Henon,
    "Lorenz": chaotic_series.Lorenz,
    "MackeyGlass": chaotic_series.MackeyGlass,
}
# The front end builds these with statements of their own, and not from their fields.
_INTERNAL_BY_STORED_NAME: dict[str, type[Component]] = {
    "Parallel": branches.Parallel,
    "Branch": branches.Branch,
    "Join": branches.Join,
    "Patches": patches.Patches,
    "Mosaic": patches.MergePatches,
    "Recurrent": recurrence.Recurrent,
    "NextStep": recurrence.NextStep,
    "Compute": compute.Compute,
    "TensorPower": tensor_power.TensorPower,
    "LastValues": last_values.LastValues,
    "GroundStates": ground_states.GroundStates,
    "SampleLoss": SampleLoss,
    "PairLoss": pairs.PairLoss,
    "CircuitLossSum": pairs.CircuitLossSum,
}
BUILT_IN = tuple(_BUILT_IN_BY_STORED_NAME.values())
_METRICS = (
    confusion.Accuracy(),
    confusion.Precision(),
    confusion.Recall(),
    confusion.F1Score(),
    auc.Auc(),
    loss.MeanLoss(),
    confusion.BalancedAccuracy(),
    confusion.Sensitivity(),
    confusion.Specificity(),
    regression.RootMeanSquaredError(),
    regression.MeanAbsoluteError(),
    regression.R2Score(),
)
METRICS: dict[str, Metric] = {metric.word: metric for metric in _METRICS}

_plug_in_versions: dict[str, str] = {}

for _stored_name, _component in (_BUILT_IN_BY_STORED_NAME | _INTERNAL_BY_STORED_NAME).items():
    register_type(_component, _stored_name)


def compute_confusion_metrics(confusion_matrix: np.ndarray) -> dict[str, float]:
    """Return each metric that depends only on `confusion_matrix` and is defined on it, by name."""
    scores = {
        word: metric.score_confusion(confusion_matrix)
        for word, metric in METRICS.items()
        if isinstance(metric, ConfusionMetric)
    }
    return {word: score for word, score in scores.items() if score is not None}


def get_metrics(target_kind: TargetKind) -> dict[str, Metric]:
    """Return the metrics that can score predictions of `target_kind`, by name."""
    return {word: metric for word, metric in METRICS.items() if target_kind in metric.target_kinds}


def compute_metrics(samples: ScoredSamples) -> dict[str, float]:
    """Return each metric that is defined on `samples`, by name."""
    scores = {word: metric.score(samples) for word, metric in get_metrics(samples.target_kind).items()}
    return {word: score for word, score in scores.items() if score is not None}


def get_components[C: Component](base_class: type[C]) -> dict[str, type[C]]:
    """Return the subclasses of `base_class`, including those of plug-ins, by keyword."""
    components = (*BUILT_IN, *load_plug_ins().values())
    return {component.word: component for component in components if issubclass(component, base_class)}


def find_component[C: Component](base_class: type[C], word: str) -> type[C] | None:
    """Return the subclass of `base_class` that `word` names, or None. Plug-ins load only if no built-in matches."""
    for component in BUILT_IN:
        if component.word == word and issubclass(component, base_class):
            return component
    return get_components(base_class).get(word)


@cache
def load_plug_ins() -> dict[str, type[Component]]:
    """Import and register the components of installed packages, and return them by stored name, `package:word`.

    Scanning the entry points is slow, so callers do it only when they meet an unknown keyword.

    Raises:
        UserError: If a plug-in does not load, is not a complete component, or repeats a keyword.
    """
    from importlib.metadata import entry_points

    plug_ins: dict[str, type[Component]] = {}
    packages_by_word = {component.word: "qtlc" for component in BUILT_IN}
    for entry_point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry_point: entry_point.value):
        assert entry_point.dist is not None
        package = entry_point.dist.name
        component = _load_entry_point(entry_point, package)
        if component.word in packages_by_word:
            owner = packages_by_word[component.word]
            raise UserError(f"both {owner} and {package} define `{component.word}`; uninstall one, or rename its word")
        packages_by_word[component.word] = package
        stored_name = f"{package}:{component.word}"
        plug_ins[stored_name] = component
        _plug_in_versions[package] = entry_point.dist.version
        source_hash = _hash_package_source(component.__module__.partition(".")[0])
        register_type(component, stored_name, key_suffix=f" {entry_point.dist.version} {source_hash}")
        copyreg.pickle(component, _reduce_plug_in)
    return plug_ins


def get_loaded_plug_in_versions() -> dict[str, str]:
    """Return the version of each plug-in package that this process has loaded, by package name."""
    return dict(_plug_in_versions)


def resolve_stored_plug_in(stored_name: str) -> type:
    """Return the installed plug-in component that a file calls `stored_name`. The name is never used to import code.

    Raises:
        KeyError: If `stored_name` is not of the form `package:word`.
        UserError: If that plug-in is not installed.
    """
    package, colon, word = stored_name.partition(":")
    if not colon:
        raise KeyError(stored_name)
    if stored_name not in load_plug_ins():
        raise UserError(f"this model uses `{word}` from the plug-in {package}, which is not installed; install it")
    return load_plug_ins()[stored_name]


def _load_entry_point(entry_point: EntryPoint, package: str) -> type[Component]:
    """Import the class that `entry_point` of `package` names, and check that it is a complete component."""
    subject = f"the plug-in `{entry_point.value}` of {package}"
    try:
        component = entry_point.load()
    except Exception as error:  # the plug-in's code can raise anything
        raise UserError(f"{subject} does not load ({type(error).__name__}: {error}); fix or uninstall it") from error
    if not (isinstance(component, type) and issubclass(component, BASE_CLASSES) and hasattr(component, "word")):
        base_names = ", ".join(base_class.__name__ for base_class in BASE_CLASSES)
        raise UserError(f"{subject} must be a subclass of {base_names}, with a `word`")
    if missing_methods := sorted(component.__abstractmethods__):
        raise UserError(f"{subject} lacks the methods {', '.join(missing_methods)}")
    return component


def _reduce_plug_in(component: Component) -> tuple[Callable[..., Component], tuple[object, ...]]:
    """Pickle `component` so that a worker that receives it registers the plug-ins."""
    return _restore_plug_in, (type(component), vars(component))


def _restore_plug_in(component_type: type[Component], fields: dict[str, Any]) -> Component:
    load_plug_ins()
    return component_type(**fields)


@cache
def _hash_package_source(package: str) -> str:
    """Return the SHA-256 of all Python files of the imported top-level package or module `package`."""
    module = sys.modules[package]
    files: list[Path] = []
    for directory in getattr(module, "__path__", ()):
        files += sorted(Path(directory).rglob("*.py"))
    if not files:
        files = [Path(module.__file__ or "")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
