"""The native simulator, which computes the outputs and gradients of circuits.

`planning` lowers a circuit to the cheapest plan for a batch size. A `PlanRunner` passes that plan to an `Executor`:
`cpu` runs it in a numba kernel, `torch_ops` as torch operations, and `gpu` in Triton kernels. `ArrayCircuit` is the
entry point for NumPy arrays and `NativeCircuit` the one for tensors.

Names are imported lazily, so that `ArrayCircuit` and `estimate_circuit_cost` do not import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
