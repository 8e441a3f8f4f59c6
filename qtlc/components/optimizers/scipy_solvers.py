"""The `lbfgs` and `cobyla` optimizers, which are SciPy's."""

from dataclasses import field

from qtlc.ir.base.arguments import Positive, Size
from qtlc.ir.base.optimizer import FullBatchOptimizer, SolverSettings

_MAX_EVALUATIONS = 10**9  # so that only the iteration limit applies


class Lbfgs(FullBatchOptimizer):
    """SciPy's L-BFGS-B on the loss over all training samples. It keeps `history` gradient differences, and chooses its
    own step sizes. A step or an epoch is one iteration. It stops early once it has converged."""

    word = "lbfgs"

    rate: float = field(default=1.0, kw_only=True)  # not an argument, because the line search sets the step size
    history: Size = 10

    def configure_solver(self, iteration_limit: int, weight_count: int) -> SolverSettings:
        # The loss has float32 precision, so SciPy's default `ftol` could only be met by a failed line search.
        options = {"maxiter": iteration_limit, "maxfun": _MAX_EVALUATIONS, "maxcor": self.history, "ftol": 1e-7}
        return SolverSettings("L-BFGS-B", options, limit_status=1)


class Cobyla(FullBatchOptimizer):
    """SciPy's COBYLA on the loss over all training samples. It needs no gradient, so it can train with shots or on a
    named device. It first evaluates the loss once for each weight, and then once for each step or epoch. Its trust
    region shrinks from the radius `rate`, and it has converged when that radius reaches `tolerance`."""

    word = "cobyla"
    needs_gradients = False
    max_weight_count = 1000  # it stores and updates dense square matrices

    rate: Positive = 1.0
    tolerance: Positive = 1e-3

    def validate_arguments(self) -> None:
        if self.tolerance > self.rate:
            self.raise_error("`tolerance` must not exceed `rate`", "lower `tolerance=`")

    def configure_solver(self, iteration_limit: int, weight_count: int) -> SolverSettings:
        options = {"maxiter": weight_count + 1 + iteration_limit, "rhobeg": self.rate, "tol": self.tolerance}
        return SolverSettings("COBYLA", options, limit_status=3, setup_evaluation_count=weight_count + 1)
