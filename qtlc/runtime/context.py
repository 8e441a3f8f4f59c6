"""The seed, back end, device and cache with which a study step runs."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, cast

import numpy as np

if TYPE_CHECKING:
    from qtlc.engine import ArrayCircuit


class ArrayCache:
    """A least-recently-used cache of arrays, or mappings of arrays, that holds at most `max_bytes`.

    Callers share the cached values and must not modify them.
    """

    def __init__(self, max_bytes: int = 1 << 29) -> None:
        self._free_bytes = max_bytes
        self._entries: OrderedDict[Hashable, object] = OrderedDict()

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value cached under `key`, or call `compute` and cache its result."""
        if key in self._entries:
            self._entries.move_to_end(key)
            return cast("T", self._entries[key])
        value = compute()
        self._entries[key] = value
        self._free_bytes -= _count_bytes(value)
        while self._free_bytes < 0:
            _, evicted_value = self._entries.popitem(last=False)
            self._free_bytes += _count_bytes(evicted_value)
        return value


def _count_bytes(value: object) -> int:
    if isinstance(value, Mapping):
        return sum(map(_count_bytes, value.values()))
    return getattr(value, "nbytes", 0)


@dataclass
class LazyGpu:
    """A GPU that is initialised on first use, because initialisation takes seconds.

    Attributes:
        initialize: Initialises the GPU and returns its torch device name.
        device: That name, or None before initialisation.
    """

    initialize: Callable[[], str]
    device: str | None = None

    def get_device(self) -> str:
        """Return the torch device name, after initialising the GPU if necessary."""
        if self.device is None:
            self.device = self.initialize()
        return self.device


@dataclass(frozen=True)
class RuntimeContext:
    """Everything that a study step needs besides its checkpoint and its data.

    Attributes:
        seed: The run's seed, from which `create_rng` derives every random generator.
        backend: The name of the back end that simulates circuits.
        device: The torch device name.
        cache: Preprocessed samples, fitted features and Gram matrices, shared between steps.
        gpu: Under `--gpu`, the GPU that work may move to. It is None once the work has moved.
        engine_circuits: The compiled circuits of earlier forward passes, in a step that repeats them. With None, each
            pass compiles its own.
    """

    seed: int = 0
    backend: str = "native"
    device: str = "cpu"
    cache: ArrayCache = field(default_factory=ArrayCache)
    gpu: LazyGpu | None = None
    engine_circuits: dict[Hashable, ArrayCircuit | None] | None = None

    def move_to_gpu(self) -> RuntimeContext:
        """Return this context on its GPU, or unchanged if it has none. `device_selection` decides when to move."""
        if self.gpu is None:
            return self
        return replace(self, device=self.gpu.get_device(), gpu=None)

    def create_rng(self, *labels: str | int) -> np.random.Generator:
        """Return a generator that depends only on the seed and `labels`, and not on earlier draws.

        Args:
            *labels: A label from `rng_labels`, followed by any values that distinguish its uses.
        """
        digest = hashlib.sha256(repr((self.seed, *labels)).encode()).digest()
        return np.random.default_rng(int.from_bytes(digest[:16]))


class DivergenceError(ArithmeticError):
    """A loss, weight or output is not finite. This is an outcome of one run, and not an error in the spec."""
