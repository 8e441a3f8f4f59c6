"""Resolving the `classes=` argument against the classes of a data set."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from qtlc.data.names import format_class_name, format_name_list, normalize_label
from qtlc.data.tabular.number_parsing import DECIMAL_COMMA_FORMAT, DECIMAL_POINT_FORMAT, is_number_text
from qtlc.diagnostics import UserError, suggest_name

# More distinct numeric labels than these look like a regression target, unless they count from 0 or 1.
_MAX_INTEGER_LABEL_COUNT = 32
_MAX_FRACTIONAL_LABEL_COUNT = 10


class ClassSelection(NamedTuple):
    """The classes that a `data` declaration uses.

    Attributes:
        names: The class names as the spec wrote them, or the names of the regression targets.
        indices: Each selected class's index in the data set. Regression data have the single class 0.
    """

    names: tuple[str, ...]
    indices: list[int]


def select_classes(
    classes: tuple[str, ...],
    requested: tuple[str, ...] | None,
    aliases: Mapping[str, str],
    sample_count: int,
    dataset_name: str,
) -> ClassSelection:
    """Select the `requested` classes, in the requested order.

    Args:
        classes: The class names of the data set.
        requested: The value of `classes=`, or None for all classes.
        aliases: Alternative names that `requested` may use, each mapped to its class name.
        sample_count: The number of samples in the data set.
        dataset_name: The data set's name, for error messages.

    Raises:
        UserError: If `requested` is invalid, or if it is None and the labels do not look like distinct classes.
    """
    if requested is None:
        _check_labels_are_classes(classes, sample_count, dataset_name)
    names = classes if requested is None else tuple(map(format_class_name, requested))
    indices_by_name = {name: index for index, name in enumerate(classes)}
    indices_by_name |= {alias: indices_by_name[name] for alias, name in aliases.items() if name in indices_by_name}
    for name in names:
        if name not in indices_by_name:
            hint = suggest_name(name, indices_by_name) or f"its classes are {format_name_list(classes)}"
            raise UserError(f"{dataset_name} has no class `{name}`: {hint}")
    indices = [indices_by_name[name] for name in names]
    if len(set(indices)) < max(2, len(indices)):
        raise UserError(f"`classes=` must name at least two classes, each once, and it names {format_name_list(names)}")
    if requested is None:
        _check_spellings(classes, dataset_name)
    return ClassSelection(names, indices)


def _check_labels_are_classes(classes: tuple[str, ...], sample_count: int, dataset_name: str) -> None:
    """Reject labels that look like measurements or sample names, each of which would become its own class."""
    class_count = len(classes)
    has_small_classes = sample_count < 5 * class_count
    is_sparse = has_small_classes and class_count > 20
    if not all(map(is_number_text, classes)):
        if is_sparse and sample_count < 2 * class_count:
            raise UserError(
                f"{dataset_name}: its {sample_count:,} samples have {class_count:,} different labels, such as "
                f"{format_name_list(classes, 3)}; check `label=` or, if they are classes, name them in `classes=`"
            )
        return
    values = np.array(
        [DECIMAL_POINT_FORMAT.parse_number(name) or DECIMAL_COMMA_FORMAT.parse_number(name) or 0 for name in classes]
    )
    has_fractions = bool((values % 1).any())
    is_consecutive = values.min() in (0, 1) and np.ptp(values) == class_count - 1
    max_class_count = _MAX_FRACTIONAL_LABEL_COUNT if has_fractions else _MAX_INTEGER_LABEL_COUNT
    if is_sparse or (has_fractions and has_small_classes) or (class_count > max_class_count and not is_consecutive):
        raise UserError(
            f"{dataset_name}: its labels are {class_count:,} different numbers from {values.min():g} to "
            f"{values.max():g}, which look like a regression target; predict it with `value=` or, if they are "
            "classes, name them in `classes=`"
        )


def _check_spellings(classes: tuple[str, ...], dataset_name: str) -> None:
    """Reject `classes` that are probably different spellings of one class."""
    spelling_counts = Counter(map(normalize_label, classes))
    similar_names = [name for name in classes if spelling_counts[normalize_label(name)] > 1]
    if similar_names:
        raise UserError(
            f"{dataset_name} has labels that differ only in case or a full stop: {format_name_list(similar_names)}; "
            "spell each class one way, or name them in `classes=` if they are different classes"
        )
