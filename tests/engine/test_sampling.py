"""The vectorized samplers have the exact binomial and multinomial distributions, as SciPy computes them."""

import numpy as np
import pytest
from scipy import stats

from qtlc.engine.sampling import sample_binomial, sample_multinomial

VARIATE_COUNT = 400_000
MIN_P_VALUE = 1e-4


def compute_p_value(observed, probabilities):
    """Return the p-value of a chi-squared test, with the rare outcomes pooled."""
    expected = probabilities * observed.sum()
    is_rare = expected < 10
    observed, expected = (np.append(values[~is_rare], values[is_rare].sum()) for values in (observed, expected))
    return stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue


def test_interleaved_binomial_variates_have_their_own_distributions():
    cases = [(1, 0.3), (19, 0.5), (20, 0.5), (1000, 0.002), (1000, 0.0101), (1000, 0.37), (1000, 0.995), (10**6, 0.8)]
    trial_counts, probabilities = (np.tile(values, VARIATE_COUNT) for values in zip(*cases, strict=True))
    counts = sample_binomial(np.random.default_rng(0), trial_counts, probabilities).reshape(VARIATE_COUNT, -1)
    for (trial_count, probability), column in zip(cases, counts.T, strict=True):
        masses = stats.binom.pmf(np.arange(trial_count + 1), trial_count, probability)
        assert compute_p_value(np.bincount(column, minlength=trial_count + 1), masses) > MIN_P_VALUE
    correlations = np.corrcoef(np.hstack([counts[1:], counts[:-1]]).T) - np.eye(2 * len(cases))
    assert np.abs(correlations).max() < 4.5 / np.sqrt(VARIATE_COUNT)


def test_multinomial_variates_have_the_joint_distribution():
    probabilities = np.array([0.5, 0.0, 0.3, 0.2, 0.0])
    counts = sample_multinomial(np.random.default_rng(0), 60, np.broadcast_to(probabilities, (400, 1000, 5)))
    assert (counts.sum(axis=-1) == 60).all()
    assert not counts[..., [1, 4]].any()
    first, second = np.divmod(np.arange(61**2), 61)
    masses = stats.multinomial.pmf(np.column_stack([first, second, 60 - first - second]), 60, [0.5, 0.3, 0.2])
    observed = np.bincount((61 * counts[..., 0] + counts[..., 2]).ravel(), minlength=61**2)
    assert compute_p_value(observed, masses) > MIN_P_VALUE


def test_degenerate_distributions_and_seeds():
    rng = np.random.default_rng(0)
    probabilities = np.tile([0.0, 1.0], 1000)
    np.testing.assert_array_equal(sample_binomial(rng, 77, probabilities), 77 * probabilities)
    assert not sample_binomial(rng, 0, np.full(2000, 0.5)).any()
    assert abs(sample_binomial(rng, 10**9, np.full(2000, 0.5)).mean() / 5e8 - 1) < 1e-5
    generators = [np.random.default_rng(1)] * 2 + [np.random.default_rng(1)]
    first, second, repeated = (sample_binomial(generator, 100, np.full(2000, 0.5)) for generator in generators)
    np.testing.assert_array_equal(first, repeated)
    assert (first != second).mean() > 0.9


@pytest.mark.parametrize("probability", [-0.1, 1.1, np.nan])
def test_invalid_probability_is_rejected(probability):
    with pytest.raises(ValueError, match="p"):
        sample_binomial(np.random.default_rng(0), 100, np.append(np.full(2000, 0.5), probability))
