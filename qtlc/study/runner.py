"""Runs one study, from its IR to the results in its run directory."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from qtlc.diagnostics import UserError
from qtlc.ir.study import Study
from qtlc.store import Provenance, StudyResults, load_results, save_results
from qtlc.store.step_cache import StepCache, has_step_record
from qtlc.study.cost_estimation import StudyCosts
from qtlc.study.execution.ground_state_solving import solve_ground_states
from qtlc.study.execution.scheduler import Scheduler, WorkerOptions
from qtlc.study.fingerprints import save_study_fingerprints
from qtlc.study.ground_states import list_unsolved_problems
from qtlc.study.observer import ProgressObserver
from qtlc.study.plan import describe_device_costs
from qtlc.study.result_collection import collect_results
from qtlc.study.settings import RunSettings
from qtlc.study.task_graph import TaskGraph
from qtlc.study.task_tracker import TaskTracker

RESUME_HINT = "Every finished step is saved, and the same command resumes the study."


class StudyRunner:
    """Validates and runs one study.

    Attributes:
        graph: The tasks of the study.
        output_directory: The run directory.
    """

    def __init__(self, study: Study, settings: RunSettings, output_directory: Path) -> None:
        """Read the data of `study` and validate its steps, without training or writing to `output_directory`.

        Raises:
            UserError: The data or a step of the study are invalid.
        """
        self.graph = TaskGraph(study, settings)
        self.output_directory = output_directory
        if not all(has_step_record(output_directory, task.key) for task in self.graph.list_expected_tasks()):
            self._costs  # noqa: B018  # runs the dry run, which a finished study does not need
            list_unsolved_problems(self.graph, self.graph.list_expected_tasks())  # refuses too large a request

    def run(self, workers: WorkerOptions, provenance: Provenance, observer: ProgressObserver) -> StudyResults:
        """Run the steps that have no stored result, then save and return the study's results.

        The caller must hold the lock on the run directory. If an exception interrupts the study, the results so far are
        saved before it propagates.

        Args:
            workers: Where the steps run.
            provenance: The spec and options to store with the results.
            observer: Receives messages and progress events.
        """
        tracker = TaskTracker(self.graph, StepCache(self.output_directory))
        if tracker.corrupt_step_count:
            observer.log_message(
                f"{self.output_directory}: damaged steps that will run again: {tracker.corrupt_step_count:,}"
            )
        if tracker.records:
            step_count = len(tracker.records) + len(tracker.list_expected_tasks())
            observer.log_message(f"{self.graph.study.name}: reusing {len(tracker.records):,} of {step_count:,} steps")
        else:
            self._warn_of_other_spec(provenance, observer)
        if tracker.pending:
            self._save_results(tracker, provenance)  # removes stale rows now, in case the process is killed
            for line in describe_device_costs(tracker.list_expected_tasks(), self._costs):
                observer.log_message(line)
            try:
                solve_ground_states(tracker, workers, observer)
                Scheduler(tracker, self._costs, observer).run_tasks(workers)
            except BaseException as error:
                error.add_note(RESUME_HINT)
                with suppress(OSError):
                    self._save_results(tracker, provenance)
                raise
        return self._save_results(tracker, provenance)

    def _warn_of_other_spec(self, provenance: Provenance, observer: ProgressObserver) -> None:
        """Log a warning if the run directory holds the results of a spec other than that of `provenance`."""
        try:
            stored_spec_name = load_results(self.output_directory).provenance.spec_name
        except UserError:  # there are no results yet
            return
        if stored_spec_name != provenance.spec_name:
            observer.log_message(
                f"{self.output_directory} held the results of {stored_spec_name}. Its steps are kept, so running it "
                "again restores those results without training; to keep both, rename one study or choose another --out."
            )

    @cached_property
    def _costs(self) -> StudyCosts:
        return StudyCosts(self.graph)

    def _save_results(self, tracker: TaskTracker, provenance: Provenance) -> StudyResults:
        results = collect_results(tracker, provenance)
        save_results(self.output_directory, results)
        save_study_fingerprints(tracker, self.output_directory)
        return results
