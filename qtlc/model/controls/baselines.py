"""The classical baselines among the controls, and the hyperparameter grids that they search."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from qtlc.components.defaults import DEFAULT_LOSS, DEFAULT_OPTIMIZER
from qtlc.components.heads.linear import Linear
from qtlc.components.heads.ridge import Ridge
from qtlc.components.heads.svm import Svm
from qtlc.components.heads.trees import GradientBoosting
from qtlc.ir.base.head import FittedHead, Head
from qtlc.ir.model import Model
from qtlc.ir.steps import Start, Step, Train
from qtlc.ir.study import Candidate
from qtlc.ir.targets import CLASSIFICATION, REGRESSION, TargetKind
from qtlc.model.shape_inference import infer_shapes
from qtlc.model.tuning import deduplicate_candidates

# Every grid begins with the default value, which therefore wins a tie.
_KERNEL_WIDTHS = (1.0, 0.3, 3.0)
_LINEAR_PENALTY_NAME = "head_c"
SHADOW_AVERAGE_NAME = "shadow_average"
SHADOW_TRAINING_NAME = "shadow_training"
_LINEAR_PENALTIES = (1.0, 0.03, 30.0, 1000.0)


class Baseline(NamedTuple):
    """A classical head on a model's features.

    Attributes:
        target_kinds: The kinds of task that it applies to.
        create_head: Creates the head from one value of each hyperparameter, in the order of `grid`.
        grid: The values to search, by each hyperparameter's name in the results.
    """

    target_kinds: tuple[TargetKind, ...]
    create_head: Callable[..., FittedHead]
    grid: tuple[tuple[str, tuple[float, ...]], ...]

    def build_model(self, model: Model) -> Model:
        """Return a model with the features of `model`, no stages, and this baseline's default head."""
        head = self.create_head(*(values[0] for _, values in self.grid))
        return Model(model.features, (), head, DEFAULT_LOSS, name=model.name, span=model.span)

    def add_grid_search(self, candidates: Sequence[Candidate]) -> tuple[Candidate, ...]:
        """Return each of `candidates` with each combination of the hyperparameters."""
        grid = dict(self.grid)
        expanded_candidates = []
        for candidate, values in product(candidates, product(*grid.values())):
            head = self.create_head(*values)
            labels = ((name, f"{value:g}") for name, value in zip(grid, values, strict=True))
            steps = tuple(_replace_head(step, head) for step in candidate.steps)
            expanded_candidates.append(Candidate((*candidate.values, *labels), steps))
        return tuple(expanded_candidates)


BASELINES = {
    "rbf_svm": Baseline(
        (CLASSIFICATION,),
        lambda penalty, width: Svm("rbf", c=penalty, width=width),
        (("svm_c", (1.0, 0.1, 10.0, 100.0)), ("svm_width", _KERNEL_WIDTHS)),
    ),
    "ridge": Baseline(
        (REGRESSION,),
        lambda penalty, width: Ridge("rbf", penalty=penalty, width=width),
        (("ridge_penalty", (1.0, 0.1, 0.01, 0.001, 10.0)), ("ridge_width", _KERNEL_WIDTHS)),
    ),
    "gradient_boosting": Baseline(
        (CLASSIFICATION, REGRESSION),
        lambda depth: GradientBoosting(depth=depth),
        (("boosting_depth", (3, 1, 6)),),
    ),
}

CONTROL_HYPERPARAMETERS = frozenset(
    [
        _LINEAR_PENALTY_NAME,
        SHADOW_AVERAGE_NAME,
        SHADOW_TRAINING_NAME,
        *(name for baseline in BASELINES.values() for name, _ in baseline.grid),
    ]
)
"""The names of the hyperparameters that controls tune although the spec does not ask for it."""


def is_linear_probe(model: Model) -> bool:
    """Return whether the only weights of `model` are those of a linear head with the default penalty."""
    if not isinstance(model.head, Linear) or model.head.c is not None:
        return False
    return not any(stage.has_weights for stage in infer_shapes(model).stages)


def add_penalty_search(
    candidates: Sequence[Candidate], grid: Sequence[float] = _LINEAR_PENALTIES
) -> tuple[Candidate, ...]:
    """Return each of `candidates`, whose models are linear probes, with each inverse penalty in `grid`.

    A solver has no learning rate, so candidates that differ only in their optimizer are merged.
    """
    solved_candidates = [
        replace(candidate, steps=tuple(map(_reset_optimizer, candidate.steps))) for candidate in candidates
    ]
    expanded_candidates = []
    for candidate, c in product(deduplicate_candidates(solved_candidates), grid):
        values = (*candidate.values, (_LINEAR_PENALTY_NAME, f"{c:g}"))
        expanded_candidates.append(Candidate(values, tuple(_set_head_penalty(step, c) for step in candidate.steps)))
    return tuple(expanded_candidates)


def _reset_optimizer(step: Step) -> Step:
    return replace(step, optimizer=DEFAULT_OPTIMIZER) if isinstance(step, Train) else step


def _set_head_penalty(step: Step, c: float) -> Step:
    if isinstance(step, Start) and isinstance(step.model, Model) and isinstance(step.model.head, Linear):
        return _replace_head(step, replace(step.model.head, c=c))
    return step


def _replace_head(step: Step, head: Head) -> Step:
    if isinstance(step, Start) and isinstance(step.model, Model):
        return replace(step, model=replace(step.model, head=head))
    return step
