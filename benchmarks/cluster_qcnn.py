"""Reproduces the phase recognition of Cong, Choi and Lukin on the cluster-Ising chain.

python -m benchmarks.cluster_qcnn exact      the step in the exact QCNN's output on 45 qubits, at each depth
python -m benchmarks.cluster_qcnn trained    the phase boundaries of a QCNN that is trained on the line h2 = 0
"""

import sys
from pathlib import Path

import numpy as np
import torch
from scipy.interpolate import CubicSpline

import qtlc
from qtlc.data import SearchPaths, load_splits

SPEC_PATH = Path(__file__).with_name("cluster_qcnn.qtl")
STEP_COUNT = 200
# The values of h2 at which the paramagnet and the antiferromagnet begin, for each h1 of the test grid.
TABULATED_BOUNDARIES = np.transpose(
    [
        [0.844, 0.664, 0.503, 0.363, 0.223, 0.098, -0.028, -0.138, -0.248, -0.353],
        [-1.004, -1.001, -1.024, -1.049, -1.079, -1.109, -1.154, -1.225, -1.285, -1.35],
    ]
)


def load_study_data(spec, study_name):
    """Return the splits on which the study trains, and the values of h1 and h2 of each test state."""
    data = spec.study(study_name).cells[0].steps[1].data
    splits = load_splits(data, 0, SearchPaths(SPEC_PATH.parent))
    grid = data.source.grid
    points = np.array(grid.parameter_rows)[splits.test.indices]
    return splits, points[:, grid.parameter_names.index("h1")], points[:, grid.parameter_names.index("h2")]


def locate_exact_step(spec, qubit_count, chain_length):
    """Print the step of the exact QCNN on the central `qubit_count` qubits of a chain of `chain_length`."""
    splits, _, h2 = load_study_data(spec, f"step_{chain_length}")
    order = np.argsort(h2)
    states = qtlc.MatrixProductStates.from_samples(splits.test.to_array()[order])
    print(f"{qubit_count} of {chain_length} qubits, h2:", h2[order])
    for depth in range(3):
        model = spec.model("exact", n=qubit_count, depth=depth, margin=(chain_length - qubit_count) // 2)
        outputs = qtlc.QuantumLayer(model.circuit)(states)[:, 0].detach().numpy()
        couplings = np.linspace(h2.min(), h2.max(), 1000)
        slopes = CubicSpline(h2[order], outputs)(couplings, 1)
        print(
            f"depth {depth}: steepest at h2 = {couplings[slopes.argmin()]:.3f}, slope {slopes.min():.2f};",
            outputs.round(3),
        )


def train_layer(circuit, states, is_topological, seed):
    """Minimize the paper's loss: the squared difference between the output and 1 in the phase, or 0 outside it."""
    layer = qtlc.QuantumLayer(circuit, seed=seed)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.05)
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        loss = (layer(states)[:, 0] - is_topological).square().mean()
        loss.backward()
        optimizer.step()
    return layer, loss.item()


def locate_boundaries(outputs, h2):
    """Return the values of `h2` on each side of the largest output at which `outputs` cross 0.5, or NaN."""
    peak = outputs.argmax()
    boundaries = []
    for indices in np.arange(peak, len(h2)), np.arange(peak, -1, -1):
        outside = np.flatnonzero(outputs[indices] < 0.5)
        if len(outside) and outside[0]:
            pair = indices[[outside[0], outside[0] - 1]]
            boundaries.append(np.interp(0.5, outputs[pair], h2[pair]))
        else:
            boundaries.append(np.nan)
    return boundaries


def recover_boundaries(spec):
    splits, h1, h2 = load_study_data(spec, "boundaries")
    topological_label = splits.classes.index("topological")
    train_states = torch.from_numpy(splits.train.to_array())
    test_states = torch.from_numpy(splits.test.to_array())
    targets = torch.from_numpy(splits.train.labels == topological_label).float()
    order = np.lexsort((h2, h1)).reshape(len(TABULATED_BOUNDARIES), -1)

    def report_layer(name, layer):
        outputs = layer(test_states)[:, 0].detach().numpy()
        accuracy = np.mean((outputs > 0.5) == (splits.test.labels == topological_label))
        errors = np.array([locate_boundaries(outputs[line], h2[line]) for line in order]) - TABULATED_BOUNDARIES
        print(f"{name}: accuracy {accuracy:.3f}")
        for phase, phase_errors in zip(("paramagnet", "antiferromagnet"), errors.T, strict=True):
            print(f"  {phase}: mean error {abs(phase_errors).mean():.3f}", phase_errors.round(2), flush=True)

    report_layer("exact", qtlc.QuantumLayer(spec.model("exact", n=15, depth=1).circuit))
    for model_name in "trained", "generic":
        layer, loss = train_layer(spec.model(model_name).circuit, train_states, targets, seed=0)
        report_layer(f"{model_name}, training loss {loss:.4f}", layer)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["exact"]:
            for qubit_count, chain_length in (45, 135), (45, 45), (135, 135):
                locate_exact_step(qtlc.load(SPEC_PATH), qubit_count, chain_length)
        case ["trained"]:
            recover_boundaries(qtlc.load(SPEC_PATH))
        case _:
            sys.exit(__doc__)
