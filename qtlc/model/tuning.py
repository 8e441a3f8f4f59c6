"""The inputs of hyperparameter tuning: the distinct candidates, and the steps that a trial runs."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from qtlc.ir.steps import Start, Step, Test, Train
from qtlc.ir.study import Candidate


def select_training_steps(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Return `steps` up to the last `Train`, without tests or monitoring, so that none reads a test sample."""
    last_index = max((index for index, step in enumerate(steps) if isinstance(step, Train)), default=-1)
    selected_steps = (step for step in steps[: last_index + 1] if not isinstance(step, Test))
    return tuple(replace(step, monitor=False) if isinstance(step, Train) else step for step in selected_steps)


def deduplicate_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the first of each group of `candidates` with equal steps, without the tuned names that have no effect."""
    # Hashing a model is slow and many candidates share one, so each object is hashed once and replaced by an index.
    indices_by_model: dict[Hashable, int] = {}
    indices_by_id: dict[int, int] = {}

    def get_step_key(step: Step) -> Hashable:
        if not isinstance(step, Start):
            return step
        if id(step.model) not in indices_by_id:
            indices_by_id[id(step.model)] = indices_by_model.setdefault(step.model, len(indices_by_model))
        return indices_by_id[id(step.model)], step.keep

    candidates_by_key: dict[Hashable, Candidate] = {}
    for candidate in candidates:
        candidates_by_key.setdefault(tuple(map(get_step_key, candidate.steps)), candidate)
    distinct_candidates = list(candidates_by_key.values())
    ineffective_names = _find_varying_names(candidates) - _find_varying_names(distinct_candidates)

    def remove_ineffective_names(candidate: Candidate) -> Candidate:
        values = tuple((name, label) for name, label in candidate.values if name not in ineffective_names)
        return replace(candidate, values=values)

    return [remove_ineffective_names(candidate) for candidate in distinct_candidates]


def _find_varying_names(candidates: Sequence[Candidate]) -> set[str]:
    """Return the tuned names whose label is not the same in all `candidates`."""
    counts = Counter(value for candidate in candidates for value in candidate.values)
    return {name for (name, _), count in counts.items() if count < len(candidates)}
