"""Executes jobs in the current process, whether that is the main process or a worker."""

import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache

import scipy.linalg  # noqa: F401  # loads the BLAS of scikit-learn, so that its threads can be limited
from threadpoolctl import ThreadpoolController

from qtlc import evaluate, training
from qtlc.data import Splits, load_splits
from qtlc.diagnostics import UserError
from qtlc.engine.threads import get_thread_count, limit_threads
from qtlc.ir.steps import FitFeatures, FitHead, Test, Train
from qtlc.model.shape_inference import DatasetInfo, infer_shapes
from qtlc.runtime.context import ArrayCache, DivergenceError, LazyGpu, RuntimeContext
from qtlc.runtime.shot_counts import count_kernel_samples, get_shots_per_circuit
from qtlc.runtime.step_preparation import prepare_test
from qtlc.runtime.weights import measure_model_size
from qtlc.store.checkpoint import Checkpoint
from qtlc.store.outcomes import StepRecord
from qtlc.study.execution.gpus import provide_gpu
from qtlc.study.execution.jobs import Job, JobResult, apply_setup_steps
from qtlc.study.execution.versions import get_library_versions
from qtlc.study.shots import count_inference_shots
from qtlc.study.split_cache import MAX_CACHED_SPLITS, require_unchanged_splits

_TORCH_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


class JobExecutor:
    """Runs jobs, and caches splits and fitted features between them. The caches never affect a result."""

    def __init__(self, thread_count: int = 1) -> None:
        """Create an executor whose simulations use `thread_count` threads, which does not affect their results."""
        self._thread_count = thread_count
        self._array_cache = ArrayCache()
        self._load_splits = lru_cache(maxsize=MAX_CACHED_SPLITS)(load_splits)
        self._thread_pools = ThreadpoolController()

    def run_job(self, job: Job, splits: Splits | None = None) -> JobResult:
        """Run `job` on `splits`, or on data that are read from this machine if `splits` is None.

        Returns:
            The step's record and checkpoint. Divergence and unexpected exceptions give a record with a failure.

        Raises:
            UserError: The spec or the data are invalid.
            OSError: A file cannot be read or written.
        """
        if splits is None:
            splits = require_unchanged_splits(
                self._load_splits(job.split_metadata.data, job.split_metadata.seed, job.settings.search_paths),
                job.split_metadata,
            )
        try:
            with (
                _limit_torch_threads(),
                self._thread_pools.limit(limits=1),
                limit_threads(self._thread_count),
                provide_gpu(job.local_rank) if job.settings.gpu else nullcontext() as gpu,
            ):
                return self._run_action(job, splits, gpu)
        except DivergenceError as error:
            return JobResult(StepRecord(failure=str(error)))
        except UserError, OSError:
            raise
        except Exception as error:  # out of memory, or a bug in qtlc or an SDK; other runs can still finish
            frame = traceback.extract_tb(error.__traceback__)[-1]
            message = f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
            return JobResult(StepRecord(failure=message), is_cacheable=False)

    def _run_action(self, job: Job, splits: Splits, gpu: LazyGpu | None) -> JobResult:
        context = RuntimeContext(job.split_metadata.seed, job.settings.backend, cache=self._array_cache, gpu=gpu)
        parent_checkpoint = None if job.checkpoint is None else Checkpoint.from_bytes(job.checkpoint)
        checkpoint = apply_setup_steps(parent_checkpoint, job.setup_steps, context)
        start_time = time.perf_counter()
        record = StepRecord(shot_count=0)
        is_model_changed = True
        # The action gets its fold, so that the checkpoint records the fold with its training source.
        action = replace(job.action, data=replace(job.action.data, fold=job.split_metadata.data.fold))
        match action:
            case Train():
                teacher = _load_teacher(job, context) if action.distill else None
                checkpoint, history = training.train_model(checkpoint, action, splits, context, teacher)
                record = StepRecord(history=history, shot_count=history.shot_count)
            case FitFeatures():
                checkpoint = training.fit_named_features(checkpoint, action, splits, context)
            case FitHead():
                checkpoint = training.fit_head(checkpoint, action, splits, context)
            case Test():
                previous_head = checkpoint.task, checkpoint.classes
                checkpoint = prepare_test(checkpoint, action, splits)[0]
                is_model_changed = bool(job.setup_steps) or (checkpoint.task, checkpoint.classes) != previous_head
                evaluation = evaluate.evaluate_model(checkpoint, action, splits, context, job.diagnostics)
                record = StepRecord(evaluation=evaluation, sizes=measure_model_size(checkpoint))
        if isinstance(action, FitHead | Test):
            record = replace(record, shot_count=_count_shots(checkpoint, action, splits))
        versions = get_library_versions(job.settings, job.action)
        record = replace(record, seconds=time.perf_counter() - start_time, versions=versions)
        return JobResult(record, checkpoint.to_bytes() if is_model_changed else None)


def _count_shots(checkpoint: Checkpoint, action: FitHead | Test, splits: Splits) -> int:
    if not get_shots_per_circuit(action.device):
        return 0
    typed_model = infer_shapes(checkpoint.model, DatasetInfo(splits.train.schema.shape))
    return count_inference_shots(action, typed_model, splits, count_kernel_samples(checkpoint))


def _load_teacher(job: Job, context: RuntimeContext) -> Checkpoint:
    checkpoint = None if job.teacher_checkpoint is None else Checkpoint.from_bytes(job.teacher_checkpoint)
    return apply_setup_steps(checkpoint, job.teacher_setup_steps, context)


@contextmanager
def _limit_torch_threads() -> Iterator[None]:
    """Limit torch to one thread, because its sums depend on the thread count.

    Most steps never import torch. If it is not imported yet, environment variables set the limit instead.
    """
    torch = sys.modules.get("torch")
    thread_count = get_thread_count()
    previous_environment = {name: os.environ.get(name) for name in _TORCH_THREAD_VARIABLES}
    if torch:
        torch.set_num_threads(1)
    else:
        os.environ.update(dict.fromkeys(previous_environment, "1"))
    try:
        yield
    finally:
        for name, value in previous_environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(thread_count)
