"""The output formats of a report: HTML, CSV, LaTeX, SVG, PDF and the terminal."""
