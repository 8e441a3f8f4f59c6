"""Normalisation, ordering and formatting of the names of classes, columns, categories and splits.

Exported modules copy this code.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

# Split IDs. Leakage is resolved in favour of the higher ID, so their order matters.
TRAIN = 0
VALIDATION = 1
TEST = 2

SPLIT_TITLES = {TRAIN: "training", VALIDATION: "validation", TEST: "test"}
SPLITS_BY_NAME = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


@dataclass(frozen=True, eq=False)
class NumberedNames(Sequence[str]):
    """A lazy sequence of names such as "line 7", each of which is `prefix` followed by an element of `numbers`."""

    prefix: str
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[str]:
        return (f"{self.prefix}{number}" for number in self.numbers.tolist())

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> NumberedNames: ...
    def __getitem__(self, index: int | slice) -> str | NumberedNames:
        if isinstance(index, slice):
            return NumberedNames(self.prefix, self.numbers[index])
        return f"{self.prefix}{self.numbers[index]}"


def format_sample_name(sample_names: Sequence[str] | None, index: int) -> str:
    """Return the name of sample `index` for messages: its entry in `sample_names`, or else "sample <index>"."""
    return f"sample {index}" if sample_names is None else sample_names[index]


def format_class_name(label: object) -> str:
    """Convert `label` to its class name, so that 8, 8.0 and " 8" agree, as do the Unicode forms of a letter."""
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def normalize_label(label: str) -> str:
    """Return a comparison key for `label` that ignores letter case, character width and trailing full stops."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")


def normalize_column_name(name: str) -> str:
    """Return a comparison key for the column `name` that ignores letter case, spacing and Unicode form.

    An underscore counts as a space.
    """
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


def split_words(name: str) -> list[str]:
    """Split a `name` such as `PatientID`, `seg_train` or `test-set 2` into lower-case words, omitting digits."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a case-insensitive sort key for `name` that compares digit runs as numbers, so "2" precedes "10"."""
    tokens = re.split(r"(\d{1,18})", unicodedata.normalize("NFC", name).casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], name


def format_name_list(names: Sequence[str], max_count: int = 12) -> str:
    """Format the first `max_count` of `names` in backticks for a message, followed by the number omitted."""
    text = ", ".join(f"`{name}`" for name in names[:max_count]) or "none"
    return text if len(names) <= max_count else f"{text} and {len(names) - max_count:,} more"
