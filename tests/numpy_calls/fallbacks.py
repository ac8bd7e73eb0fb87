"""Calls of each function of mx.np that the frontend hands to NumPy, and takes back by DLPack."""

from numpy_calls import FLAGS, MATRIX, SQUARE, VECTOR, WHOLE, sample, table

CALLS = table(
    ("argwhere flatnonzero count_nonzero alltrue trim_zeros", WHOLE),
    ("corrcoef cov frexp modf msort nancumprod nancumsum ndim size positive real", MATRIX),
    ("signbit spacing unwrap trapz i0", MATRIX),
    ("nanargmax nanargmin nanmax nanmedian nanmin nanprod ptp rollaxis", MATRIX, 1),
    ("nanpercentile nanquantile", MATRIX, 0.5, 1),
    ("argpartition partition polyint histogram_bin_edges vander", VECTOR, 2),
    ("allclose isclose array_equal array_equiv correlate divmod float_power", VECTOR, VECTOR),
    ("heaviside in1d isin intersect1d setdiff1d setxor1d union1d", VECTOR, [0.9, 0.1, 0.0, 0.3]),
    ("polyadd polydiv polymul polysub", VECTOR, [1.0, 2.0]),
    ("histogram2d polyfit", VECTOR, VECTOR, 1),
    ("histogramdd", MATRIX, 2),
    ("digitize", VECTOR, [0.25, 0.5]),
    ("searchsorted", [0.25, 0.5], VECTOR),
    ("interp", VECTOR, [0.0, 1.0], [2.0, 4.0]),
    ("compress extract", FLAGS, VECTOR),
    ("choose", [1, 0, 1], MATRIX),
    ("take_along_axis", VECTOR, [3, 0], 0),
    ("tril_indices_from triu_indices_from lexsort", SQUARE),
    ("poly roots", [1.0, -3.0, 2.0]),
    ("packbits", FLAGS),
    ("ix_", WHOLE, WHOLE),
    ("min_scalar_type", 300),
    ("promote_types result_type", "int8", "float16"),
    ("apply_along_axis", sum, 0, MATRIX),
) | {
    "apply_over_axes": [
        lambda np: np.apply_over_axes(lambda a, axis: a.sum(axis), sample(np, 2, 3), 0)
    ],
    "piecewise": [lambda np: np.piecewise(sample(np, 4), [sample(np, 4) > 0.5], [1, 2])],
    "select": [lambda np: np.select([sample(np, 4) > 0.5], [sample(np, 4)])],
    "unpackbits": [lambda np: np.unpackbits(sample(np, 2, dtype="uint8"))],
}
