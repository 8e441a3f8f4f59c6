"""Progress on standard error: a bar in a terminal, and an occasional line in a log or a notebook."""

import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from qtlc.study.observer import ProgressObserver

_SECONDS_BETWEEN_LINES = 30
_SECONDS_BEFORE_FORECAST = 5
_MAX_TWO_DIGIT_VALUE = 99.5  # larger values would round to three digits


def format_duration(seconds: float) -> str:
    """Return `seconds` as a rounded number of seconds, minutes or hours. The minimum is "1 s"."""
    if seconds < _MAX_TWO_DIGIT_VALUE:
        return f"{max(1, seconds):.0f} s"
    if seconds < 60 * _MAX_TWO_DIGIT_VALUE:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:,.1f} h"


class ConsoleProgress(ProgressObserver):
    """Prints a study's messages and progress, with a forecast of the remaining time.

    Progress is measured as cost, which is the planner's estimate of a step's seconds on one core.
    """

    def __init__(self) -> None:
        self._console = Console(stderr=True, force_jupyter=False, markup=False, emoji=False, highlight=False)

    def log_message(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def start_study(self, study_name: str, step_count: int, estimated_seconds: float) -> None:
        self._study_name = study_name
        self._total_step_count = step_count
        self._total_cost = estimated_seconds
        self._finished_step_count = 0
        self._finished_cost = 0.0
        self._start_time = time.monotonic()
        self._last_log_time = self._start_time
        self._first_finish_time: float | None = None
        self._first_step_cost = 0.0
        columns = [TextColumn(study_name), BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")]
        is_interactive = self._console.is_interactive
        self._bar = Progress(*columns, console=self._console, refresh_per_second=4, disable=not is_interactive)
        self._task_id = self._bar.add_task(self._format_status(), total=estimated_seconds)
        if is_interactive:
            self._bar.start()
        else:
            self.log_message(f"{study_name}: running {step_count:,} steps")

    def record_progress(self, step_count: int, estimated_seconds: float) -> None:
        now = time.monotonic()
        self._finished_step_count += step_count
        self._finished_cost += estimated_seconds
        if self._first_finish_time is None:
            self._first_finish_time = now
            self._first_step_cost = estimated_seconds
        self._bar.update(self._task_id, completed=self._finished_cost, description=self._format_status())
        if self._bar.disable and now - self._last_log_time > _SECONDS_BETWEEN_LINES:
            self._last_log_time = now
            self.log_message(f"{self._study_name}: {self._format_status()}")

    def finish_study(self) -> None:
        if self._bar.disable:
            duration = format_duration(time.monotonic() - self._start_time)
            self.log_message(f"{self._study_name}: {self._finished_step_count:,} steps in {duration}")
        else:
            self._bar.stop()

    def _format_status(self) -> str:
        status = f"{self._finished_step_count:,} of {self._total_step_count:,} steps"
        remaining_seconds = self._estimate_remaining_seconds()
        return status if remaining_seconds is None else f"{status}, about {format_duration(remaining_seconds)} left"

    def _estimate_remaining_seconds(self) -> float | None:
        """Return the forecast, or None if the study has finished or has not yet run long enough for one."""
        if self._first_finish_time is None or self._finished_step_count == self._total_step_count:
            return None
        now = time.monotonic()
        seconds_since_first = now - self._first_finish_time
        cost_since_first = self._finished_cost - self._first_step_cost
        if seconds_since_first < _SECONDS_BEFORE_FORECAST or cost_since_first <= 0:
            return None
        # Both rates are overestimates. The first includes the workers' start-up, and the second includes any long step
        # that is still running.
        seconds_per_cost = min((now - self._start_time) / self._finished_cost, seconds_since_first / cost_since_first)
        return seconds_per_cost * (self._total_cost - self._finished_cost)
