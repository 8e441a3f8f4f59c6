"""Selects the head that a model uses for a task: its current head, an inactive one, or a new one."""

from collections.abc import Collection
from dataclasses import replace

from qtlc.data import Split
from qtlc.diagnostics import format_count
from qtlc.ir.base.head import DescendedHead
from qtlc.ir.tasks import LearningTask
from qtlc.runtime.targets import get_target_codec
from qtlc.runtime.weights import BODY_GROUPS, drop_array_groups, select_array_groups
from qtlc.store.checkpoint import Checkpoint, InactiveHead


def select_training_head(checkpoint: Checkpoint, task: LearningTask, train: Split) -> Checkpoint:
    """Return `checkpoint` with the head of `task` for the classes or targets of `train`, or with a new head."""
    if is_current_head(checkpoint, task, train):
        return replace(checkpoint, task=task)
    for head in _list_candidates(checkpoint):
        if _can_continue(head, task, train):
            return replace(_activate_head(checkpoint, head), task=task)
    return replace(_activate_head(checkpoint, InactiveHead("", train.classes, {}, task)), is_head_trained=False)


def is_current_head(checkpoint: Checkpoint, task: LearningTask, train: Split) -> bool:
    """Return whether training `task` on `train` continues with the current head of `checkpoint`."""
    return _can_continue(_get_current_head(checkpoint), task, train)


def select_test_head(checkpoint: Checkpoint, task: LearningTask, test: Split) -> Checkpoint:
    """Return `checkpoint` with the trained head of `task`, or else the latest that can predict the targets of `test`.

    A head without weights needs no training. If no head matches, `checkpoint` is returned unchanged.
    """
    codec = get_target_codec(test.target_kind)
    matching_heads = [head for head in _list_candidates(checkpoint) if codec.can_predict(head, test)]
    if matching_heads:
        task_heads = [head for head in matching_heads if head.task and head.task.key == task.key]
        return _activate_head(checkpoint, (task_heads or matching_heads)[0])
    head = checkpoint.model.head
    if head is not None and not checkpoint.classes and not has_head_weights(checkpoint, test.classes):
        return _activate_head(checkpoint, InactiveHead(head.word, test.classes, {}, task))
    return checkpoint


def can_current_head_predict(checkpoint: Checkpoint, test: Split) -> bool:
    """Return whether the current head of `checkpoint` predicts the classes or regression targets of `test`."""
    return get_target_codec(test.target_kind).can_predict(_get_current_head(checkpoint), test)


def has_head_weights(checkpoint: Checkpoint, classes: Collection[str]) -> bool:
    """Return whether the model's head has arrays to learn when it predicts `classes`."""
    head = checkpoint.model.head
    if isinstance(head, DescendedHead):
        return head.last_layer(len(classes)) is not None
    return head is not None


def count_private_samples(checkpoint: Checkpoint, include_inactive: bool = False) -> int:
    """Return how many of a user's training samples the current head stores as its kernel's vectors.

    With `include_inactive`, the count covers every trained head of `checkpoint`.
    """
    heads = list_trained_heads(checkpoint) if include_inactive else (_get_current_head(checkpoint),)
    sample_count = 0
    for head in heads:
        has_user_data = not head.task.is_builtin if head.task else checkpoint.training_sources.has_user_data
        if has_user_data:
            sample_count += len(head.arrays.get(f"{head.keyword}.vectors", ()))
    return sample_count


def describe_private_samples(checkpoint: Checkpoint) -> str | None:
    """Return a warning, to follow a file's name, if any head of `checkpoint` stores a user's training samples."""
    sample_count = count_private_samples(checkpoint, include_inactive=True)
    if not sample_count:
        return None
    samples = format_count(sample_count, "training sample")
    return f"holds {samples} as its kernel's vectors; share it only as you would the data"


def list_trained_heads(checkpoint: Checkpoint) -> tuple[InactiveHead, ...]:
    """Return the inactive heads, oldest first, and then the current head if it is trained."""
    if checkpoint.model.head is None or not checkpoint.classes or not checkpoint.is_head_trained:
        return checkpoint.inactive_heads
    return (*checkpoint.inactive_heads, _get_current_head(checkpoint))


def _get_current_head(checkpoint: Checkpoint) -> InactiveHead:
    keyword = checkpoint.model.head.word if checkpoint.model.head else ""
    arrays = drop_array_groups(checkpoint.arrays, *BODY_GROUPS)
    return InactiveHead(keyword, checkpoint.classes, arrays, checkpoint.task)


def _list_candidates(checkpoint: Checkpoint) -> list[InactiveHead]:
    """Return the trained heads that have the keyword of the model's head, latest first."""
    keyword = checkpoint.model.head.word if checkpoint.model.head else None
    return [head for head in reversed(list_trained_heads(checkpoint)) if head.keyword == keyword]


def _can_continue(head: InactiveHead, task: LearningTask, train: Split) -> bool:
    """Return whether `head` can train on `train`. A head with no recorded task matches by its targets alone."""
    if head.task is not None and head.task.key != task.key:
        return False
    return set(head.classes) == set(train.classes) and get_target_codec(train.target_kind).can_train(head, train)


def _activate_head(checkpoint: Checkpoint, head: InactiveHead) -> Checkpoint:
    """Return `checkpoint` with `head` as its current head, and every other trained head inactive."""
    identity = (head.keyword, head.classes, head.task)
    other_heads = tuple(
        other for other in list_trained_heads(checkpoint) if (other.keyword, other.classes, other.task) != identity
    )
    return replace(
        checkpoint,
        arrays=select_array_groups(checkpoint.arrays, *BODY_GROUPS) | dict(head.arrays),
        classes=head.classes,
        task=head.task,
        is_head_trained=True,
        inactive_heads=other_heads,
    )
