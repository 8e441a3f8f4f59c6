"""The numba trainer's program format, the lowering of stages to it, and the kernels that run it."""
