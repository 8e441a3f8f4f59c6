"""A study writes the same files however it is distributed, interrupted or resumed."""

import os
import signal
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Event

import psutil
import pytest
import torch

import qtlc
from qtlc import UserError
from qtlc.data import load_splits
from qtlc.study.execution import scheduler
from qtlc.study.execution.cluster_pool import get_local_rank
from qtlc.study.execution.cluster_worker import run_remote_job
from qtlc.study.execution.gpus import select_cuda_device
from qtlc.study.execution.job_executor import JobExecutor
from qtlc.study.execution.pool import WorkerLostError
from tests.small_study import (
    RUN_COUNT,
    STEP_COUNT,
    RecordingObserver,
    read_outputs,
    read_result_rows,
    run_and_observe,
)

pytestmark = pytest.mark.usefixtures("without_reports")
REPOSITORY_ROOT = Path(__file__).parents[3]
INTERRUPT_STEP_COUNT = 7


def list_worker_processes():
    return [child for child in psutil.Process().children() if "qtlc.study.execution.process_worker" in child.cmdline()]


class ScriptedPool:
    """A pool with one in-process worker. Subclasses define `run_job`."""

    def __init__(self, *_):
        self.list_workers = lambda: ["only"]
        self.close = lambda: None

    def submit_job(self, worker, job):
        future = Future()
        try:
            future.set_result(self.run_job(job))
        except WorkerLostError as error:
            future.set_exception(error)
        return future


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The address of a Dask cluster with two worker processes on loopback, and their cache directory."""
    distributed = pytest.importorskip("distributed")
    cache = tmp_path_factory.mktemp("worker cache")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, env={"QTLC_CACHE": str(cache)}
    ) as local_cluster:
        yield local_cluster.scheduler_address, cache


def test_killed_run_resumes_with_a_different_worker_count(spec_path, output_directory, expected_outputs):
    # The script has no `if __name__ == "__main__"`, which workers must not need.
    script = spec_path.parent / "script.py"
    script.write_text(
        "import psutil\n"
        "from tests.small_study import RecordingObserver, run_and_observe\n"
        "def kill_process():\n"
        "    print(*(child.pid for child in psutil.Process().children()), flush=True)\n"
        "    psutil.Process().kill()\n"
        f"observer = RecordingObserver({INTERRUPT_STEP_COUNT}, kill_process)\n"
        f"run_and_observe({str(spec_path)!r}, {str(output_directory)!r}, observer, jobs=2)\n"
    )
    # Workers share its standard error, so this returns only when they have ended too.
    killed = subprocess.run(
        [sys.executable, script],
        env=os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)},
        capture_output=True,
        timeout=300,
    )
    assert len(killed.stdout.split()) == 2, killed.stderr
    assert killed.returncode != 0
    assert run_and_observe(spec_path, output_directory).step_count == STEP_COUNT - INTERRUPT_STEP_COUNT
    assert read_outputs(output_directory / "small") == expected_outputs


def test_dead_worker_is_replaced(spec_path, output_directory, expected_outputs):
    observer = run_and_observe(
        spec_path,
        output_directory,
        RecordingObserver(2, lambda: [worker.kill() for worker in list_worker_processes()]),
        jobs=2,
    )
    assert any("A worker died" in message for message in observer.messages)
    assert read_outputs(output_directory / "small") == expected_outputs
    assert not list_worker_processes()


def test_step_that_crashes_three_workers_fails_and_is_retried_by_the_next_run(
    spec_path, output_directory, expected_outputs, monkeypatch
):
    class CrashingPool(ScriptedPool):
        def run_job(self, job):
            if job.split_metadata.train_count == 30:
                raise WorkerLostError("exit code -9")
            return JobExecutor().run_job(job)

    monkeypatch.setattr(scheduler, "ProcessPool", CrashingPool)
    results = run_and_observe(spec_path, output_directory, jobs=2).results
    assert {row.labels[1] for row in results.rows} == {"10"}
    assert len(results.failures) == RUN_COUNT // 2 and "died 3 times" in results.failures[0].message
    assert run_and_observe(spec_path, output_directory).step_count == RUN_COUNT
    assert read_outputs(output_directory / "small") == expected_outputs


def test_interrupted_run_resumes_on_a_cluster_without_access_to_the_data(
    spec_path, output_directory, expected_outputs, cluster
):
    with pytest.raises(KeyboardInterrupt):
        run_and_observe(
            spec_path,
            output_directory,
            RecordingObserver(INTERRUPT_STEP_COUNT, lambda: signal.raise_signal(signal.SIGINT)),
        )

    def hide_data():
        for path in spec_path.parent.glob("*.csv"):
            path.unlink()

    assert (
        run_and_observe(spec_path, output_directory, RecordingObserver(0, hide_data), scheduler=cluster[0]).step_count
        == STEP_COUNT - INTERRUPT_STEP_COUNT
    )
    # Fingerprints are computed from the data at the end of a run, so those of the last steps cannot be written.
    actual = read_outputs(output_directory / "small")
    assert actual == {
        name: content for name, content in expected_outputs.items() if name in actual or "fingerprints" not in name
    }


def test_cluster_workers_receive_saved_checkpoints(spec_path, finished_directory, cluster, tmp_path):
    address, cache = cluster
    checkpoint = finished_directory / "small" / read_result_rows(finished_directory / "small")[0]["checkpoint"]
    spec_path.write_text(
        f'data target = csv("target.csv", label="kind")\n'
        f'study again {{ start saved("{checkpoint}"); train target, steps=3; test target }}'
    )
    run_and_observe(spec_path, tmp_path / "remote", scheduler=address)
    run_and_observe(spec_path, tmp_path / "local")
    assert read_outputs(tmp_path / "remote" / "again") == read_outputs(tmp_path / "local" / "again")
    assert {path.read_bytes() for path in cache.glob("received/*")} == {checkpoint.read_bytes()}


def test_remote_worker_uses_a_received_copy_of_the_backbone_weights(tmp_path, monkeypatch):
    import timm
    from safetensors.torch import save_file

    monkeypatch.setenv("QTLC_CACHE", str(tmp_path / "cache"))
    weights = tmp_path / "tiny.safetensors"
    spec = tmp_path / "probe.qtl"
    save_file(timm.create_model("test_resnet").state_dict(), weights)
    text = """data pair = digits(classes=[0, 1], train=4, test=4)
    model probe {{ features pretrained("test_resnet", weights="tiny.safetensors"); head linear }}
    study s {{ start {}; train pair, steps=2; test pair }}"""

    class RemotePool(ScriptedPool):
        def run_job(self, job):
            contents = [Path(path).read_bytes() for path in job.file_digests]
            splits = load_splits(job.split_metadata.data, job.split_metadata.seed, job.settings.search_paths)
            moved_path = weights.rename(tmp_path / "hidden")
            result = run_remote_job(job, splits, *contents)
            moved_path.rename(weights)
            return result

    monkeypatch.setattr(scheduler, "ClusterPool", RemotePool)
    start = "probe"
    for _ in ("from the spec's model", "from a checkpoint that names the file"):
        spec.write_text(text.format(start))
        run_and_observe(spec, tmp_path / "remote", scheduler="elsewhere")
        run_and_observe(spec, tmp_path / "local")
        assert read_outputs(tmp_path / "remote" / "s") == read_outputs(tmp_path / "local" / "s")
        start = f'saved("local/s/{read_result_rows(tmp_path / "local" / "s")[0]["checkpoint"]}")'


def test_cluster_run_completes_after_a_worker_is_killed(spec_path, output_directory, expected_outputs, cluster):
    from distributed import Client

    with Client(cluster[0], set_as_default=False) as client:
        worker_process = psutil.Process(min(client.run(os.getpid).values()))
    assert (
        run_and_observe(
            spec_path, output_directory, RecordingObserver(3, worker_process.kill), scheduler=cluster[0]
        ).step_count
        == STEP_COUNT
    )
    assert read_outputs(output_directory / "small") == expected_outputs


def test_invalid_scheduler_address_raises_user_error(spec_path, output_directory):
    pytest.importorskip("distributed")
    with pytest.raises(UserError, match="no Dask scheduler answers at nonsense:"):
        run_and_observe(spec_path, output_directory, scheduler="nonsense://127.0.0.1")


def test_concurrent_run_waits_for_the_lock_and_reuses_finished_steps(spec_path, output_directory, expected_outputs):
    lock_wait_event = Event()
    second_run_futures = []

    class LockObserver(RecordingObserver):
        def log_message(self, message):
            if "Another run" in message:
                lock_wait_event.set()

    with ThreadPoolExecutor(1) as threads:

        def start_second():
            second_run_futures.append(threads.submit(run_and_observe, spec_path, output_directory, LockObserver()))
            assert lock_wait_event.wait(120)

        assert run_and_observe(spec_path, output_directory, RecordingObserver(5, start_second)).step_count == STEP_COUNT
        assert second_run_futures[0].result().step_count == 0
    assert read_outputs(output_directory / "small") == expected_outputs


@pytest.mark.parametrize(
    ("max_parallelism", "seconds", "free_gigabytes", "expected"),
    [(100, 3, 99, 1), (100, 3000, 99, 16), (3, 3000, 99, 3), (100, 3000, 5, 5), (100, 3000, 0, 1), (100, 12, 99, 8)],
)
def test_worker_count_is_limited_by_parallelism_work_cores_and_memory(
    max_parallelism, seconds, free_gigabytes, expected, monkeypatch
):
    memory = psutil.virtual_memory()._replace(available=free_gigabytes * 10**9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(scheduler, "count_usable_cores", lambda: 16)
    assert scheduler.choose_worker_count(max_parallelism, seconds, worker_bytes=10**9) == expected


def test_gpus_are_assigned_round_robin_on_each_host(monkeypatch):
    workers = ["tcp://a:1", "tcp://a:2", "tcp://a:3", "tcp://b:1", "tcp://b:2"]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [select_cuda_device(get_local_rank(worker, workers))[-1] for worker in workers] == list("01001")


def test_gpu_steps_use_deterministic_float32_and_restore_torch_settings(spec_path, output_directory, monkeypatch):
    def get_torch_settings():
        return torch.backends.cudnn.allow_tf32, torch.are_deterministic_algorithms_enabled()

    observed_settings = set()
    monkeypatch.setattr("qtlc.study.execution.gpus.select_cuda_device", lambda _: "cpu")

    def select_gpu(context, _):
        gpu_context = context.move_to_gpu()
        observed_settings.add(get_torch_settings())
        return gpu_context

    monkeypatch.setattr("qtlc.runtime.device_selection.select_device", select_gpu)
    qtlc.run(spec_path, output_directory, gpu=True, progress=False)
    assert observed_settings == {(False, True)} and get_torch_settings() == (True, False)


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine without a GPU")
def test_cluster_run_requires_a_gpu_only_on_the_workers(spec_path, output_directory, cluster):
    with pytest.raises(qtlc.UserError, match="no CUDA device"):
        qtlc.run(spec_path, output_directory, gpu=True, progress=False)
    assert not output_directory.exists()
    with pytest.raises(qtlc.UserError, match="no CUDA device"):
        qtlc.run(spec_path, output_directory, gpu=True, scheduler=cluster[0], progress=False)
    assert (output_directory / "small" / "results.csv").exists()
