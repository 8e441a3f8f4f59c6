"""The errors, notes and summary that describe a selection of training, validation and test samples to the user."""

import numpy as np

from qtlc.data.class_selection import ClassSelection
from qtlc.data.dataset import Dataset
from qtlc.data.names import SPLIT_TITLES, format_name_list, format_sample_name, normalize_label
from qtlc.data.sample_stores import TableStore
from qtlc.data.tabular.columns import describe_unknown_categories
from qtlc.diagnostics import UserError, format_count
from qtlc.ir.data import Fold
from qtlc.ir.matrix_product import infer_matrix_product_layout

_SAMPLE_NOUNS = {"table": "row", "image": "image", "state": "state", "text": "text", "sequence": "sequence"}


def check_independence(dataset: Dataset) -> None:
    """Raise a `UserError` if the samples of `dataset` are so dependent that a random split would inflate a score."""
    dependence = dataset.dependence
    if dependence is None:
        return
    kind = dataset.raw.store.schema.kind
    noun = f"{_SAMPLE_NOUNS[kind]}s"
    if dependence.kind == "order":
        finding = f"neighbouring {noun} are alike beyond what their target explains"
    else:
        finding = f"the {noun} form small clusters of near duplicates that share their target"
    time_hint = "`time=` for a time series, or " if kind != "image" and dependence.kind == "order" else ""
    raise UserError(
        f"{dataset.name}: {finding}, so a random split would inflate a simple model's score by about "
        f"{100 * dependence.inflation:.0f} points; give {time_hint}`group=` to keep each subject's {noun} together, or "
        f"`independent=true` if the {noun} are independent samples"
    )


def check_class_coverage(
    dataset: Dataset, selection: ClassSelection, train_labels: np.ndarray, test_labels: np.ndarray, is_fold: bool
) -> tuple[str, ...]:
    """Check that every selected class has training samples, and that there are test samples.

    Args:
        dataset: The data set.
        selection: The selected classes.
        train_labels: The index among the selected classes of each training sample.
        test_labels: The same for each test sample.
        is_fold: Whether the split is a cross-validation fold, which need not test every class.

    Returns:
        Notes on untested classes, and on unselected classes that are spelled like selected ones.

    Raises:
        UserError: If a class has no training sample, or if there is no test sample.
    """
    class_count = len(selection.indices)

    def list_absent_classes(labels: np.ndarray) -> list[str]:
        return [selection.names[index] for index in np.flatnonzero(np.bincount(labels, minlength=class_count) == 0)]

    def create_error(problem: str) -> UserError:
        return UserError("\n".join((f"{dataset.name}: {problem}", *dataset.notes, *dataset.exclusion_notes)))

    untrained_classes = list_absent_classes(train_labels)
    if untrained_classes:
        hint = "raise `train=`, add samples, or leave the class out with `classes=`"
        if is_fold:
            hint = f"every fold must train on each class, so {hint}"
        raise create_error(f"no training sample of {format_name_list(untrained_classes)}; {hint}")
    if not len(test_labels):
        subject = f"its {class_count:,} classes have" if class_count > 1 else "it has"
        raise create_error(f"no test samples, as {subject} too few distinct samples; add more")

    notes = []
    untested_classes = list_absent_classes(test_labels)
    if untested_classes and not is_fold:
        notes.append(f"{dataset.name}: no test sample of {format_name_list(untested_classes)}")
    selected_spellings = set(map(normalize_label, selection.names))
    similar_classes = [
        name
        for name in dataset.raw.targets.classes
        if normalize_label(name) in selected_spellings and name not in selection.names
    ]
    if similar_classes:
        notes.append(
            f"{dataset.name}: left out {format_name_list(similar_classes)}, which `classes=` spells another way"
        )
    return tuple(notes)


def describe_unknown_test_categories(dataset: Dataset, store: TableStore, test_indices: np.ndarray) -> tuple[str, ...]:
    """Return a note for each column in which the rows of `dataset` at `test_indices` have categories new to `store`."""

    def locate_row(row: int) -> str:
        return f"{dataset.name}, {format_sample_name(dataset.raw.sample_names, test_indices[row])}"

    findings = describe_unknown_categories(store.columns, store.schema, test_indices, locate_row)
    return tuple(f"{finding}; they are zero in every one-hot column" for finding in findings)


def summarize_splits(
    dataset: Dataset, selection: ClassSelection, labels: np.ndarray, split_sizes: dict[int, int], fold: Fold | None
) -> str:
    """Return one sentence on what was read and how it was split.

    Args:
        dataset: The data set.
        selection: The selected classes.
        labels: Each sample's index among the selected classes, or -1 if its class is not selected.
        split_sizes: The number of samples for each split ID.
        fold: The cross-validation fold, if any.
    """
    raw = dataset.raw
    schema = raw.store.schema
    is_selected = labels >= 0
    class_sizes = np.bincount(labels[is_selected], minlength=len(selection.indices))
    samples = format_count(int(class_sizes.sum()), _SAMPLE_NOUNS[schema.kind])
    if layout := infer_matrix_product_layout(schema.shape):
        samples += f" of {layout.site_count} qubits and bond dimension {layout.bond_dimension}"
    elif schema.kind in ("image", "state", "sequence"):
        samples += f" of {' × '.join(str(size or 'any') for size in schema.shape)}"
    phrases = [f"{samples} {raw.targets.describe_selection(selection.names, class_sizes)}", *raw.summary_phrases]
    if raw.groups is not None:
        phrases.append(f"{format_count(len(np.unique(raw.groups[is_selected])), 'group')} by {raw.group_description}")

    if fold is not None:
        origin = f"all samples, for the first of {fold.count} folds"
    elif raw.split_ids is not None and raw.split_ids.any():
        origin = "its own split"
    else:
        origin = "a 3:1 split"
    if dataset.time_indices is not None:
        origin += ", in time order"
    sizes = ", ".join(f"{size:,} {SPLIT_TITLES[split_id]}" for split_id, size in split_sizes.items() if size)
    return f"{dataset.name}: {'; '.join(phrases)}; drew {sizes} from {origin}"
