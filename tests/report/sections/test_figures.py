"""The data that each kind of figure draws."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from qtlc.ir.reports import Plot, Robustness, Scope
from qtlc.report.sections.bloch import compute_plane_intersection
from tests.report.synthetic import BuiltSection, make_fit, make_results, make_row, make_sweep_results


def draw_panels(results, report):
    """Draw the one figure of `report`, and return the axes of each panel by title."""
    (figure,) = BuiltSection(results, report).figures
    panels = {panel.title: Figure().add_subplot() for panel in figure.panels}
    for panel in figure.panels:
        panel.draw(panels[panel.title])
    return panels


def test_curves_have_a_panel_per_fit_with_mean_and_range():
    def make_run(net, seed, test):
        source = [make_fit(f"s{seed}", "source", curves={"loss": [9.0, 8.0]})] if net == "moved" else []
        return make_row(
            [net], seed, 0.5, test, fits=(*source, make_fit(f"{net}{seed}", curves={"loss": [1 + seed**2, 0.5]}))
        )

    rows = [make_run(net, seed, test) for net in ("moved", "new") for seed in range(3) for test in "xy"]
    panels = draw_panels(make_results(["net"], rows), Plot(Scope("loss"), "curves"))
    assert {title: len(axes.lines) for title, axes in panels.items()} == {"train source": 1, "train target": 2}
    target = panels["train target"]
    assert target.lines[0].get_ydata() == pytest.approx([8 / 3, 0.5])
    assert set(target.collections[0].get_paths()[0].vertices[:, 1]) == {0.5, 1, 5}


def test_curves_of_unrecorded_metric_give_a_warning():
    assert (
        "No training recorded F1"
        in BuiltSection(make_sweep_results(2, lambda *_: 0.5, net="a"), Plot(Scope("f1"), "curves")).text
    )


def test_boxes_show_each_seed_and_the_median():
    (axes,) = draw_panels(
        make_sweep_results(3, lambda net, seed: [0.5, 0.6, 0.9][seed], net="a"), Plot(Scope(), "boxes")
    ).values()
    heights = [list(line.get_ydata()) for line in axes.lines]
    assert [50, 60, 90] in heights
    assert [60, 60] in heights


def test_confusion_counts_are_summed_with_true_classes_as_rows():
    axes = draw_panels(
        make_results(["net"], [make_row([net], seed, 0.5, sample_count=40) for net in "ab" for seed in range(3)]),
        Plot(Scope(), "confusion"),
    )["net = b"]
    assert {text.get_position(): text.get_text() for text in axes.texts} == {
        (0, 0): "54",
        (1, 0): "6",
        (0, 1): "3",
        (1, 1): "57",
    }


def test_retention_is_drawn_along_its_axis():
    results = make_sweep_results(
        2, lambda m, size, seed: 0.8 if size == "big" else 0.2 * int(m), m="123", size=["big", "few"]
    )
    (axes,) = draw_panels(results, Robustness(Scope(), "retention", "size", "big", "few", along="m")).values()
    assert list(axes.containers[0].lines[0].get_ydata()) == pytest.approx([0.25, 0.5, 0.75])


def test_plane_intersection_lies_on_sphere_and_plane():
    normal = np.array([2, -1, 2]) / 3
    rim = compute_plane_intersection(normal, 0.4)
    np.testing.assert_allclose(np.linalg.norm(rim, axis=1), 1)
    np.testing.assert_allclose(rim @ normal, 0.4)


@pytest.mark.parametrize("normal", [(0, 0, 1), (1, 0, 0), (0.6, -0.64, 0.48)])
def test_bloch_view_shows_the_plane_between_the_classes(normal):
    vectors = np.outer([-0.8, 0.8], normal).tolist()
    diagnostics = {"qubit": 7, "vectors": vectors, "labels": [0, 1], "normal": normal, "threshold": 0.0}
    (axes,) = draw_panels(
        make_results([], [make_row([], 0, 1.0, diagnostics={"bloch": diagnostics})]), Plot(Scope(), "bloch")
    ).values()
    first, second = (line.get_xydata()[0] for line in axes.lines[-2:])
    assert np.linalg.norm(first - second) > 1.5
    assert not any(axes.patches[-1].get_path().contains_points([first, second]))


def test_gradient_variance_is_a_line_for_each_layer_against_width():
    def make_run(net, n, seed):
        variances = {"first": 10.0 ** -int(n) * (1 + seed) / 1.5 * (10 if net == "b" else 1), "last": 0.0}
        return make_row([net, n], seed, 0.5, diagnostics={"gradients": {"qubits": int(n), "variances": variances}})

    rows = [make_run(net, n, seed) for net in "ab" for n in "24" for seed in range(2)]
    first, last = draw_panels(make_results(["net", "n"], rows), Plot(Scope(), "gradients"))["net = b"].lines
    np.testing.assert_allclose(first.get_xydata(), [[2, -1], [4, -3]])
    assert not len(last.get_xydata())
