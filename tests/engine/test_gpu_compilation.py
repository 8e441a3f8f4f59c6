"""Every kernel launch compiles for NVIDIA's architectures, which needs no GPU."""

from types import SimpleNamespace

import pytest
import torch

from qtlc.engine import ArrayCircuit
from tests.strategies import create_case

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402

from qtlc.engine.gpu.executor import TritonExecutor  # noqa: E402

MAX_SHARED_BYTES = 99 * 1024  # of one block on sm_86 and sm_89, the minimum since sm_80


@pytest.mark.skipif(triton.knobs.runtime.interpret, reason="TRITON_INTERPRET disables the compiler")
@pytest.mark.parametrize(("architecture", "dtype", "qubit_count"), [(90, torch.float32, 15), (80, torch.float64, 4)])
def test_every_launch_compiles_without_atomics(architecture, dtype, qubit_count, monkeypatch):
    kernels = {}
    original_run = triton.JITFunction.run

    def compile_launch(function, *arguments, warmup, **options):
        kernels[function.__name__] = original_run(function, *arguments, warmup=True, **options)

    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{architecture}",  # the key of Triton's in-memory cache
        get_current_stream=lambda _: None,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )
    monkeypatch.setattr(type(triton.runtime.driver), "active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", compile_launch)
    case = create_case(
        f"model random {{ qubits {qubit_count}; encode angle(ry); strongly_entangling 2; measure Z(live) }}"
    )
    runner = ArrayCircuit(case.circuit, case.weights.dtype, lowering="rotations").get_runner(1)
    weights = torch.tensor(case.weights, dtype=dtype, requires_grad=True)
    function = runner.build_function(TritonExecutor(torch.device("cpu"), dtype))
    function(weights, torch.tensor(case.inputs, dtype=dtype)).sum().backward()
    assert len(kernels) == 6
    for name, kernel in kernels.items():
        assert kernel.asm["cubin"] and kernel.metadata.shared <= MAX_SHARED_BYTES, name
        assert "atom." not in kernel.asm["ptx"] and "red.global" not in kernel.asm["ptx"], name
