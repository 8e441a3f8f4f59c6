"""Seeded subsets of the calibration and power benchmarks."""

from itertools import cycle

import numpy as np
from scipy.stats import binom

from benchmarks.calibration import run_null_study
from benchmarks.null_studies import draw_design
from benchmarks.power import DESIGNS, measure_rates, run_design
from qtlc.report.statistics.estimates import SIGNIFICANCE_LEVEL

STUDY_COUNT = 220
OPTIONAL_FACTORS = [
    {"model": "written", "tuning": "none"},
    {"model": "forest", "tuning": "none"},
    {"model": "boosting", "tuning": "none"},
    {"model": "solved", "tuning": "once"},
    {"model": "written", "tuning": "random"},
]


def is_quick(design):
    """Return whether `design` needs few fits and has enough seeds for a verdict. The full benchmark has the others
    too.
    """
    fit_count = {"none": 1, "3": 3}.get(design.folds, 99) * (7 if design.tuning == "tuned" else 1)
    return (
        fit_count <= 3
        and design.row_count <= 400
        and design.seeds in ("default", "3")
        and "converged" not in design.model
    )


def test_false_positive_rate_does_not_exceed_nominal_level(cache_directory):
    indices = [index for index in range(10 * STUDY_COUNT) if is_quick(draw_design(np.random.default_rng(index)))]
    outcomes = [run_null_study(index)["outcome"] for index in indices[:STUDY_COUNT]]
    judged_count = outcomes.count("winner") + outcomes.count("inconclusive")
    assert judged_count >= 0.7 * STUDY_COUNT
    # At twice the nominal rate, 9 runs of 10 would exceed this bound.
    assert outcomes.count("winner") < binom.ppf(0.1, judged_count, 2 * SIGNIFICANCE_LEVEL)


def test_written_models_trees_and_partial_searches_give_few_false_verdicts(cache_directory):
    designs = {index: draw_design(np.random.default_rng(index)) for index in range(400)}
    indices = [index for index, design in designs.items() if is_quick(design) and design.folds == "none"][:25]
    records = [run_null_study(index, **factors) for index, factors in zip(indices, cycle(OPTIONAL_FACTORS))]
    judged_records = [record for record in records if record["outcome"] in ("winner", "inconclusive")]
    assert len({(record["model"], record["tuning"]) for record in judged_records}) == len(OPTIONAL_FACTORS)
    false_verdict_count = sum(record["outcome"] == "winner" for record in judged_records)
    assert false_verdict_count <= binom.ppf(0.95, len(judged_records), SIGNIFICANCE_LEVEL)


def test_real_difference_is_detected_and_intervals_cover_true_value(working_directory):
    run_design(DESIGNS["shared"], 20, working_directory)
    rates = measure_rates(working_directory)
    assert rates.power >= 0.45 and rates.coverage >= 0.85
