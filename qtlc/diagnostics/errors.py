"""The exceptions for invalid user input. The command line prints them without a traceback and exits with code 2."""

from qtlc.diagnostics.records import Diagnostic
from qtlc.diagnostics.rendering import render_diagnostic


class UserError(ValueError):
    """An invalid spec, data file, checkpoint or argument.

    The message names the file, the location in it and the fix.
    """


class SpecError(UserError):
    """One or more errors in a spec.

    `str(error)` renders every diagnostic with its source line, as `qtlc check` does.

    Args:
        *diagnostics: One diagnostic for each error.

    Attributes:
        diagnostics: The diagnostics, as a tuple. Each has a `message`, and may have a `hint` and a `span` with the
            `file`, `line` and `column` of the error.

    Examples:
        >>> import qtlc
        >>> try:
        ...     qtlc.loads("let rate = 1 / 0")
        ... except qtlc.SpecError as error:
        ...     print(error.diagnostics[0].span.line, error.diagnostics[0].message)
        1 this divides by zero
    """

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(map(render_diagnostic, self.diagnostics))


def reject_second_derivatives(builds_graph: bool) -> None:
    """Guard a hand-written backward pass, whose own gradient autograd would silently treat as zero.

    Args:
        builds_graph: Whether the backward pass was called with `create_graph=True`.

    Raises:
        RuntimeError: If `builds_graph` is true.
    """
    if builds_graph:
        raise RuntimeError(
            "this back end gives first derivatives only, so it does not support `create_graph=True`; use the native or "
            "the pennylane back end, without shots"
        )
