"""Times the tuned QCNN of specs/breast_cancer.qtl against `GridSearchCV` over PennyLane: python -m benchmarks.tuning

Both search the same grid with 3 inner and 5 outer folds, for one seed on one core. PennyLane is slow, so it trains for
only --epochs epochs, and its training time is scaled to the spec's 30.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import qtlc
from benchmarks.simulators import build_pennylane_function
from benchmarks.timing import use_one_core

SPEC = Path(__file__).parents[1] / "specs/breast_cancer.qtl"
EPOCHS = 30
CIRCUIT = qtlc.load(SPEC).study("fair").cells[0].steps[0].model.circuit
PEER = build_pennylane_function(CIRCUIT, "default.qubit", "backprop")
training_seconds = []


class PennyLaneQcnn(ClassifierMixin, BaseEstimator):
    def __init__(self, rate=0.03, span=np.pi, epochs=1):
        self.rate = rate
        self.span = span
        self.epochs = epochs

    def fit(self, samples, labels):
        self.classes_ = np.unique(labels)
        self.head_ = torch.nn.Linear(3, 1)
        self.weights_ = (2 * np.pi * torch.rand(CIRCUIT.num_weights)).requires_grad_()
        optimizer = torch.optim.Adam([self.weights_, *self.head_.parameters()], self.rate)
        x = torch.tensor(samples).float()
        y = torch.tensor(labels).float()
        start = time.perf_counter()
        for _ in range(self.epochs):
            for batch in torch.randperm(len(x)).split(32):
                optimizer.zero_grad()
                torch.nn.functional.binary_cross_entropy_with_logits(self.compute_logits(x[batch]), y[batch]).backward()
                optimizer.step()
        training_seconds.append(time.perf_counter() - start)
        return self

    def compute_logits(self, x):
        return self.head_(PEER(self.weights_, x * self.span).float())[:, 0]

    @torch.no_grad()
    def predict(self, samples):
        return (self.compute_logits(torch.tensor(samples).float()) > 0).long().numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=1)
    epochs = parser.parse_args().epochs
    use_one_core()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as output_directory:
        start = time.perf_counter()
        qtlc.run(SPEC, output_directory, only={"net": "qcnn", "control": "model"}, seeds=1, jobs=1, progress=False)
        qtlc_seconds = time.perf_counter() - start
    pipeline = make_pipeline(StandardScaler(), PCA(8), MinMaxScaler(), PennyLaneQcnn(epochs=epochs))
    grid = {"pennylaneqcnn__rate": [0.03, 0.01, 0.1, 0.3], "pennylaneqcnn__span": [np.pi / 2, np.pi]}
    start = time.perf_counter()
    cross_val_score(GridSearchCV(pipeline, grid, cv=3, error_score="raise"), *load_breast_cancer(return_X_y=True), cv=5)
    pennylane_seconds = time.perf_counter() - start
    scaled_seconds = pennylane_seconds + sum(training_seconds) * (EPOCHS / epochs - 1)
    print(f"qtlc: {qtlc_seconds:.1f} s for {EPOCHS} epochs a fit, with its report")
    print(f"PennyLane: {pennylane_seconds:.0f} s for {len(training_seconds)} fits of {epochs} epochs")
    ratio = scaled_seconds / qtlc_seconds
    print(f"PennyLane, scaled to {EPOCHS} epochs: {scaled_seconds:.0f} s, or {ratio:.0f} times as long")


if __name__ == "__main__":
    main()
