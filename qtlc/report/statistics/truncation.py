"""Whether the measured error of the `truncated` simulator is small enough for a verdict."""

from qtlc.store.outcomes import Evaluation, TruncationEstimate

MAX_OUTPUT_ERROR = 0.25  # relative to an output's standard deviation, and so a sixteenth of its variance
_MIN_SIGNAL = 1e-6  # below this standard deviation, float32 outputs differ only by rounding


def explain_unbounded_error(evaluation: Evaluation) -> str | None:
    """Return why the truncation error of `evaluation` rules out a verdict, or None if it is small or the test is exact.

    The error is judged on the circuit's outputs. A head that was fitted to wrong outputs learns to ignore them, so a
    small change in the metrics alone proves nothing.
    """
    truncation = evaluation.truncation
    if truncation is None:
        return None
    if reason := explain_unmeasured_error(truncation):
        return reason
    output_error = max(compute_relative_change(truncation), truncation.max_output_error or 0.0)
    if output_error <= MAX_OUTPUT_ERROR:
        return None
    return (
        f"`truncated(window={truncation.window})` is wrong by {output_error:.0%} of an output's signal, and the limit "
        f"is {MAX_OUTPUT_ERROR:.0%}; use a larger window or the exact simulator"
    )


def explain_unmeasured_error(truncation: TruncationEstimate) -> str | None:
    """Return why the comparison with the next larger window cannot reveal the error, or None if it can."""
    if truncation.reference_window is None or truncation.correlation_span == 0:
        return None
    prefix = f"the error of `truncated(window={truncation.window})` is unknown"
    if truncation.correlation_span is None:
        return f"{prefix}: the stored result lacks the light-cone check; run the study again"
    if truncation.correlation_span > truncation.reference_window:
        return (
            f"{prefix}: the circuit can correlate the ends of {truncation.correlation_span} or more neighbouring "
            f"qubits, and the check sees {truncation.reference_window}; use a larger window or fewer layers between "
            "poolings"
        )
    if truncation.signal_rms < _MIN_SIGNAL:
        return f"{prefix}: its outputs are constant at both windows; use a width that the exact simulator can run"
    return None


def compute_relative_change(truncation: TruncationEstimate) -> float:
    """Return the change in the outputs under the reference simulation, relative to their variation between samples."""
    return truncation.change_rms / max(truncation.signal_rms, _MIN_SIGNAL)
