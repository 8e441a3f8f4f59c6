"""The default order of a data set's classes. In binary classification, the second class is the positive one."""

import math
import re
from collections.abc import Iterable

from qtlc.data.names import get_natural_sort_key, normalize_label

_NEGATIVE_LABELS = {
    *("-", "0", "false", "no", "none", "neg", "negative", "absent"),
    *("benign", "control", "controls", "healthy", "normal", "ham", "legitimate"),
}
_POSITIVE_LABELS = {
    *("+", "1", "true", "yes", "pos", "positive", "present"),
    *("malignant", "case", "cases", "patient", "diseased", "sick", "abnormal"),
}
_NEGATION_PREFIX = re.compile(r"(no|non|not|un|without)[ _-]?")


def sort_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Sort the distinct class `names`: numerically if all are numbers, and otherwise in natural order.

    Of two non-numeric classes, one whose name marks it as negative, such as `control` or `non-smoker`, comes first.
    """
    sorted_names = sorted(set(names), key=get_natural_sort_key)
    numbers = [_parse_number(name) for name in sorted_names]
    if not any(map(math.isnan, numbers)):
        return tuple(name for _, name in sorted(zip(numbers, sorted_names, strict=True)))
    if len(sorted_names) == 2:
        first, second = map(normalize_label, sorted_names)
        if _count_positive_signs(first, second) > _count_positive_signs(second, first):
            sorted_names.reverse()
    return tuple(sorted_names)


def _parse_number(name: str) -> float:
    """Return the value of `name`, or NaN if it is not a number."""
    try:
        return float(name.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan


def _count_positive_signs(name: str, other_name: str) -> int:
    """Count the indications that `name` is the positive class and `other_name` the negative one."""
    is_negated = other_name.endswith(name) and _NEGATION_PREFIX.fullmatch(other_name.removesuffix(name)) is not None
    if name in _NEGATIVE_LABELS and is_negated:  # such as `healthy` and `unhealthy`
        return 0
    return [name in _POSITIVE_LABELS, other_name in _NEGATIVE_LABELS, is_negated].count(True)
