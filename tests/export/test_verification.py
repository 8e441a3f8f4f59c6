"""An export is refused if a plug-in stage's NumPy form differs from its torch form."""

from types import SimpleNamespace

import numpy as np
import pytest

from qtlc import UserError
from qtlc.components import NumpyCall, Stage
from qtlc.components.losses.cross_entropy import CrossEntropy
from qtlc.export.verification import verify_numpy_forms
from qtlc.ir.model import Model
from qtlc.ir.targets import CLASSIFICATION


def create_checkpoint(numpy_function):
    """Return a stub checkpoint whose only stage computes the sine in torch, and `numpy_function` in NumPy."""

    class Sine(Stage):
        word = "sine"

        def output_shape(self, shape):
            return shape

        def forward(self, batch, weights):
            return batch.sin()

        def in_numpy(self):
            return NumpyCall(lambda batch, arrays: numpy_function(batch))

    return SimpleNamespace(
        model=Model(features=(), stages=(Sine(),), head=None, loss=CrossEntropy()),
        input_schema=SimpleNamespace(shape=(3,)),
        classes=("a", "b"),
        target_kind=CLASSIFICATION,
        arrays={},
        get_arrays=lambda name: {},
    )


def test_only_a_matching_numpy_form_is_accepted():
    verify_numpy_forms(create_checkpoint(np.sin))
    with pytest.raises(UserError, match="`in_numpy` and `forward` of the stage `sine` compute different outputs"):
        verify_numpy_forms(create_checkpoint(np.cos))
