"""The kernels of the built-in losses.

Each writes the `gradient` of the batch's weighted mean loss with respect to `outputs`, of shape (samples, outputs), and
adds the weighted sum of the samples' losses to `totals`.
"""

import math

import numpy as np

from qtlc.ir.base.head import MIN_PROBABILITY
from qtlc.training.compiled.layout import (
    CLASS_LOSS_VECTOR_COUNT,
    CORRECT_COUNT,
    CROSS_ENTROPY,
    LOSS_SUM,
    compile_helper,
)


@compile_helper
def compute_compress_loss(
    outputs: np.ndarray,
    labels: np.ndarray,
    targets: np.ndarray,
    sample_weights: np.ndarray,
    gradient: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Compute the mean of -log2 P(each qubit gives its target sign), for <Z> `outputs` and rows of `targets`."""
    sample_count, width = outputs.shape
    for sample in range(sample_count):
        for column in range(width):
            sign = targets[labels[sample], column]
            weight = sample_weights[sample]
            probability = (1 + sign * outputs[sample, column]) / 2
            is_clipped = probability < MIN_PROBABILITY
            totals[LOSS_SUM] -= (
                weight * math.log(MIN_PROBABILITY if is_clipped else probability) / (math.log(2) * width)
            )
            gradient[sample, column] = (
                0 if is_clipped else -weight * sign / (2 * probability * math.log(2) * width * sample_count)
            )


@compile_helper
def compute_squared_error(
    outputs: np.ndarray,
    labels: np.ndarray,
    targets: np.ndarray,
    sample_weights: np.ndarray,
    gradient: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Compute the mean squared difference between `outputs` and the rows of `targets` that `labels` select."""
    sample_count, width = outputs.shape
    for sample in range(sample_count):
        for column in range(width):
            error = outputs[sample, column] - targets[labels[sample], column]
            totals[LOSS_SUM] += sample_weights[sample] * error * error / width
            gradient[sample, column] = 2 * sample_weights[sample] * error / (width * sample_count)


@compile_helper
def compute_class_loss(
    loss: np.record,
    outputs: np.ndarray,
    labels: np.ndarray,
    sample_weights: np.ndarray,
    scratch: np.ndarray,
    gradient: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Compute cross-entropy or the squared error of the softmax, as `loss` says, and count the correct predictions.

    `outputs` are logits or probabilities. A single output belongs to the second class, and outputs beyond the number of
    classes are ignored.
    """
    kind = loss.kind
    reads_probabilities = loss.reads_probabilities
    class_count = loss.class_count
    sample_count, width = outputs.shape
    first_class = max(class_count - width, 0)
    logits = scratch[:class_count]
    probabilities = scratch[class_count : 2 * class_count]
    logit_gradient = scratch[2 * class_count : CLASS_LOSS_VECTOR_COUNT * class_count]
    logits[0] = 0
    for sample in range(sample_count):
        predicted = 0
        label = labels[sample]
        for index in range(first_class, class_count):
            value = outputs[sample, index - first_class]
            if reads_probabilities:
                logits[index] = math.log(MIN_PROBABILITY if value < MIN_PROBABILITY else value)
            else:
                logits[index] = value
            predicted = index if logits[index] > logits[predicted] else predicted
        probabilities[predicted] = 1.0 if math.isfinite(logits[predicted]) else math.nan
        normalizer = probabilities[predicted]
        for other in range(class_count - 1):
            index = other + (other >= predicted)
            probabilities[index] = math.exp(logits[index] - logits[predicted])
            normalizer += probabilities[index]
        for index in range(class_count):
            probabilities[index] /= normalizer
            logit_gradient[index] = probabilities[index] - (index == label)
        totals[CORRECT_COUNT] += predicted == label
        if kind == CROSS_ENTROPY:
            totals[LOSS_SUM] += sample_weights[sample] * (math.log(normalizer) + logits[predicted] - logits[label])
        else:  # `logit_gradient` holds the errors of the probabilities, and passes through the softmax's Jacobian
            mean_error = 0.0
            for index in range(class_count):
                totals[LOSS_SUM] += sample_weights[sample] * logit_gradient[index] * logit_gradient[index] / class_count
                mean_error += logit_gradient[index] * probabilities[index]
            for index in range(class_count):
                logit_gradient[index] = 2 / class_count * probabilities[index] * (logit_gradient[index] - mean_error)
        for column in range(class_count, width):
            gradient[sample, column] = 0
        for index in range(first_class, class_count):
            value = outputs[sample, index - first_class]
            derivative = 1.0
            if reads_probabilities:
                derivative = 0 if value < MIN_PROBABILITY else 1 / value
            gradient[sample, index - first_class] = (
                sample_weights[sample] * logit_gradient[index] * derivative / sample_count
            )
