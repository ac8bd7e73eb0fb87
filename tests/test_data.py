"""RecordIO files and the built-in iterators."""

import ctypes
import functools
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

from harness import datasets, images, library
from harness.allocation import Task, sweep
from harness.compare import assert_same
from harness.images import MAGIC
from harness.oracle import oracle
from harness.process import run_snippet
from harness.trials import run_trials

RECORDS = [b"", b"abc", MAGIC, MAGIC * 3, b"a" + MAGIC, b"abcd" + MAGIC + b"e", bytes(100_001)]


def write(path):
    writer = mx.recordio.MXIndexedRecordIO(path + ".idx", path, "w")
    for key, record in enumerate(RECORDS):
        writer.write_idx(key, record)
    writer.close()
    return Path(path).read_bytes(), Path(path + ".idx").read_bytes()


def test_records_are_written_as_the_reference_writes_them_and_read_back(tmp_path):
    path = str(tmp_path / "x.rec")
    assert write(path) == oracle(write, path)
    reader = mx.recordio.MXIndexedRecordIO(path + ".idx", path, "r")
    assert list(iter(reader.read, None)) == RECORDS
    assert [reader.read_idx(key) for key in reversed(reader.keys)] == RECORDS[::-1]


def test_a_record_is_followed_by_a_nul(tmp_path):
    write(str(tmp_path / "x"))
    reader = mx.recordio.MXRecordIO(str(tmp_path / "x"), "r")
    start, size = ctypes.c_void_p(), ctypes.c_size_t()
    for record in RECORDS:
        library.call("MXRecordIOReaderReadRecord", reader.handle, *map(ctypes.byref, (start, size)))
        assert ctypes.string_at(start, size.value + 1) == record + b"\0"


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (MAGIC + b"\x09\0\0\0abcd", "cut short"),
        (MAGIC[:3], "cut short"),
        (MAGIC + b"\0\0\0\x20", "cut short"),
        (MAGIC + b"\0\0\0\x60", "out of order"),
        (b"<html></html>", "download"),
    ],
)
def test_a_damaged_record_is_an_error(contents, message, tmp_path):
    (tmp_path / "x").write_bytes(contents)
    with pytest.raises(mx.MXNetError, match=f"byte 0.*{message}"):
        mx.recordio.MXRecordIO(str(tmp_path / "x"), "r").read()


def test_a_failed_write_raises_no_signal_and_leaves_whole_records(tmp_path):
    run_snippet(f"""
        import pytest, resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        writer = mx.recordio.MXRecordIO("{tmp_path}/x", "w")
        with pytest.raises(mx.MXNetError, match="can't write"):
            writer.write(bytes(200))
        writer.write(b"after")
        assert list(iter(mx.recordio.MXRecordIO("{tmp_path}/x", "r").read, None)) == [b"after"]
    """)


@pytest.fixture
def valid(tmp_path):
    return datasets.valid_parameters(tmp_path)


def contents(batch):
    return [(x.stype, x.asnumpy()) for x in batch.data + batch.label], batch.pad


def epochs(name, parameters, count=3):
    iterator, seen = getattr(mx.io, name)(**{"batch_size": 3} | parameters), []
    for _ in range(count):
        # Never after the last epoch: 1.9.1 can crash if an iterator is freed while it prefetches.
        if seen:
            iterator.reset()
        seen.append([contents(batch) for batch in iterator])
    return seen


def pads(seen):
    return [[pad for _, pad in epoch] for epoch in seen]


def assert_same_epochs(name, parameters):
    ours, theirs = epochs(name, parameters), oracle(epochs, name, parameters)
    if name.startswith("ImageRecord"):
        # 1.9.1 leaves an old `pad` in a buffer that it reuses, and timing decides which one that
        # is. So it can vouch for the pads of the first epoch alone; the rest have their own test.
        ours, theirs = (
            [seen[0], *([arrays for arrays, _ in epoch] for epoch in seen[1:])]
            for seen in (ours, theirs)
        )
    assert_same(ours, theirs)


def column(which, name, parameters, count=1):
    """The data (0) or the labels (1) of each epoch."""
    seen = epochs(name, parameters | {"batch_size": 1}, count)
    return np.array([[batch[0][which][1][0] for batch in epoch] for epoch in seen])


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("CSVIter", {}),
        ("CSVIter", {"dtype": "int64", "label_csv": "NULL"}),
        ("LibSVMIter", {}),
        ("MNISTIter", {}),
        ("MNISTIter", {"flat": True, "num_parts": 2, "part_index": 1, "batch_size": 2}),
        ("ImageRecordIter", {}),
        ("ImageRecordIter", {"num_parts": 2, "part_index": 1, "batch_size": 2}),
        ("ImageRecordIter", {"mirror": True, "mean_r": 9, "mean_b": 99, "std_g": 50, "scale": 0.5}),
        ("ImageRecordIter", {"pad": 3, "fill_value": 7, "data_shape": (3, 16, 22)}),
        ("ImageRecordIter", {"resize": 9, "inter_method": 0, "dtype": "uint8"}),
        ("ImageRecordIter", {"dtype": "int8", "mean_r": 128, "mean_g": 100}),
        ("ImageRecordIter", {"dtype": "int8", "mean_r": 100.5, "std_r": 2, "scale": 3}),
        ("ImageRecordIter", {"dtype": "uint8", "mean_r": 9, "std_r": 2, "mirror": True}),
        ("ImageRecordIter", {"rotate": -5, "pad": -1, "brightness": -1, "std_a": 0}),
        ("ImageRecordIter", {"pad": 2, "fill_value": 300, "data_shape": (3, 16, 21)}),
        ("ImageRecordIter", {"aug_seq": "", "resize": 5, "data_shape": (3, 12, 17)}),
        ("ImageRecordIter", {"aug_seq": "aug_default,aug_default", "pad": 1}),
        ("CSVIter", {"label_shape": (1, 1)}),
        ("CSVIter", {"label_shape": (3,), "label_csv": "NULL"}),
        ("ImageDetRecordIter", {}),
        ("ImageDetRecordIter", {"num_parts": 2, "part_index": 1, "batch_size": 2}),
    ],
)
def test_batches_are_those_of_the_reference(name, changes, valid):
    assert_same_epochs(name, valid[name] | changes)


@pytest.mark.parametrize("name", ["UInt8Iter", "UInt8Iter_v1", "Int8Iter", "Iter_v1"])
def test_the_other_image_iterators_read_what_the_reference_does(name, valid):
    changes = {"mean_r": 100.5, "std_g": 2, "scale": 0.5, "mirror": True}
    changes |= {} if name.endswith("v1") else {"dtype": "float32"}
    assert_same_epochs("ImageRecord" + name, valid["ImageRecordIter"] | changes)


@pytest.mark.parametrize("name", ["CSVIter", "ImageRecordIter"])
def test_only_a_batch_that_wraps_around_is_padded(name, valid):
    expected = [[0, 0, 2], [0, 1], [0, 0]] * 3
    assert pads(oracle(epochs, "CSVIter", valid["CSVIter"], 9)) == expected
    assert pads(epochs(name, valid[name], 9)) == expected


@pytest.mark.parametrize(
    "changes",
    [
        {"resize": 20, "inter_method": 9},
        {"data_shape": (3, 15, 30)},
        {"data_shape": (1, 8, 8)},
        {"min_crop_size": 11, "max_crop_size": 11},
        {"min_random_scale": 1.25, "max_random_scale": 1.25},
        {"rotate": 90, "inter_method": 2},
        {"rotate_list": "30", "fill_value": 0},
    ],
)
def test_geometry_is_close_to_that_of_the_reference(changes, valid):
    arguments = 0, "ImageRecordIter", valid["ImageRecordIter"] | changes
    difference = np.abs(column(*arguments) - oracle(column, *arguments))
    assert difference.max() <= 2


@pytest.mark.parametrize(
    "changes",
    [
        {"rand_crop": True, "rand_mirror": True},
        {"random_resized_crop": True, "min_random_area": 0.2, "max_aspect_ratio": 0.3},
        {"max_rotate_angle": 20, "max_shear_ratio": 0.2, "max_aspect_ratio": 0.2},
        {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "pca_noise": 0.1},
        {"random_h": 30, "random_s": 50, "random_l": 50},
        {"max_random_contrast": 0.3, "max_random_illumination": 20},
    ],
)
def test_random_augmentations_are_as_strong_as_those_of_the_reference(changes, valid):
    name, plain = "ImageRecordIter", valid["ImageRecordIter"]
    arguments, original = (0, name, plain | changes, 60), column(0, name, plain)
    ours, theirs = column(*arguments), oracle(column, *arguments)
    assert np.abs(ours - original).mean() == pytest.approx(
        np.abs(theirs - original).mean(), rel=0.15
    )
    assert np.array_equal(ours[:2], column(0, name, plain | changes, 2))


def test_shuffling_and_partitions_keep_each_example_once(valid):
    orders = column(1, "ImageRecordIter", valid["ImageRecordIter"] | {"shuffle": True}, 3)
    assert (np.sort(orders) == np.arange(7)).all()
    assert len(set(map(tuple, orders))) == 3
    for name in "LibSVMIter", "MNISTIter", "ImageRecordIter":
        parts = [
            column(1, name, valid[name] | {"num_parts": 3, "part_index": at}) for at in range(3)
        ]
        assert np.hstack(parts).tolist() == [list(range(7))]


def test_an_index_a_list_of_labels_and_a_mean_image(valid, tmp_path):
    name, plain = "ImageRecordIter", valid["ImageRecordIter"]
    (tmp_path / "list").write_text("".join(f"{10 + i}\t{i}\t-1\tx.png\n" for i in range(7)))
    (tmp_path / "index").write_text("10\t0\n")
    assert_same_epochs(name, plain | {"path_imglist": str(tmp_path / "list"), "label_width": 2})
    assert column(1, name, plain | {"path_imgidx": str(tmp_path / "index")}).tolist() == [[0]]
    centred = plain | {"mean_img": str(tmp_path / "mean")}
    assert np.abs(column(0, name, centred).mean(axis=1)).max() < 1e-3
    assert_same_epochs(name, centred)
    assert_same_epochs(name, centred | {"mean_r": 9})


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "shift_jis", "cp1251", "cp866"])
def test_a_list_may_have_a_header_and_names_in_any_encoding(encoding, valid, tmp_path):
    lines = "".join(f"{10 + i}\t{i / 2}\t\u0416\u0430 \u044f.png\r\n" for i in range(7))
    (tmp_path / "list").write_bytes(f"index\tlabel\tpath\r\n{lines}".encode(encoding))
    parameters = valid["ImageRecordIter"] | {"path_imglist": str(tmp_path / "list")}
    assert_same_epochs("ImageRecordIter", parameters)


def test_a_batch_with_a_damaged_image_is_passed_over(valid):
    good, parameters = images.png(images.pixels(8, 10)), valid["ImageRecordIter"]
    Path(parameters["path_imgrec"]).write_bytes(images.records([good, good[:99], good]))
    iterator = mx.io.ImageRecordIter(**parameters, batch_size=1)
    assert iterator.next().index == [10]
    with pytest.raises(mx.MXNetError, match=r"record at byte \d+: the PNG image is damaged"):
        iterator.next()
    assert iterator.next().index == [12]


def text_parameters(name, text, folder, options=""):
    (folder / "text").write_bytes(text.encode(errors="surrogateescape"))
    key = {"CSVIter": "data_csv", "LibSVMIter": "data_libsvm"}[name]
    return {key: f"{folder}/text{options}", "data_shape": (2,), "batch_size": 1}


def read_text(name, text, folder, options=""):
    parameters = text_parameters(name, text, folder, options)
    return [batch[0][0][1][0].tolist() for batch in epochs(name, parameters, 1)[0]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("CSVIter", "\ufeff1,2.5\r\n\r\n-3,4\r\n"),
        ("CSVIter", " 1 , 2.5\r-3e0,\t+4."),
        ("CSVIter", '"1","2.5",,\n,,,\n"-3",4,,\n\x1a'),
        ("CSVIter", "1;2,5\n;;\n-3;4,000\n"),
        ("CSVIter", "1\t2.5\n# note\n\u22123\t4\n"),
        ("CSVIter", "  1   2.5\n -3     4\n"),
        ("CSVIter", "1 | 2.5\n-3 | 4\n"),
        ("CSVIter", '"1,000","2,5"\n-3,4\n'),
        ("CSVIter", "label,1x1\n1,2.5\n-3,4\n"),
        ("CSVIter", 'sep=;\nMarch 3, 2024\n\n"Gr\udcf6\udcdfe";"a,b"\n1;2.5\n-3;4\n'),
        ("CSVIter", "% Run 7\n// by hand\n[m],[s]\n1,2.5\n-3,4\n"),
        ("CSVIter", "Results of run 7\nx y\n1 2.5\n-3 4\n"),
        ("CSVIter", "1,2.5 # first\n-3,4;\n"),
        ("CSVIter", "x,y,kind\n1,2.5,setosa\n-3,4,virginica\n"),
        ("CSVIter", '"a;b";1;2,5;c\n;-3;4\n'),
        ("CSVIter", "1%,2.5%\n-3,4%\n"),
        ("CSVIter", "1,000 %;2,5 %\n-3 %;4\u00a0%\n"),
        ("CSVIter", "mean,25%\n1,2.5\n-3,4\n"),
        ("CSVIter", "cat,1%,2.5%\ndog,-3%,4%\n"),
        ("CSVIter", " 0.1D+01  25.0d-1\n-3.0D+00  0.04D+02\n"),
        ("CSVIter", "1,2.5\n-3,4\n\0"),
        ("LibSVMIter", "1 0:1 1:2.5\n-1 0:-3 1:4\n\0"),
        ("LibSVMIter", "1 0.0:1 1.0:2.5\n-1 0:-3 1:4\n"),
        ("LibSVMIter", "1,0:1,1:2.5\n-1 0:-3, 1:4\n"),
        ("LibSVMIter", "\ufeff# note\r\n+1 0:1 1:2.5 \r\n\r\n-1\tqid:3  1:4 0:-3 # note"),
    ],
)
def test_text_as_people_save_it(name, text, tmp_path):
    assert read_text(name, text, tmp_path) == [[1, 2.5], [-3, 4]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("CSVIter", "x,2\n1,2\n", "line 1: column 1.*column of text"),
        ("CSVIter", "x,y\nNA,NA\n1,2\n", "line 2: column 1.*nan"),
        ("CSVIter", "#DIV/0!,#N/A\n1,2\n", "line 1: column 1.*nan"),
        ("CSVIter", "x,y\ncat,1\ndog,2\n", "line 2: column 1.*column of text"),
        ("CSVIter", "NA,1,2\n1,2,NA\n", "line 2: column 1 has a number"),
        ("CSVIter", "1,2,cat\n1,,dog\n", "line 2: column 2.*missing"),
        ("LibSVMIter", "1 0.5:1\n", "line 1.*not index:value"),
        ("CSVIter", "x,y,z\n1,2,3\n", "line 2.*3 numbers"),
        ("CSVIter", "1,2\nTotal,\n", "line 2.*below the rows"),
        ("CSVIter", "1;2\n1,234;2\n", "line 2.*fraction or thousands"),
        ("CSVIter", "1;2,5\n1.234;2\n", "line 2.*fraction or thousands"),
        ("CSVIter", "1 234,5\n", "line 1.*no spaces"),
        ("CSVIter", "1\t2\n1\t\t2\n", "line 2.*missing"),
        ("CSVIter", "\udcff\udcfe1\0,\0002\0\n\0", "line 1.*UTF-16"),
        ("CSVIter", "1,2\r\n\r\n1,5;2,5\r\n", "line 3.*same separator"),
        ("CSVIter", "1,2\n1,2,3\n", "line 2.*3 numbers"),
        ("CSVIter", "1,2\n,2\n", "line 2.*missing"),
        ("CSVIter", "1,x\nx,y\n1,2\n", "line 1.*has numbers"),
        ("CSVIter", "Title\n2024\nx,y\n1,2\n", "line 2.*has numbers"),
        ("CSVIter", "x 1\n1 2\n", "line 1.*has numbers"),
        ("CSVIter", "1,2\n3,4\0\0\0", "line 2.*not UTF-8"),
        ("CSVIter", "1,2\n3,4d5\n", "line 2.*not a number"),
        ("CSVIter", "1,1e39\n", "line 1.*type float32"),
        ("LibSVMIter", "1 0:1\n1 2:1\n", "line 2.*start at 0"),
        ("LibSVMIter", "1:x 1:1\n", "line 1.*not a label"),
        ("LibSVMIter", "1 0:1,5\n", "line 1.*not index:value"),
        ("LibSVMIter", "1 0:1 0:2\n", "line 1.*twice"),
    ],
)
def test_ambiguous_text_is_an_error(name, text, message, tmp_path):
    with pytest.raises(mx.MXNetError, match=message):
        read_text(name, text, tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        '"12,000",1.125\n"-1,234.5","1,000,000"\n',
        "12.000;1,125\n-1.234,5;1.000.000\n",
        "12\u00a0000\t1,125\n-1\u00a0234,5\t1000000\n",
    ],
)
def test_thousands_separators_that_the_file_makes_plain(text, tmp_path):
    assert read_text("CSVIter", text, tmp_path) == [[12000, 1.125], [-1234.5, 1e6]]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        *[("CSVIter", f"1{mark}2\n3{mark}4\n", f"?delimiter={mark}") for mark in "\t;: |~"],
        ("CSVIter", "1, 2\n3, 4\n", "?delimiter=, &format=csv#cache"),
        ("CSVIter", "cat,1,2\ndog,3,4\n", "?label_column=0"),
        ("CSVIter", "1,9,2,9\n3,9,4,9\n", "?weight_column=1&label_column=3"),
        ("LibSVMIter", "5:0.5 0:1 1:2\n6:2 0:3 1:4\n", "?format=libsvm"),
        ("LibSVMIter", "5 1:1 2:2\n6 1:3 2:4\n", "?indexing_mode=1"),
        ("LibSVMIter", "5 1:1 2:2\n6 1:3 2:4\n", "?indexing_mode=-1"),
        ("LibSVMIter", "5 0:1 1:2\n6 0:3 1:4\n", "?indexing_mode=-1"),
    ],
)
def test_options_in_a_path_and_weights_after_labels(name, text, options, tmp_path):
    assert read_text(name, text, tmp_path, options) == [[1, 2], [3, 4]]
    assert_same_epochs(name, text_parameters(name, text, tmp_path, options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("?delimeter=;", "no parameter 'delimeter'"),
        ("?format=libsvm", "must be csv"),
        ("?delimiter=,", "line 1.*'1;2' is not a number"),
        ("*.csv", "no file matches.*regular expression"),
        (".csv", "No such file"),
    ],
)
def test_a_wrong_path_says_why(options, message, tmp_path):
    with pytest.raises(mx.MXNetError, match=message):
        read_text("CSVIter", "1;2\n", tmp_path, options)


@pytest.mark.parametrize(
    ("name", "key"),
    [("CSVIter", "data_csv"), ("LibSVMIter", "data_libsvm"), ("ImageRecordIter", "path_imgrec")],
)
def test_a_path_may_be_a_pattern(name, key, valid, tmp_path):
    parameters = valid[name] | {"label_csv": "NULL"}
    once, contents = column(0, name, parameters), Path(parameters[key]).read_bytes()
    for file in "part-0", "part-1", "part-1.crc", "a?b#[1]":
        (tmp_path / file).write_bytes(contents)
    assert np.array_equal(column(0, name, parameters | {key: f"{tmp_path}/a?b#[1]"}), once)
    parameters[key] = f"{tmp_path}/part-.;{tmp_path}/part.*crc"
    assert np.array_equal(column(0, name, parameters), np.hstack([once] * 3))
    assert_same_epochs(name, parameters)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_rows_across_blocks_and_tasks(end, tmp_path):
    rows = [f"{row},{-row}" for row in range(20_000)]
    rows[5000] += " " * 70_000 + end + "# " + "long " * 30_000
    parameters = text_parameters("CSVIter", end.join(rows), tmp_path) | {"batch_size": 11_000}
    batches = [batch.data[0].asnumpy() for batch in mx.io.CSVIter(**parameters)]
    assert np.array_equal(np.vstack(batches), np.outer(np.arange(22_000) % 20_000, [1, -1]))
    text_parameters("CSVIter", end.join([*rows, "1,x"]), tmp_path)
    with pytest.raises(mx.MXNetError, match="line 20002: column 2"):
        list(mx.io.CSVIter(**parameters))
    text = "".join(f"{row} {row % 2}:{row + 1}{end}" for row in range(150))
    parameters = text_parameters("LibSVMIter", text, tmp_path) | {"batch_size": 100}
    assert_same_epochs("LibSVMIter", parameters)


def test_each_file_of_a_table_has_its_own_header_and_separator(tmp_path):
    for name, text in enumerate(["x,y\n1,2\n", "x,y\n", "", "3;4,5\n", "Title\nx\ty\n5\t6"]):
        (tmp_path / str(name)).write_text(text)
    (tmp_path / ".labels").write_text("class\n7\n8\n9\n")
    parameters = {
        "data_csv": str(tmp_path),
        "label_csv": str(tmp_path / ".labels"),
        "data_shape": (2,),
    }
    assert column(0, "CSVIter", parameters).tolist() == [[[1, 2], [3, 4.5], [5, 6]]]
    assert column(1, "CSVIter", parameters).tolist() == [[7, 8, 9]]
    (tmp_path / "5").write_text("y;x\n1;2\n")
    with pytest.raises(mx.MXNetError, match=r"5', line 1.*another order"):
        epochs("CSVIter", parameters)


@pytest.mark.parametrize("text", ["1,2\n3,456\n", "1,2\n3,", "12,34,5\n"])
def test_a_table_that_is_rewritten_under_an_iterator_is_not_misread(text, tmp_path):
    (tmp_path / "csv").write_text("1,2\n3,4\n")
    # A row that is loaded ahead would be read before the change.
    settings = {"data_shape": (2,), "batch_size": 1, "prefetch_buffer": 0}
    iterator = mx.io.CSVIter(data_csv=str(tmp_path / "csv"), **settings)
    (tmp_path / "csv").write_text(text)
    with pytest.raises(mx.MXNetError, match=r"line 2.*has changed"):
        list(iterator)


def test_any_number_of_files_takes_one_descriptor(tmp_path):
    shards = {
        "csv": lambda shard: f"{shard}\n".encode(),
        "svm": lambda shard: f"0 1:{shard}\n".encode(),
        "rec": lambda shard: images.records([images.png(np.full((1, 1, 1), shard, "uint8"))]),
    }
    for name, contents in shards.items():
        (tmp_path / name).mkdir()
        for shard in range(1, 201):
            (tmp_path / name / f"{shard:03}").write_bytes(contents(shard))
    run_snippet(f"""
        import os, resource
        os.chdir({str(tmp_path)!r})
        # The listing's own descriptor is counted too, which leaves one for each of the four inputs.
        most = len(os.listdir("/proc/self/fd")) + 3
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        joined = ";".join(f"csv/{{shard:03}}" for shard in range(1, 201))
        iterators = [
            mx.io.CSVIter(data_csv="csv", label_csv=joined, data_shape=(1,), batch_size=50),
            mx.io.LibSVMIter(data_libsvm="svm", data_shape=(2,), batch_size=50),
            mx.io.ImageRecordIter(
                path_imgrec="rec", data_shape=(1, 1, 1), batch_size=50, shuffle=True
            ),
        ]
        os.chdir("/")
        for iterator in iterators * 2:
            rows = [row.sum() for batch in iterator for row in batch.data[0].asnumpy()]
            assert sorted(rows) == list(range(1, 201))
            iterator.reset()
    """)


def test_unknown_parameters_are_passed_over(valid):
    for name, parameters in valid.items():
        extra = {"shufle": True, "random_crop": True, "input_shape": (784,)}
        extra |= {"shuffle": True, "num_parts": 2} if name == "CSVIter" else {}
        assert_same_epochs(name, parameters | extra)


def listed_parameters():
    count, creators, listed = ctypes.c_uint(), ctypes.POINTER(ctypes.c_void_p)(), set()
    mx.base._LIB.MXListDataIters(ctypes.byref(count), ctypes.byref(creators))
    for creator in creators[: count.value]:
        texts, lists = (
            [ctypes.c_char_p() for _ in "12"],
            [ctypes.POINTER(ctypes.c_char_p)() for _ in "123"],
        )
        mx.base._LIB.MXDataIterGetIterInfo(
            ctypes.c_void_p(creator), *map(ctypes.byref, (*texts, count, *lists))
        )
        listed |= {(texts[0].value, lists[0][at], lists[1][at]) for at in range(count.value)}
    return sorted(listed)


def test_every_parameter_of_the_reference_is_listed():
    assert set(map(tuple, oracle(listed_parameters))) - set(listed_parameters()) == set()


def advancing(name, parameters):
    iterator, more = getattr(mx.io, name)(**parameters, batch_size=4), ctypes.c_int()
    return Task(
        lambda: library.call("MXDataIterNext", iterator.handle, ctypes.byref(more)),
        observe=lambda _: [iterator.getdata().asnumpy(), iterator.getlabel(), iterator.getpad()],
    )


def opening(name, parameters):
    return Task(
        lambda: getattr(mx.io, name)(**parameters, batch_size=2),
        observe=lambda it: contents(it.next()),
    )


@pytest.mark.parametrize(
    "name", ["CSVIter", "LibSVMIter", "MNISTIter", "ImageRecordIter", "ImageDetRecordIter"]
)
def test_running_out_of_memory_loses_no_batch(name, valid, thorough):
    # A batch that has been loaded ahead meets no fault.
    parameters = valid[name] | {"prefetch_buffer": 0}
    if name == "ImageRecordIter":
        files = [images.files()[file] for file in ("420.jpg", "3.png", "progressive.jpg", "24.bmp")]
        files += [images.files()[file] for file in ("thirds.jpg", "lzw.tif", "fax-group4.tif")]
        Path(parameters["path_imgrec"]).write_bytes(images.records(files + files[:1]))
        parameters |= {"shuffle": True, "resize": 12, "rand_crop": True, "rotate": 10}
    if name == "ImageDetRecordIter":
        parameters |= {"rand_crop_prob": 1, "rand_pad_prob": 1, "max_pad_scale": 2}
        parameters |= {"resize_mode": "fit", "path_imgrec": parameters["path_imgrec"][:-1] + ".*"}
    if name == "MNISTIter":
        Path(parameters["image"]).write_bytes(images.idx(images.pixels(8, 2, 3)))
        Path(parameters["label"]).write_bytes(images.idx(np.arange(8, dtype="uint8")))
    for task in [advancing, opening][: 1 + thorough]:
        run_trials(sweep, f"{task.__name__} {name}", functools.partial(task, name, parameters))
