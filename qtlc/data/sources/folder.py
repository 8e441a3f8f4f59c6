"""The `folder` source: image files, with a subdirectory for each class or a table of labels."""

import os
from dataclasses import KW_ONLY
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np

from qtlc.data.dataset import RawDataset
from qtlc.data.grouping import GroupPattern, extract_groups
from qtlc.data.hashing import pack_digests
from qtlc.data.images.decoding import IMAGE_SUFFIXES
from qtlc.data.images.directory_layout import (
    DIRECTORY_LAYOUT_HINT,
    ImageRole,
    assign_image_roles,
    check_no_companion_files,
)
from qtlc.data.images.file_store import THUMBNAIL_DTYPE, ImageFileStore
from qtlc.data.images.label_table import read_image_labels
from qtlc.data.images.listing import DirectoryListing, list_directory, list_image_names
from qtlc.data.images.metadata_cache import load_image_metadata
from qtlc.data.input_conversion import TABLE_SUFFIXES
from qtlc.data.names import format_name_list
from qtlc.data.paths import FileSignature, SearchPaths, get_file_signature
from qtlc.data.targets import create_targets
from qtlc.diagnostics import UserError, format_count
from qtlc.ir.base.arguments import Flag, Names, Text, make_predicate_type
from qtlc.ir.base.source import Source, SourceFacts

_GROUP_ARGUMENT_TYPE = make_predicate_type(
    "`subfolders` or `false`", lambda value: value is False or value == "subfolders"
)._replace(words=(("subfolders", "For `folder(group=)`: each subdirectory of a class is a group."),))


class _LocatedDirectory(NamedTuple):
    """An image directory and its label file, with the signatures that change whenever their contents do."""

    root: Path
    listing: DirectoryListing
    label_path: Path | None = None
    label_signature: FileSignature | None = None


class Folder(Source):
    """Image files in a directory for each class, which may be inside `train/` and `val/` or `test/`. `group=subfolders`
    keeps each subdirectory of a class in one split. `drop` excludes files and directories by name or pattern.
    `group_pattern` captures the part of each file's name that is its group. `labels` names a table of file names and
    labels, which replaces the class directories. `near_copies=false` treats only identical images as duplicates.
    `independent=true` is as for `csv`."""

    word = "folder"

    path: Text
    _: KW_ONLY
    group: Annotated[str | Literal[False], _GROUP_ARGUMENT_TYPE] | None = None
    drop: Names = ()
    near_copies: Flag = True
    group_pattern: GroupPattern | None = None
    independent: Flag = False
    labels: Text | None = None

    def facts(self) -> SourceFacts:
        return SourceFacts("image", (None, None, None))

    def locate(self, search_paths: SearchPaths) -> _LocatedDirectory:
        root = search_paths.find(self.path)
        if self.labels is None:
            return _LocatedDirectory(root, list_directory(root))
        label_path = root / self.labels if (root / self.labels).is_file() else search_paths.find(self.labels)
        return _LocatedDirectory(root, list_directory(root), label_path, get_file_signature(label_path))

    def read(self, location: _LocatedDirectory) -> RawDataset:
        return _read_image_directory(self, location)


def _read_image_directory(source: Folder, location: _LocatedDirectory) -> RawDataset:
    root, listing, label_path, _ = location
    all_names = [name for name, _ in listing]
    dropped_names = {name for pattern in source.drop for name in _match_drop_pattern(root, pattern, all_names)}
    names = [name for name in list_image_names(listing) if name not in dropped_names]
    if not names:
        raise UserError(f"{root} holds no images ({', '.join(IMAGE_SUFFIXES)}); {DIRECTORY_LAYOUT_HINT}")
    skipped_names = sorted(name for name in set(all_names) - set(names) - dropped_names if root / name != label_path)
    # A `group_pattern` alone applies to the file names, so subdirectories then have no meaning.
    group = False if source.group is None and source.group_pattern else source.group
    if label_path is None:
        roles = assign_image_roles(root, names, group)
        _check_no_undeclared_label_table(root, roles, skipped_names)
    else:
        roles = read_image_labels(label_path, root, names, sorted(dropped_names), group)
    roles_by_name = dict(sorted(zip(names, roles, strict=True), key=lambda entry: entry[1].split))
    names = list(roles_by_name)
    split_ids, labels, subdirectories = map(np.array, zip(*roles_by_name.values(), strict=True))

    metadata = load_image_metadata(root, names, dict(listing))
    thumbnails = np.frombuffer(b"".join(entry.thumbnail for entry in metadata), THUMBNAIL_DTYPE).reshape(len(names), -1)
    if group is None:
        check_no_companion_files(root, names, thumbnails)
    files = [f"{root}{os.sep}{name}" for name in names]
    groups = np.where(subdirectories == "", names, subdirectories) if group else None
    if source.group_pattern:
        pattern_inputs = np.array([Path(name).name for name in names]) if groups is None else groups
        groups = extract_groups(pattern_inputs, source.group_pattern, lambda row: files[row])

    summary_phrases = []
    if dropped_names:
        summary_phrases.append(f"left out: {format_count(len(dropped_names), 'file')} by `drop=`")
    notes = []
    if skipped_names:
        notes.append(
            f"skipped {format_name_list(skipped_names, 3)}: not in a supported image format, or an empty directory"
        )
    return RawDataset(
        name=root.name,
        store=ImageFileStore.from_files(files, metadata, channel_count=max(entry.shape[0] for entry in metadata)),
        digests=pack_digests(entry.digest for entry in metadata),
        targets=create_targets(labels),
        split_ids=split_ids,
        groups=groups,
        is_independent=source.independent,
        thumbnails=thumbnails if source.near_copies else None,
        sample_names=names,
        group_description="subdirectory" if group else "file name",
        summary_phrases=summary_phrases,
        notes=notes,
    )


def _check_no_undeclared_label_table(root: Path, roles: list[ImageRole], skipped_names: list[str]) -> None:
    """Suggest `labels=` if `roles` have only one class and one of `skipped_names` is a table."""
    table_names = [name for name in skipped_names if name.lower().endswith(TABLE_SUFFIXES)]
    if table_names and len({role.label for role in roles}) < 2:
        raise UserError(
            f'{root} has no directory for each class; if a table holds the labels, write `labels="{table_names[0]}"`'
        )


def _match_drop_pattern(root: Path, pattern: str, names: list[str]) -> list[str]:
    """Return the paths in `names` whose file name, directory or subpath matches `pattern`, in any letter case."""
    normalized_pattern = pattern.replace("\\", "/").strip("/").lower()
    matches = [name for name in names if fnmatchcase(f"/{name.lower()}/", f"*/{normalized_pattern}/*")]
    if not matches:
        raise UserError(
            f'{root} has no file or directory like `{pattern}` to drop; write a name, or a pattern such as "*_mask*"'
        )
    return matches
