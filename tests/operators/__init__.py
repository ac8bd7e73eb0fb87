"""The operator tables: a file per family, each with a list named ROWS (see harness/rows.py)."""

import importlib
import pkgutil


def families():
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def rows_of(family):
    return importlib.import_module(f"{__name__}.{family}").ROWS


def all_rows():
    return [row for family in families() for row in rows_of(family)]


COMPARED_ELSEWHERE = {
    "test_autograd.py": ["_CustomFunction"],
    "test_control_flow.py": ["_cond", "_foreach", "_while_loop"],
    "test_custom.py": ["Custom"],
    "test_gluon.py": ["_contrib_BatchNormWithReLU"],
    "test_ndarray.py": ["_copyto", "_scatter_set_nd"],
    "test_numerics.py": ["_zeros_without_dtype"],
    "test_numpy.py": ["_npi_boolean_mask_assign_scalar", "_npi_boolean_mask_assign_tensor"],
    "test_quantization.py": [
        "_CachedOp",
        "_contrib_quantized_elemwise_mul",
        "_contrib_quantized_rnn",
        "_sg_mkldnn_conv",
        "_sg_mkldnn_fully_connected",
        "_sg_mkldnn_selfatt_qk",
        "_sg_mkldnn_selfatt_valatt",
    ],
    "test_sparse.py": [
        "_contrib_SparseEmbedding",
        "_contrib_getnnz",
        "_contrib_group_adagrad_update",
        "_set_value",
        "_sparse_adagrad_update",
        "_sparse_retain",
        "_square_sum",
    ],
}
"""Operators that 1.9.1 can't run as a plain row, by the file that runs them on both libraries."""


def comparisons():
    """How each name that the tests use is compared with 1.9.1."""
    rows = [row for row in all_rows() if row.error is None and row.expected is None]
    found = {row.operator: "shapes and types" for row in rows if row.checker}
    found |= {row.operator: "values" for row in rows if not row.checker}
    return found | {name: "values" for names in COMPARED_ELSEWHERE.values() for name in names}
