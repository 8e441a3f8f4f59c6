"""The time and memory estimates of `qtlc plan` follow the work that a run does."""

from pathlib import Path

import numpy as np
import pytest

from qtlc.api.request import make_request
from qtlc.api.studies import plan_studies

pytestmark = pytest.mark.usefixtures("working_directory")


def plan_training(body, samples, arguments=""):
    np.savez("t.npz", X=samples, y=np.arange(len(samples)) % 2)
    Path("spec.qtl").write_text(f'model m {{ {body} }}\nstudy s {{ start m; train arrays("t.npz"){arguments} }}')
    (plan,) = plan_studies(make_request("spec.qtl"))
    return plan


def test_convergence_is_estimated_below_its_step_limit_and_a_solved_head_is_cheap():
    samples = np.random.default_rng(0).random((100, 200))
    network = "dense 64, relu; head logistic"
    converged, max_steps_seconds = (
        plan_training(network, samples, arguments).core_seconds for arguments in ("", ", steps=10_000")
    )
    assert max_steps_seconds / 20 < converged < max_steps_seconds / 2
    solved, optimized = (
        plan_training("head logistic", samples, arguments).core_seconds for arguments in ("", ", steps=10_000")
    )
    assert solved < optimized / 5


def test_kernel_with_shots_costs_more_than_an_exact_kernel():
    samples = np.random.default_rng(0).random((1600, 4))
    body = "qubits 4; encode zz; measure state; head svm(fidelity)"
    exact, sampled = (
        plan_training(body, samples, arguments).core_seconds for arguments in ("", ", device=simulator(1000)")
    )
    assert sampled > 10 * exact


def test_memory_estimate_includes_the_patches_of_a_batch():
    samples = np.random.default_rng(0).random((40, 96, 96))
    plain = plan_training("dense 2; head logistic", samples)
    windowed = plan_training("patches 40, stride=1 { dense 2 }; head logistic", samples, ", batch=16")
    window_bytes = 16 * 57**2 * 40**2 * 4
    assert window_bytes <= windowed.worker_bytes - plain.worker_bytes <= 3 * window_bytes
