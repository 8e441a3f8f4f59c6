"""The base class of features, stages, heads, losses, optimizers and data sources, and the types that they share."""

from abc import ABC
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, ClassVar, NoReturn, dataclass_transform

import numpy as np

from qtlc.diagnostics import Diagnostic, Span, SpecError
from qtlc.ir.records import declare_added, declare_stored_as

Shape = tuple[Any, ...] | None
"""The shape of one sample, or None if even its rank is unknown.

Each dimension is an int, or None if it varies between samples or is unknown until the data are read.
"""

Arrays = Mapping[str, np.ndarray]
"""Weights or fitted parameters, by name."""

ValueRange = tuple[float, float] | None
"""A lower and an upper bound, or None if the values are unbounded."""

Tensor = Any
"""A `torch.Tensor`. The IR may not import torch."""

Module = Any
"""A `torch.nn.Module`."""


@dataclass_transform(frozen_default=True, field_specifiers=(field, declare_stored_as, declare_added))
@dataclass(frozen=True)
class Component(ABC):
    """A keyword of the language together with its implementation.

    Every subclass becomes a frozen dataclass. Its fields that have an argument type, such as `Number`, are the
    keyword's arguments, and its docstring is its entry in the language reference. A subclass imports torch only inside
    the methods that need it.

    Attributes:
        word: The component's name in a spec.
        file_fields: The fields that hold a file path. Those files are hashed into step keys and sent to workers.
        span: Where the spec names the component, for error messages.
    """

    word: ClassVar[str]
    file_fields: ClassVar[tuple[str, ...]] = ()

    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    def validate_arguments(self) -> None:  # noqa: B027
        """Check the arguments against each other, and call `raise_error` if they conflict."""

    def raise_error(self, message: str, hint: str | None = None) -> NoReturn:
        """Report an error at the component's location in the spec.

        Args:
            message: What is wrong.
            hint: How to fix it.

        Raises:
            SpecError: Always.
        """
        raise SpecError(Diagnostic(message, self.span, hint))

    def require_images(self, shape: Shape) -> None:
        """Check that the inputs can be images.

        Args:
            shape: The shape of one input sample.

        Raises:
            SpecError: If `shape` is known and is not (channels, height, width).
        """
        if shape is not None and len(shape) != 3:
            message = f"`{self.word}` needs images, and is given {describe_shape(shape)} numbers"
            self.raise_error(message, "give it image data, ahead of `pca`, `dense` and the like")


class NumpyCall:
    """A component's computation as a NumPy function, whose source is copied into exported modules.

    Args:
        function: Called as `function(batch, arrays, **settings)`, where `arrays` holds the component's weights or
            fitted parameters by name. It must be defined at the top level of its module, and may use only those parts
            of qtlc that need nothing but NumPy.
        **settings: Constant arguments: numbers, strings, None or other top-level functions.

    Examples:
        >>> def add_offset(batch, arrays, offset):
        ...     return batch + offset
        >>> NumpyCall(add_offset, offset=1.0)(np.zeros((1, 2)), {})
        array([[1., 1.]])
    """

    def __init__(self, function: Callable[..., Any], **settings: object) -> None:
        self.function = function
        self.settings = settings

    def __call__(self, batch: np.ndarray, arrays: Arrays) -> Any:
        """Apply the function to `batch` with the parameters `arrays`, and return its result."""
        return self.function(batch, arrays, **self.settings)


def width_of(shape: Shape) -> int | None:
    """Count the elements of one sample.

    Args:
        shape: The shape of one sample.

    Returns:
        The product of the dimensions, or None if any is unknown.

    Examples:
        >>> width_of((3, 4, 4)), width_of((3, None, None))
        (48, None)
    """
    return None if shape is None or None in shape else prod(shape)


def describe_shape(shape: Shape) -> str:
    """Format `shape` for a message, as in "3 × any × any"."""
    return " × ".join("any" if size is None else f"{size:,}" for size in shape or (None,))
