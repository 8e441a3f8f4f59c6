"""The checker, which warns about specs that are valid but whose results would be misleading."""

from qtlc.checker.runner import CheckedModel, CheckedStudy, run_checks
from qtlc.checker.selection import ValidationPredicate

__all__ = ["CheckedModel", "CheckedStudy", "ValidationPredicate", "run_checks"]
