"""Draws a circuit in any of the supported output formats."""

from typing import Literal, overload

from qtlc.diagnostics import UserError
from qtlc.drawing.diagram import build_diagram
from qtlc.drawing.text import render_diagram_text
from qtlc.ir.circuit import Circuit


@overload
def draw(circuit: Circuit, output_format: Literal["text", "svg"] = "text", width: int = 120) -> str: ...
@overload
def draw(circuit: Circuit, output_format: Literal["png"], width: int = 120) -> bytes: ...
@overload
def draw(circuit: Circuit, output_format: str, width: int = 120) -> str | bytes: ...
def draw(circuit: Circuit, output_format: str = "text", width: int = 120) -> str | bytes:
    """Draw a circuit diagram as text, SVG or PNG.

    Each block is drawn as one box, and each layer is labelled with its name. `x`, `w` and `f` denote the inputs, the
    weights and the constants of `fixed`. A caption gives the circuit's sizes, depth and gate counts.

    Args:
        circuit: The circuit to draw, such as a model's `circuit`.
        output_format: `"text"`, `"svg"` or `"png"`.
        width: The number of characters at which the diagram wraps onto a new panel.

    Returns:
        The diagram: a string for `"text"` and `"svg"`, and the bytes of the file for `"png"`.

    Raises:
        UserError: If `output_format` is unknown, or if an image would have more than 3,000 gates and blocks.

    Examples:
        >>> import qtlc
        >>> spec = qtlc.loads("model m { qubits 2; encode angle(ry); cx 0, 1; measure Z(live) }")
        >>> circuit = spec.model("m").circuit
        >>> print(qtlc.draw(circuit))
        q0 ─[ry(x0)]───●───[<Z>]
                       │
        q1 ─[ry(x1)]───⊕───[<Z>]
        <BLANKLINE>
        inputs (x): 2, weights (w): 0, outputs: 2
        depth: 2, gates: 3, on two or more qubits: 1
        >>> "<svg" in qtlc.draw(circuit, "svg")
        True
    """
    if output_format not in ("text", "svg", "png"):
        raise UserError(f"the format of a drawing must be text, svg or png, not `{output_format}`")
    diagram = build_diagram(circuit)
    if output_format == "text":
        return render_diagram_text(diagram, width)
    from qtlc.drawing.figure import render_diagram_image

    content = render_diagram_image(diagram, output_format, width)
    return content.decode() if output_format == "svg" else content
