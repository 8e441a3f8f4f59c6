"""Mitigates seeded counts with Mitiq, and stores the results: `python -m tests.analysis.mitiq_reference`.

Mitiq requires an older Python than qtlc does, so the tests read the stored values.
"""

import json
from pathlib import Path

import numpy as np

REFERENCE_PATH = Path(__file__).parents[1] / "fixtures" / "mitiq-values.json"
QUBIT_COUNT = 3
SCALES = [1, 3, 5, 7]


def compute_reference():
    import mitiq
    from mitiq.rem import generate_tensored_inverse_confusion_matrix
    from mitiq.zne import LinearFactory, PolyFactory, RichardsonFactory

    rng = np.random.default_rng(0)
    counts = rng.multinomial(2000, rng.dirichlet(np.ones(2**QUBIT_COUNT), len(SCALES)))
    calibration_counts = rng.integers(0, 30, (2, 2**QUBIT_COUNT))
    calibration_counts[0, 0] = calibration_counts[1, -1] = 900
    frequencies = (calibration_counts / calibration_counts.sum(axis=1, keepdims=True)).reshape(2, *[2] * QUBIT_COUNT)
    confusion_matrices = [
        np.moveaxis(frequencies, 1 + qubit, 0).reshape(2, 2, -1).sum(axis=2) for qubit in range(QUBIT_COUNT)
    ]
    inverse = generate_tensored_inverse_confusion_matrix(QUBIT_COUNT, confusion_matrices)
    corrected = counts / counts.sum(axis=1, keepdims=True) @ inverse.T
    distributions = {
        "zne(scales=[1, 3, 5, 7])": [RichardsonFactory.extrapolate(SCALES, values) for values in corrected.T],
        "zne(scales=[1, 3, 5, 7], degree=2)": [PolyFactory.extrapolate(SCALES, values, 2) for values in corrected.T],
        "zne(scales=[1, 3, 5, 7], degree=1)": [LinearFactory.extrapolate(SCALES, values) for values in corrected.T],
    }
    return {
        "mitiq": mitiq.__version__,
        "counts": counts.tolist(),
        "calibration_counts": calibration_counts.tolist(),
        "distributions": distributions,
    }


if __name__ == "__main__":
    REFERENCE_PATH.write_text(json.dumps(compute_reference()) + "\n")
