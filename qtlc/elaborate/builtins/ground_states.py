"""`ground_states`, which evaluates a Hamiltonian at each point of a grid and makes a data source of the results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from math import isfinite, prod
from typing import Annotated, NamedTuple

from qtlc.data.matrix_product_states import MAX_VECTOR_QUBITS
from qtlc.data.sources.ground_states import GroundStates
from qtlc.data.spin.dmrg_solver import MIN_DMRG_QUBITS
from qtlc.data.spin.exact_solver import MAX_EXACT_QUBITS
from qtlc.diagnostics import Span, format_names
from qtlc.elaborate.argument_types import make_labelled_list_type
from qtlc.elaborate.builtins.data import DATA_SETS, ClassesArgument, CountArgument, make_data
from qtlc.elaborate.builtins.hamiltonians import CLASS_LABEL_TYPE
from qtlc.elaborate.calls import CallArgument, CallSite
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.hamiltonian_builder import HamiltonianBuilder
from qtlc.elaborate.limits import check_size
from qtlc.elaborate.registry import ForwardingBuiltin, register_value
from qtlc.elaborate.scope import DeclaredValue, Namespace
from qtlc.elaborate.values import ListValue, ObjectValue, Value, ValueType, describe_value, format_value, has_type
from qtlc.ir.base.arguments import ArgumentType, ArgumentTypeError, is_number, make_integer_type, one_of
from qtlc.ir.data import Data
from qtlc.ir.hamiltonians import HamiltonianGrid
from qtlc.ir.observables import PauliWord
from qtlc.syntax import nodes

_MAX_POINT_COUNT = 10**5
_MAX_BOND_DIMENSION = 256
_COEFFICIENT_DIGITS = 12  # so that 0.1 + 0.2 and 0.3 give one cached state


def _convert_declaration(value: Value, call: CallSite) -> DeclaredValue:
    if not has_type(value, ValueType.HAMILTONIAN):
        raise ArgumentTypeError
    if not isinstance(value, DeclaredValue):
        raise ArgumentTypeError(
            f"write its name alone, and then its arguments: `ground_states({value.name}, n=8, ...)`"
        )
    return value


_ANY_VALUE_TYPE = ArgumentType("any value", lambda value, call: value)
_PointExpression = Annotated[
    nodes.Expression, ArgumentType("an expression in the Hamiltonian's parameters", lambda node, call: node, "syntax")
]
_HoldoutArgument = Annotated[
    tuple[tuple[str, Value], ...],
    make_labelled_list_type(_ANY_VALUE_TYPE, "a labelled list of arguments, such as `[h: [1.5, 2]]`"),
]


class _Labelling(NamedTuple):
    """The class name or the regression targets of one point. `target_names` is empty for a class."""

    target_names: tuple[str, ...]
    value: str | tuple[float, ...]


@register_value("ground_states", DATA_SETS, ForwardingBuiltin)
def make_ground_states(
    call: CallSite,
    hamiltonian: Annotated[DeclaredValue, ArgumentType(ValueType.HAMILTONIAN.value, _convert_declaration)],
    classes: ClassesArgument | None = None,
    train: CountArgument | None = None,
    test: CountArgument | None = None,
    validation: CountArgument | None = None,
    holdout: _HoldoutArgument | None = None,
    label: _PointExpression | None = None,
    target: _PointExpression | None = None,
    solver: Annotated[str, one_of(("exact", "dmrg"))] | None = None,
    bond_dimension: Annotated[int, make_integer_type(2, _MAX_BOND_DIMENSION)] = 32,
) -> Data:
    """The [ground states](quantum-data.md) of a Hamiltonian, for `encode state` and `features shadows`.

    The other named arguments go to the Hamiltonian, and those that are lists form a grid. With `holdout`, that whole
    grid is for training, and the test grid is the same with these arguments replaced. `label` or `target` replaces the
    Hamiltonian's own. The default `solver` is `exact` up to 16 qubits, and `dmrg` above.
    """
    if label is not None and target is not None:
        raise SemanticError("`label` and `target` are both given", call.get_argument_span("target"), "remove one")
    arguments = {argument.name: argument for argument in call.forwarded_arguments if argument.name}
    points = _evaluate_grid(call, hamiltonian, arguments)
    holdout_start = None
    if holdout:
        holdout_start = len(points)
        span = call.get_argument_span("holdout")
        replacements = {name: CallArgument(name, span, value=value) for name, value in holdout}
        points += _evaluate_grid(call, hamiltonian, arguments | replacements)
    grid = _create_grid(points, call.span)
    labellings = [_get_labelling(call, point, label, target) for point in points]
    if len({labelling.target_names for labelling in labellings}) > 1:
        hint = "give every point a `label`, or the same `target` statements"
        raise SemanticError(f"the points of `{hamiltonian.name}` have different kinds of target", call.span, hint)
    expression = label or target
    source = GroundStates(
        name=hamiltonian.name,
        labelling=expression.span.text if expression else "",
        target_names=labellings[0].target_names,
        grid=grid,
        targets=tuple(labelling.value for labelling in labellings),
        holdout_start=holdout_start,
        bond_dimension=bond_dimension if _selects_dmrg(call, solver, grid.qubit_count) else None,
        span=call.span,
    )
    return make_data(call, source, classes, train, test, validation)


def _evaluate_grid(
    call: CallSite, declaration: DeclaredValue, arguments: Mapping[str, CallArgument]
) -> list[ObjectValue]:
    """Call `declaration` with each combination of the items of `arguments`. The last argument varies fastest."""
    axes = []
    for name, argument in arguments.items():
        values = argument.value.values if isinstance(argument.value, ListValue) else [argument.value]
        if not values:
            raise SemanticError(f"`{name}` is an empty list, so the grid has no points", argument.span)
        name_node = nodes.Name(name, argument.name_span or argument.span)
        axes.append([nodes.Argument(name_node, nodes.Literal(value, argument.span)) for value in values])
    check_size(prod(map(len, axes)), "ground states", call.span, _MAX_POINT_COUNT)
    callee = nodes.Name(declaration.name, call.span)
    return [
        call.interpreter.evaluate_call(declaration, nodes.Call(callee, argument_nodes, call.span), call.scope)
        for argument_nodes in call.interpreter.budget.iterate_loop(list(product(*axes)), call.span)
    ]


def _create_grid(points: Sequence[ObjectValue], span: Span) -> HamiltonianGrid:
    """Return the grid of the evaluated Hamiltonians `points`, with equal words merged."""
    hamiltonians: list[HamiltonianBuilder] = [point.value for point in points]
    qubit_count = hamiltonians[0].qubit_count
    coefficients: defaultdict[PauliWord, list[float]] = defaultdict(lambda: [0.0] * len(points))
    for index, hamiltonian in enumerate(hamiltonians):
        if hamiltonian.qubit_count != qubit_count:
            message = f"these Hamiltonians act on {qubit_count:,} and on {hamiltonian.qubit_count:,} qubits"
            raise SemanticError(message, span, "a data set has one size; declare `data states(n) = ...` and sweep `n`")
        for word, coefficient in hamiltonian.terms:
            if not is_number(coefficient):
                raise SemanticError("the coefficients of `ground_states` must be numbers, not weights or inputs", span)
            coefficients[word][index] += coefficient
    words = sorted(coefficients, key=lambda word: (word.qubits, word.letters))
    indices_by_column: dict[tuple[float, ...], int] = {}
    column_indices = [indices_by_column.setdefault(tuple(coefficients[word]), len(indices_by_column)) for word in words]
    for point, row in zip(points, zip(*indices_by_column, strict=True), strict=True):
        if not any(row) or not all(map(isfinite, row)):
            message = f"the coefficients of `{format_value(point)}` are {'too large' if any(row) else 'all 0'}"
            raise SemanticError(message, span, "leave this point out of the grid")
    names = [name for name in hamiltonians[0].parameters if all(is_number(h.parameters[name]) for h in hamiltonians)]
    return HamiltonianGrid(
        qubit_count,
        tuple(words),
        tuple(tuple(map(_round_number, column)) for column in indices_by_column),
        tuple(column_indices),
        tuple(names),
        tuple(tuple(_round_number(hamiltonian.parameters[name]) for name in names) for hamiltonian in hamiltonians),
    )


def _round_number(value: float) -> float:
    return float(f"{value:.{_COEFFICIENT_DIGITS}g}") + 0.0  # adding 0.0 turns −0.0 into 0.0


def _get_labelling(
    call: CallSite, point: ObjectValue, label: nodes.Expression | None, target: nodes.Expression | None
) -> _Labelling:
    """Return the labelling of `point`: from the argument `label` or `target` if one is given, or else its own."""
    hamiltonian: HamiltonianBuilder = point.value
    scope = Namespace(call.scope, dict(hamiltonian.parameters))
    labels = hamiltonian.labels
    targets = hamiltonian.targets
    if label is not None:
        return _Labelling((), _evaluate_label(call, label, scope))
    if target is not None:
        labels = []
        targets = _evaluate_targets(call, target, scope)
    if len(labels) == 1 and not targets:
        return _Labelling((), labels[0])
    if labels:
        problem = "both a `label` and a `target`" if targets else f"the labels {format_names(labels, 'and')}"
        raise SemanticError(f"`{format_value(point)}` has {problem}", call.span, "keep one of those statements")
    if not targets:
        hint = "add a `label` or `target` statement to it, or an argument such as `label=h < 1` here"
        raise SemanticError(f"`{format_value(point)}` has no label", call.span, hint)
    names, values = zip(*targets, strict=True)
    if len(set(names)) < len(names):
        raise SemanticError(f"two targets of `{point.name}` have one name", call.span, "give each its own `name=`")
    return _Labelling(names, values)


def _evaluate_label(call: CallSite, expression: nodes.Expression, scope: Namespace) -> str:
    value = call.interpreter.evaluate(expression, scope)
    try:
        return CLASS_LABEL_TYPE.convert(value, call)
    except ArgumentTypeError:
        message = f"`label` must be {CLASS_LABEL_TYPE.description}, not {describe_value(value)}"
        raise SemanticError(message, expression.span) from None


def _evaluate_targets(call: CallSite, expression: nodes.Expression, scope: Namespace) -> list[tuple[str, float]]:
    value = call.interpreter.evaluate(expression, scope)
    items = value.list_labelled_items() if isinstance(value, ListValue) else [(expression.span.text, value)]
    targets = [(name, float(number)) for name, number in items if name and is_number(number)]
    if not items or len(targets) < len(items):
        message = f"`target` must be a number or a labelled list of numbers, not {describe_value(value)}"
        raise SemanticError(message, expression.span, "write `target=h`, or `target=[field: h, coupling: j]`")
    return targets


def _selects_dmrg(call: CallSite, solver: str | None, qubit_count: int) -> bool:
    """Return whether DMRG solves for states of `qubit_count` qubits, given the argument `solver`."""
    span = call.get_argument_span("solver")
    if solver == "exact" and qubit_count > MAX_EXACT_QUBITS:
        message = f"the exact solver takes at most {MAX_EXACT_QUBITS} qubits, not {qubit_count:,}"
        raise SemanticError(message, span, "remove `solver=`, so that DMRG solves the chain")
    if solver == "dmrg" and qubit_count < MIN_DMRG_QUBITS:
        raise SemanticError(
            f"DMRG needs at least {MIN_DMRG_QUBITS} qubits, not {qubit_count}", span, "remove `solver=`"
        )
    return qubit_count > MAX_VECTOR_QUBITS if solver is None else solver == "dmrg"
