"""Generate random studies in which neither of the two compared models is better."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

CLASS_METRICS = ("default", "accuracy", "balanced_accuracy", "f1", "auc", "sensitivity", "loss")
REGRESSION_METRICS = ("default", "mae", "r2", "loss")

# Each model is its body, its training arguments, and the values that `tune` offers for `setting`, the usual one first.
# The cells differ in `variant`: they read exchangeable columns or, in the last two, start from other random weights.
_COLUMNS = "features standardize; parallel { branch inputs=2 * variant..2 * variant + 1 { } }"
MODELS = {
    "ridge": (f"{_COLUMNS}; head ridge(penalty=setting)", "", (1, 100)),
    "kernel": (f"{_COLUMNS}; head ridge(rbf, penalty=setting)", "", (1, 0.01)),
    "solved": (f"{_COLUMNS}; head linear(c=setting)", "", (1, 0.01)),
    "converged_circuit": (
        "features standardize; qubits 2; ry(0.5 * input[2 * variant]) 0; ry(0.5 * input[2 * variant + 1]) 1; "
        "ry(0 * input[3]) 0; real_amplitudes; measure Z(live); head linear",
        ", optimizer=adam(setting)",
        (0.01, 0.05),
    ),
    "narrow_network": (
        "features standardize; if variant == 1 { scale 1 }; dense 2, relu; head linear",
        ", optimizer=adam(setting)",
        (0.01, 0.05),
    ),
    "budgeted_qcnn": (
        "features standardize, minmax(0, pi); qubits 4; encode angle(ry); weights unused[1 + 7 * variant]; "
        "for i in 1..2 { conv ttn; pool zx }; measure bloch(live); head linear",
        ", optimizer=adam(setting), steps=30",
        (0.03, 0.1),
    ),
}
# `draw_design` never draws these models, so adding one changes no seeded study. A design selects them by name.
OPTIONAL_MODELS = {
    "written": (
        f"{_COLUMNS}; dense 2; compute {{ weights gain, init=1; output gain * tanh(input[0]) + input[1] }}; "
        "loss per_sample(sqrt(1 + (output[0] - target)^2)); head linear",
        ", optimizer=adam(setting), steps=30",
        (0.03, 0.1, 0.01),
    ),
    "forest": (f"{_COLUMNS}; head random_forest(trees=4, depth=setting)", "", (3, 6, 1)),
    "boosting": (f"{_COLUMNS}; head gradient_boosting(trees=4, depth=setting)", "", (3, 6, 1)),
}
# The `tuning` statement of each value of `Design.tuning` that has one. `draw_design` never draws these either.
TUNING_STATEMENTS = {"once": "tuning folds=3, once=true", "random": "tuning folds=3, trials=2"}
_SPEC = """
acknowledge dead_weights
model compared(variant, setting) {{ {body} }}
data table = csv("table.csv", {arguments})
study null {{
  sweep variant = [0, 1]
  {statements}
  start compared(variant, setting)
  train table{training}
  test table
  report compare(variant{metric})
}}
"""


@dataclass(frozen=True)
class Design:
    """The design of one study. Each field is a factor by which the rate of false verdicts is broken down."""

    seeds: str
    row_count: int
    training_count: str
    target: str
    positive_rate: str
    signal: str
    dependence: str
    folds: str
    metric: str
    model: str
    tuning: str


def draw_design(generator: np.random.Generator) -> Design:
    """Return a random design, without the combinations that would take too long."""

    def choose(*options: object, p: tuple[float, ...] | None = None) -> str:
        return str(options[generator.choice(len(options), p=p)])

    target = choose("classes", "normal", "lognormal", "student_t", p=(0.58, 0.14, 0.14, 0.14))
    folds = choose("none", 3, 5, "leave_one_out", p=(0.78, 0.12, 0.05, 0.05))
    dependence = choose("none", "equal_groups", "unequal_groups", "time", p=(0.58, 0.15, 0.15, 0.12))
    row_count = int(choose(60, 160, 400, 1200))
    model = choose(*MODELS, p=(0.3, 0.12, 0.2, 0.03, 0.15, 0.2))
    tuning = choose("none", "tuned", p=(0.88, 0.12))
    if folds == "leave_one_out":
        row_count = 16 if dependence in ("none", "time") else 60
        dependence = "none" if dependence == "time" else dependence
    # The costliest combinations are replaced, to keep the benchmark short.
    if folds not in ("none", "3"):
        tuning = "none"
    if model == "converged_circuit" and (folds != "none" or tuning != "none"):
        model = "budgeted_qcnn"
    if model == "kernel":
        row_count = min(row_count, 400)
    is_large_holdout = folds == "none" and row_count >= 160 and dependence != "time"
    return Design(
        seeds=choose("default", 1, 2, 3, 8, p=(0.56, 0.08, 0.08, 0.2, 0.08)),
        row_count=row_count,
        training_count=choose("all", 10, 40, p=(0.6, 0.2, 0.2)) if is_large_holdout else "all",
        target=target,
        positive_rate=choose(0.5, 0.25, 0.1, 0.04, p=(0.4, 0.25, 0.2, 0.15)) if target == "classes" else "none",
        signal=choose("informative", "noise", p=(0.75, 0.25)),
        dependence=dependence,
        folds=folds,
        metric=choose(*(CLASS_METRICS if target == "classes" else REGRESSION_METRICS)),
        model=model,
        tuning=tuning,
    )


def write_study(design: Design, generator: np.random.Generator, directory: Path) -> Path:
    """Write a table and a spec of `design` into `directory`, and return the path of the spec."""
    table = generate_table(design, generator)
    table.to_csv(directory / "table.csv", index=False)
    body, training, settings = (MODELS | OPTIONAL_MODELS)[design.model]
    arguments = ['label="target"' if design.target == "classes" else 'value="target"']
    arguments += [f'{name}="{name}"' for name in ("group", "time") if name in table]
    if design.training_count != "all":
        arguments.append(f"train={design.training_count}")
    statements = [f"let setting = {settings[0]}" if design.tuning == "none" else f"tune setting = {list(settings)}"]
    if design.tuning in TUNING_STATEMENTS:
        statements.append(TUNING_STATEMENTS[design.tuning])
    if design.seeds != "default":
        statements.append(f"seeds {design.seeds}")
    if design.folds == "leave_one_out":
        statements.append(f"folds {table['group'].nunique() if 'group' in table else len(table)}")
    elif design.folds != "none":
        statements.append(f"folds {design.folds}")
    spec_path = directory / "spec.qtl"
    metric = "" if design.metric == "default" else f", metric={design.metric}"
    spec_path.write_text(
        _SPEC.format(
            body=body,
            arguments=", ".join(arguments),
            statements="; ".join(statements),
            training=training,
            metric=metric,
        )
    )
    return spec_path


def generate_table(design: Design, generator: np.random.Generator) -> pd.DataFrame:
    """Return four exchangeable feature columns and a target, with a `group` or `time` column where rows depend."""
    row_count = design.row_count
    variables = generator.normal(size=(row_count, 5))  # the features, and the noise of the target
    extra_columns = {}
    if design.dependence == "time":
        persistence = generator.choice([0.5, 0.9, 0.95])
        for index in range(1, row_count):
            variables[index] = persistence * variables[index - 1] + np.sqrt(1 - persistence**2) * variables[index]
        extra_columns["time"] = pd.date_range("2020-01-01", periods=row_count).strftime("%Y-%m-%d")
    elif design.dependence != "none":
        group_count = row_count // 5
        proportions = generator.dirichlet(np.full(group_count, 1.0 if design.dependence == "unequal_groups" else 1e6))
        groups = np.searchsorted(proportions.cumsum(), (np.arange(row_count) + 0.5) / row_count)
        variables = 0.95 * generator.normal(size=(group_count, 5))[groups] + 0.3 * variables
        extra_columns["group"] = [f"g{group}" for group in groups]
    features = variables[:, :4]
    noise = variables[:, 4]
    latent = features.sum(axis=1) + noise if design.signal == "informative" else np.sqrt(5) * noise
    match design.target:
        case "classes":
            positive_count = max(6, round(float(design.positive_rate) * row_count))
            target = (latent >= np.sort(latent)[-positive_count]).astype(int)
        case "lognormal":
            target = np.exp(0.7 * latent)
        case "student_t":
            target = latent + 2 * generator.standard_t(2.5, row_count)
        case _:
            target = latent
    return pd.DataFrame(features, columns=list("abcd")).assign(**extra_columns, target=target)
