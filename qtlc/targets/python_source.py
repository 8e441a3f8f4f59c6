"""Generates a Python module that implements circuits in one SDK.

This is the only translation to PennyLane, Qiskit and pytket. The SDK objects, the SDK back ends and the device
emulators all execute this source, so an exported circuit is the one that was trained.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

from qtlc import __version__
from qtlc.diagnostics import UserError
from qtlc.ir.angles import Input, iter_variables
from qtlc.ir.circuit import Circuit
from qtlc.ir.conditionals import flatten_conditionals
from qtlc.ir.deferral import deferred
from qtlc.ir.observables import Observable, PauliWord, WeightedSum, expand_sums
from qtlc.ir.rewriting import to_measurable_circuit
from qtlc.targets.dialects import MAX_SIMULATED_QUBITS, Dialect, get_dialect
from qtlc.targets.notation import format_constant, sanitize_comment, wrap_list
from qtlc.targets.statements import StatementWriter
from qtlc.targets.templating import read_template, render_template


@dataclass(frozen=True)
class ModuleExtension:
    """Additional content for a generated module.

    Attributes:
        description: Text for the module's docstring.
        standard_imports: The standard-library import statements that `code` needs.
        code: The source that follows the circuits.
    """

    description: str = ""
    standard_imports: tuple[str, ...] = ()
    code: str = ""


NO_EXTENSION = ModuleExtension()


def generate_python_source(
    circuits: Sequence[Circuit], sdk: str, name: str, extension: ModuleExtension = NO_EXTENSION
) -> str:
    """Generate the source of a module that defines `circuits` in the SDK named `sdk`.

    Args:
        circuits: The circuits. The names defined for each one end with its `get_circuit_suffix`.
        sdk: "pennylane", "qiskit" or "pytket".
        name: The model's name, for the module's docstring.
        extension: The content to add to the module.
    """
    dialect = get_dialect(sdk)
    for circuit in circuits:
        circuit.reject_matrix_product(f"the {sdk} target", "run the model in qtlc")
    circuits_by_suffix: dict[str, Circuit] = {}
    for index, circuit in enumerate(map(to_measurable_circuit, circuits)):
        circuits_by_suffix[get_circuit_suffix(index)] = flatten_conditionals(circuit)
        if circuit.is_dynamic:
            circuits_by_suffix[f"{get_circuit_suffix(index)}_deferred"] = deferred(circuit)

    used_names = _find_used_names(read_template("module.py.jinja") + read_template(f"{sdk}.py.jinja") + extension.code)
    reserved_names = {used_name + suffix for used_name in used_names for suffix in ("", *circuits_by_suffix)}
    operations = [operation for circuit in circuits_by_suffix.values() for operation in circuit.operations]
    writer = StatementWriter(operations, dialect, reserved_names)
    functions = writer.format_functions()
    contexts = [
        _build_template_context(circuit, suffix, dialect, writer) for suffix, circuit in circuits_by_suffix.items()
    ]
    angle_source = "\n".join([*functions, *(f"{context['body']} {context['fixed']}" for context in contexts)])
    return render_template(
        f"{sdk}.py.jinja",
        name=sanitize_comment(name),
        version=__version__,
        sdk=dialect.notation.language,
        extension=extension,
        uses_pi=bool(re.search(r"\bpi\b", angle_source)),
        max_qubits=MAX_SIMULATED_QUBITS,
        functions=functions,
        circuits=contexts,
    )


def get_circuit_suffix(circuit_index: int) -> str:
    """Return the suffix of a circuit's names in a generated module: "" for the first, then "_2", "_3" and so on."""
    return f"_{circuit_index + 1}" if circuit_index else ""


def load_circuit_module(circuit: Circuit, sdk: str) -> ModuleType:
    """Generate the module of `circuit` for `sdk`, and execute it.

    Executing it is safe, because names and numbers enter its source only through `qtlc.targets.notation`.
    """
    module = ModuleType(f"{sdk}_circuit")
    exec(compile(generate_python_source([circuit], sdk, "circuit"), f"<{sdk} circuit>", "exec"), module.__dict__)
    return module


def _build_template_context(
    circuit: Circuit, suffix: str, dialect: Dialect, writer: StatementWriter
) -> dict[str, object]:
    """Return the values that the templates read for one circuit."""
    terms = expand_sums(circuit.observables)
    words = [term for term in terms if isinstance(term, PauliWord)]
    if any(word.letters.strip("XYZ") for word in words):
        raise UserError("the circuit measures a Pauli word with an operator other than X, Y and Z")
    angles = (angle for gate in circuit.iter_gates() for angle in gate.angles)
    has_input_angles = any(isinstance(variable, Input) for angle in angles for variable in iter_variables(angle))
    return {
        "suffix": suffix,
        "num_qubits": int(circuit.num_qubits),
        "num_inputs": int(circuit.num_inputs),
        "num_weights": circuit.num_weights,
        "amplitude_qubits": list(map(int, circuit.amplitudes.qubits)) if circuit.amplitudes else None,
        "uses_inputs": bool(circuit.amplitudes) or has_input_angles,
        "observables": [_format_observable_line(observable, circuit, dialect) for observable in circuit.observables],
        "has_pauli_words": bool(words),
        "has_probabilities": len(words) < len(terms),
        "has_sums": any(isinstance(observable, WeightedSum) for observable in circuit.observables),
        "has_barriers": any(operation.has_barrier for operation in circuit.operations),
        "is_dynamic": circuit.is_dynamic,
        "fixed": [
            wrap_list("[", map(format_constant, values), "],")
            for values in circuit.iter_fixed_values()
            if circuit.ensembles
        ],
        "body": writer.format_body(circuit.operations),
    }


def _format_observable_line(observable: Observable, circuit: Circuit, dialect: Dialect) -> str:
    """Format an entry of `OBSERVABLES`. If the SDK reverses the bit order, a comment gives the spec's notation."""
    comment = f"  # {sanitize_comment(observable)}" if dialect.qubit_0_is_low_bit else ""
    return f"{dialect.format_observable(observable, circuit.num_qubits)},{comment}"


def _find_used_names(code: str) -> set[str]:
    """Return the names that `code` assigns, calls, indexes or reads an attribute of."""
    return set(re.findall(r"(?<![.\w])[a-z_]\w*(?=[(.\[{]| =)", code))
