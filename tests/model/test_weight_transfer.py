"""What `keep=` copies between two models."""

import pytest

import qtlc
from qtlc.ir.model import Selector
from qtlc.ir.steps import Start
from qtlc.model.weight_transfer import plan_transfer
from tests.model_helpers import parse_model


def plan_keep(old_body, new_body, *selectors):
    new_model = parse_model(new_body)
    return plan_transfer(Start(new_model, selectors), parse_model(old_body), new_model)


def test_the_common_leading_features_are_copied_with_a_layer():
    old_body = "features standardize, pca(3); layer front { dense 2 }; head linear"
    new_body = "features standardize, pca(3), minmax; layer front { dense 2 }; dense 4; head linear"
    plan = plan_keep(old_body, new_body, Selector("name", name="front"))
    assert [(old.name, new.name) for (old, _), (new, _) in plan.weights] == [("stages.0", "stages.0")]
    assert (plan.feature_count, plan.includes_head) == (2, False)


def test_keep_all_skips_a_head_of_another_kind_and_keep_head_rejects_it():
    assert not plan_keep("head linear", "head svm", Selector("all")).includes_head
    with pytest.raises(qtlc.SpecError, match="heads are of different kinds"):
        plan_keep("head linear", "head svm", Selector("head"))


def test_a_layer_with_another_input_width_is_rejected():
    with pytest.raises(qtlc.SpecError, match="`dense 2` from 3 in the old model and `dense 2` from 4 in the new"):
        plan_keep("dense 3; layer { dense 2 }", "dense 4; layer { dense 2 }", Selector("first", 1))
