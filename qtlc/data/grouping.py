"""The `group=` and `group_pattern=` arguments, which tables, arrays and image directories share."""

import re
from typing import Annotated

import numpy as np

from qtlc.data.tabular.columns import RowLocator
from qtlc.diagnostics import UserError
from qtlc.ir.base.arguments import make_predicate_type


def _is_group_pattern(value: object) -> bool:
    try:
        return isinstance(value, str) and re.compile(value).groups == 1
    except re.error:
        return False


GroupPattern = Annotated[
    str, make_predicate_type('a regular expression with one capturing group, such as "(.*)_[0-9]+"', _is_group_pattern)
]


def extract_groups(names: np.ndarray, pattern: str | None, locate_row: RowLocator) -> np.ndarray:
    """Return the result of `extract_group_names`, after checking that some group has several samples."""
    groups = extract_group_names(names, pattern, locate_row)
    if len(set(groups.tolist())) == len(names):
        raise UserError(
            f"{locate_row(0)}: every group, such as `{groups[0]}`, has one sample, so grouping would keep no "
            'samples together. If a part of the name is the group, capture it, as `group_pattern="(.*)_[0-9]+"` '
            "captures `S07` from `S07_3`. If there are no groups, write `group=false`"
        )
    return groups


def extract_group_names(names: np.ndarray, pattern: str | None, locate_row: RowLocator) -> np.ndarray:
    """Return each sample's group: its entry in `names`, or the part of that entry that `pattern` captures.

    Raises:
        UserError: If a name does not match `pattern`. `locate_row` gives the row.
    """
    if pattern is None:
        return names
    groups, first_rows, codes = np.unique(names, return_index=True, return_inverse=True)
    matches = [re.search(pattern, name) for name in groups.tolist()]
    unmatched_rows = [row for row, match in zip(first_rows, matches, strict=True) if not (match and match[1])]
    if unmatched_rows:
        row = min(unmatched_rows)
        raise UserError(f'{locate_row(row)}: `{names[row]}` does not match `group_pattern="{pattern}"`')
    return np.array([match[1] for match in matches if match])[codes]
