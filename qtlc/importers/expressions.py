"""Converts SymPy expressions, which every importer produces, to angles."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

import sympy

from qtlc.diagnostics import UserError
from qtlc.importers.errors import UnsupportedImportError
from qtlc.ir.angles import FUNCTIONS, Angle, Arithmetic, FunctionCall, Input, Weight

# A conversion to half-turns and back leaves a coefficient of 1 with about this error.
_UNIT_TOLERANCE = 1e-14


def assign_variables(
    parameter_names: Sequence[str], input_names: Sequence[str], weight_names: Sequence[str] | None
) -> tuple[dict[str, Angle], int]:
    """Make each parameter of a foreign circuit an input or a weight.

    Args:
        parameter_names: The names of the circuit's parameters, in the source's order.
        input_names: The names of the inputs, in order. They may include names that the circuit does not use.
        weight_names: The names of the weights, in order, or None for all parameters that are not inputs.

    Returns:
        The variable for each name, and the number of weights.

    Raises:
        UserError: If a name is listed twice, a parameter is not listed, or no input is a parameter.
    """
    variables: dict[str, Angle] = {name: Input(index) for index, name in enumerate(input_names)}
    if variables and variables.keys().isdisjoint(parameter_names) and weight_names is None:
        raise UserError(
            f"none of `inputs` ({_format_names(input_names)}) is a parameter of the circuit, whose parameters are "
            f"{_format_names(parameter_names)}; if that is intended, list the weights in `weights=`"
        )
    if weight_names is None:
        weight_names = [name for name in parameter_names if name not in variables]
    variables |= {name: Weight(index) for index, name in enumerate(weight_names)}
    if len(variables) < len(input_names) + len(weight_names):
        raise UserError("a parameter is listed twice in `inputs` and `weights`")
    unlisted_names = [name for name in parameter_names if name not in variables]
    if unlisted_names:
        raise UserError(f"the parameters {_format_names(unlisted_names)} are in neither `inputs` nor `weights`")
    return variables, len(weight_names)


def list_parameter_names(selection: str | Iterable[object], parameter_names: Sequence[str]) -> list[str]:
    """Return the names of the parameters in `selection`.

    A string selects the `parameter_names` that consist of it and an optional index, such as `x`, `x0`, `x_1`, `x[2]`
    and `_x_3_`. Otherwise `selection` holds names or the SDK's parameter objects.
    """
    if not isinstance(selection, Iterable):
        return [str(selection)]
    if not isinstance(selection, str):
        return [str(parameter) for parameter in selection]
    pattern = re.compile(rf"_?{re.escape(selection)}(_?\d+_?|\[\d+\])?")
    names = [name for name in parameter_names if pattern.fullmatch(name)]
    if not names:
        raise UserError(f"no parameter is named `{selection}`; the parameters are {_format_names(parameter_names)}")
    return names


def convert_expression(expression: sympy.Expr, variables: Mapping[str, Angle]) -> Angle:
    """Convert `expression` to an angle, in which `variables` gives the value of each symbol by name.

    Raises:
        UnsupportedImportError: If it has a function outside `FUNCTIONS`, or a constant that is not a finite real.
    """
    if expression.is_Symbol:
        return variables[expression.name]
    if expression.is_number:
        return convert_constant(complex(expression))
    if expression.is_Add:
        return _convert_sum(expression, variables)
    if expression.is_Mul:
        return _convert_product(expression, variables)
    if expression.is_Pow:
        base = convert_expression(expression.base, variables)
        if expression.exp == sympy.S.Half:
            return FunctionCall("sqrt", base)
        return Arithmetic("^", base, convert_expression(expression.exp, variables))
    function_name = type(expression).__name__
    if function_name == "conjugate":  # every variable is real
        return convert_expression(expression.args[0], variables)
    if function_name not in FUNCTIONS or type(expression) is not getattr(sympy, function_name, None):
        raise UnsupportedImportError(
            f"the function `{function_name}`", f"an angle may use arithmetic and {', '.join(FUNCTIONS)}"
        )
    return FunctionCall(function_name, convert_expression(expression.args[0], variables))


def convert_constant(value: complex) -> float:
    """Return `value` as a float, or raise `UnsupportedImportError` unless it is a finite real number."""
    if abs(value.imag) > 1e-12 or not math.isfinite(value.real):
        raise UnsupportedImportError(f"the number `{value}`", "angles and coefficients must be finite real numbers")
    return float(value.real)


def _convert_sum(expression: sympy.Add, variables: Mapping[str, Angle]) -> Angle:
    added_terms = []
    subtracted_terms = []
    for term in expression.args:
        if term.could_extract_minus_sign():
            subtracted_terms.append(convert_expression(-term, variables))
        else:
            added_terms.append(convert_expression(term, variables))
    total = _combine_angles("+", added_terms) if added_terms else 0.0
    return Arithmetic("-", total, _combine_angles("+", subtracted_terms)) if subtracted_terms else total


def _convert_product(expression: sympy.Mul, variables: Mapping[str, Angle]) -> Angle:
    coefficient = complex(1)
    factors = []
    divisors = []
    for factor in expression.args:
        if factor.is_number:
            coefficient *= complex(factor)
        elif factor.is_Pow and factor.exp.is_negative and factor.exp.is_number:
            divisors.append(convert_expression(1 / factor, variables))
        else:
            factors.append(convert_expression(factor, variables))
    if abs(coefficient - 1) > _UNIT_TOLERANCE or not factors:
        factors.insert(0, convert_constant(coefficient))
    product = _combine_angles("*", factors)
    return Arithmetic("/", product, _combine_angles("*", divisors)) if divisors else product


def _combine_angles(operator: str, angles: Sequence[Angle]) -> Angle:
    """Combine `angles` with the associative `operator` in a balanced tree, which keeps long sums shallow."""
    if len(angles) == 1:
        return angles[0]
    middle = (len(angles) + 1) // 2
    return Arithmetic(operator, _combine_angles(operator, angles[:middle]), _combine_angles(operator, angles[middle:]))


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (", ..." if len(names) > 8 else "") or "none"
