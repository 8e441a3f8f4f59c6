"""The controls of a forecast: `persistence` and `autoregression`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from qtlc.components.defaults import DEFAULT_LOSS, DEFAULT_OPTIMIZER
from qtlc.components.features.impute import Impute
from qtlc.components.features.last_values import LastValues
from qtlc.components.features.standardize import Standardize
from qtlc.components.heads.identity import Identity
from qtlc.components.heads.linear import Linear
from qtlc.ir.data import Data
from qtlc.ir.model import Model
from qtlc.ir.steps import Start, Step, Test, Train

FORECAST_CONTROLS = ("persistence", "autoregression")
# The steps of a smooth series are nearly collinear, so the grid begins with what is in effect least squares.
LEAST_SQUARES_C = 1e6
AUTOREGRESSION_PENALTIES = (LEAST_SQUARES_C, 30.0, 1.0, 0.03, 0.001)

_AUTOREGRESSION_MODEL = Model((Impute(), Standardize()), (), Linear(), DEFAULT_LOSS, name="autoregression")


def build_forecast_steps(steps: Sequence[Step], name: str) -> tuple[Step, ...]:
    """Return the steps of the control `name` for each test of a forecast among `steps`.

    For each test the control is fitted anew, on the samples of that source which the model last trained on. If the
    model never trained on the source, it is fitted on the training split of the tested data.
    """
    control_steps: list[Step] = []
    training_data: list[Data] = []
    fitted_data = None
    for step in steps:
        if isinstance(step, Train):
            training_data.append(step.data)
        if not isinstance(step, Test) or not step.data.source.facts().forecast_target_count:
            continue
        data = next((data for data in reversed(training_data) if data.source == step.data.source), step.data)
        if data != fitted_data:
            control_steps += _build_fit_steps(name, data, step)
            fitted_data = data
        control_steps.append(replace(step, device=None, training_device=None))
    return tuple(control_steps)


def _build_fit_steps(name: str, data: Data, test: Test) -> tuple[Start, Train]:
    training = Train(data, DEFAULT_OPTIMIZER, span=test.span)
    if name == "autoregression":
        return Start(_AUTOREGRESSION_MODEL, span=test.span), training
    model = _build_persistence_model(data.source.facts().forecast_target_count)
    return Start(model, span=test.span), replace(training, steps=0)


@cache
def _build_persistence_model(target_count: int) -> Model:
    return Model((LastValues(target_count),), (), Identity(), DEFAULT_LOSS, name="persistence")
