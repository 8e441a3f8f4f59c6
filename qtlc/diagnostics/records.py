"""The records that describe an error or a warning and its source location."""

from dataclasses import dataclass
from typing import Literal

# The codes of the checker's warnings, which a spec passes to `acknowledge`.
WARNING_CODES = (
    "zero_outputs",
    "duplicate_outputs",
    "dead_weights",
    "unread_inputs",
    "wrapped_angle",
    "empty_pattern",
    "clean_gates",
    "idle_device",
    "test_selection",
    "unequal_budgets",
    "equal_epochs",
    "unused_optimizer",
    "refitted_features",
    "unchecked",
)


@dataclass(frozen=True, slots=True)
class Span:
    """A range of characters within one source line.

    Attributes:
        file: The file's name, as it is shown in messages.
        line: The line number, counted from 1.
        column: The first column, counted from 1.
        end_column: The column after the last character.
        line_text: The text of the whole line.
    """

    file: str
    line: int
    column: int
    end_column: int
    line_text: str

    @property
    def text(self) -> str:
        """The source text within the span."""
        return self.line_text[self.column - 1 : self.end_column - 1]

    @property
    def text_before(self) -> str:
        """The text of the line before the span."""
        return self.line_text[: self.column - 1]

    @property
    def starts_line(self) -> bool:
        """Whether only whitespace precedes the span on its line."""
        return not self.text_before.strip()


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """An error or a warning about a spec.

    Attributes:
        message: A description of the problem.
        span: The source location, if there is one.
        hint: A suggested fix.
        severity: `"error"` or `"warning"`.
        code: For a warning, the name by which `acknowledge` suppresses it.
        notes: Additional context, such as the calls and the study cell that led to the location.
    """

    message: str
    span: Span | None = None
    hint: str | None = None
    severity: Literal["error", "warning"] = "error"
    code: str | None = None
    notes: tuple[str, ...] = ()
