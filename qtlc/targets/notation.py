"""Formats numbers, angles, identifiers and comments for generated source.

All user-supplied values reach generated code through this module, which prevents code injection.
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import isfinite, pi
from unicodedata import normalize

from qtlc.diagnostics import UserError
from qtlc.ir.angles import Angle, Arithmetic, FunctionCall, Variable

MAX_LINE_LENGTH = 100

_SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(5)
_PRECEDENCE = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "^": _POWER}


@dataclass(frozen=True)
class Notation:
    """The arithmetic syntax of one language.

    Attributes:
        language: The language's name, for messages.
        functions: The language's name for each angle function that it supports.
        power: The exponentiation operator.
        digits: The number of significant digits in a drawing, or None for full precision.
    """

    language: str
    functions: Mapping[str, str]
    power: str = "**"
    digits: int | None = None

    def format_angle(self, angle: Angle, format_variable: Callable[[Variable], str]) -> str:
        """Return the expression for `angle`, in which `format_variable` supplies the text of each variable."""
        return self._format_term(angle, format_variable)[0]

    def _format_term(self, angle: Angle, format_variable: Callable[[Variable], str]) -> tuple[str, int]:
        """Return the expression for `angle` and the precedence of its outermost operator."""

        def format_operand(inner: Angle, min_precedence: int) -> str:
            text, precedence = self._format_term(inner, format_variable)
            return text if precedence >= min_precedence else f"({text})"

        match angle:
            case float():
                is_exact = self.digits is None or find_multiple_of_pi(angle)
                text = format_constant(angle) if is_exact else f"{angle:.{self.digits}g}"
                return text, _PRODUCT if " " in text else _SIGN if text.startswith("-") else _ATOM
            case FunctionCall(function, argument) if function in self.functions:
                return f"{self.functions[function]}({format_operand(argument, _SUM)})", _ATOM
            case FunctionCall():
                return self._format_term(self._rewrite_function(angle), format_variable)
            case Arithmetic("-", 0.0, negated) | Arithmetic("*", -1.0, negated):
                return "-" + format_operand(negated, _ATOM), _SIGN
            case Arithmetic("^", left, right):  # languages differ in the precedence of unary minus and power
                return f"{format_operand(left, _ATOM)} {self.power} {format_operand(right, _ATOM)}", _POWER
            case Arithmetic(symbol, left, right):
                precedence = _PRECEDENCE[symbol]
                return (
                    f"{format_operand(left, precedence)} {symbol} {format_operand(right, precedence + 1)}",
                    precedence,
                )
        return format_variable(angle), _ATOM

    def _rewrite_function(self, angle: FunctionCall) -> Angle:
        """Express a function that the language lacks through supported ones, or raise `UserError`."""
        if angle.function == "sqrt":
            return Arithmetic("^", angle.argument, 0.5)
        if angle.function == "tanh":
            exponential = FunctionCall("exp", Arithmetic("*", 2.0, angle.argument))
            return Arithmetic("-", 1.0, Arithmetic("/", 2.0, Arithmetic("+", exponential, 1.0)))
        raise UserError(
            f"{self.language} has no `{angle.function}`: give the inputs and weights, or choose another target"
        )


def format_float(value: float) -> str:
    """Return the shortest text that parses to `value` in both Python and OpenQASM.

    Raises:
        UserError: If `value` is not finite.
    """
    if not isfinite(value):
        raise UserError(f"an angle of the circuit is {value}: check its inputs and weights")
    return re.sub(r"^(-?\d+)e", r"\1.0e", repr(float(value)).removesuffix(".0"))


def find_multiple_of_pi(value: float) -> Fraction | None:
    """Return `value` / π as an exact fraction with a denominator of at most 16, or None if there is none.

    Only values with 0 < |value| < 100 are considered.
    """
    if not 0 < abs(value) < 100:
        return None
    ratio = Fraction(value / pi).limit_denominator(16)
    return ratio if ratio.numerator * pi / ratio.denominator == value else None


def format_constant(value: float) -> str:
    """Format `value` as a multiple of `pi` if it is one, and otherwise as a float."""
    ratio = find_multiple_of_pi(value)
    if ratio is None:
        return format_float(value)
    factor = {1: "", -1: "-"}.get(ratio.numerator, f"{ratio.numerator} * ")
    return f"{factor}pi" + (f" / {ratio.denominator}" if ratio.denominator > 1 else "")


def make_identifiers(requested_names: Iterable[str], reserved: Container[str]) -> list[str]:
    """Convert `requested_names` to distinct identifiers that are valid in both Python and OpenQASM.

    A suffix is appended to any name that is in `reserved` or already taken.
    """
    identifiers: dict[str, None] = {}
    for requested_name in requested_names:
        name = re.sub(r"[^a-z0-9_]", "", normalize("NFKD", requested_name).lower())
        stem = name = name if name[:1].isalpha() else f"g{name}"
        if name in reserved:
            name += "_"
        while name in reserved or name in identifiers:
            name = f"{stem}_{len(identifiers) + 1}" if name in (stem, f"{stem}_") else f"{name}_"
        identifiers[name] = None
    return list(identifiers)


def sanitize_comment(text: object) -> str:
    """Return `text` without control characters, backslashes or double quotes, for use in a comment or docstring."""
    return (
        "".join(character if character.isprintable() else " " for character in str(text))
        .replace("\\", "/")
        .replace('"', "'")
    )


def wrap_list(opening: str, elements: Iterable[str], closing: str, width: int = MAX_LINE_LENGTH) -> list[str]:
    """Format `elements` between `opening` and `closing`, on one line if it fits in `width` and otherwise on several."""
    elements = list(elements)
    line = opening + ", ".join(elements) + closing
    if len(line) <= width:
        return [line]
    rows = ["   "]
    for element in elements:
        if len(rows[-1]) + len(element) + 2 > width and rows[-1].strip():
            rows.append("   ")
        rows[-1] += f" {element},"
    return [opening, *rows[:-1], rows[-1].removesuffix(","), closing]


def indent_lines(lines: Iterable[str]) -> list[str]:
    """Indent each non-empty line by four spaces."""
    return [f"    {line}" if line else "" for line in lines]
