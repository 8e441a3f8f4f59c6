"""The numba kernels that interpret tapes, and the LLVM intrinsics that implement their inner loops.

A function decorated with `intrinsic` runs while numba compiles its caller. It receives the numba types of the
arguments, and returns a signature and a function that emits LLVM IR. Its docstring describes the call as a kernel makes
it, without the leading typing context.

The kernels check neither bounds nor types. `codegen.assembler` checks the offsets, and `PlanRunner` the array shapes.
"""
