"""`python -m qtlc`."""

from qtlc.cli import run_program

run_program()
