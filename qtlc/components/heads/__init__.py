"""The built-in heads and their solvers."""
