"""The error-mitigation methods of a device, and the division of its shots among the circuits that they need."""

import ast
from collections.abc import Iterable
from math import floor, sqrt
from typing import NamedTuple, NoReturn

import numpy as np

from qtlc.diagnostics import Diagnostic, Span, SpecError, suggest_name
from qtlc.ir.records import record

CALIBRATION_CIRCUIT_COUNT = 2  # one prepares 0 on every measured qubit, and the other prepares 1
MAX_SCALE = 99
_MIN_CALIBRATION_SHOTS = 2
_MIN_STANDARD_ERRORS_FROM_SINGULAR = 3


@record("ReadoutCorrection")
class ReadoutCorrection:
    """Mitigation that measures each qubit's readout matrix with two calibration circuits, and applies its inverse.

    Attributes:
        calibration: The fraction of the shots that the calibration circuits receive.

    Raises:
        SpecError: If `calibration` is not between 0 and 1.

    Examples:
        >>> import qtlc
        >>> qtlc.Simulator(shots=1000, readout=0.02, mitigation=[ReadoutCorrection()]).mitigation
        (ReadoutCorrection(calibration=0.1),)
    """

    calibration: float = 0.1

    def __post_init__(self) -> None:
        if not (isinstance(self.calibration, int | float) and 0 < self.calibration < 1):
            _raise_error(f"`calibration` is a fraction above 0 and below 1, not {self.calibration}")


@record("ZeroNoiseExtrapolation")
class ZeroNoiseExtrapolation:
    """Mitigation that amplifies gate noise by folding, and extrapolates the outputs to zero noise.

    Attributes:
        scales: The noise scales, which are distinct odd integers. At scale 3, each gate G becomes G G⁻¹ G.
        degree: The degree of the least-squares polynomial. With None it passes through every point, which is
            Richardson extrapolation.

    Raises:
        SpecError: If `scales` are not two or more distinct odd integers, or too few for `degree`.

    Examples:
        >>> ZeroNoiseExtrapolation(scales=(1, 3, 5)).compute_coefficients().round(3)
        array([ 1.875, -1.25 ,  0.375])
    """

    scales: tuple[int, ...] = (1, 3)
    degree: int | None = None

    def __post_init__(self) -> None:
        scales = list(self.scales) if isinstance(self.scales, Iterable) else [self.scales]
        if not all(scale in range(1, MAX_SCALE + 1, 2) for scale in scales) or len(set(scales)) < max(2, len(scales)):
            message = f"`scales` are two or more distinct odd integers from 1 to {MAX_SCALE}, not {scales}"
            _raise_error(message, hint="each fold adds a gate's inverse and the gate, as in `scales=[1, 3, 5]`")
        if self.degree is not None and self.degree not in range(1, len(scales)):
            _raise_error(f"{len(scales)} scales allow a `degree` from 1 to {len(scales) - 1}, not {self.degree}")
        object.__setattr__(self, "scales", tuple(sorted(map(int, scales))))

    def compute_coefficients(self) -> np.ndarray:
        """Compute the extrapolation, which is linear in the outputs.

        Returns:
            The coefficient of the outputs at each of `scales`.
        """
        degree = len(self.scales) - 1 if self.degree is None else int(self.degree)
        points = np.array(self.scales) / self.scales[-1]
        return np.linalg.pinv(np.vander(points, degree + 1, increasing=True))[0]


MitigationMethod = ReadoutCorrection | ZeroNoiseExtrapolation
_METHODS_BY_KEYWORD: dict[str, type[MitigationMethod]] = {"readout": ReadoutCorrection, "zne": ZeroNoiseExtrapolation}


class MitigationPlan(NamedTuple):
    """The circuits that replace one measured circuit. Their shots add up to the device's `shots`.

    Attributes:
        scales: The noise scale of each folded circuit.
        coefficients: The coefficient of each folded circuit's outputs.
        shots_by_scale: The shots of each folded circuit.
        calibration_shots: The shots that the measured circuit contributes to each calibration circuit, or 0 without
            readout correction. Circuits that run together pool them.
    """

    scales: tuple[int, ...]
    coefficients: tuple[float, ...]
    shots_by_scale: tuple[int, ...]
    calibration_shots: int


def find_method[T: MitigationMethod](methods: Iterable[MitigationMethod], method_type: type[T]) -> T | None:
    """Return the element of `methods` that has `method_type`, or None."""
    return next((method for method in methods if isinstance(method, method_type)), None)


def list_scale_coefficients(methods: Iterable[MitigationMethod]) -> dict[int, float]:
    """Return the coefficient of the outputs at each noise scale that `methods` use."""
    extrapolation = find_method(methods, ZeroNoiseExtrapolation)
    if extrapolation is None:
        return {1: 1.0}
    return dict(zip(extrapolation.scales, extrapolation.compute_coefficients().tolist(), strict=True))


def plan_mitigation(methods: tuple[MitigationMethod, ...], shots: int, span: Span | None = None) -> MitigationPlan:
    """Divide `shots` among the circuits that `methods` need.

    Each scale's shots are proportional to the magnitude of its coefficient, which minimizes the variance.

    Raises:
        SpecError: At `span`, if a circuit would get too few shots.
    """
    plan = _allocate_shots(methods, shots)
    if not _has_enough_shots(plan, methods):
        sufficient_shots = shots
        while not _has_enough_shots(_allocate_shots(methods, sufficient_shots), methods):
            sufficient_shots += 1 + sufficient_shots // 100
        circuit_count = len(plan.scales) + (CALIBRATION_CIRCUIT_COUNT if find_method(methods, ReadoutCorrection) else 0)
        message = f"`shots={shots}` is too few for the {circuit_count} circuits of this mitigation"
        _raise_error(message, span, f"use `shots={sufficient_shots}` or more")
    return plan


def check_readout_invertible(flip_probability: float, calibration_shots: int | None, span: Span | None) -> None:
    """Raise `SpecError` at `span` if a readout matrix is singular, or its estimate could well be.

    Args:
        flip_probability: The true probability that the measured bit flips.
        calibration_shots: The shots of each calibration circuit, or None if the matrix is known exactly.
        span: The location of the device.
    """
    determinant = abs(1 - 2 * flip_probability)
    if determinant < 1e-6:
        message = f"a readout error of {flip_probability:g} makes the readout matrix singular"
        _raise_error(message, span, "the measured bits carry no information; lower `readout=`")
    if calibration_shots is None:
        return
    standard_error = sqrt(2 * flip_probability * (1 - flip_probability) / calibration_shots)
    if determinant < _MIN_STANDARD_ERRORS_FROM_SINGULAR * standard_error:
        message = (
            f"with a readout error of {flip_probability:g}, {calibration_shots} shots for each calibration circuit "
            "can give a singular readout matrix"
        )
        _raise_error(message, span, "raise `shots=`, or `readout(calibration=)`")


def normalize_mitigation(mitigation: object, span: Span | None = None) -> tuple[MitigationMethod, ...]:
    """Convert a `mitigation=` argument to a tuple of methods in the order in which they apply.

    Args:
        mitigation: None, a method, text such as `"readout, zne(scales=[1, 3, 5])"`, or a list of methods and texts.
        span: The location of an error.

    Raises:
        SpecError: If an element is not a method, or a method occurs twice.
    """
    elements = mitigation if isinstance(mitigation, list | tuple) else [mitigation]
    methods: list[MitigationMethod] = []
    for element in elements:
        if isinstance(element, str):
            methods += parse_mitigation(element)
        elif isinstance(element, MitigationMethod):
            methods.append(element)
        elif element is not None:
            _raise_error(f"{element!r} is not a mitigation method", span, 'write `"readout"` or `"zne"`')
    for keyword, method_type in _METHODS_BY_KEYWORD.items():
        if sum(isinstance(method, method_type) for method in methods) > 1:
            _raise_error(f"`mitigation` lists `{keyword}` more than once", span, "keep one")
    return tuple(sorted(methods, key=lambda method: isinstance(method, ZeroNoiseExtrapolation)))


def parse_mitigation(text: str) -> list[MitigationMethod]:
    """Parse methods as a spec writes them, with or without the brackets. Arguments must be literals.

    Raises:
        SpecError: If `text` is not such a list.
    """
    source = text.strip()
    try:
        tree = ast.parse(source if source.startswith("[") else f"[{source}]", mode="eval").body
        if not isinstance(tree, ast.List):
            raise ValueError(source)
        return [_parse_method(node) for node in tree.elts]
    except SpecError:
        raise
    except SyntaxError, TypeError, ValueError:
        _raise_error(f"cannot read the mitigation `{text}`", hint="write it as in `readout, zne(scales=[1, 3, 5])`")


def format_mitigation(methods: Iterable[MitigationMethod]) -> str:
    """Return `methods` as text that `parse_mitigation` reads."""
    texts = []
    for method in methods:
        if isinstance(method, ReadoutCorrection):
            texts.append("readout" if method == ReadoutCorrection() else f"readout(calibration={method.calibration})")
        else:
            degree = "" if method.degree is None else f", degree={method.degree}"
            texts.append(f"zne(scales={list(method.scales)}{degree})")
    return ", ".join(texts)


def _parse_method(node: ast.expr) -> MitigationMethod:
    call = node if isinstance(node, ast.Call) else ast.Call(node)
    keyword = ast.unparse(call.func)
    if keyword not in _METHODS_BY_KEYWORD:
        hint = suggest_name(keyword, _METHODS_BY_KEYWORD) or "the methods are `readout` and `zne`"
        _raise_error(f"there is no mitigation method `{keyword}`", hint=hint)
    keyword_arguments = {str(argument.arg): ast.literal_eval(argument.value) for argument in call.keywords}
    return _METHODS_BY_KEYWORD[keyword](*map(ast.literal_eval, call.args), **keyword_arguments)


def _allocate_shots(methods: tuple[MitigationMethod, ...], shots: int) -> MitigationPlan:
    correction = find_method(methods, ReadoutCorrection)
    calibration_shots = round(shots * correction.calibration / CALIBRATION_CIRCUIT_COUNT) if correction else 0
    remaining_shots = shots - CALIBRATION_CIRCUIT_COUNT * calibration_shots
    coefficients = list_scale_coefficients(methods)
    total_magnitude = sum(map(abs, coefficients.values()))
    shots_by_scale = [max(1, floor(remaining_shots * abs(value) / total_magnitude)) for value in coefficients.values()]
    shots_by_scale[shots_by_scale.index(max(shots_by_scale))] += remaining_shots - sum(shots_by_scale)
    return MitigationPlan(tuple(coefficients), tuple(coefficients.values()), tuple(shots_by_scale), calibration_shots)


def _has_enough_shots(plan: MitigationPlan, methods: tuple[MitigationMethod, ...]) -> bool:
    if find_method(methods, ReadoutCorrection) and plan.calibration_shots < _MIN_CALIBRATION_SHOTS:
        return False
    return min(plan.shots_by_scale) >= 1


def _raise_error(message: str, span: Span | None = None, hint: str | None = None) -> NoReturn:
    raise SpecError(Diagnostic(message, span, hint)) from None
