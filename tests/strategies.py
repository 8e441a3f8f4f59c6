"""Hypothesis strategies that generate specs covering the whole circuit language.

`generate_specs` gives the text of a spec whose only model, `random`, is a bare circuit. `generate_cases` loads it and
adds weights and inputs at which every angle is finite and differentiable.
"""

from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st

from qtlc import elaborate
from qtlc.ir.circuit import Circuit
from qtlc.ir.gates import GATES

ENCODERS = ("angle", "dense_angle", "iqp", "zz", "basis", "amplitude", "state", "explicit")
GATE_SIGNATURES = {name: (gate.num_wires, gate.num_angles) for name, gate in GATES.items()}
LIBRARY_SIGNATURES = {"su4": (2, 15), "zx": (2, 2), "generalized": (2, 6)}

# Each function is wrapped so that its argument stays well inside its domain.
EXPRESSION_TEMPLATES = (
    "-{a}",
    "{a} + {b}",
    "{a} - {b}",
    "{a} - ({b} - 0.4)",
    "{a} * {b}",
    "pi * {a} / 3",
    "{a} / (2 + {b}^2)",
    "-{a}^2",
    "2^sin({a})",
    "sin({a})",
    "cos({a})",
    "tan(sin({a}))",
    "asin(sin({a}) / 2)",
    "acos(cos({a}) / 2)",
    "atan({a})",
    "tanh({a})",
    "exp(cos({a}))",
    "log(1 + {a}^2)",
    "sqrt(2 + sin({a}))",
)
CONSTANTS = ("0.3", "1", "(-2.5)", "pi", "(pi / 2)", "0", "7.1")


@dataclass(frozen=True)
class CircuitCase:
    """A circuit with weights, shape (num_weights,), and inputs, (batch, num_inputs). Its repr shows the spec."""

    text: str
    seed: int
    circuit: Circuit = field(repr=False)
    weights: np.ndarray = field(repr=False)
    inputs: np.ndarray = field(repr=False)


def create_case(text, seed=0, batch=2):
    """Load the model `random` of the spec `text`, with weights and `batch` rows of inputs drawn from `seed`.

    Some weights exceed 2π, where controlled rotations change sign.
    """
    circuit = elaborate.loads(text).model("random").circuit
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-3, 3, (batch, circuit.num_inputs))
    inputs[:, list(circuit.bit_inputs)] = rng.integers(0, 2, (batch, len(circuit.bit_inputs)))
    if circuit.amplitudes and circuit.amplitudes.is_complex:
        inputs = inputs + 1j * rng.uniform(-3, 3, inputs.shape)
    return CircuitCase(text, seed, circuit, rng.uniform(-7, 7, circuit.num_weights), inputs)


def generate_cases(max_qubits=5, batch=2, encoders=ENCODERS, fixed=True, lowered=False):
    """Return a strategy of `CircuitCase` objects with `batch` samples. See `generate_specs` for the other arguments."""
    return st.builds(
        create_case, generate_specs(max_qubits, encoders, fixed, lowered), st.integers(0, 999), st.just(batch)
    )


def generate_specs(max_qubits=5, encoders=ENCODERS, fixed=True, lowered=False):
    """Return a strategy of spec texts.

    Hypothesis draws a random generator rather than each choice, so specs do not shrink, but a few dozen of them cover
    the language.

    Args:
        max_qubits: The largest number of qubits.
        encoders: The encodings to choose from. "explicit" writes rotations of the inputs as gates.
        fixed: Whether a spec may have a `fixed` ensemble.
        lowered: Whether to include what a back end rewrites before the engine runs: mid-circuit measurements and sums.
    """

    def write_spec(random):
        width = max(random.randint(1, max_qubits), random.randint(1, max_qubits))
        return _SpecWriter(random, width, random.choice(encoders), lowered).write_spec(fixed)

    return st.randoms(use_true_random=True).map(write_spec)


class _SpecWriter:
    """Writes one random spec, and tracks the live qubits and the variables in scope."""

    def __init__(self, random, width, encoder, lowered=False):
        self.random = random
        self.width = width
        self.encoder = encoder
        self.lowered = lowered
        self.live = list(range(width))
        self.gates = GATE_SIGNATURES | LIBRARY_SIGNATURES
        self.blocks = []
        self.names = (f"v{i}" for i in range(1000))
        self.atoms = [f"input[{i}]" for i in range(width)] if encoder in ("angle", "explicit") else []

    def write_spec(self, fixed):
        blocks = [self.write_block(f"b{i}") for i in range(self.draw_integer(0, 2))]
        body = [f"qubits {self.width}"]
        if self.encoder in ("amplitude", "state") and self.width > 1 and self.draw_integer(0, 2) == 2:
            body.append(self.write_discard())
        body += [self.write_encoding(), "weights tied[3]"]
        self.atoms += ["tied[0]", "tied[1]", "tied[2]"]
        kinds = [
            self.write_weighted_gate,
            self.write_weighted_gate,
            self.write_apply,
            self.write_apply,
            self.write_tied_apply,
            self.write_pool,
            self.write_reupload,
        ]
        kinds += [self.write_adjoint] + [self.write_measurement] * (4 if self.lowered else 0)
        for _ in range(self.draw_integer(2, 6)):
            statement = self.choose_one(kinds)()
            body.append(self.choose_one(["{}", "layer {{ {} }}", "layer stage {{ {} }}"]).format(statement))
            if fixed and self.draw_integer(0, 9) == 9:
                body.append(self.write_ensemble())
                fixed = False
        body.append("measure " + ", ".join(self.write_observable() for _ in range(self.draw_integer(1, 3))))
        return "".join(blocks) + "model random {\n" + "".join(f"  {line}\n" for line in body) + "}\n"

    def choose_one(self, options):
        return self.random.choice(list(options))

    def draw_integer(self, low, high):
        return self.random.randint(low, high)

    def choose_several(self, options, count):
        return self.random.sample(list(options), count)

    def choose_gate(self, predicate):
        """Choose a gate whose signature satisfies `predicate`. Blocks and gates with angles have a higher probability."""
        pools = [[name for name in self.gates if self.gates[name][1]], self.gates, self.blocks]
        pools = [[name for name in pool if predicate(*self.gates[name])] for pool in pools]
        return self.choose_one(self.choose_one(pool for pool in pools if pool))

    def write_angle(self, atoms, depth=2):
        if not atoms or self.draw_integer(0, 5) == 5:
            return self.choose_one(CONSTANTS)
        if depth == 0 or self.draw_integer(0, 2) < 2:
            return self.choose_one(atoms)
        return (
            "("
            + self.choose_one(EXPRESSION_TEMPLATES).format(
                a=self.write_angle(atoms, depth - 1), b=self.write_angle(atoms, depth - 1)
            )
            + ")"
        )

    def write_call(self, name, atoms):
        angles = ", ".join(self.write_angle(atoms) for _ in range(self.gates[name][1]))
        return f"{name}({angles})" if angles else name

    def write_gate(self, wires, atoms):
        name = self.choose_gate(lambda arity, angles: arity <= len(wires) and angles <= 3)
        return f"{self.write_call(name, atoms)} {', '.join(map(str, self.choose_several(wires, self.gates[name][0])))}"

    def write_block(self, name):
        wires = "abc"[: self.draw_integer(1, min(3, self.width))]
        count = self.draw_integer(0, 3)
        atoms = [f"t[{i}]" for i in range(count)]
        body = [f"weights t[{count}]"] if count else []
        body += [self.write_gate(wires, atoms) for _ in range(self.draw_integer(1, 3))]
        self.gates[name] = (len(wires), count)
        self.blocks.append(name)
        return f"block {name}({', '.join(wires)}) {{ {'; '.join(body)} }}\n"

    def write_encoding(self):
        if self.encoder == "explicit":
            return "; ".join(f"ry({self.write_angle(self.atoms)} + input[{q}]) {q}" for q in self.live)
        if self.encoder == "angle":
            return f"encode angle({self.choose_one(['ry', 'rx'])})"
        return f"encode {self.encoder}"

    def write_reupload(self):
        if len(self.live) < self.width or self.encoder in ("amplitude", "state"):
            return self.write_weighted_gate()
        return self.write_encoding()

    def write_weighted_gate(self):
        name = next(self.names)
        return f"weights {name}[2]; " + self.write_gate(self.live, [f"{name}[0]", f"{name}[1]", *self.atoms])

    def write_adjoint(self):
        return f"adjoint {{ {self.write_weighted_gate()}; {self.write_apply()} }}"

    def write_measurement(self):
        qubit, *other_qubits = self.choose_several(self.live, len(self.live))
        if not other_qubits or self.draw_integer(0, 3) == 0:
            return f"reset {qubit}"
        gates = "; ".join(self.write_gate(other_qubits, self.atoms) for _ in range(self.draw_integer(1, 2)))
        return self.choose_one(
            [f"if_measured {qubit}, outcome={self.draw_integer(0, 1)} {{ {gates} }}"] * 3 + ["apply measured, on=pairs"]
        )

    def write_pattern(self, arity):
        edges = str([self.choose_several(range(len(self.live)), arity) for _ in range(self.draw_integer(1, 2))])
        strided = ["ring(stride=2)"] if len(self.live) > 2 else []
        pair_patterns = ["brick", "pairs", "chain", "ring", *strided, "brick(closed=false)", "all_pairs"]
        return self.choose_one([*{1: ["each"], 2: pair_patterns}.get(arity, []), edges])

    def write_apply(self):
        name = self.choose_gate(lambda arity, _: arity <= len(self.live))
        arity, angles = self.gates[name]
        shared = "true" if angles > 3 else self.choose_one(["false", "true"])
        return f"{self.choose_one(['apply', 'conv'])} {name}, on={self.write_pattern(arity)}, shared={shared}"

    def write_tied_apply(self):
        name = self.choose_gate(lambda arity, angles: arity <= len(self.live) and 0 < angles <= 3)
        call = f"{name}(tied)" if self.gates[name][1] == 3 else self.write_call(name, self.atoms)
        return f"apply {call}, on={self.write_pattern(self.gates[name][0])}"

    def write_discard(self):
        return f"discard [{self.live.pop(self.draw_integer(0, len(self.live) - 1))}]"

    def write_pool(self):
        if len(self.live) < 2:
            return self.write_weighted_gate()
        if self.draw_integer(0, 4) == 4:
            return self.write_discard()
        self.live = self.live[1::2] + self.live[len(self.live) // 2 * 2 :]
        return "pool " + self.choose_one(["zx", "generalized", "none", self.choose_gate(lambda arity, _: arity == 2)])

    def write_ensemble(self):
        kind = self.choose_one(["shifts(order=1)", "shifts(order=2)", "draw([0, pi / 2, -1.2])"])
        name = next(self.names)
        rotation = f"ry({name}[0]) {self.choose_one(self.live)}"
        return f"fixed {kind} {{ weights {name}[2]; {rotation}; {self.write_gate(self.live, [f'{name}[1]'])} }}"

    def write_observable(self):
        qubits = self.choose_several(range(self.width), self.draw_integer(1, self.width))
        word = " ".join(f"{self.choose_one('XYZ')}{qubit}" for qubit in qubits)
        sets = [
            "bloch(live)",
            f"{self.choose_one('ZXY')}({qubits})",
            f"probs({qubits[:3]})",
            "paulis(1, identity=true)",
        ]
        neighbours = ["paulis(2, adjacent=true, distinct=true)"] if len(self.live) > 1 else []
        sums = [f'weighted([0.5, -1.25, 2], ["{word}", X({qubits[0]}), "I"])'] * 2 if self.lowered else []
        return self.choose_one([f'"{word}"', *sets, *neighbours, *sums])


@st.composite
def generate_models(draw):
    """Draw the body of a model for 1 × 4 × 4 images, with nested branches and patches, and whether it is a
    regressor.
    """
    random = draw(st.randoms(use_true_random=True))
    is_regressor = draw(st.booleans())

    def write_circuit(measurement="Z(live)"):
        pooling = random.choice(["", "pool measured;"]) if measurement != "state" else ""
        encoder = random.choice(["angle(ry)", "zz"])
        return f"dense 2, tanh; qubits 2; encode {encoder}; conv so4; {pooling} measure {measurement}"

    def write_stages(side, depth):
        """Return stages for an image of `side` x `side` pixels, or for a vector if `side` is 0."""
        kind = random.choice(
            ["circuit", "dense", "batchnorm", *["parallel", "patches" if side > 1 else "parallel"] * depth]
        )
        if kind == "parallel":
            sliced = f"branch inputs=[0] {{ {write_stages(0, depth - 1)} }}"
            return (
                f"parallel {{ branch {{ {write_stages(side, depth - 1)} }}; {random.choice([sliced, 'branch { }'])} }}"
            )
        if kind == "patches":
            return f"patches 2, stride={random.randint(1, 2)} {{ {write_stages(2, depth - 1)} }}"
        return {"circuit": write_circuit(), "dense": "dense 3, relu", "batchnorm": "batchnorm"}[kind]

    kernel = f"{write_circuit('state')}; head {'ridge' if is_regressor else random.choice(['svm', 'ridge'])}(kernel=fidelity)"
    return f"{write_stages(4, 2)}; {random.choice(['head linear', 'head ridge(kernel=rbf)', kernel])}", is_regressor
