"""Settings and fixtures that all tests share."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.targets.fixtures"]

# The suite runs in parallel processes, so more than one thread in each would oversubscribe the cores.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

# A timeout of more than 24 days overflows in the model hub's client, whenever a connection is slow.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 2_000_000:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "2000000"

# A shell starts background jobs with SIGINT ignored, and some tests send that signal.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def empty_figure_files(monkeypatch):
    """Draw a report's figures, but leave their files empty. `tests/report/conftest.py` overrides this fixture.

    Layout and font embedding take most of the time of a small study.
    """
    from qtlc.report.rendering import figures

    monkeypatch.setattr(figures, "_serialize_figure", lambda canvas: (b"", b""))


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """An empty directory that qtlc uses as its cache."""
    monkeypatch.setenv("QTLC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def working_directory(tmp_path, cache_directory, monkeypatch):
    """An empty current directory, with its own cache."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def image_sets():
    """The directory of real image data sets. The test is skipped unless QTLC_DATA names one."""
    if "QTLC_DATA" not in os.environ:
        pytest.skip("set QTLC_DATA to a folder with the real image sets")
    return Path(os.environ["QTLC_DATA"])


@pytest.fixture(scope="session")
def tiny_network(tmp_path_factory):
    """timm's smallest ResNet with random weights, and the path of a file that holds them."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    network = timm.create_model("test_resnet", zero_init_last=False).eval()
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(network.state_dict(), path)
    return network, path


# The fixtures of the small study import it lazily, because loading the runtime takes seconds.
@pytest.fixture(scope="session")
def _reference_run(tmp_path_factory):
    """The output directory of one uninterrupted run of the small study. Tests must not modify it."""
    from tests.small_study import run_and_observe, write_study

    directory = tmp_path_factory.mktemp("reference")
    run_and_observe(write_study(directory), directory / "runs")
    return directory / "runs"


@pytest.fixture(scope="session")
def expected_outputs(_reference_run):
    """The bytes of the results and checkpoints of an uninterrupted run of the small study, by file name."""
    from tests.small_study import read_outputs

    return read_outputs(_reference_run / "small")


@pytest.fixture
def spec_path(tmp_path):
    """The path of the small study's spec, with its data files in the same directory."""
    from tests.small_study import write_study

    return write_study(tmp_path)


@pytest.fixture
def output_directory(tmp_path):
    """A path for `--out` that does not exist yet."""
    return tmp_path / "runs"


@pytest.fixture
def finished_directory(_reference_run, output_directory):
    """`output_directory`, filled with a copy of a finished run of the small study."""
    return shutil.copytree(_reference_run, output_directory)


@pytest.fixture
def without_reports(monkeypatch):
    """Skip the rendering of reports, which takes most of the time of a small study."""
    monkeypatch.setattr("qtlc.api.studies.write_report", lambda directory: None)
