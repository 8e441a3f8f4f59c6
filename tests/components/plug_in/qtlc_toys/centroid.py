import numpy as np

from qtlc.components import FittedHead, NumpyCall


class Centroid(FittedHead):
    """The class whose mean is nearest."""

    word = "centroid"

    def fit(self, points, labels, class_weights):
        return {"means": np.stack([points[labels == label].mean(axis=0) for label in range(len(class_weights))])}

    def decision(self, num_classes):
        return NumpyCall(classify_by_distance)


def classify_by_distance(points, fitted):
    scores = -np.square(points[:, None] - fitted["means"]).sum(axis=2)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return scores, odds / odds.sum(axis=1, keepdims=True)
