"""Draws beyond the classic uniform and normal ones, and densities."""

import math

import numpy as np

from harness.rows import FLOATS, TYPE, constant, indices, positive, row, uniform
from harness.statistics import (
    assert_binomial,
    assert_follows,
    assert_frequencies,
    assert_gamma,
    assert_negative_binomial,
    assert_normal,
    assert_poisson,
    assert_uniform,
    by_row,
    whole,
)

COUNT = 5001
REALS = ("float32", "float64")
INF, NAN = math.inf, math.nan


def assert_exponential(sample, rate):
    assert_gamma(sample, 1, 1 / rate)


def assert_dispersed(sample, mu, alpha):
    assert_negative_binomial(sample, 1 / alpha, 1 / (1 + mu * alpha))


def classic(name, assertion, **parameters):
    """The three forms of a distribution. Each parameter has two values."""
    first = {key: pair[0] for key, pair in parameters.items()}
    check, bad = whole(assertion, *first.values()), next(iter(first))
    arrays = [constant(list(pair)) for pair in parameters.values()]
    return [
        row(f"_random_{name}", **first, shape=COUNT, dtype=TYPE).types(FLOATS).check(check),
        row(f"_random_{name}_like", (50, 99), **first).check(check),
        row(f"_sample_{name}", *arrays, shape=(3, 999)).check(by_row(assertion)),
        row(f"_random_{name}", **first | {bad: -1}, shape=2).fails(f"{bad} is -1"),
        row(f"_sample_{name}", [-1], *[[0.5]] * (len(arrays) - 1)).refused(f"{bad} is -1"),
        row(f"_sample_{name}", *[[NAN]] * len(arrays)).expect([NAN]),
        row(f"_sample_{name}", *[(0,)] * len(arrays), shape=2).expect(np.zeros((0, 2), "float32")),
    ]


def follows(distribution):
    return lambda sample, *parameters: assert_follows(
        sample, lambda x: distribution(x, *parameters)
    )


def by_column(assertion, *scalars):
    def check(outputs, inputs):
        for sample, *parameters in zip(outputs[0].T, *np.broadcast_arrays(*inputs), strict=True):
            assertion(sample, *scalars, *parameters)

    return check


def numpy(name, assertion, size=(COUNT, 2), **parameters):
    """With scalars, with arrays, and with one of each. Each parameter has two values."""
    name, first = f"_npi_{name}", {key: pair[0] for key, pair in parameters.items()}
    arrays, absent = [list(pair) for pair in parameters.values()], dict.fromkeys(parameters)
    rows = [
        row(name, **first, size=COUNT).check(whole(assertion, *first.values())),
        row(name, *map(constant, arrays), **absent, size=size)
        .types(REALS)
        .check(by_column(assertion)),
        row(name, **first, size=(0, 2)),
    ]
    if name.endswith("_n"):
        rows[1] = rows[1].without("reference symbol", "1.9.1 guesses from one of two inputs")
    if len(arrays) == 2:
        (key, value), (last, _) = first.items()
        mixed = row(name, constant(arrays[1]), **absent | {key: value}, size=size)
        rows.append(mixed.check(by_column(assertion, value)))
    else:
        [last] = first
    if "high" not in first:
        rows.append(row(name, **first | {last: -1}).fails(f"{last} is -1"))
        rows.append(row(name, [1, -1], **first | {last: None}).fails(f"{last} is -1"))
    return rows


def are_distinct(outputs, _):
    assert np.unique(outputs[0]).size == outputs[0].size


def are_zipfian(outputs, _):
    """The first of a row is a plain draw."""
    classes, trials = outputs
    assert_frequencies(classes[:, 0], np.diff(np.log(np.arange(1, 8))) / math.log(7))
    assert all(len(set(each)) == 3 for each in classes.tolist())
    assert trials.min() == 3 and trials.max() > 6


def are_multinomial(n, chances):
    def check(outputs, _):
        assert (outputs[0].sum(-1) == n).all()
        for counts, chance in zip(outputs[0].T, chances, strict=True):
            assert_binomial(counts, n, chance)

    return check


def densities(name, samples, *parameters):
    return [
        row(
            f"_random_pdf_{name}",
            samples(shape),
            *(each(shared) for each in parameters),
            is_log=is_log,
        ).types(REALS)
        for shape, shared, is_log in [
            ((2, 3, 4), (2, 3), False),
            ((2, 3, 4), (2,), True),
            ((3,), (3,), False),
        ]
    ]


def between(low, high):
    return lambda shape: uniform(shape, low, high)


def counts(shape):
    return indices(shape, 6, dtype=None)


CHANCES = [0.1, 0, 0.6, 0.3]
BERNOULLI = {"prob": None, "logit": None, "is_logit": False}

ROWS = [
    *classic("gamma", assert_gamma, alpha=(2.5, 0.3), beta=(2, 0.5)),
    *classic("exponential", assert_exponential, lam=(2, 0.01)),
    *classic("poisson", assert_poisson, lam=(3.5, 400)),
    *classic("negative_binomial", assert_negative_binomial, k=(3, 40), p=(0.4, 0.2)),
    *classic("generalized_negative_binomial", assert_dispersed, mu=(4, 50), alpha=(0.5, 3)),
    row("_random_poisson", lam=13, shape=10 * COUNT).check(whole(assert_poisson, 13)),
    row("_random_poisson", lam=0, shape=2),
    *(
        row(name, **{key: 2.0**power}, shape=COUNT, dtype="float64").check(
            whole(assert_normal, 2.0**power, 2.0 ** (power / 2))
        )
        for name, key in [("_random_poisson", "lam"), ("_random_gamma", "alpha")]
        for power in (30, 48, 70)
    ),
    row("_random_generalized_negative_binomial", mu=3, alpha=0, shape=COUNT).check(
        whole(assert_poisson, 3)
    ),
    row("_random_negative_binomial", k=2, p=1, shape=2),
    row("_random_negative_binomial", k=2, p=0, shape=2).expect([INF, INF]),
    row("_random_negative_binomial", k=2, p=2, shape=2).refused("p is 2"),
    row("_sample_gamma", [0, 1e-38, 1e38, INF], [1, 1, 1, 1]).expect([0, 0, 1e38, INF]),
    row("_sample_poisson", [0, 1e-38, 1e38, INF]).expect([0, 0, 1e38, INF]),
    row("_sample_negative_binomial", [0, INF, 1], [0, 0.5, NAN]).expect([0, INF, NAN]),
    row("_sample_unique_zipfian", range_max=6, shape=(COUNT, 3)).check(are_zipfian),
    row("_sample_unique_zipfian", range_max=8, shape=(1, 8)).check(are_distinct),
    row("_sample_unique_zipfian", range_max=2, shape=(1, 3)).refused("range_max is 2"),
    row("_sample_unique_zipfian", range_max=9, shape=3).fails("2 axes"),
    *numpy("uniform", assert_uniform, low=(-1, 2), high=(3, 7)),
    *numpy("uniform_n", assert_uniform, COUNT, low=(-1, 2), high=(3, 7)),
    *numpy("normal", assert_normal, loc=(-1, 2), scale=(3, 0.1)),
    *numpy("normal_n", assert_normal, COUNT, loc=(-1, 2), scale=(3, 0.1)),
    *numpy("gamma", assert_gamma, shape=(0.5, 7), scale=(3, 0.1)),
    *numpy(
        "gumbel", follows(lambda x, a, b: np.exp(-np.exp((a - x) / b))), loc=(-1, 2), scale=(3, 0.1)
    ),
    *numpy(
        "logistic",
        follows(lambda x, a, b: 1 / (1 + np.exp((a - x) / b))),
        loc=(-1, 2),
        scale=(3, 0.1),
    ),
    *numpy("exponential", follows(lambda x, a: 1 - np.exp(-x / a)), scale=(3, 0.1)),
    *numpy("rayleigh", follows(lambda x, a: 1 - np.exp(-((x / a) ** 2) / 2)), scale=(3, 0.1)),
    *numpy("pareto", follows(lambda x, a: 1 - (1 + x) ** -a), a=(3, 0.5)),
    *numpy("weibull", follows(lambda x, a: 1 - np.exp(-(x**a))), a=(3, 0.5)),
    *numpy("powerd", follows(lambda x, a: x**a), a=(3, 0.5)),
    row("_npi_normal", loc=1, scale=2, size=COUNT, dtype=TYPE)
    .types(FLOATS)
    .check(whole(assert_normal, 1, 2)),
    row("_npi_normal", (2, 1), [0, 0, 0], loc=None, scale=None).without(
        "gradient", "the noise is random"
    ),
    *(
        row(name, (2, 1), positive((3,)), loc=None, scale=None, size=size, dtype=TYPE)
        .types(REALS)
        .check(are_distinct)
        for name, size in [("_npi_normal", (4, 2, 3)), ("_npi_normal_n", 4)]
    ),
    *(
        row(f"_npi_{name}", *[[1.5, 2, 3]] * len(keys), **dict.fromkeys(keys), size=(5, 3)).check(
            are_distinct
        )
        for keys, names in {
            ("loc", "scale"): ("gumbel", "logistic"),
            ("scale",): ("exponential", "rayleigh"),
            ("a",): ("pareto", "weibull"),
        }.items()
        for name in names
    ),
    row("_npi_normal", loc=2, scale=0),
    row("_npi_uniform", (2,), low=None, high=3, size=(3,)).fails("broadcast"),
    row("_npi_uniform", (2,), low=None, high=3, size=(3, 1)).refused("broadcast"),
    row("_npi_bernoulli", **BERNOULLI | {"prob": 0.3}, size=COUNT, dtype=TYPE)
    .types(FLOATS, "bool", "int32", "uint8")
    .check(whole(assert_frequencies, [0.7, 0.3])),
    row("_npi_bernoulli", **BERNOULLI | {"logit": math.log(3), "is_logit": True}, size=COUNT).check(
        whole(assert_frequencies, [0.25, 0.75])
    ),
    row("_npi_bernoulli", [0, 1], **BERNOULLI, size=(9, 2)),
    row("_npi_bernoulli", [-INF, -200, 200], **BERNOULLI | {"is_logit": True}),
    row("_npi_bernoulli", [0.5, 2], **BERNOULLI).fails("prob is 2"),
    row("_npi_choice", a=4, size=COUNT).check(whole(assert_frequencies, [0.25] * 4)),
    row("_npi_choice", (4, 2), CHANCES, a=None, size=(3, 999), weighted=True).check(
        whole(assert_frequencies, CHANCES)
    ),
    row("_npi_choice", a=50, size=(7, 7), replace=False).check(are_distinct),
    row("_npi_choice", [0.02] * 50, a=50, size=50, replace=False, weighted=True).check(
        are_distinct
    ),
    row("_npi_choice", a=1, size=None),
    row("_npi_choice", CHANCES, a=4, size=4, replace=False, weighted=True).refused("only 3"),
    row("_npi_choice", CHANCES, a=5, size=4, weighted=True).refused("shape"),
    row("_npi_choice", [2, -1], a=2, size=4, weighted=True).refused("p is -1"),
    row("_npi_choice", a=0, size=2).refused("only 0"),
    row("_npi_multinomial", n=9, pvals=(0.2, 0.5, 0), size=COUNT).check(
        are_multinomial(9, [0.2, 0.5, 0.3])
    ),
    row("_npi_multinomial", [0.7, 0.1, 0.2], n=900, pvals=None, size=COUNT)
    .check(are_multinomial(900, [0.7, 0.1, 0.2]))
    .without("reference symbol", "1.9.1 can't compose it with an input"),
    row("_npi_multinomial", n=7, pvals=(0, 1, 0)),
    row("_npi_multinomial", n=7, pvals=(0.9, 0.9, 0)).fails("pvals"),
    row("_npi_multinomial", n=-1, pvals=(1,)).refused("n is -1"),
    *densities("uniform", uniform, between(-3, -2), between(2, 3)),
    # In the normal density and the gamma and Dirichlet gradients, 1.9.1 has constants in float32.
    *(each.tolerance(float64=1e-7) for each in densities("normal", uniform, uniform, positive)),
    *(each.tolerance(float64=1e-6) for each in densities("gamma", positive, positive, positive)),
    *densities("exponential", positive, positive),
    *densities("poisson", counts, positive),
    *densities("negative_binomial", counts, positive, between(0.2, 0.8)),
    *densities("generalized_negative_binomial", counts, positive, positive),
    row("_random_pdf_normal", (2, 3), (2,), positive((2,))).types("float16"),
    row("_random_pdf_dirichlet", positive((2, 5, 3)), positive((2, 3)))
    .types(REALS)
    .tolerance(float64=1e-6),
    row("_random_pdf_dirichlet", positive((3,)), positive((3,)), is_log=True),
    row("_random_pdf_uniform", constant([[0, 2, 5]]), [1], [3]).expect([[0, 0.5, 0]]),
    row("_random_pdf_exponential", constant([[-1, 0]]), [2]).expect([[0, 2]]),
    row("_random_pdf_normal", (2, 3), (3,), (3,)).refused("mu"),
]
