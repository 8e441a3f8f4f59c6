"""Shape inference, and the views of a typed model that training and inference run."""

import pytest

from qtlc.model.shape_inference import DatasetInfo, infer_shapes
from tests.model_helpers import parse_model

CIRCUIT = "qubits 2; encode angle(ry); apply ry"


def list_names(stages):
    return [stage.name for stage in stages]


@pytest.mark.parametrize(
    ("ending", "training_names", "point_names", "weight_count"),
    [
        ("measure Z(live); head linear", ["stages.0", "head"], ["stages.0", "head"], 2 + 3 * 3),
        ("measure Z(live); head svm", ["stages.0", "head"], ["stages.0"], 2),
        ("measure Z(live); loss compress(0); head svm", ["stages.0"], ["stages.0"], 2),
        ("measure state; head svm(fidelity)", ["stages.0"], [], 2),
    ],
)
def test_each_kind_of_head_selects_its_stages(ending, training_names, point_names, weight_count):
    typed_model = infer_shapes(parse_model(f"{CIRCUIT}; {ending}"), DatasetInfo((2,), 3))
    assert list_names(typed_model.training_stages) == training_names
    assert list_names(typed_model.point_stages) == point_names
    assert typed_model.num_weights == weight_count
    assert typed_model.head_input_shape == (2,)


def test_shapes_inside_patches_count_the_windows():
    typed_model = infer_shapes(parse_model("patches 2 { dense 5 }; head linear"), DatasetInfo((1, 4, 6), 2))
    assert [stage.output_shape for stage in typed_model.stages] == [(1, 2, 2), (5,), (5, 2, 3)]
    assert [stage.rows_per_sample for stage in typed_model.stages] == [6, 6, 1]


def test_the_weight_count_is_unknown_without_the_input_shape():
    assert infer_shapes(parse_model("dense 3; head linear")).num_weights is None
