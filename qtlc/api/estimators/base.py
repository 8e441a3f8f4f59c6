"""The behaviour that `Classifier` and `Regressor` share: fitting, transforming, saving and conversion to torch."""

import warnings
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state, check_scalar, check_X_y
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from qtlc import evaluate, training
from qtlc.api.estimators.train_step import create_optimizer, create_train_step
from qtlc.data import SearchPaths, Split, Splits, load_splits, read_inputs
from qtlc.data.dataset import load_dataset
from qtlc.data.fingerprints import create_array_fingerprints, create_split_fingerprints
from qtlc.data.input_conversion import is_data_frame
from qtlc.data.series.window_store import WindowStore
from qtlc.data.sources.arrays import to_sequence_array
from qtlc.data.text_conversion import prepare_texts
from qtlc.data.text_store import TextStore
from qtlc.diagnostics import UserError
from qtlc.elaborate import loads
from qtlc.export.consent import check_export_consent
from qtlc.ir.base.stage import Stage
from qtlc.ir.devices import Device, Simulator
from qtlc.ir.fingerprints import Fingerprints
from qtlc.ir.model import Model, Selector
from qtlc.ir.steps import LayerUpdate, Start, Train
from qtlc.model.step_expansion import list_feature_fits
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.forward import count_head_inputs
from qtlc.runtime.heads import describe_private_samples
from qtlc.runtime.weights import group_weights_by_layer
from qtlc.store.checkpoint import Checkpoint, save_checkpoint
from qtlc.store.fingerprint_file import save_fingerprints

if TYPE_CHECKING:
    import torch

_MODEL_PARAMETER_PREFIX = "model__"


class ModelEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The base class of `Classifier` and `Regressor`. `Classifier` documents the parameters."""

    # The fingerprints of all training data before the last fit. The last fit's samples are hashed only on demand,
    # because hashing can take longer than the fit.
    _fingerprints = Fingerprints(is_complete=False)
    _unhashed_samples: Split | None = None

    def __init__(
        self,
        model: Model,
        *,
        optimizer: str = "adam",
        learning_rate: float | None = None,
        momentum: float | None = None,
        weight_decay: float | None = None,
        batch_size: int = 32,
        epochs: int | None = None,
        steps: int | None = None,
        warm_start: bool = False,
        frozen_layers: int = 0,
        pixels: tuple[float, float] | None = None,
        backend: str = "native",
        run_on: Device | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.model = model
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.epochs = epochs
        self.steps = steps
        self.warm_start = warm_start
        self.frozen_layers = frozen_layers
        self.pixels = pixels
        self.backend = backend
        self.run_on = run_on
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the model, starting from new weights or, with `warm_start`, from the previous fit.

        Args:
            X: The samples: a table of shape `(N, F)` or a data frame, images of shape `(N, H, W)` or `(N, H, W, C)`,
                or complex state vectors of shape `(N, D)` for `encode state`.
            y: Class labels of shape `(N,)`, or regression targets of shape `(N,)` or `(N, T)`.
            sample_weight: Non-negative factors on each sample's loss, of shape `(N,)`. Samples of weight 0 are left
                out. The preprocessing is fitted to the other samples without weights.

        Returns:
            This estimator.

        Raises:
            ValueError: If a parameter or the data are invalid. qtlc's own checks raise the subclass `UserError`.
        """
        step = self._make_train_step()
        splits = self._make_splits(X, y)
        all_samples = splits.train
        weights = None
        if sample_weight is not None:
            weights = _check_sample_weight(
                sample_weight, all_samples.labels, dtype=np.float64, ensure_non_negative=True
            )
        step, weights = self._apply_class_weight(step, all_samples, weights)
        if weights is not None:
            splits = replace(splits, train=_attach_weights(all_samples, weights))

        context = RuntimeContext(self._resolve_seed(), self.backend)
        checkpoint = self._prepare_checkpoint(context)
        self.checkpoint_, self.history_ = training.train_model(checkpoint, step, splits, context)
        self._seed = context.seed
        self._fitted_model: Model = self.model
        self._fingerprints = self._collect_fingerprints()
        self._unhashed_samples = all_samples
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the estimator's parameters by name.

        Args:
            deep: Whether to include each argument of the model's declaration, as `model__NAME`.

        Returns:
            A dictionary that `set_params` accepts.
        """
        parameters = super().get_params(deep)
        if deep and isinstance(self.model, Model) and self.model.origin is not None:
            for name, value in self.model.origin.arguments.items():
                parameters[_MODEL_PARAMETER_PREFIX + name] = value
        return parameters

    def set_params(self, **params: Any) -> Self:
        """Set the estimator's parameters by name.

        Args:
            **params: The new values. `model__NAME` sets an argument of the model's declaration, and rebuilds the model
                from its spec.

        Returns:
            This estimator.

        Raises:
            UserError: If `model__NAME` is used on a model from a checkpoint, or the model rejects the argument.
        """
        model_arguments = {}
        for key in list(params):
            if key.startswith(_MODEL_PARAMETER_PREFIX):
                model_arguments[key.removeprefix(_MODEL_PARAMETER_PREFIX)] = params.pop(key)
        super().set_params(**params)
        if model_arguments:
            origin = self.model.origin
            if origin is None:
                raise UserError(
                    f"`{self.model.name}` came from a checkpoint, which holds no arguments; use `spec.model`"
                )
            spec = loads(origin.text, origin.overrides, origin.path)
            self.model = spec.model(self.model.name, **(origin.arguments | model_arguments))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the inputs of the model's head.

        Args:
            X: `N` samples, in any form that `fit` accepts.

        Returns:
            An array of shape `(N, features)`. For a fidelity kernel, the features are the fidelities with each sample
            that the head stores.
        """
        samples = self._read_samples(X)
        return evaluate.transform_samples(self.checkpoint_, samples, self._create_context(), self.run_on)

    def named_weights(self) -> dict[str, np.ndarray]:
        """Return copies of the fitted weights.

        Returns:
            A circuit's weights keyed by layer, such as `stage[0]`, and other arrays keyed by names such as
            `pre[0].weight` or `head.bias`.
        """
        check_is_fitted(self)
        return group_weights_by_layer(self.checkpoint_)

    def to_torch(self, *, include_training_data: bool = False) -> "torch.nn.Module":
        """Copy the whole fitted model into one torch module, in evaluation mode.

        Every stage and the head are trainable. The preprocessing is fixed, and passes no gradient to the inputs.

        Args:
            include_training_data: Whether the module may contain training samples, such as support vectors.

        Returns:
            A module that maps `to_tensor(X)` to class scores of shape `(N, classes)`, or to regression predictions of
            shape `(N, targets)`.

        Raises:
            UserError: If the head stores your training samples and `include_training_data` is false.
        """
        from qtlc.runtime.end_to_end import EndToEndModule

        self._check_takes_tensors()
        check_export_consent(self.checkpoint_, include_training_data)
        return EndToEndModule(self.checkpoint_, self._create_context(), self.run_on, self._get_output_indices())

    def to_tensor(self, X: ArrayLike) -> "torch.Tensor":
        """Convert samples to the input of the module from `to_torch`.

        Args:
            X: `N` samples, in any form that `fit` accepts.

        Returns:
            Scaled images of shape `(N, C, H, W)`, or a table of shape `(N, F)` with categories one-hot encoded. A
            table is float64 if the model has preprocessing, and float32 otherwise.
        """
        import torch

        self._check_takes_tensors()
        tensor = torch.from_numpy(self._read_samples(X).to_array())
        return tensor.float() if tensor.dtype == torch.float64 and not self.checkpoint_.model.features else tensor

    def save(self, path: str | PathLike[str], *, fingerprints: bool = True) -> None:
        """Write a checkpoint for `load_model`, `qtlc predict`, `qtlc compile` and `start saved(...)`.

        It warns if the checkpoint contains your training samples, as the support vectors of a kernel head do.

        Args:
            path: The file to write, conventionally with the suffix `.safetensors`.
            fingerprints: Whether to also write `PATH.fingerprints`, a private file of hashes of the training samples
                with which `saved(...)` detects leakage.
        """
        check_is_fitted(self)
        checkpoint_path = Path(path)
        save_checkpoint(checkpoint_path, self.checkpoint_)
        if fingerprints and checkpoint_path.is_file():
            training_fingerprints = self._collect_fingerprints()
            if training_fingerprints.splits:
                save_fingerprints(checkpoint_path, training_fingerprints)
        if warning := describe_private_samples(self.checkpoint_):
            warnings.warn(f"{path} {warning}", stacklevel=2)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, which omits the training samples and their fingerprints as a checkpoint does."""
        state = dict(super().__getstate__())
        if "_fingerprints" in state:
            state |= {"_fingerprints": Fingerprints(is_complete=False), "_unhashed_samples": None}
        return state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "checkpoint_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = self._accepts_missing_values
        tags.transformer_tags.preserves_dtype = []
        return tags

    @property
    def _n_features_out(self) -> int:
        """The number of columns of `transform`. `ClassNamePrefixFeaturesOutMixin` requires this name."""
        return count_head_inputs(self.checkpoint_)

    @property
    def _accepts_missing_values(self) -> bool:
        return isinstance(self.model, Model) and any(feature.accepts_missing_values for feature in self.model.features)

    def _make_splits(self, X: ArrayLike, y: ArrayLike) -> Splits:
        """Validate `X` and `y`, and return them as a training split."""
        raise NotImplementedError

    def _apply_class_weight(
        self, step: Train, samples: Split, weights: np.ndarray | None
    ) -> tuple[Train, np.ndarray | None]:
        """Return `step` and the `weights` of `samples`, with any class weights applied to one of the two."""
        return step, weights

    def _get_output_indices(self) -> list[int]:
        """Return, for each output column, its index among the checkpoint's classes or regression targets."""
        return list(range(len(self.checkpoint_.classes)))

    def _restore_checkpoint(self, checkpoint: Checkpoint, fingerprints: Fingerprints) -> None:
        """Set the attributes of a fit that ended at `checkpoint`, on the training data that `fingerprints` identify."""
        self.checkpoint_ = checkpoint
        self._seed = 0
        self._fitted_model = checkpoint.model
        self._fingerprints = fingerprints

    def _make_train_step(self) -> Train:
        """Validate the estimator's parameters, and return them as a `train` statement."""
        if not isinstance(self.model, Model):
            raise UserError(f"`model` must come from `qtlc.load(path).model(name)`, and is {self.model!r:.60}")
        if self.model.circuits and isinstance(self.run_on, Simulator):
            self.run_on.check_noise(self.model.circuits)
        check_scalar(self.frozen_layers, "frozen_layers", Integral, min_val=0)
        optimizer = create_optimizer(self.optimizer, self.learning_rate, self.momentum, self.weight_decay)
        return create_train_step(optimizer, self.batch_size, self.steps, self.epochs, self.run_on)

    def _check_takes_tensors(self) -> None:
        """Raise an error unless the estimator is fitted, and its samples can be a tensor."""
        check_is_fitted(self)
        if self.checkpoint_.model.accepts_text:
            raise UserError(
                "a torch module takes tensors, and this model takes texts; fit a model without `text_embedding` on "
                "embeddings that you compute beforehand, or export this one with `qtlc compile`"
            )

    def _resolve_seed(self) -> int:
        """Return `random_state` if it is an integer, and otherwise a seed that is sampled from it."""
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(1 << 31))

    def _create_context(self) -> RuntimeContext:
        return RuntimeContext(self._seed, self.backend)

    def _prepare_checkpoint(self, context: RuntimeContext) -> Checkpoint:
        """Return the checkpoint that a fit starts from, with exactly the first `frozen_layers` layers frozen."""
        if self.warm_start and self.__sklearn_is_fitted__():
            if self.model != self._fitted_model:
                raise UserError("`warm_start` continues the last fit, which was of another `model`")
            # Without a task, the current head continues if the classes match, whichever data it was trained on.
            checkpoint = replace(self.checkpoint_, task=None)
        else:
            checkpoint = self._initialize_checkpoint(context)
        unfreeze_all = LayerUpdate("thaw", (Selector("all"),))
        freeze_first = LayerUpdate("freeze", (Selector("first", self.frozen_layers),))
        for update in (unfreeze_all, freeze_first):
            checkpoint = training.update_layers(checkpoint, update, context)
        return checkpoint

    def _initialize_checkpoint(self, context: RuntimeContext) -> Checkpoint:
        """Return a checkpoint with new weights, after fitting any preprocessing that names its own data."""
        checkpoint = training.start_model(Start(self.model), None, context)
        self._fingerprints = Fingerprints()
        self._unhashed_samples = None
        for feature_fit in list_feature_fits(self.model):
            source = feature_fit.data.source
            search_paths = SearchPaths(Path(feature_fit.span.file).parent if feature_fit.span else Path())
            splits = load_splits(feature_fit.data, context.seed, search_paths)
            checkpoint = training.fit_named_features(checkpoint, feature_fit, splits, context)
            if not source.is_builtin:
                self._fingerprints |= create_split_fingerprints(load_dataset(source, search_paths), splits)
        return checkpoint

    def _collect_fingerprints(self) -> Fingerprints:
        """Return the fingerprints of all training data so far, including the last fit's."""
        if self._unhashed_samples is None:
            return self._fingerprints
        return self._fingerprints | create_array_fingerprints(self._unhashed_samples)

    def _compute_prediction(self, X: ArrayLike) -> evaluate.Prediction:
        samples = self._read_samples(X)
        return evaluate.predict(self.checkpoint_, samples, self._create_context(), self.run_on)

    def _read_samples(self, X: ArrayLike) -> Split:
        """Convert `X` to the fitted model's input schema."""
        check_is_fitted(self)
        schema = self.checkpoint_.input_schema
        assert schema is not None
        if schema.kind == "text":  # converted first, so that no text is mistaken for a path
            return read_inputs(prepare_texts(X, schema.columns[0]), schema)[1]
        if schema.kind == "sequence":  # X may be a whole series, which has no fixed number of columns for scikit-learn
            return read_inputs(X, schema)[1]
        # `read_inputs` validates named columns and categories, which scikit-learn's validation would discard.
        has_named_columns = schema.columns and (is_data_frame(X) or schema.categories)
        _, samples = read_inputs(X if has_named_columns else self._validate_array(X), schema)
        return samples

    def _validate_training_data(self, X: Any, y: ArrayLike, **target_checks: bool) -> tuple[Any, np.ndarray]:
        """Return `X` and `y` after scikit-learn's validation, with the options `target_checks` of `check_X_y`.

        A data frame with named columns is returned unchanged, so that it keeps its names and categories.
        """
        if self.model.accepts_text:
            store = TextStore.from_samples(X)
            _, targets = check_X_y(np.zeros((len(store.texts), 1)), y, **target_checks)
            return store, targets
        if self._reads_sequences:
            sequences, targets = validate_data(self, X, y, reset=True, **self._array_checks, **target_checks)
            return WindowStore.from_sequences(to_sequence_array(sequences, "X", "X")), targets
        if is_data_frame(X) and any(isinstance(name, str) for name in X.columns):
            validate_data(self, X, skip_check_array=True)
            _, targets = check_X_y(np.zeros((len(X), 1)), y, **target_checks)
            return X, targets
        if self._is_state_array(X):
            _, targets = validate_data(self, np.abs(X), y, reset=True, allow_nd=True, **target_checks)
            return np.asarray(X), targets
        return validate_data(self, X, y, reset=True, **self._array_checks, **target_checks)

    def _validate_array(self, X: ArrayLike) -> np.ndarray:
        """Return `X` after scikit-learn has checked it against the training data."""
        if self._is_state_array(X):
            validate_data(self, np.abs(X), reset=False, allow_nd=True)
            return np.asarray(X)
        return validate_data(self, X, reset=False, **self._array_checks)

    def _is_state_array(self, X: ArrayLike) -> bool:
        """Return whether `X` holds complex state vectors. scikit-learn rejects those, so it checks their moduli."""
        return self.model.accepts_states and np.iscomplexobj(X)

    @property
    def _reads_sequences(self) -> bool:
        """Whether `X` holds sequences, because the model is recurrent or was trained on them."""
        schema = self.checkpoint_.input_schema if hasattr(self, "checkpoint_") else None
        is_recurrent = any(isinstance(stage, Stage) and stage.reads_sequences for stage in self.model.stages)
        return is_recurrent or (schema is not None and schema.kind == "sequence")

    @property
    def _array_checks(self) -> dict[str, bool | str]:
        """The options of `check_array` for real-valued samples."""
        return {"allow_nd": True, "ensure_all_finite": "allow-nan" if self._accepts_missing_values else True}


def _attach_weights(samples: Split, weights: np.ndarray) -> Split:
    """Return the `samples` whose `weights` are positive, with those weights."""
    if not weights.any():
        raise UserError("every sample has a weight of zero")
    indices = np.flatnonzero(weights)
    return replace(samples.select_samples(indices), sample_weights=weights[indices])
