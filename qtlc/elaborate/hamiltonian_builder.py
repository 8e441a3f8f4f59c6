"""Runs the body of a `hamiltonian` declaration, and collects its terms, label and regression targets."""

from functools import partial
from typing import NamedTuple

from qtlc.elaborate.builder import Builder, Elaborator
from qtlc.elaborate.errors import AlreadyReportedError, SemanticError
from qtlc.elaborate.expression_cache import ExpressionCache
from qtlc.elaborate.limits import check_size
from qtlc.elaborate.scope import Namespace
from qtlc.elaborate.values import ListValue, SymbolicAngle, Value
from qtlc.ir.observables import PauliWord
from qtlc.syntax import nodes

_LABEL_VERBS = ("label", "target")


class HamiltonianTerm(NamedTuple):
    """A Pauli `word` with its `coefficient`, which is a number or, for `evolve`, a symbolic angle."""

    word: PauliWord
    coefficient: Value


class HamiltonianBuilder(Builder):
    """Collects the statements of a `hamiltonian`. Once finished, it is also the value of a call of the declaration.

    Attributes:
        parameters: The value of each parameter.
        terms: The terms in source order. A word may occur more than once.
        labels: The class name that each `label` statement gave.
        targets: The name and value that each `target` statement gave.
    """

    context = "hamiltonian"

    def __init__(self, parameters: dict[str, Value] | None = None) -> None:
        super().__init__()
        self.parameters = parameters or {}
        self.terms: list[HamiltonianTerm] = []
        self.labels: list[str] = []
        self.targets: list[tuple[str, float]] = []

    @property
    def qubit_count(self) -> int:
        """One more than the highest qubit that a term acts on."""
        return 1 + max(term.word.qubits[-1] for term in self.terms)


def build_hamiltonian(
    interpreter: Elaborator, node: nodes.Declaration, scope: Namespace, statement_cache: ExpressionCache
) -> HamiltonianBuilder:
    """Run the declaration `node` in `scope`, which holds its parameters.

    Each top-level statement is cached in `statement_cache` by the values that it reads. On a grid, the loop over one
    coupling therefore runs once for each value of that coupling, and not once for each point.

    Raises:
        AlreadyReportedError: If a statement fails.
    """
    hamiltonian = HamiltonianBuilder(dict(scope.values))
    parameter_values = ListValue(list(scope.values.values()), node.span).flatten()
    is_symbolic = any(isinstance(value, SymbolicAngle) for value in parameter_values)
    with interpreter.use_builder(hamiltonian):
        for statement in node.body:
            if isinstance(statement, nodes.Let):
                interpreter.run_body((statement,), scope)
            elif not (is_symbolic and _only_assigns_labels(statement)):  # a weight cannot be compared
                run_statement = partial(_run_statement, interpreter, statement, scope)
                with interpreter.collect_errors(statement.span):
                    result = statement_cache.get_or_compute(statement, scope, run_statement)
                    interpreter.budget.add_steps(len(result.terms), statement.span)
                    hamiltonian.terms += result.terms
                    hamiltonian.labels += result.labels
                    hamiltonian.targets += result.targets
        with interpreter.collect_errors(node.span):
            if not hamiltonian.error_count:
                check_size(len(hamiltonian.terms), "terms", node.span)
                if not hamiltonian.terms:
                    hint = 'add a statement such as `term -1, "ZZ", 0`'
                    raise SemanticError(f"the Hamiltonian `{node.name}` has no terms", node.span, hint)
                return hamiltonian
    raise AlreadyReportedError


def _run_statement(interpreter: Elaborator, statement: nodes.Statement, scope: Namespace) -> HamiltonianBuilder:
    builder = HamiltonianBuilder()
    with interpreter.use_builder(builder):
        interpreter.run_body((statement,), scope)
    if builder.error_count:
        raise AlreadyReportedError
    return builder


def _only_assigns_labels(statement: nodes.Statement) -> bool:
    commands = [nested for nested in nodes.flatten_statements((statement,)) if isinstance(nested, nodes.Command)]
    return all(command.verb.name in _LABEL_VERBS for command in commands)
