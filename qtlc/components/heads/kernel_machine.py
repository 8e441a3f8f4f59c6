"""The base class and the kernel functions of the heads that take a `kernel` argument."""

from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType
from typing import Annotated

import numpy as np

from qtlc.ir.base.arguments import one_of
from qtlc.ir.base.component import Arrays, Tensor
from qtlc.ir.base.head import MIN_PROBABILITY, FittedHead, Head
from qtlc.ir.fidelity_kernel import SUPPORT

KernelName = Annotated[str, one_of(("linear", "rbf", "poly", "fidelity"), "A kernel of a head.")]
POLYNOMIAL_DEGREE = 3  # of the `poly` kernel, as in scikit-learn
PAIR_SECONDS = 1.2e-8  # the fixed cost of one kernel value
ELEMENT_SECONDS = 2.5e-10  # the cost of one kernel value for each feature
FLOAT_BYTES = 8
_MAX_KERNEL_ELEMENTS = 1 << 22  # the size of the kernel matrix that inference holds at once


class KernelMachine(FittedHead):
    """A head whose outputs are `weight` times a point's kernel values with the stored `vectors`, plus `bias`.

    With the linear kernel, the point itself replaces its kernel values. With the fidelity kernel, the runtime computes
    the kernel values and passes them as the point.
    """

    kernel: KernelName = "linear"

    @property
    def uses_fidelity_kernel(self) -> bool:
        return self.kernel == "fidelity"

    @property
    def stores_samples(self) -> bool:
        return self.kernel != "linear"

    def check_kernel_scale(self, width: float, gamma: float | None) -> None:
        """Raise `SpecError` if both of the arguments `width` and `gamma` are stated, or the kernel takes neither."""
        if self.kernel not in ("rbf", "poly") and (width != 1 or gamma is not None):
            self.raise_error(f"`{'width' if gamma is None else 'gamma'}=` needs the `rbf` or `poly` kernel")
        if width != 1 and gamma is not None:
            self.raise_error("`width=` and `gamma=` both set the kernel's scale", "leave out one of the two")

    def fit(self, points: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> Arrays:
        return self.fit_weighted(points, labels, class_weights[labels], len(class_weights))

    def estimate_gram_bytes(self, train_count: int) -> int:
        return 2 * FLOAT_BYTES * train_count**2 if self.uses_fidelity_kernel else 0

    def get_fitted_feature_count(self, fitted: Arrays) -> int:
        return fitted.get("vectors", fitted["weight"]).shape[1]

    def can_transfer_to(self, other: Head) -> bool:
        return type(other) is type(self) and isinstance(other, KernelMachine) and other.kernel == self.kernel

    def in_torch(self, points: Tensor, fitted: Mapping[str, Tensor], num_classes: int | None) -> Tensor:
        import torch

        if self.kernel in ("rbf", "poly"):
            points = compute_kernel_matrix(self.kernel, points, fitted["vectors"], fitted["gamma"], torch)
        return points @ fitted["weight"].T + fitted["bias"]

    def project_coefficients(self, fitted: Arrays, basis: np.ndarray) -> Arrays:
        weight = fitted["weight"] @ basis[fitted[SUPPORT]] @ basis.T
        return {**fitted, "weight": weight, SUPPORT: np.arange(len(basis))}

    def to_classical(self) -> FittedHead:
        return replace(self, kernel="rbf") if self.uses_fidelity_kernel else self


def compute_gamma(points: np.ndarray, width: float) -> float:
    """Return scikit-learn's `gamma="scale"` for `points`, for a kernel that is `width` times as wide."""
    variance = points.var()
    default_gamma = 1 / (points.shape[1] * variance) if variance > 0 else 1.0
    return default_gamma / width**2


def compute_kernel_matrix(
    kernel: str, points: Tensor, vectors: Tensor, gamma: Tensor, library: ModuleType = np
) -> Tensor:
    """Return the "rbf" or "poly" `kernel` between the rows of `points` and `vectors`. `library` is NumPy or torch."""
    products = points @ vectors.T
    if kernel == "poly":
        return (gamma * products) ** POLYNOMIAL_DEGREE
    return library.exp(gamma * (2 * products - (points**2).sum(axis=1)[:, None] - (vectors**2).sum(axis=1)))


def classify_indicators(batch: np.ndarray, fitted: Arrays, kernel: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the machine's outputs for `batch` as scores, and their normalized positive parts as probabilities."""
    scores = compute_machine_outputs(batch, fitted, kernel)
    positive_scores = scores.clip(MIN_PROBABILITY)
    return scores, positive_scores / positive_scores.sum(axis=1, keepdims=True)


def compute_machine_outputs(batch: np.ndarray, arrays: Arrays, kernel: str) -> np.ndarray:
    """Return the outputs of the kernel machine with these `arrays` for `batch`, of shape (samples, outputs)."""
    points = batch.reshape(len(batch), -1).astype(np.float64)
    if kernel in ("linear", "fidelity"):
        return points @ arrays["weight"].T + arrays["bias"]
    vectors = arrays["vectors"]
    chunks = np.array_split(points, 1 + len(points) * len(vectors) // _MAX_KERNEL_ELEMENTS)
    outputs = [compute_kernel_matrix(kernel, chunk, vectors, arrays["gamma"]) @ arrays["weight"].T for chunk in chunks]
    return np.concatenate(outputs) + arrays["bias"]
