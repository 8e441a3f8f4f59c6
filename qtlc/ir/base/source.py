"""The base class of data sources."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from qtlc.ir.base.component import Component, Shape
from qtlc.ir.targets import TargetKind, get_target_kind


class SourceFacts(NamedTuple):
    """What is known about a data source without reading it.

    Attributes:
        kind: The kind of sample, or None if it is unknown.
        shape: The shape of one sample, with None for each unknown dimension, or None if the rank is unknown.
        classes: The names of the classes or regression targets, or None if they are unknown.
        are_quantities: Whether the source has regression targets instead of class labels. It must be correct, because
            a study's reports and controls are chosen from it before any data are read.
        forecast_target_count: In a forecast, the number of regression targets. Their past values must be the first
            columns of each sequence. It is 0 for any other task.
    """

    kind: Literal["image", "table", "state", "text", "sequence"] | None = None
    shape: Shape = None
    classes: tuple[str, ...] | None = None
    are_quantities: bool = False
    forecast_target_count: int = 0


class Source(Component):
    """A provider of labelled samples, which a spec names in a `data` statement.

    A subclass defines `read`. qtlc adds the sampling arguments, such as `classes=`, `train=` and `test=`, between the
    subclass's positional fields and its keyword-only fields.

    Attributes:
        is_builtin: Whether this is a public data set that is the same on every machine and has no validation split.
        size_fields: The arguments of a generator that set its size without changing its learning task.
    """

    is_builtin: ClassVar[bool] = False
    size_fields: ClassVar[tuple[str, ...]] = ()

    @property
    def target_kind(self) -> TargetKind:
        """Whether the source poses a classification or a regression task, according to `facts`."""
        return get_target_kind(self.facts().are_quantities)

    def facts(self) -> SourceFacts:
        """Describe the source without reading it, so that a spec can be checked quickly.

        Returns:
            What is known. By default the source has class labels, and nothing else is known.
        """
        return SourceFacts()

    def get_parameters(self) -> Mapping[str, Sequence[float]]:
        """Describe where the samples of a generator lie, for `report phase_diagram`.

        Returns:
            For each parameter's name, its value for each sample. By default there are none.
        """
        return {}

    def locate(self, search_paths: Any) -> Hashable:
        """Find the source's content. Define this method if the content can change between runs.

        Args:
            search_paths: Its method `find(path)` resolves a path from the spec to a `pathlib.Path`. It searches the
                spec's directory and then the data directory.

        Returns:
            The argument for `read`. It must change whenever the content does, as a path together with its file's size
            and modification time does. The default is None.
        """
        return None

    @abstractmethod
    def read(self, location: Any) -> Any:
        """Load all samples.

        Args:
            location: The result of `locate`.

        Returns:
            The samples and their labels, as `reading_of` returns them.
        """
