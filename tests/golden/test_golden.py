"""Regression tests that pin step keys, stored names and random draws, which a refactoring must not change.

A changed key discards users' finished steps, and a changed name makes their files unreadable. The losses depend on
every generator label, so they detect a changed draw. They are compared to a tolerance, because CPUs round differently.
"""

import json
from pathlib import Path

import pytest

import qtlc
from tests.golden.snapshot import EXPECTED_PATH, create_snapshot

EXPECTED = json.loads(EXPECTED_PATH.read_text())


def test_keys_stored_names_and_losses_match_the_recorded_values(tmp_path):
    with pytest.warns(UserWarning, match="failed"):  # the study `diverging` stores a failure
        qtlc.run(Path(__file__).with_name("golden.qtl"), tmp_path, jobs=1, progress=False)
    actual = create_snapshot(tmp_path)
    assert actual["step_keys"] == EXPECTED["step_keys"]
    assert actual["field_names"] == EXPECTED["field_names"]
    assert actual["array_names"] == EXPECTED["array_names"]
    for study_name, expected_losses in EXPECTED["losses"].items():
        assert actual["losses"][study_name] == pytest.approx(expected_losses, rel=1e-3), study_name
