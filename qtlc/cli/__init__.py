"""The command line: argument parsing, terminal output and exit codes.

Each command imports what it needs inside its function, so that no command waits for another's libraries.
"""

from qtlc.cli.app import main, run_program

__all__ = ["main", "run_program"]
