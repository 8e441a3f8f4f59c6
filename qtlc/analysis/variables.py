"""Decompose gate angles as `scale * variable + offset`, where each variable is shared or per sample."""

from typing import NamedTuple

from qtlc.ir.angles import Angle, Arithmetic, Input, Weight, iter_variables


class AngleSlot(NamedTuple):
    """The location of a variable: a column of the per-sample variables, or of those that the batch shares."""

    per_sample: bool
    column: int


class VariableTable:
    """Assigns a column to each variable of a circuit.

    The shared variables are the weights followed by the expressions in `shared`. The per-sample variables are the
    inputs
    followed by the expressions in `per_sample`. An expression becomes a variable if it is not affine in one weight or
    one input.
    """

    def __init__(self, num_weights: int, num_inputs: int) -> None:
        self.num_weights = num_weights
        self.num_inputs = num_inputs
        self.shared: list[Angle] = []
        self.per_sample: list[Angle] = []
        self._slot_by_expression: dict[Angle, AngleSlot] = {}

    def decompose_angle(self, angle: Angle) -> tuple[float, AngleSlot | None, float]:
        """Return (scale, variable, offset) for `angle`. The variable is None if it is constant."""
        match angle:
            case float() | int():
                return 0.0, None, float(angle)
            case Weight(index):
                return 1.0, AngleSlot(False, index), 0.0
            case Input(index):
                return 1.0, AngleSlot(True, index), 0.0
            case Arithmetic("*", float(factor), other) | Arithmetic("*", other, float(factor)):
                return self._decompose_scaled(other, factor, 0.0)
            case Arithmetic("/", other, float(divisor)) if divisor:
                return self._decompose_scaled(other, 1 / divisor, 0.0)
            case Arithmetic("+", float(term), other) | Arithmetic("+", other, float(term)):
                return self._decompose_scaled(other, 1.0, term)
            case Arithmetic("-", other, float(term)):
                return self._decompose_scaled(other, 1.0, -term)
            case Arithmetic("-", float(term), other):
                return self._decompose_scaled(other, -1.0, term)
        return 1.0, self._register_expression(angle), 0.0

    def get_expression(self, variable: AngleSlot) -> Angle:
        """Return the angle expression that `variable` stands for."""
        if variable.per_sample:
            derived_index = variable.column - self.num_inputs
            return Input(variable.column) if derived_index < 0 else self.per_sample[derived_index]
        derived_index = variable.column - self.num_weights
        return Weight(variable.column) if derived_index < 0 else self.shared[derived_index]

    def get_weight_indices(self, variable: AngleSlot) -> set[int]:
        """Return the indices of the weights that `variable` depends on."""
        return {leaf.index for leaf in iter_variables(self.get_expression(variable)) if isinstance(leaf, Weight)}

    def get_input_indices(self, variable: AngleSlot) -> set[int]:
        """Return the indices of the inputs that `variable` depends on."""
        return {leaf.index for leaf in iter_variables(self.get_expression(variable)) if isinstance(leaf, Input)}

    def _decompose_scaled(self, angle: Angle, factor: float, term: float) -> tuple[float, AngleSlot | None, float]:
        """Decompose `factor * angle + term`."""
        scale, variable, offset = self.decompose_angle(angle)
        return scale * factor, variable, offset * factor + term

    def _register_expression(self, angle: Angle) -> AngleSlot:
        if angle not in self._slot_by_expression:
            per_sample = any(isinstance(leaf, Input) for leaf in iter_variables(angle))
            first_column, expressions = (
                (self.num_inputs, self.per_sample) if per_sample else (self.num_weights, self.shared)
            )
            self._slot_by_expression[angle] = AngleSlot(per_sample, first_column + len(expressions))
            expressions.append(angle)
        return self._slot_by_expression[angle]
