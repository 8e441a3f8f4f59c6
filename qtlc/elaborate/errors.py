"""The exceptions of elaboration. After most of them, the interpreter records the error and runs the next statement."""

from collections.abc import Iterator
from contextlib import contextmanager

from qtlc.diagnostics import Diagnostic, Span, SpecError


class SemanticError(SpecError):
    """An error in one statement that does not depend on earlier statements, such as an unknown name."""

    def __init__(self, message: str, span: Span | None, hint: str | None = None) -> None:
        super().__init__(Diagnostic(message, span, hint))


class MisspeltNameError(SemanticError):
    """An unknown name whose hint is based only on spelling, so a caller that knows the expected type may replace it."""


class DependentError(SemanticError):
    """An error that depends on earlier statements. It is not reported if one of them has already failed."""


class LimitExceededError(SemanticError):
    """A size or cost limit is exceeded. Elaboration stops after this error."""


class AlreadyReportedError(Exception):
    """The current statement uses a value whose definition failed, and that error has been recorded."""


class ElaborationAbortedError(Exception):
    """Elaboration cannot continue. The causes are in `Interpreter.errors`."""


@contextmanager
def convert_to_dependent_error() -> Iterator[None]:
    """Re-raise a `SpecError` from the IR's own validation as a `DependentError`."""
    try:
        yield
    except SpecError as error:
        diagnostic = error.diagnostics[0]
        raise DependentError(diagnostic.message, diagnostic.span, diagnostic.hint) from None
