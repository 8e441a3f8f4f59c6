"""Measure the error rates of the test for dependent samples: `python -m benchmarks.dependence`.

A dependent table counts only if a random split would inflate the score of a forest or an RBF machine by 5 points,
against fresh samples from the same process. Overlapping crops need `cifar10-cats-dogs.npz` in QTLC_DATA.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import balanced_accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from qtlc.data.dependence import MATERIAL_INFLATION, DependenceSamples, find_dependence
from qtlc.data.images.near_duplicates import compute_thumbnails
from qtlc.data.targets import create_encoded_targets

Table = tuple[np.ndarray, np.ndarray]  # features, and targets that are integers for classes
Process = Callable[[], Table]


def _create_target_rule(generator: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    if generator.random() < 0.5:
        return lambda latent: latent
    quantiles = [(0.5,), (0.8,), (0.33, 0.67)][generator.integers(3)]
    return lambda latent: np.digitize(latent, np.quantile(latent, quantiles))


def create_independent_process(generator: np.random.Generator) -> Process:
    """Return a source of independent rows with correlated, skewed, rounded or clustered columns, shuffled or sorted."""
    row_count = generator.choice([40, 150, 500, 3000])
    feature_count = generator.choice([1, 2, 4, 10, 40])
    features = generator.normal(size=(row_count, feature_count)) @ (
        np.eye(feature_count) + 0.4 * generator.normal(size=(feature_count, feature_count))
    )
    match generator.integers(5):
        case 0:
            features = np.exp(features)
        case 1:
            features[:, ::2] = features[:, ::2].round()
        case 2:
            features += 4 * generator.normal(size=(3, feature_count))[generator.integers(3, size=row_count)]
    signal = features @ generator.normal(size=feature_count)
    latent = signal / signal.std() + generator.choice([0.1, 1, 100]) * generator.normal(size=row_count)
    targets = _create_target_rule(generator)(latent)
    order = [np.arange(row_count), np.argsort(targets, kind="stable"), np.argsort(features[:, -1], kind="stable")]
    rows = order[generator.choice(3, p=[0.5, 0.35, 0.15])]
    return lambda: (features[rows], targets[rows])


def create_random_walks(generator: np.random.Generator) -> Process:
    row_count = generator.choice([80, 300, 1500])
    feature_count = generator.choice([1, 3, 10])
    noise_feature_count = generator.choice([0, 5])
    noise = generator.choice([0, 1, 3])
    make_targets = _create_target_rule(generator)

    def generate() -> Table:
        walks = generator.normal(size=(row_count, feature_count + 1)).cumsum(axis=0) + noise * generator.normal(
            size=(row_count, feature_count + 1)
        )
        return np.hstack([walks[:, 1:], generator.normal(size=(row_count, noise_feature_count))]), make_targets(
            walks[:, 0]
        )

    return generate


def create_contiguous_subjects(generator: np.random.Generator) -> Process:
    subject_count, rows_per_subject = [(8, 20), (8, 60), (30, 5), (30, 20), (100, 3), (200, 6)][generator.integers(6)]
    width = generator.choice([3, 8, 30])
    noise = generator.choice([0.2, 0.6, 1.5])
    signal = generator.choice([0, 0.5])
    make_targets = _create_target_rule(generator)

    def generate() -> Table:
        centres = generator.normal(size=(subject_count, width))
        targets = make_targets(signal * centres[:, 0] + generator.normal(size=subject_count))
        features = centres.repeat(rows_per_subject, axis=0)
        return features + noise * generator.normal(size=features.shape), targets.repeat(rows_per_subject)

    return generate


def create_overlapping_crops(generator: np.random.Generator) -> Process:
    images = np.load(Path(os.environ["QTLC_DATA"], "cifar10-cats-dogs.npz"))["train_images"]
    photo_count = generator.choice([60, 200])
    shift = generator.integers(1, 4)
    is_shuffled = generator.random() < 0.5
    corners = [(0, 0), (shift, shift), (0, shift), (shift, 0)][: generator.choice([2, 4])]

    def generate() -> Table:
        photos = images[generator.choice(len(images), photo_count, replace=False)].transpose(0, 3, 1, 2) / 255
        crops = np.stack([photos[..., top : top + 29, left : left + 29] for top, left in corners], axis=1)
        features = compute_thumbnails(crops.reshape(-1, *crops.shape[2:]).astype(np.float32))
        labels = generator.integers(2, size=photo_count).repeat(len(corners))
        rows = generator.permutation(len(labels)) if is_shuffled else np.arange(len(labels))
        return features[rows], labels[rows]

    return generate


def is_rejected(features: np.ndarray, targets: np.ndarray, is_image: bool = False) -> bool:
    """Return whether qtlc's test finds that the rows depend on their neighbours."""
    groups = np.unique(features, axis=0, return_inverse=True)[1] if features.shape[1] > 2 else np.arange(len(targets))
    encoded_targets = create_encoded_targets(targets[:, None] if targets.dtype.kind == "f" else targets)
    return find_dependence(DependenceSamples(features, encoded_targets, groups), is_image) is not None


def measure_inflation(table: Table, process: Process, generator: np.random.Generator) -> float:
    """Return the score on random quarters of `table`, less that on fresh tables. Neither counts as below chance."""
    features, targets = table
    is_regression = targets.dtype.kind == "f"
    if is_regression:
        models = (RandomForestRegressor(20, max_features=0.5), SVR(C=10 * targets.std()))
        score = r2_score
        chance = 0.0
    else:
        models = (RandomForestClassifier(20), SVC(C=10))
        score = balanced_accuracy_score
        chance = 1 / len(set(targets))
    inflations = []
    for model in models:
        held_out_scores = []
        fresh_scores = []
        for test in np.array_split(generator.permutation(len(targets)), 4):
            fitted = make_pipeline(StandardScaler(), model).fit(np.delete(features, test, 0), np.delete(targets, test))
            fresh_features, fresh_targets = process()
            held_out_scores.append(score(targets[test], fitted.predict(features[test])))
            fresh_scores.append(score(fresh_targets, fitted.predict(fresh_features)))
        inflations.append(max(chance, np.mean(held_out_scores)) - max(chance, np.mean(fresh_scores)))
    return max(inflations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--independent", type=int, default=1000, help="the number of independent tables")
    parser.add_argument("--dependent", type=int, default=150, help="the number of tables of each dependent kind")
    parser.add_argument("--first", type=int, default=10_000, help="the seed of the first table")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.independent)
    rejected_seeds = [seed for seed in seeds if is_rejected(*create_independent_process(np.random.default_rng(seed))())]
    print(f"independent: {len(rejected_seeds)} of {len(seeds)} rejected {rejected_seeds}", flush=True)
    for create_process in (create_random_walks, create_contiguous_subjects, create_overlapping_crops):
        rejected_count = 0
        missed_inflations = {}
        for seed in range(options.first, options.first + options.dependent):
            generator = np.random.default_rng(seed)
            process = create_process(generator)
            table = process()
            if is_rejected(*table, is_image=create_process is create_overlapping_crops):
                rejected_count += 1
            elif (inflation := measure_inflation(table, process, generator)) >= MATERIAL_INFLATION:
                missed_inflations[seed] = round(float(inflation), 2)
        print(
            f"{create_process.__name__}: {rejected_count} of {options.dependent} rejected; "
            f"inflated but accepted: {missed_inflations}",
            flush=True,
        )


if __name__ == "__main__":
    main()
