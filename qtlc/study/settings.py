"""The options of a run that affect its results."""

from dataclasses import dataclass

from qtlc.data import SearchPaths


@dataclass(frozen=True)
class RunSettings:
    """The inputs other than the spec that determine a study's results.

    Attributes:
        search_paths: The directories in which data and weight files are looked up.
        backend: The name of the simulation back end.
        gpu: Whether steps may use a GPU.
    """

    search_paths: SearchPaths
    backend: str = "native"
    gpu: bool = False
