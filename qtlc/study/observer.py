"""The interface through which a running study reports its progress."""


class ProgressObserver:
    """Receives the progress events of a study. This base class ignores them."""

    def log_message(self, message: str) -> None:
        """Show `message` to the user."""

    def start_study(self, study_name: str, step_count: int, estimated_seconds: float) -> None:
        """Handle the start of `study_name`, which has `step_count` steps that take `estimated_seconds` on one core."""

    def record_progress(self, step_count: int, estimated_seconds: float) -> None:
        """Handle the completion of `step_count` steps, whose estimated cost was `estimated_seconds`.

        The count includes steps that will not run because a fit before them failed.
        """

    def finish_study(self) -> None:
        """Handle the end of the study, whether it completed or was interrupted."""
