"""The fidelity kernel, by which a head compares samples through the states that the model's last circuit prepares.

A head that has this kernel is fitted on the Gram matrix of fidelities. It stores the circuit's inputs for its support
samples, because states are large and no device can output them. The runtime computes the fidelities themselves.
"""

import numpy as np

from qtlc.ir.base.component import Arrays
from qtlc.ir.base.head import FittedHead
from qtlc.ir.signal_subspace import find_signal_subspace
from qtlc.ir.targets import Targets

SUPPORT = "support"
"""The name under which the head's `fit` returns the indices of the training samples that `weight` has columns for."""

# The names of arrays in checkpoints.
_SAMPLES = "vectors"
_MEDIAN_NEAREST_FIDELITY = "nearest"

_STRIP_SIZE = 128  # rows of a Gram matrix, whose diagonal is masked in one block


class FidelityKernel:
    """Fits a head on fidelities, and reads the arrays that such a head stores."""

    def fit_head(
        self, head: FittedHead, points: np.ndarray, gram: np.ndarray, targets: Targets, calibrate: bool, is_exact: bool
    ) -> Arrays:
        """Fit `head` on a Gram matrix.

        Args:
            head: The head that has this kernel.
            points: The circuit's inputs for the training samples, of shape (samples, inputs).
            gram: The fidelities between those samples, of shape (samples, samples).
            targets: Their labels or regression targets.
            calibrate: Whether to calibrate the probabilities too.
            is_exact: False if `gram` was estimated from shots or under noise.

        Returns:
            The arrays that the checkpoint stores for the head.
        """
        if is_exact:
            arrays = dict(targets.fit_head(head, gram, calibrate))
        else:
            arrays = dict(_fit_on_estimated_gram(head, gram, targets, calibrate))
        arrays[_SAMPLES] = points[arrays.pop(SUPPORT)]
        arrays[_MEDIAN_NEAREST_FIDELITY] = _compute_median_nearest_fidelity(gram)
        return arrays

    def get_samples(self, arrays: Arrays) -> np.ndarray:
        """Return the circuit's inputs for the support samples, of shape (samples, inputs), from a head's `arrays`."""
        return arrays[_SAMPLES]

    def get_median_nearest_fidelity(self, arrays: Arrays) -> float:
        """Return the median, over the training samples, of the highest fidelity with another sample.

        A value near 0 means that the Gram matrix was close to the identity.
        """
        return float(arrays[_MEDIAN_NEAREST_FIDELITY])


FIDELITY_KERNEL = FidelityKernel()


def _compute_median_nearest_fidelity(gram: np.ndarray) -> np.ndarray:
    nearest_fidelities = []
    for start in range(0, len(gram), _STRIP_SIZE):
        left, block, right = np.hsplit(gram[start : start + _STRIP_SIZE], [start, start + _STRIP_SIZE])
        parts = left, np.where(np.eye(len(block)), 0, block), right
        nearest_fidelities.append(np.max([part.max(axis=1, initial=0) for part in parts], axis=0))
    return np.array(np.median(np.concatenate(nearest_fidelities)))


def _fit_on_estimated_gram(head: FittedHead, gram: np.ndarray, targets: Targets, calibrate: bool) -> Arrays:
    """Fit `head` on the components of a sampled or noisy `gram` matrix that exceed its noise level.

    The other eigenvectors are removed from the coefficients too, where they would multiply the noise of the test
    samples' fidelities by 1 / penalty.
    """
    subspace = find_signal_subspace(gram)
    if subspace is None:
        return targets.fit_head(head, gram, calibrate)
    eigenvalues, basis = subspace
    denoised_gram = (basis * eigenvalues) @ basis.T
    return head.project_coefficients(targets.fit_head(head, denoised_gram, calibrate), basis)
