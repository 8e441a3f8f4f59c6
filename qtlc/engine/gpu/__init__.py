"""The Triton executor, which runs state-vector plans as fused kernels on a CUDA device.

`schedule` groups the rotations of a plan into passes and blocks, and `layouts` encodes them as integer tables.
`program` copies the tables to the device and launches the kernels of `rotation_kernels` and `readout_kernels`.
`executor` connects these launches to autograd.
"""
