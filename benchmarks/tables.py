"""Time and memory on large tables, against pandas with scikit-learn for the same linear model.

    python benchmarks/tables.py [ROW_COUNT...]

Each measurement runs in its own process, first on 2,000 rows to exclude start-up. It reports CPU time, and the growth
of peak resident memory. The table has 10 numeric columns, one of categories, and a binary label.
"""

import contextlib
import io
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

MODEL = "model m { features standardize; head logistic }"
OPERATIONS = ("fit", "predict", "run")
WARM_UP_ROW_COUNT = 2000


def write_table(path: Path, row_count: int) -> None:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(row_count, 10)).round(6)).add_prefix("x")
    frame["site"] = rng.choice(["north", "south", "east"], row_count)
    frame["label"] = np.where(frame.x0 + frame.x1 + rng.normal(size=row_count) > 0, "high", "low")
    frame.to_csv(path, index=False)


def run_qtlc(operation: str, path: Path) -> None:
    import qtlc
    from qtlc.cli import main

    checkpoint = path.with_name("model.safetensors")
    if operation == "fit":
        frame = pd.read_csv(path)
        classifier = qtlc.Classifier(qtlc.loads(MODEL).model("m")).fit(frame.drop(columns="label"), frame.label)
        classifier.save(checkpoint, fingerprints=False)
    elif operation == "predict":
        assert main(["predict", str(checkpoint), str(path), "-o", str(path.with_suffix(".qtlc.csv"))]) == 0
    else:
        spec = path.with_suffix(".qtl")
        spec.write_text(f'data d = csv("{path.name}")\n{MODEL}\nstudy s {{ seeds 1; start m; train d; test d }}')
        assert main(["run", str(spec), "--jobs", "1", "--out", tempfile.mkdtemp(dir=path.parent)]) == 0


def run_reference(operation: str, path: Path) -> None:
    import joblib
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss, roc_auc_score
    from sklearn.model_selection import train_test_split
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    frame = pd.read_csv(path)
    model_path = path.with_name("model.joblib")
    labels = frame.pop("label")
    encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, StandardScaler(), LogisticRegression())
    if operation == "fit":
        joblib.dump(pipeline.fit(frame, labels), model_path)
    elif operation == "predict":
        pipeline = joblib.load(model_path)
        probabilities = pipeline.predict_proba(frame)
        output = pd.DataFrame(probabilities).assign(label=pipeline.classes_[probabilities.argmax(axis=1)])
        output.to_csv(path.with_suffix(".reference.csv"))
    else:
        train, test, train_labels, test_labels = train_test_split(frame, labels, random_state=0)
        probabilities = pipeline.fit(train, train_labels).predict_proba(test)[:, 1]
        print(log_loss(test_labels, probabilities), roc_auc_score(test_labels, probabilities))


def measure_operation(library: str, operation: str, path: Path) -> tuple[float, float]:
    """Return CPU seconds, and megabytes of growth in peak memory."""
    function = run_qtlc if library == "qtlc" else run_reference
    with contextlib.redirect_stdout(io.StringIO()):
        function(operation, path.with_name("warm-up.csv"))
        start_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        start_time = time.process_time()
        function(operation, path)
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start_memory
    return time.process_time() - start_time, growth / (2**20 if sys.platform == "darwin" else 2**10)


def run_child(*arguments: object) -> str:
    """Run this script in a new process, which inherits the peak memory of this one; so this one holds no table."""
    command = [sys.executable, __file__, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def print_comparison(row_counts: list[int]) -> None:
    print("| Rows | Operation | qtlc | pandas and scikit-learn | Time ratio | Memory ratio |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as directory:
        write_table(Path(directory, "warm-up.csv"), WARM_UP_ROW_COUNT)
        for row_count in row_counts:
            path = Path(directory, f"{row_count}.csv")
            run_child("--write", path, row_count)
            for operation in OPERATIONS:
                results = [json.loads(run_child("--measure", name, operation, path)) for name in ("qtlc", "reference")]
                cells = [f"{seconds:.1f} s, {megabytes:,.0f} MB" for seconds, megabytes in results]
                cells += [
                    f"{measured / max(reference, 1e-9):.1f}" for measured, reference in zip(*results, strict=True)
                ]
                print(f"| {row_count:,} | `{operation}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--write", path, row_count]:
            write_table(Path(path), int(row_count))
        case ["--measure", library, operation, path]:
            print(json.dumps(measure_operation(library, operation, Path(path))))
        case row_counts:
            print_comparison([int(count) for count in row_counts] or [200_000, 2_000_000])
