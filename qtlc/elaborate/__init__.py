"""Evaluates a spec's syntax tree to the intermediate representation (IR), and expands each study into its cells.

`Spec` drives an `Interpreter`, which runs statements and adds their results to the `Builder` of the enclosing file,
block, model or study cell. The statements and values of the language are defined in `builtins`.
"""

from qtlc.elaborate.spec import Spec, load, loads
from qtlc.ir.circuit import Circuit, register_svg_renderer

__all__ = ["Spec", "load", "loads"]


def _render_svg(circuit: Circuit) -> str:
    from qtlc.drawing.formats import draw  # imported on first use, so that checking a spec stays fast

    return draw(circuit, "svg")


register_svg_renderer(_render_svg)  # notebooks show a spec's circuits as drawings
