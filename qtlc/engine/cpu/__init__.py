"""The CPU executor: a code generator that assembles plans into tapes, and a SIMD interpreter that runs them.

A tape is an array of integer instructions. One numba kernel interprets every tape, so the kernel is compiled once for
each dtype and a new circuit needs no compilation. The unit of data is a SIMD vector whose lanes usually hold one sample
each. The samples that fit in one vector are a tile, and the cost of decoding an instruction is shared by all of them.

A call passes through these modules:

1. `executor` implements the `Executor` protocol. It composes the functions that `tape_function`, `tables`, `windows`,
   `derived_angles` and `normalization` build. `vjp` defines their common signature.
2. `tape_function` selects a program for the batch size, splits the batch among threads, and decides whether the
   backward pass uses saved values or recomputes them.
3. `codegen` translates a plan to a `TapeProgram`, which has a forward tape and a backward tape.
4. `workspace` allocates the memory of a program and calls the interpreter.
5. `kernels` contains the interpreter and its inner loops.

`instructions` specifies the memory layout and the instruction format, and is the module to read first.
"""
