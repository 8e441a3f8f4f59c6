"""The names by which plans, results and failures refer to a step."""

from qtlc.ir.steps import Action, FitFeatures, FitHead, Test, Train

_STEP_PREFIXES = {Train: "train", Test: "test", FitFeatures: "features on", FitHead: "head on"}


def format_step_name(step: Action) -> str:
    """Return the kind of `step` and the name of its data, such as "train target"."""
    return f"{_STEP_PREFIXES[type(step)]} {step.data.name}"


def describe_step(step: Action) -> str:
    """Return the name of `step` with its location, such as "train target (line 31)"."""
    return f"{format_step_name(step)} (line {step.span.line})" if step.span else format_step_name(step)
