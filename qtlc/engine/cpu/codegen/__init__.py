"""The code generator, which translates a plan to a forward tape and a backward tape.

`pauli_tape`, `state_tape` and `rotation_tape` each translate one type of plan. They allocate buffers and emit
instructions through an `Assembler`, and `program` packs the result into arrays. This code runs once for each plan.
"""
