"""The `direct` head."""

import numpy as np

from qtlc.components.heads.linear import Linear, from_logits
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor
from qtlc.ir.base.head import MIN_PROBABILITY, DescendedHead, Head
from qtlc.ir.base.stage import Stage
from qtlc.ir.circuit import Circuit
from qtlc.ir.observables import Probabilities


class Direct(DescendedHead):
    """Uses the circuit's first measured probabilities, one for each class and renormalized, as the class probabilities.
    It has no weights."""

    word = "direct"
    fused_input = "probabilities"

    def check_input(self, last_stage: Stage | Circuit | None, shape: Shape, num_classes: int | None) -> None:
        if not isinstance(last_stage, Circuit) or not all(
            isinstance(observable, Probabilities) for observable in last_stage.observables
        ):
            hint = "end the circuit with `measure probs(qubits)`, or use `head linear`"
            self.raise_error("`head direct` needs measured probabilities", hint)
        if num_classes is not None and last_stage.num_outputs < num_classes:
            message = f"`head direct` has {last_stage.num_outputs} probabilities for {num_classes} classes"
            self.raise_error(message, "measure `probs` of more qubits, or use `head linear`")

    def last_layer(self, num_classes: int) -> None:
        return None

    def compute_logits(self, outputs: Tensor, num_classes: int) -> Tensor:
        return outputs[:, :num_classes].clamp_min(MIN_PROBABILITY).log()

    def decision(self, num_classes: int) -> NumpyCall:
        return NumpyCall(classify_probabilities, num_classes=num_classes)

    def to_classical(self) -> Head:
        return Linear(layer=self.layer, span=self.span)


def classify_probabilities(outputs: np.ndarray, arrays: Arrays, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores and probabilities of the classes, from the first `num_classes` columns of `outputs`."""
    logits = np.log(outputs[:, :num_classes].astype(np.float64).clip(MIN_PROBABILITY))
    return from_logits(logits, arrays, num_classes)
