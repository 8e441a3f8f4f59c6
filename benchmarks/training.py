"""Times ten epochs of the post-variational study's `variational` model, in qtlc and in PennyLane.

    python -m benchmarks.training

The model has locality 3 on 8 qubits. It trains in batches of 32 on 2,000 vectors with the size of ResNet50's features.
The features are synthetic, which does not affect the time. PennyLane takes a few minutes.
"""

import time

import numpy as np
import torch

import qtlc
from benchmarks.circuits import print_header, print_row
from benchmarks.simulators import build_pennylane_function
from benchmarks.timing import use_one_core

SPEC = """
model variational {
  dense 8, tanh
  scale pi / 2
  qubits 8
  encode angle(ry)
  apply cz, on=ring
  for q in live { weights t[3]; rx(t[0]) q; ry(t[1]) q; rz(t[2]) q }
  apply cz, on=chain
  apply ry, on=each
  measure paulis(3, adjacent=true, distinct=true)
  head linear
}
"""
EPOCHS = 10
BATCH_SIZE = 32
LEARNING_RATE = 0.0004


def train_in_torch(circuit_function, weights, features, labels):
    """Train linear layers around `circuit_function` in a standard torch loop, and return the training accuracy."""
    torch.manual_seed(0)
    input_layer = torch.nn.Linear(features.shape[1], 8)
    output_layer = torch.nn.Linear(102, 2)
    optimizer = torch.optim.Adam(
        [*input_layer.parameters(), weights, *output_layer.parameters()], LEARNING_RATE, fused=True
    )

    def compute_logits(x):
        return output_layer(circuit_function(torch.tanh(input_layer(x)) * (np.pi / 2)).float())

    x = torch.from_numpy(features)
    y = torch.from_numpy(labels)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(x)).split(BATCH_SIZE):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(compute_logits(x[batch]), y[batch]).backward()
            optimizer.step()
    with torch.no_grad():
        return (compute_logits(x).argmax(1) == y).float().mean().item()


def main():
    use_one_core()
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    model = qtlc.loads(SPEC).model("variational")
    labels = np.arange(2000) % 2
    features = np.float32(rng.normal(0, 0.5, (2000, 2048)) + 0.03 * np.outer(labels, rng.normal(size=2048)))
    classifier = qtlc.Classifier(model, learning_rate=LEARNING_RATE, batch_size=BATCH_SIZE, epochs=EPOCHS)
    layer = qtlc.QuantumLayer(model.circuit, seed=0)
    weights = layer.weights.detach().clone().requires_grad_()
    peer = build_pennylane_function(model.circuit, "default.qubit", "backprop")
    torch.optim.Adam([weights])  # imports are not timed, and this one is slow
    trainers = {
        "`Classifier`, first fit, which plans and loads kernels": lambda: classifier.fit(features, labels).score(
            features, labels
        ),
        "`Classifier`": lambda: classifier.fit(features, labels).score(features, labels),
        "`QuantumLayer` in a torch loop": lambda: train_in_torch(layer, layer.weights, features, labels),
        "PennyLane `default.qubit` in the same loop": lambda: train_in_torch(
            lambda x: peer(weights, x), weights, features, labels
        ),
    }
    results = {}
    for name, fit in trainers.items():
        start = time.perf_counter()
        results[name] = fit(), time.perf_counter() - start
    print_header("ten epochs with", "seconds", "ratio", "training accuracy")
    slowest = max(seconds for _, seconds in results.values())
    for name, (accuracy, seconds) in results.items():
        print_row(name, f"{seconds:.2f}", f"{slowest / seconds:.0f}x", f"{accuracy:.1%}")


if __name__ == "__main__":
    main()
