"""Validation of the update rules that plug-in optimisers return."""

import pytest

from qtlc import SpecError
from qtlc.components import Optimizer
from qtlc.training.update_rule import has_update_rule


class DictionaryOptimizer(Optimizer):
    word = "dictionary_optimizer"

    def update_rule(self, steps):
        return {"gradient_weight": 1.0}


def test_update_rule_of_another_type_raises_error_with_hint():
    with pytest.raises(SpecError, match=r"(?s)returned a dict.*qtlc\.components\.UpdateRule"):
        has_update_rule(DictionaryOptimizer(rate=0.1))
