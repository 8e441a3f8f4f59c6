"""The front end builds only IR that passes the verifier."""

from importlib.resources import files
from pathlib import Path

import pytest

from qtlc.elaborate import load
from qtlc.ir.model import Model
from qtlc.ir.steps import Start
from qtlc.ir.verification import verify_model

# A file whose name ends in `_models` only declares models, which another spec instantiates.
SHIPPED_PATHS = [
    path for path in sorted(Path(str(files("qtlc.specs"))).glob("*.qtl")) if not path.stem.endswith("_models")
]
SPEC_PATHS = [*SHIPPED_PATHS, Path(__file__).with_name("everything.qtl")]
OVERRIDES = {"bowles": {"max_features": "2"}}  # the full search takes seconds to elaborate


def collect_models(spec):
    """Return each model that `spec` has instantiated, including those of its controls and tuning candidates."""
    models = [checked.model for checked in spec._models]
    for study in map(spec.study, spec.study_names):
        candidates = (candidate for cell in study.cells for candidate in cell.candidates)
        models += [step.model for candidate in candidates for step in candidate.steps if isinstance(step, Start)]
    return list({id(model): model for model in models if isinstance(model, Model)}.values())


@pytest.mark.parametrize("path", SPEC_PATHS, ids=lambda path: path.stem)
def test_every_model_of_a_shipped_spec_passes_the_verifier(path):
    models = collect_models(load(path, OVERRIDES.get(path.stem)))
    assert models
    for model in models:
        verify_model(model)
