"""The operators of sparse arrays, on dense inputs. tests/test_sparse.py gives them sparse ones."""

import numpy as np

from harness.rows import FLOATS, constant, indices, positive, row

HOLES = [[0, 2, 0], [0, 0, 0], [-1, 0, 3]]
SPARSE_GRADIENT = "reference gradient", "1.9.1 can write it only to a sparse array"


def adagrad(grouped):
    def step(weight, gradient, history):
        gradient = np.clip(gradient * 2, -1, 1)
        history = (
            history + (gradient**2).mean(1, keepdims=True) if grouped else history + gradient**2
        )
        return weight - 0.5 * gradient / np.sqrt(history + 0.25), history

    return row(
        "_contrib_group_adagrad_update" if grouped else "_sparse_adagrad_update",
        *[(3, 4), (3, 4), positive((3, 1 if grouped else 4))],
        **{"lr": 0.5, "epsilon": 0.25, "rescale_grad": 2, "clip_gradient": 1},
    ).expect(lambda *inputs: step(*inputs)[0], lambda *inputs: (*inputs[:2], step(*inputs)[1]))


ROWS = [
    row("cast_storage", HOLES, stype="csr")
    .types(FLOATS, "int32", "int64", "int8")
    .without(*SPARSE_GRADIENT),
    row("cast_storage", [[0, 2, 0], [0, 0, 0], [255, 0, 3]], stype="csr").types("uint8"),
    row("cast_storage", (2, 3, 2), stype="row_sparse").without(*SPARSE_GRADIENT).second_order(),
    row("cast_storage", (2, 3), stype="default"),
    row("cast_storage", (0, 3), stype="csr").expect(lambda data: data),
    row("cast_storage", (2, 3, 2), stype="csr").refused("storage type csr"),
    row("_identity_with_attr_like_rhs", (2, 3), constant((2, 3))),
    row("_sparse_retain", (4, 2), constant([3, 1]))
    .types(FLOATS)
    .expect(lambda data, _: data * np.array([[0], [1], [0], [1]], data.dtype))
    .second_order(),
    row("_sparse_retain", (4, 2), constant([4])).refused("indices has the value 4"),
    row("_contrib_getnnz", HOLES).expect(np.array([3])),
    row("_contrib_getnnz", HOLES, axis=0).expect(np.array([1, 1, 1])),
    row("_contrib_getnnz", HOLES, axis=-1).expect(np.array([1, 0, 2])),
    row("_square_sum", (3, 4), axis=1)
    .types(FLOATS)
    .expect(lambda x: (x * x).sum(1))
    .second_order(),
    row("_square_sum", (3, 4), axis=-2, keepdims=True).expect(lambda x: (x * x).sum(0)[None]),
    row("_square_sum", (3, 4)).expect(lambda x: (x * x).sum()[None]),
    row("_contrib_SparseEmbedding", indices((2, 3), 5), (5, 4), input_dim=5, output_dim=4)
    .expect(lambda data, weight: weight[data.astype(int)])
    .second_order(),
    row("Embedding", indices((6,), 5), (5, 4), input_dim=5, output_dim=4, sparse_grad=True)
    .types(FLOATS)
    .without(*SPARSE_GRADIENT),
    row("_scatter_plus_scalar", (2, 3), scalar=2).types(FLOATS),
    row("_scatter_minus_scalar", (2, 3), scalar=2).types(FLOATS),
    row("_scatter_elemwise_div", (2, 3), positive((2, 3))),
    row("dot", (2, 3), (3, 4), forward_stype="csr").without(*SPARSE_GRADIENT),
    adagrad(grouped=False).types(FLOATS),
    adagrad(grouped=True).types(FLOATS),
    row("_sparse_adagrad_update", (3,), (3,), (3,), lr=1, wd=1).refused("wd is 1"),
]
