"""Checks that a sample follows a distribution. Each bound is about five standard errors wide."""

import math

import numpy as np


def assert_follows(sample, distribution):
    """The Kolmogorov-Smirnov test, and no correlation between neighbours."""
    levels = distribution(sample.astype("float64").ravel())
    bound = 1 / math.sqrt(levels.size)
    assert np.abs(np.sort(levels) - np.linspace(0, 1, levels.size)).max() < 2.5 * bound
    assert abs(np.corrcoef(levels[1:], levels[:-1])[0, 1]) < 5 * bound


def assert_uniform(sample, low, high):
    assert low <= sample.min() and sample.max() < high
    assert_follows(sample, lambda x: (x - low) / (high - low))


def assert_normal(sample, mean, deviation):
    erf = np.vectorize(math.erf)
    assert_follows(sample, lambda x: (1 + erf((x - mean) / deviation / math.sqrt(2))) / 2)


def whole(assertion, *parameters):
    return lambda outputs, _: assertion(outputs[0], *parameters)


def by_row(assertion):
    def check(outputs, inputs):
        for sample, *parameters in zip(outputs[0], *inputs, strict=True):
            assertion(sample, *parameters)

    return check


def assert_frequencies(sample, probabilities, least=0):
    counts = np.bincount(sample.astype("int64").ravel() - least, minlength=len(probabilities))
    expected = sample.size * np.array(probabilities, "float64")
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected)).all()


def assert_gamma(sample, shape, scale=1):
    def distribution(x):
        """The series of the incomplete gamma function."""
        x, term, total = x / scale, 1 / math.gamma(shape + 1), 0
        for count in range(1, 200):
            total, term = total + term, term * x / (shape + count)
        return total * x**shape * np.exp(-x)

    assert_follows(sample, distribution)


def assert_counts(sample, log_mass):
    """Whole numbers, each spread at random over its step of the distribution function."""
    counts = sample.astype("int64").ravel()
    assert (counts == sample.ravel()).all() and counts.min() >= 0
    masses = np.exp([log_mass(count) for count in range(counts.max() + 1)])
    within = np.random.default_rng(0).random(counts.size)
    assert_follows(np.cumsum(masses)[counts] - within * masses[counts], lambda level: level)


def assert_poisson(sample, mean):
    assert_counts(sample, lambda x: x * math.log(mean) - mean - math.lgamma(x + 1))


def assert_negative_binomial(sample, k, p):
    def log_mass(x):
        ways = math.lgamma(x + k) - math.lgamma(x + 1) - math.lgamma(k)
        return ways + k * math.log(p) + x * math.log1p(-p)

    assert_counts(sample, log_mass)


def assert_binomial(sample, n, p):
    def log_mass(x):
        ways = math.lgamma(n + 1) - math.lgamma(x + 1) - math.lgamma(n - x + 1)
        return ways + x * math.log(p) + (n - x) * math.log1p(-p)

    assert_counts(sample, log_mass)
