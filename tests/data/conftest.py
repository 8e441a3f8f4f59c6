"""Fixtures that load data sources from a temporary directory."""

import pytest

from qtlc.components.registry import find_component
from qtlc.data import SearchPaths, load_splits
from qtlc.ir.base.source import Source
from qtlc.ir.data import Data, SampleCount


@pytest.fixture(autouse=True)
def isolated_cache(cache_directory):
    """Give every test an empty cache directory."""


@pytest.fixture
def load_data(tmp_path):
    """A function that returns the splits of a source, for a spec in `tmp_path`. Sample counts may be plain integers."""

    def load_source_splits(keyword, path=None, seed=0, data_directory=tmp_path / "data", **arguments):
        selection = {}
        for name in ("train", "validation", "test"):
            count = arguments.pop(name, None)
            selection[name] = SampleCount(count) if isinstance(count, int) else count
        if "classes" in arguments:
            selection["classes"] = tuple(map(str, arguments.pop("classes")))
        positional_arguments = [] if path is None else [path]
        source = find_component(Source, keyword)(*positional_arguments, **arguments)
        return load_splits(Data(source, **selection), seed, SearchPaths(tmp_path, data_directory))

    return load_source_splits


@pytest.fixture
def read_source(tmp_path):
    """A function that returns the `RawDataset` of a source in `tmp_path`, after writing any `content` to its file."""

    def read_raw_dataset(source, content=None):
        if content is not None:
            (tmp_path / source.path).write_text(content, encoding="utf-8")
        return source.read(source.locate(SearchPaths(tmp_path)))

    return read_raw_dataset
