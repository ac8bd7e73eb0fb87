"""Calls of each function of mx.np.linalg. Signs and orders that are left open are taken out."""

GENERAL = [[2, 1, 0], [5, 3, 1], [1, 7, 4]]
POSITIVE = [[4, 1, 0.5], [1, 3, -1], [0.5, -1, 6]]


def tensor(np, *shape):
    return (np.eye(6) * 9 + np.arange(36).reshape(6, 6) % 5).reshape(shape)


def on(name, matrix, *arguments):
    return lambda np: getattr(np.linalg, name)(np.array(matrix), *arguments)


CALLS = {
    "cholesky": [on("cholesky", POSITIVE)],
    "cond": [on("cond", GENERAL)],
    "det": [on("det", GENERAL), on("det", [GENERAL, POSITIVE])],
    "eig": [lambda np: np.sort(abs(np.linalg.eig(np.array(GENERAL))[1]))],
    "eigh": [lambda np: [abs(part) for part in np.linalg.eigh(np.array(GENERAL), "U")]],
    "eigvals": [lambda np: np.sort(np.linalg.eigvals(np.array(GENERAL)))],
    "eigvalsh": [on("eigvalsh", GENERAL), on("eigvalsh", GENERAL, "U")],
    "inv": [on("inv", [GENERAL, POSITIVE])],
    "lstsq": [lambda np: np.linalg.lstsq(np.array(GENERAL), np.ones(3), rcond=None)[0]],
    "matrix_power": [on("matrix_power", GENERAL, 3)],
    "matrix_rank": [on("matrix_rank", GENERAL)],
    "multi_dot": [lambda np: np.linalg.multi_dot([np.array(GENERAL)] * 3)],
    "norm": [
        *(on("norm", GENERAL, order) for order in (None, 1, -1, 2, -2, "fro", "nuc")),
        *(on("norm", GENERAL, order, 0, True) for order in (None, 0, 1, 3, "inf", "-inf")),
        *(on("norm", [GENERAL, POSITIVE], order, (2, 1)) for order in (None, 1, 2, "inf")),
    ],
    "pinv": [on("pinv", GENERAL[:2]), lambda np: np.linalg.pinv(np.array(GENERAL), np.array(0.1))],
    "qr": [on("qr", GENERAL)],
    "slogdet": [on("slogdet", GENERAL)],
    "solve": [lambda np: np.linalg.solve(np.array(GENERAL), np.array([1, 2, 3]))],
    "svd": [on("svd", GENERAL[:2])],
    "tensorinv": [lambda np: np.linalg.tensorinv(tensor(np, 2, 3, 6))],
    "tensorsolve": [lambda np: np.linalg.tensorsolve(tensor(np, 2, 3, 6), np.ones((2, 3)))],
}
