"""The positions of labels on a plot axis."""

import numpy as np
import pytest

from qtlc.report.sections.axis_scales import create_axis_scale


@pytest.mark.parametrize(
    ("labels", "coordinates", "is_logarithmic"),
    [
        (["10", "20", "30", "200"], np.log([10, 20, 30, 200]), True),
        (["12000", "40", "1e-3"], np.log([12000, 40, 0.001]), True),
        (["0", "1", "2", "10"], np.array([0, 1, 2, 10]), False),
        (["2", "3", "4"], np.array([2, 3, 4]), False),
    ],
)
def test_numeric_labels_are_drawn_to_scale(labels, coordinates, is_logarithmic):
    scale = create_axis_scale(labels)
    expected = (coordinates - coordinates.min()) / np.ptp(coordinates) * (len(labels) - 1)
    assert scale.is_numeric and scale.is_logarithmic == is_logarithmic
    np.testing.assert_allclose(scale.positions, expected)


@pytest.mark.parametrize("labels", [["few", "many"], ["1", "n/a"], ["7", "07"], ["1", "inf"], ["3v8", "1v2"]])
def test_other_labels_are_evenly_spaced_and_not_joined(labels):
    scale = create_axis_scale(labels)
    assert not scale.is_numeric and scale.positions.tolist() == [0, 1]
