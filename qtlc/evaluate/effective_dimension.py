"""The global effective dimension of a classifier, as defined by Abbas et al. (arXiv:2011.00027).

It measures how many directions of weight space change the predicted class probabilities by an amount that a data set of
a given size can resolve. It is computed from the Fisher information at random weights.
"""

from typing import Any

import numpy as np

from qtlc.data.lazy_array import SampleArray, select_evenly_spaced
from qtlc.ir.base.head import DescendedHead
from qtlc.model.shape_inference import TypedModel
from qtlc.runtime import rng_labels
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.weights import infer_checkpoint_model
from qtlc.store.checkpoint import Checkpoint

DATA_SIZES = (10**4, 10**5, 10**6)
MAX_WEIGHT_COUNT = 20_000
MAX_CLASS_COUNT = 20
_MAX_SAMPLE_COUNT = 100
_WEIGHT_SAMPLE_COUNT = 20


def describe_effective_dimension(
    checkpoint: Checkpoint, inputs: SampleArray, context: RuntimeContext
) -> dict[str, Any]:
    """Return the effective dimension of the model of `checkpoint` as JSON.

    The weights are uniform in [−1, 1], as in the paper, and the samples are a subset of the preprocessed `inputs`. The
    result has either a `reason` why it was not measured, or the numbers of `weights` and `samples`, and `dimensions`,
    which holds a value for each of `data_sizes`.
    """
    typed_model = infer_checkpoint_model(checkpoint)
    if reason := _explain_unsupported_model(typed_model):
        return {"reason": reason}
    samples = inputs[select_evenly_spaced(len(inputs), _MAX_SAMPLE_COUNT)]
    weight_count = typed_model.num_weights or 0
    rng = context.create_rng(rng_labels.EFFECTIVE_DIMENSION)
    spectra = compute_fisher_spectra(checkpoint, samples, rng.uniform(-1, 1, (_WEIGHT_SAMPLE_COUNT, weight_count)))
    if spectra is None:
        return {"reason": "its gradients are not finite at random weights"}
    return {
        "weights": weight_count,
        "samples": len(samples),
        "data_sizes": list(DATA_SIZES),
        "dimensions": [compute_effective_dimension(spectra, weight_count, data_size) for data_size in DATA_SIZES],
    }


def compute_fisher_spectra(
    checkpoint: Checkpoint, samples: np.ndarray, weight_vectors: np.ndarray
) -> np.ndarray | None:
    """Compute the eigenvalues of the Fisher information of the class probabilities, on the ideal simulator.

    Args:
        checkpoint: A classifier whose head is trained by gradient descent.
        samples: Preprocessed samples, over which the Fisher information is averaged.
        weight_vectors: The weights at which to compute it, of shape (vectors, weights), in the order of the stages.

    Returns:
        The largest min(weights, samples × classes) eigenvalues for each vector, since the others are 0. None if a
        gradient is not finite.
    """
    import torch

    from qtlc.runtime.torch_modules import StageSequence

    typed_model = infer_checkpoint_model(checkpoint)
    head = checkpoint.model.head
    assert isinstance(head, DescendedHead) and typed_model.num_classes is not None
    module = StageSequence(typed_model.scoring_stages, checkpoint.arrays, RuntimeContext())
    parameters = list(module.parameters())
    spectra = []
    for weights in weight_vectors:
        torch.nn.utils.vector_to_parameters(torch.from_numpy(weights).float(), parameters)
        # The Fisher information is the sum, over the classes, of the outer products of the gradients of 2√p.
        gradients = []
        for sample in torch.from_numpy(samples).split(1):
            logits = head.compute_logits(module(sample).flatten(1), typed_model.num_classes)[0]
            for root_probability in torch.exp(logits.log_softmax(0) / 2):
                parts = torch.autograd.grad(2 * root_probability, parameters, retain_graph=True, materialize_grads=True)
                gradients.append(torch.cat([part.flatten() for part in parts]))
        jacobian = torch.stack(gradients).double().numpy()
        if not np.isfinite(jacobian).all():
            return None
        spectra.append(np.linalg.svdvals(jacobian) ** 2 / len(samples))
    return np.array(spectra)


def compute_effective_dimension(spectra: np.ndarray, weight_count: int, data_size: int) -> float:
    """Return the effective dimension for `data_size` training samples, with the paper's γ equal to 1.

    `spectra` is the result of `compute_fisher_spectra` for a model of `weight_count` weights.
    """
    mean_trace = spectra.sum(axis=1).mean()
    if mean_trace == 0:
        return 0.0
    resolution = data_size / (2 * np.pi * np.log(data_size))
    half_log_determinants = np.log1p(resolution * weight_count * spectra / mean_trace).sum(axis=1) / 2
    log_mean_volume = np.logaddexp.reduce(half_log_determinants) - np.log(len(spectra))
    return float(2 * log_mean_volume / np.log(resolution))


def _explain_unsupported_model(typed_model: TypedModel) -> str | None:
    head = typed_model.model.head
    if not typed_model.num_classes:
        return "it has no class probabilities"
    if not isinstance(head, DescendedHead):
        return "its head is fitted by a solver, and is not a function of weights alone"
    if typed_model.num_weights is None or typed_model.num_weights > MAX_WEIGHT_COUNT:
        return f"it has more than {MAX_WEIGHT_COUNT:,} weights"
    if typed_model.num_weights == 0:
        return "it has no weights"
    if typed_model.num_classes > MAX_CLASS_COUNT:
        return f"it has more than {MAX_CLASS_COUNT} classes"
    return None
