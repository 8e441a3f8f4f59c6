"""Ground states of spin Hamiltonians: their symmetries, the exact and DMRG solvers, and the disk cache."""
