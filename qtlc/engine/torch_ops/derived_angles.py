"""Evaluates derived angles, which are not affine in a single weight or input, as torch operations."""

from collections import defaultdict
from collections.abc import Sequence

import torch

from qtlc.ir.angles import Angle, Arithmetic, FunctionCall, Input, Variable, Weight, evaluate_angle


class DerivedAngles:
    """Evaluates `angles` on `device`, and vectorizes those that differ only in their variable indices."""

    def __init__(self, angles: Sequence[Angle], device: torch.device) -> None:
        variable_indices: dict[Angle, list[list[int]]] = defaultdict(list)
        angle_indices: dict[Angle, list[int]] = defaultdict(list)
        for angle_index, angle in enumerate(angles):
            indices: list[int] = []
            template = _extract_template(angle, indices)
            variable_indices[template].append(indices)
            angle_indices[template].append(angle_index)
        self._templates = {
            template: torch.tensor(rows, device=device).T.contiguous() for template, rows in variable_indices.items()
        }
        order = [index for group in angle_indices.values() for index in group]
        self._inverse_order = None if order == sorted(order) else torch.tensor(order, device=device).argsort()

    def append_angles(self, values: torch.Tensor, weights: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        """Return `values` with the angles for `weights` and `inputs` concatenated along its last axis."""
        angles = [
            _evaluate_template(template, indices, weights, inputs) for template, indices in self._templates.items()
        ]
        if self._inverse_order is not None:
            angles = [torch.cat(angles, -1).index_select(-1, self._inverse_order)]
        return torch.cat([values, *angles], -1)


def _extract_template(angle: Angle, indices: list[int]) -> Angle:
    """Return `angle` with its variables numbered consecutively, and append their original indices to `indices`."""
    match angle:
        case FunctionCall(function, argument):
            return FunctionCall(function, _extract_template(argument, indices))
        case Arithmetic(symbol, left, right):
            return Arithmetic(symbol, _extract_template(left, indices), _extract_template(right, indices))
        case Input(index) | Weight(index):
            indices.append(index)
            return type(angle)(len(indices) - 1)
    return angle


def _evaluate_template(
    template: Angle, indices: torch.Tensor, weights: torch.Tensor, inputs: torch.Tensor
) -> torch.Tensor:
    """Evaluate `template` once for each column of `indices`, which has shape (template variables, angles)."""

    def gather_variable(variable: Variable) -> torch.Tensor:
        # On a GPU, the backward pass of `index_select` would add repeated indices in a nondeterministic order.
        return (inputs if isinstance(variable, Input) else weights)[..., indices[variable.index]]

    return evaluate_angle(template, gather_variable, torch)
