"""Arrays: types, shapes, views and copies."""

import ctypes
import pickle

import mxnet as mx
import numpy as np
import pytest

from harness import keel, library, models
from harness.oracle import assert_agrees
from harness.process import run_snippet
from harness.rows import ALL_TYPES


def round_trip(dtype):
    source = (np.arange(6).reshape(2, 3) % 5).astype(dtype)
    array = mx.nd.array(source, dtype=dtype)
    copies = array.copy(), array.copyto(mx.cpu(1)), pickle.loads(pickle.dumps(array))
    return [array, *copies, array.astype("float64"), str(copies[1].context)]


@pytest.mark.parametrize("dtype", ALL_TYPES)
def test_every_type_survives_copies(dtype):
    assert_agrees(round_trip, dtype)


def views():
    base = mx.nd.arange(24).reshape(4, 3, 2)
    rows, row, flat = base[1:3], base[3], base.reshape(-1)
    rows[:] = -1
    row[1] = 7
    flat[0] = 9
    base.detach()[2, 0, 0] = 5
    return base, rows, row, flat[5], base.reshape(0, -3), base.reshape(-1, 0, reverse=True)


def test_views_share_their_elements():
    assert_agrees(views)


def indexing():
    x = mx.nd.arange(60).reshape(3, 4, 5)
    reads = [x[1, 2], x[:, 1:3], x[::-1, ::2], x[..., -1], x[None, 0], x[[0, 2]], x[[0, 1], [1, 3]]]
    reads = [read.copy() for read in reads]
    x[0, :, 1] = 0
    x[:, 1:3] = np.arange(5)
    x[[0, 2], [0, 3]] = -1
    return reads, x


def test_indexing():
    assert_agrees(indexing)


@pytest.mark.parametrize("size", [7, 4096, 300_000])
def test_overlapping_arrays_behave_as_in_numpy(size):
    x, expected = mx.nd.arange(size), np.arange(size, dtype="float32")
    x[1:] = x[:-1]
    expected[1:] = expected[:-1].copy()
    tail = x[1:]
    tail += x[:-1]
    expected[1:] += expected[:-1].copy()
    x[2:].copyto(x[:-2])
    expected[:-2] = expected[2:].copy()
    np.testing.assert_array_equal(x.asnumpy(), expected)


def test_an_operator_may_write_over_its_input():
    source = models.random((5, 5))
    x = mx.nd.array(source)
    mx.nd.dot(x, x, out=x)
    mx.nd.transpose(x, out=x)
    np.testing.assert_allclose(x.asnumpy(), (source @ source).T, rtol=1e-5, atol=1e-6)


def test_the_result_of_a_reshaping_operator_is_a_copy():
    x = mx.nd.ones((2, 3))
    for result in mx.nd.reshape(x, shape=6), mx.nd.identity(x), mx.nd.flatten(x):
        result[:] = 0
    assert x.asnumpy().all()


def numpy_shapes():
    with mx.np_shape():
        return mx.nd.ones(()) + 1, mx.nd.zeros((0, 3)), mx.nd.arange(3)[1], mx.np.zeros((2, 0, 1))


def test_numpy_shapes():
    assert_agrees(numpy_shapes)
    assert not mx.is_np_shape()


def test_np_zeros_takes_any_form_of_shape():
    assert [mx.np.zeros(shape).shape for shape in (3, (2, 3), [4])] == [(3,), (2, 3), (4,)]
    assert mx.np.zeros(2, dtype="int8").dtype == np.int8


def test_an_array_may_have_more_than_two_billion_elements():
    code = """
        size = 2**31 + 16
        x = mx.nd.zeros(size, dtype="int8")
        x[size - 2 :] = 3
        x += 1
        print(x.shape[0] == size, x[size - 3 :].asnumpy().tolist(), x.reshape(2, -1).shape[1])
    """
    output = run_snippet(code, environment={"MXKEEL_CPU_MEMORY_LIMIT": "3GiB"})
    assert output == f"True [1, 4, 4] {2**30 + 8}\n"


def test_a_size_that_would_wrap_is_refused():
    with pytest.raises(mx.MXNetError, match="too large"):
        mx.nd.empty((65536,) * 4)


def test_a_raw_pointer_stays_valid():
    x, pointer = mx.nd.ones((3, 3)), ctypes.POINTER(ctypes.c_float)()
    library.call("MXNDArrayGetData", x.handle, ctypes.byref(pointer))
    weight = mx.nd.ones((3, 3))
    weight.attach_grad()
    with mx.autograd.record():
        product = weight * x
    mx.nd.sort(x + 4, out=x)
    assert pointer[8] == 5
    pointer[0] = 6
    assert x[0, 0].asscalar() == 6
    product.backward()
    assert (weight.grad.asnumpy() == 1).all()


def test_a_placeholder_takes_the_first_result():
    placeholder = mx.nd.NDArray(mx.nd.ndarray._new_empty_handle())
    assert placeholder.shape == ()
    mx.nd.relu(mx.nd.array([-1, 2]), out=placeholder)
    assert placeholder.asnumpy().tolist() == [0, 2]


def test_a_missing_gpu_is_an_error_that_says_why():
    code = """
        from harness import keel
        assert mx.context.num_gpus() == 0
        try:
            mx.nd.ones((10, 10), mx.gpu(0))
        except mx.MXNetError as error:
            print(keel.last_kind(), "gpu(0)" in str(error))
        print(mx.nd.ones((10, 10)).sum().asscalar())
    """
    output = run_snippet(code, environment={"CUDA_VISIBLE_DEVICES": ""})
    assert output == "device unavailable True\n100.0\n"


def test_parameters_are_checked():
    x = mx.nd.ones((2, 3))
    with pytest.raises(mx.MXNetError, match=r"no parameter 'axes'.*axis"):
        mx.nd.sum(x, axes=1)
    with pytest.raises(mx.MXNetError, match="keepdims is '2'"):
        mx.nd.sum(x, keepdims=2)
    assert keel.last_kind() == "invalid argument"
    assert mx.nd.sum(x, __note__="anything").asscalar() == 6


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_set_value_fills_the_array_that_it_is_given(dtype):
    array = mx.nd.zeros((3, 2), dtype=dtype)
    mx.nd._internal._set_value(7, out=array[1:])
    assert array.asnumpy().tolist() == [[0, 0], [7, 7], [7, 7]]
    with pytest.raises(mx.MXNetError, match="_set_value"):
        mx.nd._internal._set_value(7)
