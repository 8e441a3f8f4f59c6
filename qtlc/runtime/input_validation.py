"""Checks that samples match what a checkpoint's model can read and was trained on."""

from collections.abc import Sequence

from qtlc.data import Split, Splits
from qtlc.data.names import normalize_column_name
from qtlc.diagnostics import Diagnostic, Span, SpecError, UserError
from qtlc.ir.base.component import Shape, describe_shape
from qtlc.ir.base.feature import Feature
from qtlc.ir.base.stage import Stage
from qtlc.ir.data import UNRECORDED_PIXEL_KIND, InputSchema
from qtlc.ir.steps import Action, Test, Train
from qtlc.model.shape_inference import infer_output_shape
from qtlc.runtime.weights import FEATURES_GROUP, get_feature_name, select_array_groups
from qtlc.store.checkpoint import Checkpoint

_MAX_MISSING_VALUE_MESSAGES = 20
_MAX_LISTED_NAMES = 12


def check_samples(checkpoint: Checkpoint, split: Split, span: Span | None) -> None:
    """Raise a SpecError at `span` if the model of `checkpoint` cannot read the samples of `split`.

    The causes are missing values that nothing imputes, pixels on the wrong scale, and sample shapes that vary or differ
    from those that the features were fitted on.
    """
    model = checkpoint.model
    imputes_values = bool(model.features) and model.features[0].accepts_missing_values
    if not imputes_values and split.missing_value_messages:
        message = "\n".join(split.missing_value_messages[:_MAX_MISSING_VALUE_MESSAGES])
        hint = (
            "begin the model with `features impute`, which fills missing values from the training samples, "
            "or `drop=` the column"
        )
        raise SpecError(Diagnostic(message, span, hint))
    shape: Shape = split.schema.shape
    trained_shape: Shape = checkpoint.input_schema.shape if checkpoint.input_schema else None
    if split.schema.kind == "sequence" and trained_shape and all(each.preserves_columns for each in model.features):
        trained_shape = (split.schema.shape[0], trained_shape[-1])  # such features fit any number of steps
    for index, component in enumerate((*model.features, *model.stages, model.head)):
        if not (isinstance(component, Feature | Stage) and component.accepts_any_image_size):
            is_fitted_feature = bool(checkpoint.get_arrays(get_feature_name(index)))
            _check_fixed_shape(shape, trained_shape if is_fitted_feature else None, span)
            return
        if component.needs_unit_pixels and split.schema.kind == "image" and _is_image_shape(shape):
            try:
                split.check_unit_pixels(f"`{component.word}`")
            except UserError as error:
                raise SpecError(Diagnostic(str(error), span)) from None
        shape = infer_output_shape(component, shape)
        trained_shape = infer_output_shape(component, trained_shape) if _is_image_shape(trained_shape) else None


def align_columns(checkpoint: Checkpoint, splits: Splits, step: Action) -> Splits:
    """Return `splits` with table columns matched by name to those that `checkpoint` was trained on.

    Raises:
        SpecError: If the columns or the pixel scale differ, and `step` does not fit new features for them.
    """
    trained_schema = checkpoint.input_schema
    if trained_schema is None or trained_schema.kind == "text":  # the name of a text column does not matter
        return splits
    schema = splits.train.schema
    has_feature_arrays = bool(select_array_groups(checkpoint.arrays, FEATURES_GROUP))
    refits_features = not isinstance(step, Test) and checkpoint.model.has_fitted_features and not has_feature_arrays
    if not refits_features and _have_conflicting_pixel_scales(trained_schema, schema):
        message = f"of `{step.data.name}` and the images that the model was trained on, only one has pixels in [0, 1]"
        hint = "state the values of black and white with `pixels=`, as in `pixels=[0, 255]`"
        raise SpecError(Diagnostic(message, step.span, hint))
    if not (trained_schema.columns and schema.columns):
        return splits
    trained_names = [normalize_column_name(column) for column in trained_schema.columns]
    names = [normalize_column_name(column) for column in schema.columns]
    if set(trained_names) == set(names):
        _check_column_types(trained_schema, schema, step.span)
        return splits.convert_to_schema(trained_schema)
    has_moved_column = any(
        name in trained_names and name != trained_name for name, trained_name in zip(names, trained_names, strict=False)
    )
    if isinstance(step, Test) or has_feature_arrays or (has_moved_column and not refits_features):
        message = (
            f"the model was trained on the columns {format_names(trained_schema.columns)}, "
            f"and these are {format_names(schema.columns)}"
        )
        hint = "give both files the same columns"
        if has_feature_arrays and isinstance(step, Train):
            hint += ", or `reinit features` before training"
        raise SpecError(Diagnostic(message, step.span, hint))
    return splits


def format_names(names: Sequence[str]) -> str:
    """Return `names` separated by commas, abbreviated if there are many."""
    text = ", ".join(names[:_MAX_LISTED_NAMES])
    return f"{text}, ..." if len(names) > _MAX_LISTED_NAMES else text


def _is_image_shape(shape: Shape) -> bool:
    return shape is not None and len(shape) == 3


def _check_fixed_shape(shape: Shape, fitted_shape: Shape, span: Span | None) -> None:
    """Raise a SpecError if `shape` varies between images, or differs from a `fitted_shape` that is not None."""
    if _is_image_shape(shape) and None in (shape or ()):
        hint = "begin the model with `features resize(height, width)` or `features pretrained(name)`"
        raise SpecError(Diagnostic("these images differ in size", span, hint))
    if fitted_shape not in (None, shape):
        message = (
            f"the features were fitted on samples of {describe_shape(fitted_shape)}, "
            f"and these are {describe_shape(shape)}"
        )
        hint = "begin them with `resize(height, width)`, or `reinit features` before training"
        raise SpecError(Diagnostic(message, span, hint))


def _have_conflicting_pixel_scales(*schemas: InputSchema) -> bool:
    """Return whether one of the image `schemas` has unscaled pixels and another is known to have pixels in [0, 1]."""
    kinds = {schema.pixels.kind for schema in schemas if schema.pixels and schema.kind == "image"}
    return "raw" in kinds and bool(kinds - {"raw", UNRECORDED_PIXEL_KIND})


def _check_column_types(trained_schema: InputSchema, schema: InputSchema, span: Span | None) -> None:
    differing_columns = sorted(_get_categorical_columns(trained_schema) ^ _get_categorical_columns(schema))
    if differing_columns:
        message = f"column `{differing_columns[0]}` holds categories in one table and numbers in the other"
        hint = "use the same type in both files, or name the column in `categories=` for both"
        raise SpecError(Diagnostic(message, span, hint))


def _get_categorical_columns(schema: InputSchema) -> set[str]:
    return {
        normalize_column_name(name)
        for name, categories in zip(schema.columns, schema.categories, strict=False)
        if categories is not None
    }
