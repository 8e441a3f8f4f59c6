"""Records the SymPy expression of each element that Python code computes from some torch tensors.

The tensors hold ordinary numbers, so the traced code runs unchanged. An operation that has no symbolic form gives an
undefined function with its name, which is rejected only if it reaches a gate.
"""

import inspect
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import sympy
import torch
from torch.overrides import TorchFunctionMode

from qtlc.importers.errors import UnsupportedImportError

_UNKNOWN = sympy.Symbol("unknown")
_BINARY_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    **dict.fromkeys(["sub", "subtract"], operator.sub),
    **dict.fromkeys(["mul", "multiply"], operator.mul),
    **dict.fromkeys(["div", "divide", "truediv", "true_divide"], operator.truediv),
    "pow": operator.pow,
    **dict.fromkeys(["matmul", "mm", "mv", "dot"], operator.matmul),
    "outer": np.outer,
}
_ELEMENTWISE_FUNCTIONS: dict[str, Callable[[sympy.Expr], sympy.Expr]] = {
    **{
        name: getattr(sympy, name)
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "tanh", "exp", "log", "sqrt")
    },
    **{"arcsin": sympy.asin, "arccos": sympy.acos, "arctan": sympy.atan},
    **dict.fromkeys(["neg", "negative"], operator.neg),
    "square": lambda value: value**2,
    "reciprocal": lambda value: 1 / value,
    "sigmoid": lambda value: 1 / (1 + sympy.exp(-value)),
    "conj": lambda value: value.subs(sympy.I, -sympy.I),
    "real": lambda value: sympy.re(value) if value.has(sympy.I) else value,
    "imag": lambda value: sympy.im(value) if value.has(sympy.I) else sympy.S.Zero,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {"sum": np.sum, "prod": np.prod, "mean": np.mean}
_CONVERSIONS = {"to", "type", "type_as", "double", "float", "cpu", "clone", "contiguous", "as_tensor", "asarray", "pos"}
# These only rearrange the elements of their first argument.
_REARRANGEMENT_NAMES = """
    getitem T mT t transpose permute movedim moveaxis swapaxes reshape view flatten ravel unflatten squeeze unsqueeze
    expand broadcast_to repeat tile repeat_interleave flip roll narrow select index_select gather take diagonal unbind
    split chunk tensor_split stack cat concat concatenate hstack vstack atleast_1d atleast_2d
"""
_REARRANGEMENTS = frozenset(_REARRANGEMENT_NAMES.split())
_VALUE_READS = {"bool", "item", "float_value", "int", "index", "complex", "numpy", "tolist", "array"}


class TensorTracer(TorchFunctionMode):
    """Tracks, inside a `with` statement, how tensors depend on those passed to `register`.

    Args:
        can_read_values: Returns whether the module with a given name may read the numbers in a traced tensor. Other
            reads are rejected, because they could choose a branch or lose the dependence.
    """

    def __init__(self, can_read_values: Callable[[str], bool]) -> None:
        super().__init__()
        self._can_read_values = can_read_values
        # Each entry keeps its tensor alive, so that no other tensor gets its id.
        self._entries: dict[int, tuple[torch.Tensor, np.ndarray]] = {}

    def register(self, tensor: torch.Tensor, expressions: object) -> None:
        """Record the object array `expressions` as the symbolic value of `tensor`."""
        self._entries[id(tensor)] = tensor, np.broadcast_to(np.array(expressions, dtype=object), tensor.shape)

    def is_traced(self, value: object) -> bool:
        """Return whether `value` is or contains a tensor that depends on a registered one."""
        return any(id(tensor) in self._entries for tensor in _iterate_tensors(value))

    def get_expressions(self, value: object) -> np.ndarray:
        """Return the symbolic value of a tensor or a constant, as an object array of its shape."""
        if id(value) in self._entries:
            return self._entries[id(value)][1]
        numbers = value.tolist() if hasattr(value, "tolist") else value
        return np.array(np.frompyfunc(sympy.sympify, 1, 1)(np.array(numbers, dtype=object) * 1), dtype=object)

    def __torch_function__(
        self, function: Any, types: object, arguments: tuple[Any, ...] = (), options: Mapping[str, Any] | None = None
    ) -> Any:
        options = options or {}
        if not self.is_traced([arguments, list(options.values())]):
            return function(*arguments, **options)
        name = _get_function_name(function)
        if name in _VALUE_READS:
            self._check_caller(name)
        result = function(*arguments, **options)
        outputs = [arguments[0]] if name == "setitem" else list(_iterate_tensors(result))
        if outputs and not name.endswith(("_like", "new_zeros", "new_ones")):
            expressions = self._compute_expressions(function, name, arguments, options)
            for index, output in enumerate(outputs):
                is_known = expressions is not None and (output.is_floating_point() or output.is_complex())
                self.register(
                    output, expressions[index] if is_known and expressions else sympy.Function(name)(_UNKNOWN)
                )
        return result

    def _compute_expressions(
        self, function: Any, name: str, arguments: tuple[Any, ...], options: Mapping[str, Any]
    ) -> list[Any] | None:
        """Return the symbolic value of each output of `function`, or None if it has no symbolic form."""
        if not arguments:
            return None
        first, *others = arguments
        if name in _REARRANGEMENTS and not self.is_traced([others, list(options.values())]):
            return self._rearrange(lambda indices: function(indices, *others, **options), first)
        if name == "setitem" and not self.is_traced(others[0]):
            return self._rearrange(
                lambda pair: _assign_elements(pair[0], pair[1], others[0]), [first, torch.as_tensor(others[1])]
            )
        if name in _CONVERSIONS:
            return [self.get_expressions(first)]
        if name in _REDUCTIONS:
            axis = others[0] if others else options.get("dim", options.get("axis"))
            keepdims = bool(others[1:] and others[1]) or options.get("keepdim", options.get("keepdims", False))
            axis = tuple(axis) if isinstance(axis, list) else axis
            return [_REDUCTIONS[name](self.get_expressions(first), axis=axis, keepdims=keepdims)]
        if name == "tensordot":
            axes = others[1] if len(others) > 1 else options.get("dims", 2)
            return [np.tensordot(self.get_expressions(first), self.get_expressions(others[0]), axes)]
        if options:
            return None
        name = name.removesuffix("_")  # in place
        if name in _ELEMENTWISE_FUNCTIONS:
            return [np.frompyfunc(_ELEMENTWISE_FUNCTIONS[name], 1, 1)(self.get_expressions(first))]
        if len(others) == 1:
            left = self.get_expressions(first)
            right = self.get_expressions(others[0])
            if name in _BINARY_OPERATORS:
                return [_BINARY_OPERATORS[name](left, right)]
            if name.startswith("r") and name[1:] in _BINARY_OPERATORS:
                return [_BINARY_OPERATORS[name[1:]](right, left)]
        return None

    def _rearrange(self, rearrange: Callable[[Any], Any], source: Any) -> list[Any]:
        """Apply `rearrange` to the element indices of `source`, a tensor or several, and look up their expressions."""
        tensors = list(_iterate_tensors(source))
        expressions = np.concatenate([self.get_expressions(tensor).ravel() for tensor in tensors])
        index_ranges = torch.arange(len(expressions)).split([tensor.numel() for tensor in tensors])
        indices = [flat.reshape(tensor.shape) for flat, tensor in zip(index_ranges, tensors, strict=True)]
        result = rearrange(indices[0] if isinstance(source, torch.Tensor) else indices)
        return [expressions[output.numpy()] for output in _iterate_tensors(result)]

    def _check_caller(self, name: str) -> None:
        frame = inspect.currentframe()
        while frame and frame.f_globals.get("__name__", "").startswith((__name__, "torch.")):
            frame = frame.f_back
        if frame and not self._can_read_values(frame.f_globals.get("__name__", "")):
            construct = "a branch (`if`) on" if name == "bool" else "a conversion to Python or NumPy of"
            raise UnsupportedImportError(
                f"{construct} an input or weight, at line {frame.f_lineno} of `{frame.f_code.co_name}`",
                "the gates must be the same for all values; compute their angles with torch or `qml.math`",
            )


def _get_function_name(function: Any) -> str:
    """Return the name of a torch function, method or property, without the underscores of a special method."""
    name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
    if name == "__float__":
        return "float_value"  # `float` is the conversion to float32
    if name in ("__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__ipow__"):
        return name[3:-2]
    return name.strip("_") if name.startswith("__") else name


def _assign_elements(target: torch.Tensor, values: torch.Tensor, key: Any) -> torch.Tensor:
    target = target.clone()
    target[key] = values
    return target


def _iterate_tensors(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for element in value:
            yield from _iterate_tensors(element)
