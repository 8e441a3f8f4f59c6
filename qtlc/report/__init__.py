"""Build a study's report from its stored results alone.

The subpackages are layered, and each imports only those below it:

- `rendering` writes the HTML page, the CSV, LaTeX and figure files, and the terminal summary.
- `sections` turns each `report` statement into the format-independent blocks of `document`.
- `statistics` computes estimates, intervals and tests from the `RunSet` of `runs`.
"""

from qtlc.report.rendering.files import remove_report, write_report
from qtlc.report.rendering.terminal import render_summary

__all__ = ["remove_report", "render_summary", "write_report"]
