"""Summarises run directories by the properties that must be equal on every machine.

After a deliberate change of keys or numerics, rewrite the expected values:

    qtlc run tests/golden/golden.qtl --out DIRECTORY
    python -m tests.golden.snapshot DIRECTORY
"""

import json
import sys
from pathlib import Path

from safetensors import safe_open

EXPECTED_PATH = Path(__file__).with_name("expected.json")
# The keys of these JSON objects depend on the machine or on the command line.
VARIABLE_OBJECTS = {"versions", "settings"}


def collect_field_names(value, owner, field_names):
    """Add the keys of each JSON object in `value` to `field_names`, under its stored type or its parent's key."""
    if isinstance(value, list):
        for element in value:
            collect_field_names(element, owner, field_names)
    elif isinstance(value, dict) and owner not in VARIABLE_OBJECTS:
        field_names.setdefault(value.get("type", owner), set()).update(value)
        for key, element in value.items():
            collect_field_names(element, key, field_names)


def read_content(path):
    return json.loads(path.read_text())["content"]


def create_snapshot(output_directory):
    """Return the step keys, test losses and stored names of the studies in `output_directory`."""
    step_keys = {}
    losses = {}
    field_names = {}
    array_names = set()
    for record_path in sorted(output_directory.glob("*/record.json")):
        directory = record_path.parent
        record = read_content(record_path)
        collect_field_names(record, "record", field_names)
        losses[directory.name] = [round(row["evaluation"]["metrics"]["loss"], 6) for row in record["rows"]]
        step_paths = sorted(directory.glob("steps/*.json"))
        step_keys[directory.name] = " ".join(path.stem[:8] for path in step_paths)
        for path in step_paths:
            collect_field_names(read_content(path), "step", field_names)
        for path in directory.glob("checkpoints/*"):
            with safe_open(path, "numpy") as file:
                collect_field_names(json.loads(file.metadata()["qtlc"])["content"], path.suffix, field_names)
                array_names.update(file.keys())
    return {
        "step_keys": step_keys,
        "losses": losses,
        "field_names": {owner: " ".join(sorted(names)) for owner, names in sorted(field_names.items())},
        "array_names": sorted(array_names),
    }


if __name__ == "__main__":
    EXPECTED_PATH.write_text(json.dumps(create_snapshot(Path(sys.argv[1])), indent=1) + "\n")
