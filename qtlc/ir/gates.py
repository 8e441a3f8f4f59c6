"""The gate table. Each gate is defined once, as a product of Pauli rotations, up to a global phase.

Matrices, transfer matrices and gradient rules all follow from that form: every rotation obeys the two-term
parameter-shift rule, even where the whole gate does not. Each gate also has its name in every target, and a
decomposition if some target lacks it, it takes several angles, or it entangles.
"""

from dataclasses import dataclass, replace
from itertools import product
from math import pi, prod

from qtlc.ir.angles import Angle, Arithmetic, Parameter

TARGETS = ("pennylane", "qiskit", "pytket", "qasm2", "qasm3")


@dataclass(frozen=True, slots=True)
class Rotation:
    """The Pauli rotation exp(-i θ word / 2).

    Attributes:
        word: I, X, Y or Z for each of the gate's wires.
        scale: θ itself, or its ratio to the gate's angle.
        angle: The index of the gate's angle that θ is proportional to, or None if θ is constant.
    """

    word: str
    scale: float = 1.0
    angle: int | None = None


@dataclass(frozen=True, slots=True)
class DecompositionStep:
    """One gate of a decomposition. Its wires and `Parameter`s index those of the decomposed gate."""

    gate: str
    wires: tuple[int, ...]
    angles: tuple[Angle, ...]


@dataclass(frozen=True, slots=True)
class Gate:
    """A row of the gate table.

    Attributes:
        name: Its name in specs.
        summary: Its entry in the language reference.
        rotations: Its definition, in time order.
        target_names: Its name in each target that has it. Every target takes the angles and wires in qtlc's order.
        decomposition: Equivalent gates, for the targets that lack it and for the decomposition into `cx`.
    """

    name: str
    summary: str
    rotations: tuple[Rotation, ...]
    target_names: dict[str, str]
    decomposition: tuple[DecompositionStep, ...]

    @property
    def num_wires(self) -> int:
        """The number of qubits that it acts on."""
        return len(self.rotations[0].word)

    @property
    def num_angles(self) -> int:
        """The number of angles that it takes."""
        return len({rotation.angle for rotation in self.rotations} - {None})

    @property
    def control_structure(self) -> tuple[int, Gate]:
        """The number of its controls, one for each leading `c` of its name, and the gate that they control."""
        base_name = self.name.lstrip("c")
        return len(self.name) - len(base_name), GATES[base_name]

    @property
    def separable_replacement(self) -> tuple[DecompositionStep, ...]:
        """Gates with the same angles that entangle nothing.

        A controlled rotation acts on its target unconditionally, and a two-qubit rotation acts on each wire separately.
        An entangling gate without angles has no replacement.
        """
        control_count, base_gate = self.control_structure
        angles = tuple(map(Parameter, range(self.num_angles)))
        wires = tuple(range(self.num_wires))
        if self.num_wires == 1 or self.name == "swap":
            return (DecompositionStep(self.name, wires, angles),)
        if not angles:
            return ()
        if control_count:
            return (DecompositionStep(base_gate.name, (control_count,), angles),)
        word = self.rotations[0].word
        return tuple(DecompositionStep(f"r{word[wire].lower()}", (wire,), angles) for wire in wires)

    def compute_period(self, angle_index: int) -> float:
        """Return the gate's period in the angle `angle_index`, up to a global phase.

        A controlled rotation has the period 4π, because the sign that 2π gives is a relative phase there.
        """
        rotations = [rotation for rotation in self.rotations if rotation.angle == angle_index]
        # These rotations commute and have one Pauli operator on each wire, so the eigenvalues are signed sums.
        eigenvalues = set()
        for wire_signs in product((1, -1), repeat=self.num_wires):
            eigenvalue = 0.0
            for rotation in rotations:
                signs = (sign for letter, sign in zip(rotation.word, wire_signs, strict=True) if letter != "I")
                eigenvalue += rotation.scale * prod(signs)
            eigenvalues.add(eigenvalue)
        lowest, second_lowest = sorted(eigenvalues)[:2]
        return 4 * pi / (second_lowest - lowest)


def _rotate_by_angle(word: str, angle: int = 0) -> tuple[Rotation, ...]:
    return (Rotation(word, 1.0, angle),)


def _rotate_by_constant(word: str, radians: float) -> tuple[Rotation, ...]:
    return (Rotation(word, radians),)


def _add_control(rotations: tuple[Rotation, ...]) -> tuple[Rotation, ...]:
    """Return rotations that apply exactly `rotations`, including their phase, if a new first wire is 1."""
    return tuple(
        replace(rotation, word=letter + rotation.word, scale=sign * rotation.scale / 2)
        for rotation in rotations
        for letter, sign in (("I", 1), ("Z", -1))
    )


def _rotate_with_phase(word: str, scale: float, angle: int | None = None) -> tuple[Rotation, ...]:
    """Return a rotation times the phase that leaves its +1 eigenspace unchanged, which matters under control."""
    return Rotation(word, scale, angle), Rotation("I" * len(word), -scale, angle)


_ROT = _rotate_by_angle("Z", 0) + _rotate_by_angle("Y", 1) + _rotate_by_angle("Z", 2)
_U3 = _rotate_with_phase("Z", 1.0, 2) + _rotate_by_angle("Y", 0) + _rotate_with_phase("Z", 1.0, 1)
_H = _rotate_by_constant("Y", pi / 2) + _rotate_with_phase("X", pi)
_CX = _add_control(_rotate_with_phase("X", pi))
_SWAP = (
    _rotate_with_phase("XX", pi / 2)
    + _rotate_with_phase("YY", pi / 2)
    + _rotate_by_constant("ZZ", pi / 2)
    + _rotate_by_constant("II", pi / 2)
)


_T0, _T1, _T2 = map(Parameter, range(3))
_HALF = Arithmetic("/", _T0, 2.0)
_MINUS_HALF = Arithmetic("/", _T0, -2.0)


def _apply(gate: str, wires: str, *angles: Angle) -> DecompositionStep:
    """Return the decomposition step that applies `gate` to `wires`, which are written as the letters a, b and c."""
    return DecompositionStep(gate, tuple(map("abc".index, wires)), angles)


def _define_gate(
    name: str, summary: str, rotations: tuple[Rotation, ...], names: str, *decomposition: DecompositionStep
) -> tuple[str, Gate]:
    """Return an entry of `GATES`. `names` has a word for each of `TARGETS`, with `-` where one lacks the gate."""
    target_names = {target: word for target, word in zip(TARGETS, names.split(), strict=True) if word != "-"}
    rotations = tuple(rotation for rotation in rotations if rotation.word.strip("I"))  # drops the global phases
    return name, Gate(name, summary, rotations, target_names, decomposition)


GATES: dict[str, Gate] = dict(
    [
        _define_gate("x", "Pauli X", _rotate_by_constant("X", pi), "PauliX x X x x"),
        _define_gate("y", "Pauli Y", _rotate_by_constant("Y", pi), "PauliY y Y y y"),
        _define_gate("z", "Pauli Z", _rotate_by_constant("Z", pi), "PauliZ z Z z z"),
        _define_gate("h", "Hadamard", _H, "Hadamard h H h h"),
        _define_gate("s", "Square root of Z", _rotate_by_constant("Z", pi / 2), "S s S s s"),
        _define_gate("sdg", "Inverse of `s`", _rotate_by_constant("Z", -pi / 2), "adjoint(qml.S) sdg Sdg sdg sdg"),
        _define_gate("t", "Fourth root of Z", _rotate_by_constant("Z", pi / 4), "T t T t t"),
        _define_gate("tdg", "Inverse of `t`", _rotate_by_constant("Z", -pi / 4), "adjoint(qml.T) tdg Tdg tdg tdg"),
        _define_gate(
            "sx", "Square root of X", _rotate_by_constant("X", pi / 2), "SX sx SX - sx", _apply("rx", "a", pi / 2)
        ),
        _define_gate(
            "sxdg",
            "Inverse of `sx`",
            _rotate_by_constant("X", -pi / 2),
            "adjoint(qml.SX) sxdg SXdg - -",
            _apply("rx", "a", -pi / 2),
        ),
        _define_gate("rx", "exp(-i t X / 2)", _rotate_by_angle("X"), "RX rx Rx rx rx"),
        _define_gate("ry", "exp(-i t Y / 2)", _rotate_by_angle("Y"), "RY ry Ry ry ry"),
        _define_gate("rz", "exp(-i t Z / 2)", _rotate_by_angle("Z"), "RZ rz Rz rz rz"),
        _define_gate("p", "Phase: diag(1, exp(i t))", _rotate_by_angle("Z"), "PhaseShift p U1 u1 p"),
        _define_gate(
            "u3",
            "General one-qubit gate U3(θ, φ, λ)",
            _U3,
            "U3 u U3 u3 u3",
            _apply("p", "a", _T2),
            _apply("ry", "a", _T0),
            _apply("p", "a", _T1),
        ),
        _define_gate(
            "rot",
            "`rz`, `ry`, `rz`, in that order",
            _ROT,
            "Rot - - - -",
            _apply("rz", "a", _T0),
            _apply("ry", "a", _T1),
            _apply("rz", "a", _T2),
        ),
        _define_gate("cx", "Controlled X", _CX, "CNOT cx CX cx cx"),
        _define_gate(
            "cy",
            "Controlled Y",
            _add_control(_rotate_with_phase("Y", pi)),
            "CY cy CY cy cy",
            _apply("sdg", "b"),
            _apply("cx", "ab"),
            _apply("s", "b"),
        ),
        _define_gate(
            "cz",
            "Controlled Z",
            _add_control(_rotate_with_phase("Z", pi)),
            "CZ cz CZ cz cz",
            _apply("h", "b"),
            _apply("cx", "ab"),
            _apply("h", "b"),
        ),
        _define_gate(
            "ch",
            "Controlled Hadamard",
            _add_control(_H),
            "CH ch CH ch ch",
            _apply("ry", "b", pi / 4),
            _apply("cx", "ab"),
            _apply("ry", "b", -pi / 4),
        ),
        _define_gate(
            "swap",
            "Exchanges two qubits",
            _SWAP,
            "SWAP swap SWAP - swap",
            _apply("cx", "ab"),
            _apply("cx", "ba"),
            _apply("cx", "ab"),
        ),
        _define_gate(
            "iswap",
            "Exchanges 01 and 10, with a phase of i",
            _rotate_by_constant("XX", -pi / 2) + _rotate_by_constant("YY", -pi / 2),
            "ISWAP iswap ISWAPMax - -",
            _apply("s", "a"),
            _apply("s", "b"),
            _apply("h", "a"),
            _apply("cx", "ab"),
            _apply("cx", "ba"),
            _apply("h", "b"),
        ),
        _define_gate(
            "crx",
            "Controlled `rx`",
            _add_control(_rotate_by_angle("X")),
            "CRX crx CRx - crx",
            _apply("h", "b"),
            _apply("crz", "ab", _T0),
            _apply("h", "b"),
        ),
        _define_gate(
            "cry",
            "Controlled `ry`",
            _add_control(_rotate_by_angle("Y")),
            "CRY cry CRy - cry",
            _apply("ry", "b", _HALF),
            _apply("cx", "ab"),
            _apply("ry", "b", _MINUS_HALF),
            _apply("cx", "ab"),
        ),
        _define_gate(
            "crz",
            "Controlled `rz`",
            _add_control(_rotate_by_angle("Z")),
            "CRZ crz CRz crz crz",
            _apply("rz", "b", _HALF),
            _apply("cx", "ab"),
            _apply("rz", "b", _MINUS_HALF),
            _apply("cx", "ab"),
        ),
        _define_gate(
            "cp",
            "Controlled `p`",
            _add_control(_rotate_with_phase("Z", 1.0, 0)),
            "ControlledPhaseShift cp CU1 cu1 cp",
            _apply("p", "a", _HALF),
            _apply("crz", "ab", _T0),
        ),
        _define_gate(
            "cu3",
            "Controlled `u3`",
            _add_control(_U3),
            "- - CU3 - -",
            _apply("cp", "ab", _T2),
            _apply("cry", "ab", _T0),
            _apply("cp", "ab", _T1),
        ),
        _define_gate(
            "crot",
            "Controlled `rot`",
            _add_control(_ROT),
            "CRot - - - -",
            _apply("crz", "ab", _T0),
            _apply("cry", "ab", _T1),
            _apply("crz", "ab", _T2),
        ),
        _define_gate(
            "rxx",
            "exp(-i t XX / 2)",
            _rotate_by_angle("XX"),
            "IsingXX rxx XXPhase - -",
            _apply("cx", "ab"),
            _apply("rx", "a", _T0),
            _apply("cx", "ab"),
        ),
        _define_gate(
            "ryy",
            "exp(-i t YY / 2)",
            _rotate_by_angle("YY"),
            "IsingYY ryy YYPhase - -",
            _apply("cy", "ab"),
            _apply("ry", "a", _T0),
            _apply("cy", "ab"),
        ),
        _define_gate(
            "rzz",
            "exp(-i t ZZ / 2)",
            _rotate_by_angle("ZZ"),
            "IsingZZ rzz ZZPhase - -",
            _apply("cx", "ab"),
            _apply("rz", "b", _T0),
            _apply("cx", "ab"),
        ),
        _define_gate(
            "ccx",
            "Toffoli: X controlled by the first two wires",
            _add_control(_add_control(_rotate_with_phase("X", pi))),
            "Toffoli ccx CCX ccx ccx",
            _apply("h", "c"),
            _apply("cx", "bc"),
            _apply("tdg", "c"),
            _apply("cx", "ac"),
            _apply("t", "c"),
            _apply("cx", "bc"),
            _apply("tdg", "c"),
            _apply("cx", "ac"),
            _apply("t", "b"),
            _apply("t", "c"),
            _apply("h", "c"),
            _apply("cx", "ab"),
            _apply("t", "a"),
            _apply("tdg", "b"),
            _apply("cx", "ab"),
        ),
        _define_gate(
            "cswap",
            "Fredkin: `swap` controlled by the first wire",
            _add_control(_SWAP),
            "CSWAP cswap CSWAP - cswap",
            _apply("cx", "cb"),
            _apply("ccx", "abc"),
            _apply("cx", "cb"),
        ),
    ]
)

BASIS_CHANGE_GATES: dict[str, dict[str, tuple[float, ...]]] = {
    "X": {"h": (), "ry": (-pi / 2,), "rot": (0.0, -pi / 2, 0.0), "u3": (-pi / 2, 0.0, 0.0)},
    "Y": {"sx": (), "rx": (pi / 2,), "rot": (pi / 2, pi / 2, 0.0), "u3": (pi / 2, 0.0, pi / 2)},
}
"""For each axis, the gates that rotate it onto Z for a measurement, with their angles. The first is the usual one."""
