"""Tables of means, drops, sizes and training work."""

import numpy as np
import pytest
from scipy import stats

from qtlc.ir.reports import PositiveTransfer, Robustness, Scope, Table
from qtlc.report.runs import RunSet
from qtlc.report.sections.costs import build_sizes_section, build_training_section
from qtlc.report.sections.curves import build_epochs_section
from tests.report.synthetic import (
    BuiltSection,
    generate_accuracy,
    generate_noise,
    make_fit,
    make_results,
    make_row,
    make_sweep_results,
)

ACCURACY = "Accuracy (%)"


def list_cell_texts(section):
    return [[str(cell) for cell in row] for row in section.blocks[0].rows]


def test_other_axes_are_averaged_within_a_seed():
    section = BuiltSection(make_sweep_results(5, generate_accuracy, task="xyz", net="ab"), Table(Scope(), rows="net"))
    seed_means = [np.mean([generate_accuracy(task, "b", seed) for task in "xyz"]) for seed in range(5)]
    mean = np.mean(seed_means)
    effective_count = mean * (1 - mean) / stats.sem(seed_means) ** 2  # the binomial sample size with this variance
    z = stats.t.ppf(0.975, 4)
    low, high = sorted(np.roots([1 + z**2 / effective_count, -2 * mean - z**2 / effective_count, mean**2]))
    expected = {"": np.mean(seed_means), "low": low, "high": high, "seeds": 5}
    assert section.get_cell(["b"], ACCURACY).values == pytest.approx(expected)
    assert "Averaged over task" in section.text


def test_missing_run_does_not_bias_an_average():
    def get_accuracy(task, net, seed):
        return None if (task, seed) == ("hard", 1) else {"easy": 1.0, "hard": 0.5}[task]

    cell = BuiltSection(
        make_sweep_results(3, get_accuracy, task=["easy", "hard"], net="a"), Table(Scope(), "net")
    ).get_cell(["a"], ACCURACY)
    assert str(cell) == "75.0 [75.0, 75.0] (2 seeds)"


def test_missing_cells_are_dashes_and_uneven_averages_are_noted():
    results = make_sweep_results(2, lambda n, m, seed: None if m > n else 0.5, n="12", m="12")
    assert BuiltSection(results, Table(Scope(), "n", "m")).get_cell(["1"], "2").text == "–"
    assert "not every entry has the same cells" in BuiltSection(results, Table(Scope(), "n")).text
    assert "No finished run" in BuiltSection(results, Table(Scope(where=(("n", ("3",)),)), "m")).text


def test_each_test_has_its_own_table_or_column():
    rows = [
        make_row(["a"], seed, get_accuracy, test)
        for seed in range(2)
        for test, get_accuracy in (("clean", 0.9), ("noisy", 0.6))
    ]
    section = BuiltSection(make_results(["net"], rows), Table(Scope(), columns="net"))
    assert [section.get_value([], "a", table) for table in (0, 1)] == [0.9, 0.6]
    for columns in ("test", None):
        assert (
            BuiltSection(make_results(["net"], rows), Table(Scope(), "net", columns)).get_value(["a"], "noisy") == 0.6
        )


def test_controls_are_excluded_from_tables_that_do_not_name_them():
    results = make_sweep_results(
        2, lambda net, control, seed: 0.9 if control == "model" else 0.1, net="a", control=["model", "scratch"]
    )
    assert BuiltSection(results, Table(Scope(), "net")).get_value(["a"], ACCURACY) == 0.9


@pytest.mark.parametrize("metric", ["accuracy", "loss"])
@pytest.mark.parametrize(
    ("has_validation", "expected_label", "basis"), [(True, "0", "validation"), (False, "1", "test")]
)
def test_best_is_chosen_on_validation_data_or_labelled(metric, has_validation, expected_label, basis):
    cells = {"0": (0.7, 0.9), "1": (0.8, 0.6), "2": (0.6, 0.7)}
    rows = [
        make_row(["a", m], s, test, validation=validation_accuracy if has_validation else None)
        for m, (test, validation_accuracy) in cells.items()
        for s in range(2)
    ]
    section = BuiltSection(make_results(["net", "m"], rows), Table(Scope(metric, best=("m",)), "net"))
    cell = section.tables[0].rows[0][1]
    assert cell.values["m"] == expected_label
    assert cell.values[""] == pytest.approx(
        cells[expected_label][0] if metric == "accuracy" else 1 - cells[expected_label][0]
    )
    assert f"selected on {basis} data" in section.text


def test_drops_and_retention_come_from_each_cells_means():
    cells = {("x", "big"): 0.9, ("x", "few"): 0.6, ("y", "big"): 0.5, ("y", "few"): 0.6}

    def get_accuracy(task, net, size, seed):
        return cells[task, size] + (0.12 * (seed - 1) if size == "few" else 0)

    results = make_sweep_results(3, get_accuracy, task="xy", net="a", size=["big", "few"])
    drop, retention = (
        BuiltSection(results, Robustness(Scope(), kind, "size", "big", "few", columns="net"))
        for kind in ("drop", "retention")
    )
    assert drop.get_value(["a"], "Drop (points)") == pytest.approx(0.1)
    assert drop.get_cell(["a"], "Drop (points)").values["high"] == pytest.approx(
        0.1 + stats.t.ppf(0.975, 2) * 0.12 / 3**0.5
    )
    assert drop.get_value(["a"], "Absolute drop (points)") == pytest.approx(0.2)
    assert retention.get_value(["a"], "Retention") == pytest.approx((0.6 / 0.9 + 0.6 / 0.5) / 2)
    assert [retention.get_value(["a"], f"{ACCURACY} at {size}") for size in ("big", "few")] == pytest.approx([0.7, 0.6])
    assert "24.0 passes at size = few" in retention.text


def test_drops_are_compared_by_a_paired_test():
    def get_accuracy(net, size, seed):
        return 0.8 + 0.03 * generate_noise(net, size, seed) - 0.1 * (net == "a" and size == "few")

    results = make_sweep_results(6, get_accuracy, net="ab", size=["big", "few"])
    section = BuiltSection(results, Robustness(Scope(), "drop", "size", "big", "few", columns="net", against="b"))
    drops = [[get_accuracy(net, "big", seed) - get_accuracy(net, "few", seed) for seed in range(6)] for net in "ab"]
    [row] = section.tables[-1].rows
    assert [row[0].text, row[-1].text] == ["a − b", "b is lower"]
    assert row[1].values[""] == pytest.approx((sum(drops[0]) - sum(drops[1])) / 6)
    assert row[5].values[""] == pytest.approx(stats.ttest_rel(*drops).pvalue, rel=1e-3)


def test_positive_transfer_keeps_families_ranked_at_the_condition_labels():
    def get_accuracy(task, m, size, seed):
        if m == "2":
            return 0.7
        small_accuracy = {"helps": 0.8 if m == "1" else 0.1, "ties": 0.7, "hurts": 0.6}[task]
        return small_accuracy if size == "few" else 1 - small_accuracy

    results = make_sweep_results(
        2,
        lambda task, n, *rest: get_accuracy(task, *rest),
        task=["helps", "ties", "hurts"],
        n="2",
        m="012",
        size=["big", "few"],
    )
    for scratch, is_axis in (("n", True), ("2", False)):
        rule = PositiveTransfer("m", scratch, is_axis, (("size", ("few",)),))
        section = BuiltSection(results, Table(Scope(where=rule, by=("size",)), "task", "m"))
        assert [[row[0].text for row in table.rows] for table in section.tables] == [["helps"], ["helps"]]
        assert list(section.tables[0].header) == ["task", "0", "1", "2"]
        assert "1 of 3 combinations of task, selected on test data" in section.text
        assert "chance alone would give about 2.0" in section.text


def test_sizes_and_work_are_split_by_only_the_axes_that_change_them():
    def make_run(task, net, size):
        fits = (
            make_fit(f"source {net}", "source"),
            make_fit(task + net + size, sample_count=int(size), epoch_count=120 / int(size)),
        )
        return make_row(
            (task, net, size), 0, 0.5, fits=fits, sizes={"weights": 49} if net == "c" else {"weights": 51, "depth": 7}
        )

    runs = RunSet.from_results(
        make_results(["task", "net", "size"], [make_run(t, n, s) for t in "xy" for n in "qc" for s in ("80", "4")])
    )
    assert list_cell_texts(build_sizes_section(runs)) == [["q", "51", "7", "1.00"], ["c", "49", "–", "1.00"]]
    assert list_cell_texts(build_training_section(runs)) == [
        ["source", "all", "40", "30", "24", "6", "2", "0.50"],
        ["target", "80", "80", "30", "1.5", "6", "4", "0.50"],
        ["target", "4", "4", "30", "30", "6", "4", "0.50"],
    ]


def test_epochs_table_shows_last_epoch_and_labelled_best_epoch():
    curves = [[0.5, 0.9, 0.8], [0.7, 0.6, 0.6]]
    rows = [
        make_row([], seed, 0.5, fits=(make_fit(str(seed), curves={"test_accuracy": curve}),))
        for seed, curve in enumerate(curves)
    ]
    (table,) = build_epochs_section(RunSet.from_results(make_results([], rows))).blocks
    assert [cell.text for cell in table.rows[0]] == ["target", "70.0", "80.0"]
    assert table.header[-1] == "Best epoch, selected on test data"
    assert build_epochs_section(RunSet.from_results(make_sweep_results(2, generate_accuracy, net="a"))) is None
