"""The type of the function through which every back end evaluates a circuit."""

from collections.abc import Callable

from qtlc.ir.base.component import Tensor

type Evaluator = Callable[[Tensor, Tensor], Tensor]
"""Maps weights of shape (num_weights,) and inputs of shape (batch_size, num_inputs) to (batch_size, num_outputs)."""
