"""Applies readout error, in which each measured bit is flipped independently."""

from collections.abc import Mapping
from math import prod

import torch

from qtlc.engine.tracing import is_tracing
from qtlc.ir.circuit import Circuit
from qtlc.ir.observables import PauliWord


class NoisyReadout:
    """Maps the exact outputs of `circuit` to their expected values when each bit flips with `probability`.

    `probability` is one value for all qubits, or a value for each measured qubit.
    """

    def __init__(self, circuit: Circuit, probability: float | Mapping[int, float]) -> None:
        by_qubit = probability if isinstance(probability, Mapping) else [probability] * circuit.num_qubits
        self._copy_count = circuit.num_copies
        self._distributions: list[tuple[slice, list[float]]] = []
        factors: list[float] = []
        for observable in circuit.observables:
            errors = [by_qubit[qubit] for qubit in observable.qubits]
            if isinstance(observable, PauliWord):
                factors.append(prod(1 - 2 * error for error in errors))
            else:
                self._distributions.append((slice(len(factors), len(factors) + observable.size), errors))
                factors += [1.0] * observable.size
        self._factors = factors
        self._cached_factors: dict[torch.device, torch.Tensor] = {}

    def __call__(self, outputs: torch.Tensor) -> torch.Tensor:
        """Return `outputs`, shape (samples, outputs), with the readout error applied."""
        exact = outputs.unflatten(1, (self._copy_count, len(self._factors)))
        noisy = exact * self._get_factors(outputs)
        for columns, errors in self._distributions:
            noisy[..., columns] = self._flip_outcome_bits(exact[..., columns], errors)
        return noisy.flatten(1)

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached device tensors from a copy or a pickle."""
        return vars(self) | {"_cached_factors": {}}

    def _get_factors(self, outputs: torch.Tensor) -> torch.Tensor:
        """Return the factors on the device of `outputs`. They are cached, because a copy synchronizes with the host."""
        if is_tracing():
            return outputs.new_tensor(self._factors)
        if outputs.device not in self._cached_factors:
            with torch.inference_mode(False):
                self._cached_factors[outputs.device] = outputs.new_tensor(self._factors)
        return self._cached_factors[outputs.device]

    def _flip_outcome_bits(self, probabilities: torch.Tensor, errors: list[float]) -> torch.Tensor:
        """Flip each bit of the distribution along the last axis of `probabilities` with its entry of `errors`."""
        outcome_count = probabilities.shape[-1]
        for bit, error in enumerate(errors):
            pairs = probabilities.unflatten(-1, (1 << bit, 2, outcome_count >> (bit + 1)))
            probabilities = torch.lerp(pairs, pairs.flip(-2), error).flatten(-3)
        return probabilities
