"""The result type of every check."""

from typing import NamedTuple

from qtlc.diagnostics import Span


class Finding(NamedTuple):
    """A problem that a check has found, before it is filtered and merged into a warning.

    Attributes:
        code: One of `WARNING_CODES`.
        span: The source location.
        message: A description of the problem.
        hint: An explanation or a suggested fix.
        magnitude: The size of the problem. Of the findings with one code and span, the largest gives the warning's
            message.
    """

    code: str
    span: Span | None
    message: str
    hint: str
    magnitude: float = 1.0
