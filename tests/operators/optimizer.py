"""The fused updates. Their states are compared with 1.9.1's as inputs that change."""

import numpy as np

from harness.rows import FLOATS, constant, positive, row, uniform

SMALL, LARGE = (5, 7), (150, 230)
DECAYED = {"wd": 0.1, "rescale_grad": 0.8}
RATES = {"lrs": (0.1, 0.3), "wds": (0.2, 0), "num_weights": 2}


def group(states, shape=SMALL, mixed=False):
    """A weight, its gradient, and a state for each sign: `+` is positive, and `0` small."""
    makers = {"+": positive(shape), "0": uniform(shape, -0.3, 0.3)}
    weight = np.random.default_rng(0).uniform(-1, 1, shape).tolist() if mixed else shape
    kept = [makers[sign] for sign in states] + [weight] * mixed
    return [constant(weight), constant(shape)] + [
        constant(state, "float32" if mixed else None) for state in kept
    ]


def two_groups(states, mixed):
    return group(states, SMALL, mixed) + group(states, LARGE, mixed)


def setting(*numbers):
    return constant(list(numbers), "float32")


def update(name, *inputs, **parameters):
    """1.9.1 rounds its settings to float32, or to the weight's type."""
    dtypes = ("float16",) if "mp_" in name else FLOATS
    made = row(name, *inputs, **parameters).types(dtypes).tolerance(float64=1e-6)
    if "multi" in name:
        made = made.into_copies(0, (len(inputs) - 2 * ("preloaded" in name)) // 2)
    if "multi" not in name or "mom" in name:
        made = made.without("reference symbol", "1.9.1 can't make a symbol of it")
    return made


SINGLE = {
    "sgd_update": ("", {}),
    "mp_sgd_update": ("", {}),
    "sgd_mom_update": ("0", {"momentum": 0.9}),
    "mp_sgd_mom_update": ("0", {"momentum": 0.9}),
    # With a decay, 1.9.1's result depends on `out=`. test_numerics.py checks the usual case.
    "nag_mom_update": ("0", {"momentum": 0.9, "wd": 0}),
    "mp_nag_mom_update": ("0", {"momentum": 0.9}),
    "signsgd_update": ("", {}),
    "signum_update": ("0", {"momentum": 0.9, "wd_lh": 0.2}),
    "adam_update": ("0+", {"beta2": 0.9, "epsilon": 0.1}),
    "ftrl_update": ("0+", {"lamda1": 0.3, "beta": 2}),
    "rmsprop_update": ("+", {"epsilon": 0.1, "clip_weights": 0.7}),
    "rmspropalex_update": ("+00", {"epsilon": 0.1, "clip_weights": 0.7}),
}
MOMENTS = {"beta1": 0.8, "beta2": 0.9, "epsilon": 0.1, "clip_gradient": 0.5}
PRECISIONS = [("", False), ("mp_", True)]
MOMENTA = [("", "", {}), ("mom_", "0", {"momentum": 0.9})]


def moved_by_lamb(weight, direction, _r1, _r2, master):
    return master - direction * (0.1 * 2 / 4)


ROWS = [
    *(
        update(name, *group(states, mixed="mp_" in name), lr=0.2, **(DECAYED | own), **clip)
        for name, (states, own) in SINGLE.items()
        for clip in ({}, {"clip_gradient": 0.4})
    ),
    update("adam_update", *group("0+", LARGE), lr=0.2),
    update("sgd_update", *group("", (0, 2)), lr=0.2).expect(lambda weight, _: weight),
    row("sgd_update", *group(""), lr=0.2).types("int32").fails("int32"),
    row("sgd_mom_update", (2,), (2,), (3,), lr=0.2).fails("mom"),
    *(
        update("ftml_update", *group("++0"), lr=0.2, t=3, beta2=0.9, clip_grad=clip, **DECAYED)
        for clip in (-1, 0.4)
    ),
    *(
        update(
            f"multi_{mp}sgd_{mom}update",
            *two_groups(states, mixed),
            clip_gradient=0.5,
            **RATES,
            **own,
        )
        for mp, mixed in PRECISIONS
        for mom, states, own in MOMENTA
    ),
    *(
        update(
            f"preloaded_multi_{mp}sgd_{mom}update",
            *two_groups(states, mixed),
            setting(0.1, 0.3),
            setting(0.2, 0),
            rescale_grad=0.5,
            num_weights=2,
            **own,
        )
        for mp, mixed in PRECISIONS
        for mom, states, own in MOMENTA
    ),
    row("multi_sgd_update", *group(""), lrs=(1, 2), wds=(0,)).fails("lrs"),
    *(
        update(
            f"_{mp}adamw_update",
            *group("0+", mixed=mixed),
            setting(0.8),
            lr=0.2,
            eta=0.7,
            wd=0.1,
            **MOMENTS,
        ).without("inputs", "1.9.1 overwrites the gradient")
        for mp, mixed in PRECISIONS
    ),
    row("_adamw_update", *group("0+"), setting(float("nan")), lr=1, eta=1).expect(
        lambda weight, *_: weight
    ),
    *(
        update(
            f"_multi_{mp}adamw_update",
            *two_groups("0+", mixed),
            setting(0.8),
            etas=(0.7, 1),
            **RATES,
            **MOMENTS,
        ).types("float16" if mixed else "float32")  # In other types, 1.9.1 misreads the factor.
        for mp, mixed in PRECISIONS
    ),
    *(
        update(
            f"{mp}lamb_update_phase1",
            *group("0+", mixed=mixed),
            t=3,
            bias_correction=corrected,
            **DECAYED,
            **MOMENTS,
        )
        for mp, mixed in PRECISIONS
        for corrected in (False, True)
    ),
    *(
        update("lamb_update_phase2", *group(""), constant([r1]), constant([4]), lr=0.1, **bounds)
        for r1, bounds in [(2, {}), (0, {}), (2, {"lower_bound": 3}), (2, {"upper_bound": 1})]
    ),
    update(
        "mp_lamb_update_phase2",
        constant(SMALL),
        constant(SMALL, "float32"),
        setting(2),
        setting(4),
        constant(SMALL, "float32"),
        lr=0.1,
    )
    .types("float16")
    .without("inputs", "the next row checks them"),
    # 1.9.1 leaves the float32 weight behind, so that its next step starts from the same place.
    update(
        "mp_lamb_update_phase2",
        constant(SMALL),
        constant(SMALL, "float32"),
        setting(2),
        setting(4),
        constant(SMALL, "float32"),
        lr=0.1,
    ).expect(
        lambda *inputs: moved_by_lamb(*inputs).astype("float16"),
        lambda *inputs: (*inputs[:4], moved_by_lamb(*inputs)),
    ),
    *(
        update(
            f"_multi_{mp}lamb_update",
            *two_groups("0+", mixed),
            learning_rates=(0.1, 0.3),
            wds=(0.2, 0),
            step_count=(1, 4),
            num_tensors=2,
            upper_bound=50,
            **MOMENTS,
        )
        for mp, mixed in PRECISIONS
    ),
    row(
        "multi_lars",
        *(setting(*each) for each in [(1, 2, 3), (4, 0, 2), (9, 1, 0), (0.1, 0.2, 0.3)]),
        eta=0.5,
        eps=0.1,
        rescale_grad=2,
    ),
    row("reset_arrays", constant((2, 3)), constant((4,), "float16"), num_arrays=2).without(
        "symbol", "it has no outputs"
    ),
]
