"""Calls of each function of mx.np.random and mx.npx.random, compared in shape and type."""

import mxnet as mx


def forms(name, *scalars):
    """With scalars, with a size, and with an array."""
    return [
        lambda np: getattr(np.random, name)(*scalars),
        lambda np: getattr(np.random, name)(*scalars, size=(2, 3)),
        lambda np: getattr(np.random, name)(np.array([scalars[0]] * 3), *scalars[1:], size=(2, 3)),
    ]


def shuffled(np):
    data = np.arange(6).reshape(3, 2)
    np.random.shuffle(data)
    return data


def seeded(np):
    mx.npx.random.seed(3, mx.cpu())
    return np.random.rand(2)


CALLS = {
    **{name: forms(name, 1.0, 2.0) for name in ("beta", "gamma", "gumbel", "logistic")},
    **{name: forms(name, 1.0, 2.0) for name in ("lognormal", "normal", "uniform")},
    **{name: forms(name, 2.0) for name in ("chisquare", "exponential", "pareto")},
    **{name: forms(name, 2.0) for name in ("power", "rayleigh", "weibull")},
    "choice": [
        lambda np: np.random.choice(5),
        lambda np: np.random.choice(5, (2, 2), replace=False),
        lambda np: np.random.choice(np.ones((2, 4)), 3, p=np.array([0.3, 0.7])),
    ],
    "multinomial": [
        lambda np: np.random.multinomial(5, [0.2, 0.8]),
        lambda np: np.random.multinomial(5, np.array([0.2, 0.8]), (3, 1)),
    ],
    "multivariate_normal": [lambda np: np.random.multivariate_normal(np.zeros(2), np.eye(2), 3)],
    "rand": [lambda np: np.random.rand(), lambda np: np.random.rand(2, 3)],
    "randint": [
        lambda np: np.random.randint(5),
        lambda np: np.random.randint(2, 5, (2, 3), "int32"),
    ],
    "randn": [lambda np: np.random.randn(), lambda np: np.random.randn(2, 3)],
    "shuffle": [shuffled],
}

NPX_CALLS = {
    "bernoulli": [
        lambda np: mx.npx.random.bernoulli(0.3, size=(2, 3)),
        lambda np: mx.npx.random.bernoulli(logit=np.zeros(3), dtype="bool"),
    ],
    "normal_n": [lambda np: mx.npx.random.normal_n(np.zeros(3), 2.0, batch_shape=(4, 2))],
    "seed": [seeded],
    "uniform_n": [lambda np: mx.npx.random.uniform_n(0.0, np.ones(3), batch_shape=(4, 2))],
}
