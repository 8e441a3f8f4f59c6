"""A sample store of texts."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from qtlc.data.hashing import compute_digest, pack_digests
from qtlc.data.text_conversion import DEFAULT_TEXT_COLUMN, prepare_texts
from qtlc.ir.data import InputSchema


@dataclass(frozen=True, eq=False)
class TextStore:
    """A `SampleStore` of `texts`, which are Python strings in an array of shape (N, 1)."""

    texts: np.ndarray
    schema: InputSchema
    value_range = (-np.inf, np.inf)

    @classmethod
    def from_column(cls, texts: np.ndarray, column_name: str, file_width: int | None = None) -> TextStore:
        """Create a store of `texts` from the column `column_name`, and `file_width` as in `InputSchema`."""
        return cls(texts, InputSchema("text", (1,), (column_name,), file_width=file_width))

    @classmethod
    def from_samples(cls, samples: object) -> TextStore:
        """Create a store from an estimator's `X`. A series or a data frame of one column gives the column its name."""
        names = list(getattr(samples, "columns", [getattr(samples, "name", None)]))
        column_name = names[0] if len(names) == 1 and isinstance(names[0], str) else DEFAULT_TEXT_COLUMN
        return cls.from_column(prepare_texts(samples, column_name), column_name)

    def get_shape(self, index: int) -> tuple[int, ...]:
        """Return the shape of a text sample, which is the same for every `index`."""
        return (1,)

    def read_samples(self, indices: np.ndarray) -> np.ndarray:
        """Return the texts at `indices`."""
        return self.texts[indices]

    def extract_subset(self, indices: np.ndarray) -> TextStore:
        """Return a store of the texts at `indices`."""
        return replace(self, texts=self.texts[indices])

    def compute_digests(self) -> np.ndarray:
        """Return the digest of each exact text."""
        return hash_texts(self.texts[:, 0])

    def compute_duplicate_digests(self) -> np.ndarray:
        """Return digests that are equal for texts that differ only in letter case, spacing or punctuation."""
        return hash_texts(map(_normalize_text, self.texts[:, 0]))


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """Return the digest of each of `texts`."""
    return pack_digests(compute_digest(b"text", text.encode(errors="surrogatepass")) for text in texts)


def _normalize_text(text: str) -> str:
    """Return `text` in lower case without spaces or punctuation, unless it consists of nothing else."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    characters = (character for character in folded if not character.isspace())
    return "".join(character for character in characters if unicodedata.category(character)[0] != "P") or folded
