"""Measure how often `controls` credits entanglement or the circuit, on data with a known answer.

Run `python -m benchmarks.controls`. Only the `parity` task needs entanglement: its label is the product of the signs
of two qubits' Z expectations, which no sum of single-qubit expectations gives.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.calibration import run_study
from qtlc.report.document import Conclusion
from qtlc.report.runs import RunSet
from qtlc.report.sections.outline import build_report_section

TASKS = ("linear", "product_state", "parity")
MODELS = {
    "qcnn": "qubits 4; encode angle(ry); for i in 1..2 { conv su4; pool zx }; measure bloch(live)",
    "layered": "qubits 4; encode angle(ry); strongly_entangling 2; measure Z(live)",
}
_SPEC = """
model quantum {{ {body}; head logistic }}
data table = arrays("table.npz")
study s {{ seeds 3; start quantum; train table, optimizer=adam(0.05), steps=200; test table; controls {controls} }}
"""
_SAMPLE_COUNT = 240


def generate_task(task: str, generator: np.random.Generator) -> dict[str, np.ndarray]:
    angles = generator.uniform(0, np.pi, (_SAMPLE_COUNT, 4))
    match task:
        case "linear":
            scores = angles @ generator.normal(size=4)
        case "product_state":
            scores = np.cos(angles + generator.uniform(0, np.pi, 4)) @ generator.normal(size=4)
        case _:
            scores = np.cos(angles[:, 0]) * np.cos(angles[:, 1])
    noisy_scores = scores + 0.1 * scores.std() * generator.normal(size=_SAMPLE_COUNT)
    return {"X": angles, "y": (noisy_scores > np.median(noisy_scores)).astype(int)}


def get_answers(task: str, model: str, seed: int, directory: Path, controls: str = "") -> dict[str, str]:
    """Run one study, and return the answer to each of the report's questions."""
    np.savez(directory / "table.npz", **generate_task(task, np.random.default_rng(seed)))
    (directory / "spec.qtl").write_text(_SPEC.format(body=MODELS[model], controls=controls))
    results = run_study(directory / "spec.qtl")
    blocks = build_report_section(RunSet.from_results(results), results.reports[-1]).blocks
    return {block.question: block.verdict for block in blocks if isinstance(block, Conclusion)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=20, help="for each task and model")
    options = parser.parse_args()
    for task in TASKS:
        counts: dict[str, Counter[str]] = {"Did entanglement help?": Counter(), "Did the circuit help?": Counter()}
        for index in range(options.data_sets * len(MODELS)):
            with tempfile.TemporaryDirectory() as directory:
                answers = get_answers(task, list(MODELS)[index % len(MODELS)], index, Path(directory))
            for question, counter in counts.items():
                counter[answers[question]] += 1
        for question, counter in counts.items():
            print(task, question, dict(counter), flush=True)


if __name__ == "__main__":
    main()
