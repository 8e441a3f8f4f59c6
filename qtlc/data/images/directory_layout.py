"""Inferring each image's split, class and group from the directories in its path."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qtlc.data.images.near_duplicates import find_near_duplicates
from qtlc.data.names import SPLITS_BY_NAME, TRAIN, format_name_list, split_words
from qtlc.diagnostics import UserError, format_count

DIRECTORY_LAYOUT_HINT = (
    "put each class's images in a subdirectory named after it, inside `train` and `test` if the split is your own"
)
_COMPANION_STEM_PATTERN = r"(.+?)([ _.-][^\W\d][^/ _.-]*)"  # another file's stem, then a suffix such as `_mask`

_DirectoryPaths = dict[str, list[str]]
"""For each image's name, the directories of its path that have not been interpreted yet, outermost first."""


class ImageRole(NamedTuple):
    """An image's split ID, its class label, and its subdirectory within its class, or "" if it has none."""

    split: int
    label: str
    subdirectory: str


def assign_image_roles(root: Path, names: Sequence[str], group: str | bool | None) -> list[ImageRole]:
    """Infer the role of each image from its path. The split directories may be above or below the class directories.

    Args:
        root: The image directory, for error messages.
        names: The paths of the images, relative to `root`.
        group: The value of `group=`.

    Raises:
        UserError: If the layout is ambiguous, or if an image is in no class directory.
    """
    paths = _strip_wrapper_directories({name: name.split("/")[:-1] for name in names})
    split_ids = dict.fromkeys(names, TRAIN)
    has_outer_splits = _has_outer_split_directories(root, paths)
    if has_outer_splits:
        for directory, inner_paths in _group_by_top_directory(paths).items():
            split_ids |= dict.fromkeys(inner_paths, get_split_of_directory(directory) or TRAIN)
            paths |= _strip_wrapper_directories(inner_paths, wrapper_name=directory)

    unlabeled_names = [name for name, directories in paths.items() if not directories]
    if unlabeled_names:
        raise UserError(
            f"{root}: {format_count(len(unlabeled_names), 'image')} in no class "
            f"({format_name_list(unlabeled_names, 3)}); {DIRECTORY_LAYOUT_HINT}; or name a table of file names and "
            "labels with `labels=`"
        )
    labels = {name: directories[0] for name, directories in paths.items()}
    for inner_paths in _group_by_top_directory(paths).values():
        paths |= inner_paths if group else _strip_wrapper_directories(inner_paths, min_depth=0)

    subdirectories = {directories[0] for directories in paths.values() if directories}
    inner_splits = sorted(directory for directory in subdirectories if get_split_of_directory(directory) is not None)
    if inner_splits:
        if has_outer_splits or len(inner_splits) < len(subdirectories) or not all(paths.values()):
            example = next(name for name in names if _get_top_directory(paths[name]) == inner_splits[0])
            raise UserError(
                f"{root}: `{example.rpartition('/')[0]}` is a split inside a class; {DIRECTORY_LAYOUT_HINT}"
            )
        split_ids = {name: get_split_of_directory(directories[0]) or TRAIN for name, directories in paths.items()}
        paths = {name: directories[1:] for name, directories in paths.items()}

    roles = [ImageRole(split_ids[name], labels[name], _get_top_directory(paths[name])) for name in names]
    _check_subdirectories(root, roles, group)
    return roles


@lru_cache(maxsize=1024)
def get_split_of_directory(directory: str) -> int | None:
    """Return the split ID that a `directory` name such as `Train`, `TestData` or `seg_test` contains, or None."""
    return next((SPLITS_BY_NAME[word] for word in split_words(directory) if word in SPLITS_BY_NAME), None)


def check_no_companion_files(root: Path, names: Sequence[str], thumbnails: np.ndarray) -> None:
    """Check that the images include no masks or augmented copies, such as `1_mask.png` beside `1.png`.

    Companions that are mostly near duplicates of their originals pass, since duplicates stay in one split anyway.

    Args:
        root: The image directory, for error messages.
        names: The paths of the images, relative to `root`.
        thumbnails: The thumbnail of each image.

    Raises:
        UserError: If many images are named after others with one suffix.
    """
    indices_by_stem = {name.rpartition(".")[0]: index for index, name in enumerate(names)}
    pairs_by_suffix = defaultdict(list)
    for stem, index in indices_by_stem.items():
        match = re.fullmatch(_COMPANION_STEM_PATTERN, stem)
        if match and match[1] in indices_by_stem:
            pairs_by_suffix[match[2]].append((indices_by_stem[match[1]], index))
    for suffix, pairs in pairs_by_suffix.items():
        if len(pairs) < max(4, len(names) // 10):
            continue
        originals, companions = np.array(pairs).T
        if 2 * len(find_near_duplicates(thumbnails[companions], thumbnails[originals])) < len(pairs):
            raise UserError(
                f"{root}: {format_count(len(pairs), 'image')}, such as `{names[companions[0]]}`, are named after "
                f'others, as masks and augmented copies are; leave them out with `drop=["*{suffix}.*"]`, or '
                "write `group=false` if they are separate samples"
            )


def _has_outer_split_directories(root: Path, paths: _DirectoryPaths) -> bool:
    """Return whether the top directories of `paths` are splits, and reject a mixture of splits and other directories.

    Beside other directories, a `train` or `valid` that has images and no subdirectories is a class.
    """
    top_directories = {directories[0] for directories in paths.values() if directories}
    other_directories = sorted(directory for directory in top_directories if get_split_of_directory(directory) is None)
    if not other_directories:
        return True
    if any(len(directories) > 1 and directories[0] not in other_directories for directories in paths.values()):
        raise UserError(
            f"{root}: {format_name_list(other_directories)} lies beside the directories of a split; leave it out with "
            f'`drop=["{other_directories[0]}"]`, or {DIRECTORY_LAYOUT_HINT}'
        )
    return False


def _strip_wrapper_directories(
    paths: _DirectoryPaths, min_depth: int = 1, wrapper_name: str | None = None
) -> _DirectoryPaths:
    """Remove the leading directories that all `paths` share, as unpacking an archive often leaves.

    Args:
        paths: The directories of each image.
        min_depth: The number of levels that must remain. If it is 0, a split directory is never removed.
        wrapper_name: If it is given, only directories with this name are removed.
    """
    while all(len(directories) > min_depth for directories in paths.values()):
        top_directories = {directories[0] for directories in paths.values()}
        if len(top_directories) > 1:
            break
        (top_directory,) = top_directories
        if wrapper_name is not None and top_directory != wrapper_name:
            break
        if min_depth == 0 and get_split_of_directory(top_directory) is not None:
            break
        paths = {name: directories[1:] for name, directories in paths.items()}
    return paths


def _get_top_directory(directories: list[str]) -> str:
    return directories[0] if directories else ""


def _group_by_top_directory(paths: _DirectoryPaths) -> dict[str, _DirectoryPaths]:
    """Group `paths` by their top directory, and remove that directory from each."""
    groups: dict[str, _DirectoryPaths] = defaultdict(dict)
    for name, directories in paths.items():
        groups[_get_top_directory(directories)][name] = directories[1:]
    return groups


def _check_subdirectories(root: Path, roles: Sequence[ImageRole], group: str | bool | None) -> None:
    """Check that the classes in `roles` have subdirectories if `group` needs them, and none if `group` is not given."""
    subdirectories = sorted({(role.label, role.subdirectory) for role in roles if role.subdirectory})
    if group and not subdirectories:
        raise UserError(f"{root}: `group=subfolders` needs a subdirectory for each group inside its class's directory")
    if group is None and subdirectories:
        classes = sorted({role.label for role in roles})
        label, first_subdirectory = subdirectories[0]
        _, last_subdirectory = subdirectories[-1]
        raise UserError(
            f"{root}: its classes seem to be {format_name_list(classes, 6)}, and they have subdirectories, such as "
            f"`{label}/{first_subdirectory}`. Write `group=subfolders` to keep each, such as one patient's images, in "
            f'one split; `drop=["{last_subdirectory}"]` to leave one out; or `group=false` if they mean nothing. If '
            f"those are not the classes, {DIRECTORY_LAYOUT_HINT}"
        )
