"""The components that qtlc uses where a spec names none."""

from qtlc.components.heads.linear import Linear, Logistic
from qtlc.components.losses.alignment import Alignment
from qtlc.components.losses.cross_entropy import CrossEntropy
from qtlc.components.optimizers.adam import Adam
from qtlc.ir.base.head import DescendedHead
from qtlc.ir.base.loss import ClassLoss
from qtlc.ir.base.optimizer import Optimizer
from qtlc.ir.base.sample_loss import Loss
from qtlc.ir.targets import CLASSIFICATION, REGRESSION, TargetKind

DEFAULT_OPTIMIZER: Optimizer = Adam()
DEFAULT_LOSS: ClassLoss = CrossEntropy()

_SURROGATE_HEADS: dict[TargetKind, DescendedHead] = {CLASSIFICATION: Logistic(), REGRESSION: Linear()}


def get_default_loss(outputs_state: bool) -> Loss:
    """Return the loss of a model that states none. `outputs_state` is whether it ends with `measure state`."""
    return Alignment() if outputs_state else DEFAULT_LOSS


def get_surrogate_head(target_kind: TargetKind) -> DescendedHead:
    """Return the head through which gradient descent trains the stages of a model whose real head is fitted later."""
    return _SURROGATE_HEADS[target_kind]
