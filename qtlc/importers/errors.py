"""The error for a construct that qtlc cannot represent."""

from qtlc.diagnostics import UserError


class UnsupportedImportError(UserError):
    """An operation, angle or measurement of a foreign circuit has no equivalent in qtlc.

    Attributes:
        subject: The construct, with its name in backticks.
        reason: Why it cannot be imported, with the fix if there is one.
    """

    def __init__(self, subject: str, reason: str) -> None:
        super().__init__(f"cannot import {subject}: {reason}")
        self.subject = subject
        self.reason = reason

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.subject, self.reason)

    def add_context(self, operation_name: str) -> UnsupportedImportError:
        """Return this error with the operation `operation_name` that contains its subject."""
        if self.subject.endswith(f"`{operation_name}`"):
            return self
        return UnsupportedImportError(f"{self.subject} in `{operation_name}`", self.reason)
