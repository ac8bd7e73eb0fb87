"""The .params format, and what happens when a file can't be read or written."""

import json
import os
import struct
import threading

import mxnet as mx
import numpy as np
import pytest

from harness import keel
from harness.compare import assert_same
from harness.oracle import oracle
from harness.process import run_snippet
from harness.rows import ALL_TYPES

VALUES = np.arange(6, dtype="float32").reshape(2, 3)


def save_all(path, numpy_shapes):
    with mx.np_shape(numpy_shapes):
        arrays = {dtype: mx.nd.array(VALUES % 2, dtype=dtype) for dtype in ALL_TYPES}
        if numpy_shapes:
            arrays |= {"scalar": mx.nd.ones(()), "empty": mx.nd.ones((0, 2))}
        mx.nd.save(path, arrays)
        return {name: array.asnumpy() for name, array in arrays.items()}


def load_all(path, numpy_shapes):
    with mx.np_shape(numpy_shapes):
        return {name: array.asnumpy() for name, array in mx.nd.load(path).items()}


@pytest.mark.parametrize("numpy_shapes", [False, True])
def test_both_libraries_write_the_same_bytes(tmp_path, numpy_shapes):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    expected = oracle(save_all, str(theirs), numpy_shapes)
    save_all(str(ours), numpy_shapes)
    assert ours.read_bytes() == theirs.read_bytes()
    assert_same(load_all(str(theirs), numpy_shapes), expected)
    assert_same(oracle(load_all, str(ours), numpy_shapes), expected)


def one_array(header, device=(1, 0), data=None):
    body = header + struct.pack("<3i", *device, 0) + (VALUES.tobytes() if data is None else data)
    return struct.pack("<3Q", 0x112, 0, 1) + body + struct.pack("<2Q", 1, 1) + b"w"


HEADERS = {
    "oldest": struct.pack("<3I", 2, 2, 3),
    "1": struct.pack("<2I2q", 0xF993FAC8, 2, 2, 3),
    "2": struct.pack("<3I2q", 0xF993FAC9, 0, 2, 2, 3),
    "3": struct.pack("<3I2q", 0xF993FACA, 0, 2, 2, 3),
}


@pytest.mark.parametrize("version", HEADERS)
def test_every_version_loads_even_if_saved_on_a_missing_gpu(version):
    loaded = mx.nd.load_frombuffer(one_array(HEADERS[version], device=(2, 77)))
    assert_same(loaded, {"w": VALUES})
    assert loaded["w"].context == mx.cpu()


def test_every_truncation_is_a_bad_file():
    whole = one_array(HEADERS["2"])
    for length in range(len(whole)):
        with pytest.raises(mx.MXNetError, match=r"truncated|empty"):
            mx.nd.load_frombuffer(whole[:length])
        assert keel.last_kind() == "bad file"


@pytest.mark.parametrize(
    ("dims", "message"), [((65536,) * 4, "too large"), ((1 << 20, 1 << 20), "truncated")]
)
def test_a_claimed_size_is_checked_before_it_is_allocated(dims, message):
    header = struct.pack(f"<3I{len(dims)}q", 0xF993FAC9, 0, len(dims), *dims)
    failures = keel.statistic("failed_allocations")
    with pytest.raises(mx.MXNetError, match=message):
        mx.nd.load_frombuffer(one_array(header))
    assert keel.statistic("failed_allocations") == failures


@pytest.mark.parametrize("load", [mx.nd.load, mx.sym.load])
@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html><body>Not found</body></html>", "HTML"),
        (b"PK\x03\x04" + bytes(40), "zip"),
        (b"", "empty"),
    ],
)
def test_a_file_that_is_something_else_is_named(tmp_path, load, contents, message):
    (tmp_path / "model").write_bytes(contents)
    with pytest.raises(mx.MXNetError, match=message):
        load(str(tmp_path / "model"))
    assert keel.last_kind() == "bad file"


def npz_arrays():
    types = "f4", "f8", "f2", "u1", "i4", "i1", "i8", "?"
    arrays = {f"arg:{code}": np.arange(6).reshape(2, 3).astype(code) for code in types}
    return arrays | {"aux:é": np.arange(24.0).reshape(2, 3, 4).T, "big": np.arange(3, dtype=">f4")}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_npz_files_of_mxnet_2_load(tmp_path, save):
    with open(tmp_path / "model.params", "wb") as file:
        save(file, **npz_arrays())
    expected = npz_arrays() | {"big": np.arange(3, dtype="f4")}
    assert_same(mx.nd.load(str(tmp_path / "model.params")), expected, 0)
    assert_same(mx.nd.load_frombuffer((tmp_path / "model.params").read_bytes()), expected, 0)
    save(tmp_path / "list.npz", np.ones(2), np.zeros(3))
    assert_same(mx.nd.load(str(tmp_path / "list.npz")), [np.ones(2), np.zeros(3)], 0)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_npz_file_is_an_error_or_whole(tmp_path, save):
    save(tmp_path / "x.npz", weight=np.arange(5.0))
    whole, refusals = (tmp_path / "x.npz").read_bytes(), 0
    for at in range(len(whole)):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :]:
            try:
                assert_same(list(mx.nd.load_frombuffer(damaged).values()), [np.arange(5.0)], 0)
            except mx.MXNetError:
                assert keel.last_kind() == "bad file"
                refusals += 1
    assert refusals > len(whole)
    save(tmp_path / "x.npz", words=np.array(["a"]))
    with pytest.raises(mx.MXNetError, match="'words': its type is '<U1'"):
        mx.nd.load(str(tmp_path / "x.npz"))


def test_a_pooling_of_mxnet_2_loads():
    graph = json.loads(mx.sym.Pooling(mx.sym.var("x"), kernel=(2, 2)).tojson())
    graph["nodes"][1]["attrs"]["output_size"] = "None"
    graph["attrs"]["mxnet_version"] = ["int", 20000]
    assert mx.sym.load_json(json.dumps(graph)).infer_shape(x=(1, 1, 3, 3))[1] == [(1, 1, 2, 2)]


def test_swapped_files_are_noticed(tmp_path):
    weights, symbol = str(tmp_path / "m.params"), str(tmp_path / "m.json")
    mx.nd.save(weights, [mx.nd.ones(2)])
    mx.sym.var("x").save(symbol)
    for load, path in (mx.nd.load, symbol), (mx.sym.load, weights):
        with pytest.raises(mx.MXNetError, match="swapped"):
            load(path)


def test_a_missing_file_or_folder_is_named(tmp_path):
    with pytest.raises(mx.MXNetError, match=r"can't open .*absent.*No such file"):
        mx.nd.load(str(tmp_path / "absent"))
    with pytest.raises(mx.MXNetError, match=r"can't write .*absent"):
        mx.nd.save(str(tmp_path / "absent/file"), [mx.nd.ones(1)])
    assert keel.last_kind() == "io"


def test_a_path_may_hold_spaces_and_any_script(tmp_path):
    path = str(tmp_path / "мой 模型 (1).params")
    mx.nd.save(path, {"вес": mx.nd.array(VALUES)})
    assert_same(mx.nd.load(path), {"вес": VALUES})


def test_a_full_disk_is_reported():
    for save in (lambda path: mx.nd.save(path, [mx.nd.ones(3)]), mx.sym.var("x").save):
        with pytest.raises(mx.MXNetError, match="No space left"):
            save("/dev/full")


def test_a_pipe_can_be_written_and_read(tmp_path):
    pipe, values = str(tmp_path / "pipe"), np.arange(100_000, dtype="float32")
    os.mkfifo(pipe)
    writer = threading.Thread(target=mx.nd.save, args=(pipe, [mx.nd.array(values)]))
    writer.start()
    assert_same(mx.nd.load(pipe), [values])
    writer.join()


def test_a_closed_pipe_is_an_error():
    code = """
        import os, signal, threading
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        reader, writer = os.pipe()
        threading.Thread(target=lambda: (os.read(reader, 1), os.close(reader))).start()
        try:
            mx.nd.save(f"/dev/fd/{writer}", [mx.nd.zeros(1_000_000)])
        except mx.MXNetError as error:
            print("Broken pipe" in str(error))
    """
    assert run_snippet(code) == "True\n"
