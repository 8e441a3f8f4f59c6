"""The messages that the scheduler and its workers exchange."""

from collections.abc import Iterable
from dataclasses import dataclass

from qtlc import training
from qtlc.ir.steps import Action, LayerUpdate, Start
from qtlc.runtime.context import RuntimeContext
from qtlc.store.checkpoint import Checkpoint
from qtlc.store.outcomes import StepRecord
from qtlc.study.settings import RunSettings
from qtlc.study.split_cache import SplitMetadata


@dataclass(frozen=True, repr=False)
class Job:
    """Everything that a worker needs to run one task, except the samples.

    Attributes:
        checkpoint: The checkpoint of the parent task, or None for a task without a parent.
        setup_steps: The steps that are applied to the checkpoint before `action`.
        action: The fit or test.
        split_metadata: The splits that `action` reads.
        file_digests: The digest of each checkpoint or weights file that the job reads, by path.
        diagnostics: The names of the optional measurements that a test makes.
        settings: The options that affect results.
        local_rank: The index of the worker among those on the same machine, which selects its GPU.
        teacher_checkpoint: The checkpoint of the teacher's last fit, if `action` distils from a teacher that has one.
        teacher_setup_steps: The steps that are applied to `teacher_checkpoint` to give the teacher.
    """

    checkpoint: bytes | None
    setup_steps: tuple[Start | LayerUpdate, ...]
    action: Action
    split_metadata: SplitMetadata
    file_digests: dict[str, str]
    diagnostics: tuple[str, ...]
    settings: RunSettings
    local_rank: int = 0
    teacher_checkpoint: bytes | None = None
    teacher_setup_steps: tuple[Start | LayerUpdate, ...] = ()


@dataclass(frozen=True, repr=False)
class JobResult:
    """The outcome of one job.

    Attributes:
        record: The step record.
        checkpoint: The new checkpoint, or None if the job failed or left the model unchanged.
        is_cacheable: False for a failure that a retry might avoid. Such a record is not stored.
    """

    record: StepRecord
    checkpoint: bytes | None = None
    is_cacheable: bool = True


def apply_setup_steps(
    checkpoint: Checkpoint | None, steps: Iterable[Start | LayerUpdate], context: RuntimeContext
) -> Checkpoint:
    """Return `checkpoint` after `steps`. If it is None, the first step must be a `start`."""
    for step in steps:
        if isinstance(step, Start):
            checkpoint = training.start_model(step, checkpoint, context)
        else:
            assert checkpoint is not None
            checkpoint = training.update_layers(checkpoint, step, context)
    assert checkpoint is not None
    return checkpoint
