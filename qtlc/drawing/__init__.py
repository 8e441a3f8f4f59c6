"""Circuit diagrams as text, SVG and PNG."""
