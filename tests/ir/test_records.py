"""Stored names, JSON round trips and content keys of records."""

import json

import pytest

import qtlc.components.registry  # noqa: F401  registers the stored names
from qtlc.components.optimizers.adam import Adam
from qtlc.components.stages.patches import MergePatches
from qtlc.ir.data import InputSchema
from qtlc.ir.records import compute_content_key, declare_stored_as, from_json, record, to_json
from qtlc.ir.reports import PositiveTransfer, Scope


@record("StoredTestRecord")
class RenamedRecord:
    new_name: int = declare_stored_as("old_name")
    added_field: int = 0


def test_json_uses_stored_names_and_round_trips():
    content = to_json(RenamedRecord(3))
    assert content == {"type": "StoredTestRecord", "old_name": 3, "added_field": 0}
    assert from_json(json.loads(json.dumps(content))) == RenamedRecord(3)


def test_a_file_without_an_added_field_loads_with_its_default():
    assert from_json({"type": "StoredTestRecord", "old_name": 3}) == RenamedRecord(3, 0)


@pytest.mark.parametrize("content", [{"type": "RenamedRecord"}, {"type": "StoredTestRecord", "new_name": 3}])
def test_python_names_are_not_accepted_in_files(content):
    with pytest.raises(KeyError):
        from_json(content)


def test_renamed_types_keep_their_released_names():
    assert to_json(InputSchema("table", (2,)))["type"] == "Layout"
    assert to_json(MergePatches())["type"] == "Mosaic"


def test_renamed_fields_keep_their_released_content_key():
    scope = Scope(separate_axes=("a",), where=PositiveTransfer("a", "b", conditions=(("a", ("b",)),)))
    assert compute_content_key((scope, Adam(backbone_rate_scale=0.1))) == "2bd3aa2f4db3dbb275eadadfe158f019"


def test_content_keys_ignore_spans_and_depend_on_values():
    assert compute_content_key(Scope(span="a span")) == compute_content_key(Scope())
    assert compute_content_key(RenamedRecord(3)) != compute_content_key(RenamedRecord(3, 1))
