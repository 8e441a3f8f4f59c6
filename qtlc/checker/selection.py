"""Finds reports that select among settings by their scores on the test data."""

from collections.abc import Callable, Iterator

from qtlc.checker.findings import Finding
from qtlc.ir.data import Data
from qtlc.ir.reports import PositiveTransfer
from qtlc.ir.steps import Test
from qtlc.ir.study import Study

ValidationPredicate = Callable[[Data], bool]


def find_test_set_selection(study: Study, is_validated: ValidationPredicate | None) -> Iterator[Finding]:
    """Yield a finding for each `positive_transfer` filter of `study`, if some tested data have no validation split.

    A user's files may define their own validation split, so they are checked only if `is_validated` can say so.
    """
    tested_data = dict.fromkeys(step.data for cell in study.cells for step in cell.steps if isinstance(step, Test))
    unvalidated_data = next((data for data in tested_data if _has_no_validation_split(data, is_validated)), None)
    if unvalidated_data is None:
        return
    hint = f"give `{unvalidated_data.name}` a `validation=` count, so that the selection uses the validation split"
    for report in study.reports:
        cell_filter = report.scope.where
        if isinstance(cell_filter, PositiveTransfer):
            message = f"the best `{cell_filter.axis}` is chosen on test data, which biases the result upwards"
            yield Finding("test_selection", report.scope.span, message, hint)


def _has_no_validation_split(data: Data, is_validated: ValidationPredicate | None) -> bool:
    if data.validation is not None:
        return False
    return data.source.is_builtin or (is_validated is not None and not is_validated(data))
