"""Lays out a circuit as columns of glyphs, independently of the output format.

Blocks are not expanded, and each layer occupies its own section of columns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from textwrap import shorten
from typing import Literal

from qtlc.analysis.measurement_groups import get_measurement_bases
from qtlc.analysis.resources import count_resources
from qtlc.ir.angles import FUNCTIONS, Angle, FixedWeight, Input, Variable, Weight, iter_variables
from qtlc.ir.circuit import Circuit, Conditional, Operation
from qtlc.ir.gates import GATES
from qtlc.ir.observables import expand_sums
from qtlc.targets.notation import Notation, sanitize_comment

CONTROL_SYMBOL = "●"
NOT_SYMBOL = "⊕"
SWAP_SYMBOL = "×"
BARRIER_SYMBOL = "░"

GlyphKind = Literal["input", "trainable", "constant", "measurement"]

_NOTATION = Notation("a drawing", {name: name for name in FUNCTIONS}, power="^", digits=3)
_VARIABLE_PREFIXES = {Input: "x", Weight: "w", FixedWeight: "f"}
_TARGET_SYMBOLS = {"x": NOT_SYMBOL, "z": CONTROL_SYMBOL, "swap": SWAP_SYMBOL}
_MAX_LABEL_LENGTH = 28


@dataclass(frozen=True)
class Glyph:
    """The symbol of one operation: a label on each of its qubits, joined by a vertical line.

    Attributes:
        labels: The label of each qubit.
        kind: The category, which selects the fill color.
        box_text: The text of a single box that may replace the labels, or "" if they must be drawn separately.
    """

    labels: dict[int, str]
    kind: GlyphKind
    box_text: str = ""

    @property
    def is_barrier(self) -> bool:
        """Whether the operation is a barrier."""
        return BARRIER_SYMBOL in self.labels.values()


@dataclass(frozen=True)
class DiagramColumn:
    """Glyphs that do not overlap, with the index and title of the section that contains them."""

    glyphs: list[Glyph]
    section_index: int
    title: str

    @property
    def width(self) -> int:
        """The length of the longest label, in characters."""
        return max(len(label) for glyph in self.glyphs for label in glyph.labels.values())


@dataclass(frozen=True)
class Diagram:
    """The layout of a circuit.

    Attributes:
        columns: The columns, from left to right.
        last_columns: For each qubit, the index of the column where its wire ends, or -1 if the qubit is unused.
        caption: The circuit's sizes and gate counts.
    """

    columns: list[DiagramColumn]
    last_columns: list[int]
    caption: str

    def iterate_panels(self, max_width: int, padding: int) -> Iterator[range]:
        """Yield ranges of column indices that fit in `max_width` characters, with `padding` added to each column.

        A panel ends at a section boundary where possible, and always has at least one column.
        """
        start = 0
        while start < len(self.columns):
            stop = start + 1
            panel_width = self.columns[start].width + padding
            while stop < len(self.columns):
                panel_width += self.columns[stop].width + padding
                if panel_width > max_width:
                    break
                stop += 1
            boundaries = [index for index in range(start + 1, stop + 1) if self._is_section_start(index)]
            if boundaries:
                stop = boundaries[-1]
            yield range(start, stop)
            start = stop

    def iterate_sections(self, panel: range) -> Iterator[list[int]]:
        """Yield the column indices of each section in `panel`."""
        for _, column_indices in groupby(panel, lambda index: self.columns[index].section_index):
            yield list(column_indices)

    def _is_section_start(self, index: int) -> bool:
        return index == len(self.columns) or self.columns[index].section_index != self.columns[index - 1].section_index


def build_diagram(circuit: Circuit) -> Diagram:
    """Lay out the state preparation, operations and measurements of `circuit`."""
    sections = []
    if circuit.amplitudes:
        labels = dict.fromkeys(circuit.amplitudes.qubits, "amplitudes")
        sections.append(("", [Glyph(labels, "input", "amplitudes")]))
    for layer, operations in groupby(circuit.operations, lambda operation: operation.layer):
        sections.append((sanitize_comment(layer or ""), list(map(_build_glyph, operations))))
    sections.append(("", _build_measurement_glyphs(circuit)))

    columns: list[DiagramColumn] = []
    for section_index, (title, glyphs) in enumerate(sections):
        columns += [DiagramColumn(column_glyphs, section_index, title) for column_glyphs in _pack_columns(glyphs)]
    last_columns = [-1] * circuit.num_qubits
    for column_index, column in enumerate(columns):
        for glyph in column.glyphs:
            for qubit in glyph.labels:
                last_columns[qubit] = column_index
    return Diagram(columns, last_columns, _format_caption(circuit))


def _pack_columns(glyphs: list[Glyph]) -> list[list[Glyph]]:
    """Assign each glyph to the first column after all earlier glyphs that it overlaps."""
    columns: list[list[Glyph]] = []
    next_free_columns: dict[int, int] = {}
    for glyph in glyphs:
        spanned_qubits = range(min(glyph.labels), max(glyph.labels) + 1)
        column_index = max(next_free_columns.get(qubit, 0) for qubit in spanned_qubits)
        if column_index == len(columns):
            columns.append([])
        columns[column_index].append(glyph)
        next_free_columns |= dict.fromkeys(spanned_qubits, column_index + 1)
    return columns


def _build_glyph(operation: Operation) -> Glyph:
    """Build the glyph of `operation`. A block's wire names are shown only if its qubits are not in ascending order."""
    if operation.is_barrier:
        return Glyph(dict.fromkeys(operation.wires, BARRIER_SYMBOL), "constant")
    name = sanitize_comment(operation.name)
    angles = _format_angles(operation.angles)
    wires = operation.wires
    call_text = f"{name}({angles})" if angles else name
    box_text = ""
    if isinstance(operation.gate, str):
        control_count, base_gate = GATES[name].control_structure
        symbol = _TARGET_SYMBOLS.get(base_gate.name) if len(wires) > 1 else None
        labels = (CONTROL_SYMBOL,) * control_count + (symbol or call_text[control_count:],) * base_gate.num_wires
    elif isinstance(operation.gate, Conditional):
        branch_operations = list(operation.unfold_block())
        branch_labels = []
        for wire in wires:
            gate_names = [sanitize_comment(gate.name) for gate in branch_operations if wire in gate.wires]
            branch_labels.append(shorten(" ".join(gate_names), _MAX_LABEL_LENGTH))
        condition = f"if M={operation.gate.outcome}"
        labels = (f"{condition}: {branch_labels[0]}" if branch_labels[0] else condition, *branch_labels[1:])
    elif len(wires) == 1:
        labels = (call_text,)
    elif wires == tuple(sorted(wires)):
        labels = (*[name] * (len(wires) - 1), angles or name)
        box_text = f"{name}\n{angles}".strip()
    else:
        *other_labels, last_label = (f"{name}.{sanitize_comment(wire)}" for wire in operation.gate.wires)
        labels = (*other_labels, f"{last_label} {angles}".strip())
    return Glyph(dict(zip(wires, labels, strict=True)), _classify_operation(operation), box_text)


def _classify_operation(operation: Operation) -> GlyphKind:
    variable_types = {type(variable) for angle in operation.angles for variable in iter_variables(angle)}
    if Weight in variable_types:
        return "trainable"
    return "input" if Input in variable_types else "constant"


def _format_angles(angles: Sequence[Angle]) -> str:
    """Format `angles` as a label. Consecutive variables are abbreviated to a range, such as `w0..14`."""

    def format_variable(variable: Variable) -> str:
        return f"{_VARIABLE_PREFIXES[type(variable)]}{variable.index}"

    if len(angles) > 1 and isinstance(first := angles[0], Variable):
        consecutive_variables = [type(first)(first.index + offset) for offset in range(len(angles))]
        if list(angles) == consecutive_variables:
            return f"{format_variable(first)}..{first.index + len(angles) - 1}"
    text = ", ".join(_NOTATION.format_angle(angle, format_variable) for angle in angles)
    return shorten(text, _MAX_LABEL_LENGTH, placeholder=" …")


def _build_measurement_glyphs(circuit: Circuit) -> list[Glyph]:
    bases_by_qubit: dict[int, set[str]] = {}
    for observable in expand_sums(circuit.observables):
        for qubit, pauli in get_measurement_bases(observable).items():
            bases_by_qubit.setdefault(qubit, set()).add("state" if circuit.outputs_state else pauli)
    return [
        Glyph({qubit: f"<{','.join(sorted(bases))}>"}, "measurement") for qubit, bases in sorted(bases_by_qubit.items())
    ]


def _format_caption(circuit: Circuit) -> str:
    resource_counts = count_resources(circuit)
    copies = f", copies (f): {circuit.num_copies}" if circuit.num_copies > 1 else ""
    return (
        f"inputs (x): {circuit.num_inputs}, weights (w): {circuit.num_weights}{copies}, outputs: {circuit.num_outputs}"
        f"\ndepth: {resource_counts.depth}, gates: {resource_counts.gates}, "
        f"on two or more qubits: {resource_counts.two_qubit_gates}"
    )
