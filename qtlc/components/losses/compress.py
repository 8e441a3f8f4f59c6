"""The `compress` loss."""

import numpy as np

from qtlc.ir.base.arguments import Flag, Qubits
from qtlc.ir.base.component import Tensor
from qtlc.ir.base.head import MIN_PROBABILITY
from qtlc.ir.base.loss import CircuitLoss
from qtlc.ir.observables import Observable, PauliWord


class Compress(CircuitLoss):
    """The negative mean log2 probability of measuring 0 on each of these `qubits` of the latest circuit. It needs no
    labels. With `labelled=true`, the qubits should instead hold the bits of the class index."""

    word = "compress"
    fused_name = "compress"

    qubits: Qubits
    labelled: Flag = False

    def validate_arguments(self) -> None:
        if not self.qubits:
            self.raise_error("`compress` is given no qubits", "put the `loss` after the pooling")

    def observables(self) -> tuple[Observable, ...]:
        return tuple(PauliWord((qubit,), "Z") for qubit in self.qubits)

    def targets(self, num_classes: int) -> np.ndarray:
        """Return the target ⟨Z⟩ of each class and qubit: 1 where it should be measured as 0, and -1 otherwise."""
        if not self.labelled:
            return np.ones((num_classes, len(self.qubits)))
        bit_count = (num_classes - 1).bit_length()
        if bit_count > len(self.qubits):
            message = f"`labelled=true` needs {bit_count} qubits to tell {num_classes} classes apart"
            self.raise_error(message, "compress more qubits, or use `loss cross_entropy`")
        bit_indices = np.arange(len(self.qubits)) % bit_count  # further qubits repeat the bits
        bits = (np.arange(num_classes)[:, None] >> bit_indices) & 1
        return 1 - 2 * bits

    def build_regression_targets(self, values: np.ndarray) -> np.ndarray:
        return super().build_regression_targets(values) if self.labelled else self.targets(len(values))

    def per_item(self, outputs: Tensor, targets: Tensor) -> Tensor:
        probabilities = (1 + targets * outputs) / 2
        return -probabilities.clamp_min(MIN_PROBABILITY).log2().mean(1)
