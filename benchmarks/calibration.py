"""Measure the false-positive rate of the report's verdicts: `python -m benchmarks.calibration`.

Each study compares two models that are equal by construction. Its design is random, and it is trained and evaluated as
a user's study would be.
"""

import argparse
import tempfile
from dataclasses import asdict, fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from benchmarks.null_studies import MODELS, OPTIONAL_MODELS, TUNING_STATEMENTS, Design, draw_design, write_study
from qtlc.api.request import make_request
from qtlc.diagnostics import UserError
from qtlc.report.document import Conclusion
from qtlc.report.runs import RunSet
from qtlc.report.sections.outline import build_report_section
from qtlc.report.statistics.estimates import SIGNIFICANCE_LEVEL, apply_holm_correction
from qtlc.store import StudyResults
from qtlc.store.packed import unpack
from qtlc.study.execution.scheduler import WorkerOptions
from qtlc.study.observer import ProgressObserver
from qtlc.study.runner import StudyRunner

FACTORS = [field.name for field in fields(Design)]


def run_study(spec_path: Path) -> StudyResults:
    """Run the one study of a spec in the spec's directory, without drawing its report."""
    request = make_request(spec_path)
    (study,) = request.studies
    output_directory = spec_path.parent / study.name
    output_directory.mkdir(exist_ok=True)
    return StudyRunner(study, request.settings, output_directory).run(
        WorkerOptions(1), request.provenance, ProgressObserver()
    )


def classify_outcome(results: StudyResults) -> dict[str, object]:
    """Return the outcome of the study's one comparison, its text, and the number of test units of the first seed."""
    blocks = build_report_section(RunSet.from_results(results), results.reports[0]).blocks
    verdict = next(
        (block for block in blocks if isinstance(block, Conclusion)), Conclusion("Withheld", "every run failed")
    )
    outcome = "winner" if verdict.is_conclusive else "withheld" if verdict.verdict == "Withheld" else "inconclusive"
    units = {unit for row in results.rows if row.seed == 0 for unit in unpack(row.test_set.leakage_group_ids).tolist()}
    return {"outcome": outcome, "unit_count": len(units), "text": verdict.text}


def run_null_study(index: int, **fixed_factors: str) -> dict[str, object]:
    """Run the study of the seed `index`, with `fixed_factors` in its design, and return its design and outcome."""
    generator = np.random.default_rng(index)
    design = replace(draw_design(generator), **fixed_factors)
    with tempfile.TemporaryDirectory() as directory:
        try:
            outcome = classify_outcome(run_study(write_study(design, generator, Path(directory))))
        except UserError as error:
            outcome = {"outcome": "rejected", "unit_count": 0, "text": str(error)}
    return {"index": index} | asdict(design) | outcome


def summarize_slices(studies: pd.DataFrame) -> pd.DataFrame:
    """Return the rate of false verdicts overall and by each factor, with Holm's p for a rate above the nominal
    level.
    """
    tested_studies = studies[studies.outcome.isin(["winner", "inconclusive"])].assign(overall="all")
    rows = [
        (factor, value, len(group), int((group.outcome == "winner").sum()))
        for factor in ("overall", *FACTORS)
        for value, group in tested_studies.groupby(factor)
    ]
    slices = pd.DataFrame(rows, columns=["factor", "value", "judged", "false_verdicts"])
    p_values = [
        binomtest(false_count, total, SIGNIFICANCE_LEVEL, alternative="greater").pvalue
        for _, _, total, false_count in rows
    ]
    return slices.assign(rate=slices.false_verdicts / slices.judged, holm_p=apply_holm_correction(p_values))


def compute_withheld_proportion(studies: pd.DataFrame) -> float:
    """Return the proportion of withheld verdicts among the studies with default seeds and at least 30 test units."""
    eligible = studies[(studies.seeds == "default") & (studies.unit_count >= 30)]
    return float((eligible.outcome == "withheld").mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--first", type=int, default=10_000, help="the seed of the first study")
    parser.add_argument("--csv", type=Path, help="write each study's design and outcome to this file")
    parser.add_argument("--model", choices=MODELS | OPTIONAL_MODELS, help="use this model in every study")
    parser.add_argument("--tuning", choices=["none", "tuned", *TUNING_STATEMENTS], help="tune every study this way")
    options = parser.parse_args()
    fixed_factors = {name: value for name in ("model", "tuning") if (value := getattr(options, name))}
    indices = range(options.first, options.first + options.studies)
    studies = pd.DataFrame(run_null_study(index, **fixed_factors) for index in indices)
    if options.csv:
        studies.to_csv(options.csv, index=False)
    print(studies.outcome.value_counts().to_string())
    print(f"withheld with default seeds and at least 30 test units: {compute_withheld_proportion(studies):.1%}")
    print(summarize_slices(studies).to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
