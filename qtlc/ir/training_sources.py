"""What a checkpoint records about its training data: the built-in sources by name, and whether there were others."""

from qtlc.ir.data import Data
from qtlc.ir.records import record


@record("TrainingSources")
class TrainingSources:
    """The sources that a model was trained on. `|` merges those of two models.

    It holds nothing about any sample. `qtlc.ir.fingerprints` describes the samples, in a separate file.

    Attributes:
        builtin: The built-in data sets. An entry without a `fold` stands for the official training split.
        has_user_data: Whether the model was also trained on other data.
    """

    builtin: tuple[Data, ...] = ()
    has_user_data: bool = False

    def __or__(self, other: TrainingSources) -> TrainingSources:
        builtin = tuple(dict.fromkeys((*self.builtin, *other.builtin)))
        return TrainingSources(builtin, self.has_user_data or other.has_user_data)

    @property
    def needs_fingerprints(self) -> bool:
        """Whether the names alone cannot identify the training samples."""
        return self.has_user_data or any(data.fold for data in self.builtin)


def describe_training_source(data: Data) -> TrainingSources:
    """Return what a checkpoint records about having been trained on `data`."""
    if not data.source.is_builtin:
        return TrainingSources(has_user_data=True)
    return TrainingSources((Data(data.source, data.classes, fold=data.fold),))
