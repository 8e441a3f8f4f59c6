"""The learning task that a head belongs to: a data source with its label or target columns and their horizon."""

import posixpath
from dataclasses import fields, replace

from qtlc.ir.base.source import Source
from qtlc.ir.records import compute_content_key, record

_TARGET_FIELDS = ("sheet", "labels", "label", "value")  # the arguments that select a file's labels or targets


@record("LearningTask")
class LearningTask:
    """The identity of a learning task.

    Attributes:
        key: A hash that is equal for equal tasks, whose names may differ in letter case.
        name: Its name in reports. It omits the directory, because checkpoints store it.
        is_builtin: Whether the samples are a public data set, as opposed to a user's.
    """

    key: str
    name: str
    is_builtin: bool = False


def get_task(source: Source) -> LearningTask:
    """Return the task of `source`. Sample counts, generator sizes and options for reading a file do not change it."""
    path = getattr(source, "path", None)
    if source.is_builtin or not isinstance(path, str):
        names = [field.name for field in fields(source) if field.compare and field.name not in source.size_fields]
        key = compute_content_key(source.word, *(getattr(source, name) for name in names))
        return LearningTask(key, source.word, source.is_builtin)
    path = posixpath.normpath(path.replace("\\", "/"))
    targets = [target for name in _TARGET_FIELDS for target in _list_names(getattr(source, name, None))]
    if (horizon := getattr(source, "horizon", 1)) != 1:
        targets.append(f"horizon {horizon}")
    key = compute_content_key(path, *sorted(target.casefold() for target in targets))
    file_name = posixpath.basename(path)
    return LearningTask(key, f"{file_name} ({', '.join(targets)})" if targets else file_name)


def remove_window_length(source: Source) -> Source:
    """Return `source` with a fixed `window`, if it has one. Sources that differ only in it predict the same targets."""
    is_windowed = source.facts().kind == "sequence" and hasattr(source, "window")
    return replace(source, window=1) if is_windowed else source  # type: ignore[call-arg]


def _list_names(argument: object) -> list[str]:
    """Return the column, sheet or file names in `argument`. A flag, or the first sheet's index, names none."""
    if isinstance(argument, tuple):
        return [str(name) for name in argument]
    return [str(argument)] if argument and argument is not True else []
