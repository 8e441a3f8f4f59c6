"""Loading `.npy` and `.npz` files, and recognising their arrays by name. Exported modules copy this code."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from qtlc.data.names import SPLITS_BY_NAME, TRAIN
from qtlc.diagnostics import UserError

SAMPLE_ARRAY_NAMES = {"x", "images", "image", "imgs", "data", "features", "inputs", "states"}
LABEL_ARRAY_NAMES = {"y", "labels", "label", "targets", "target"}


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Load the arrays of the NumPy file at `path` by name. The single array of an `.npy` file is named `X`."""
    try:
        with path.open("rb") as file:
            contents = np.load(file, allow_pickle=False)
            if isinstance(contents, np.ndarray):
                return {"X": contents}
            return {name: np.asarray(contents[name]) for name in contents.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, MemoryError) as error:
        if "Object arrays" in str(error):
            problem = "holds Python objects, which are unsafe to load; save text labels with `.astype(str)`"
        else:
            problem = "is damaged, or is not a NumPy archive; save it with `numpy.savez(path, X=X, y=y)`"
        raise UserError(f"{path} {problem}") from error


def find_arrays_by_split(path: Path, array_names: list[str], base_names: set[str]) -> dict[int, str]:
    """Find each split's array: one of `base_names`, with the split's name as a prefix or suffix, as in `x_test`.

    Args:
        path: The archive, for error messages.
        array_names: The names of all its arrays.
        base_names: The accepted names, normalised. An array with no split in its name belongs to the training split.

    Returns:
        The array's name for each split ID that has one, in order of split ID.

    Raises:
        UserError: If two arrays match for one split.
    """
    if sorted(array_names) == ["arr_0", "arr_1"] and base_names in (SAMPLE_ARRAY_NAMES, LABEL_ARRAY_NAMES):
        return {TRAIN: "arr_0" if base_names == SAMPLE_ARRAY_NAMES else "arr_1"}
    names_by_split: dict[int, str] = {}
    for array_name in array_names:
        normalized_name = normalize_array_name(array_name)
        for split_name, split_id in (("", TRAIN), *SPLITS_BY_NAME.items()):
            if normalized_name.startswith(split_name):
                base_name = normalized_name.removeprefix(split_name)
            else:
                base_name = normalized_name.removesuffix(split_name)
            if base_name in base_names:
                first_name = names_by_split.setdefault(split_id, array_name)
                if first_name != array_name:
                    raise UserError(
                        f"{path}: both `{first_name}` and `{array_name}` could be meant; save only one of them"
                    )
                break
    return dict(sorted(names_by_split.items()))


def normalize_array_name(name: str) -> str:
    """Return `name` in lower case, without whitespace, underscores or hyphens."""
    return re.sub(r"[\s_-]", "", name.lower())


def check_sample_array(values: np.ndarray, location: str, array_name: str) -> None:
    """Check that `values` is a table, a stack of images or a stack of state vectors, with finite float32 values.

    Only a real table may have missing values (NaN).

    Args:
        values: The array to check, with samples along its first axis.
        location: The beginning of the error message, such as "data.npz: `X`".
        array_name: The name by which the message refers to one sample, as in `X[7]`.

    Raises:
        UserError: If the dtype, shape or values are unsupported.
    """
    if values.dtype.kind not in "biufc":
        raise UserError(f"{location} holds {values.dtype.name} values, and samples must be numbers")
    if values.dtype.kind == "c" and values.ndim > 2:
        raise UserError(
            f"{location} is complex with shape {values.shape}, as density matrices are, and mixed states are not "
            "supported; save state vectors (N, 2^n), or real and imaginary parts as the columns of a table"
        )
    if values.size == 0 or not 1 <= values.ndim <= 4:
        raise UserError(
            f"{location} has shape {values.shape}; save a table (N, F), or images (N, H, W) or (N, H, W, C)"
        )
    if values.dtype.kind not in "fc":
        return
    with np.errstate(over="ignore"):
        single_precision = values.astype(np.complex64 if values.dtype.kind == "c" else np.float32, copy=False)
    is_table = values.ndim <= 2 and values.dtype.kind == "f"
    is_invalid = np.isinf(single_precision) if is_table else ~np.isfinite(single_precision)
    invalid_rows = np.flatnonzero(is_invalid.reshape(len(values), -1).any(axis=1))
    if len(invalid_rows):
        raise UserError(
            f"{location} has missing or infinite values in {len(invalid_rows):,} of its samples, first in "
            f"{array_name}[{invalid_rows[0]}]; fill them in or remove those samples"
        )
