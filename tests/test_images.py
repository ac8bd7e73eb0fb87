"""Decoding and resizing against 1.9.1's OpenCV. docs/data.md gives these bounds."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon.data.vision import transforms

from harness import images, keel
from harness.oracle import assert_agrees, oracle
from harness.process import run_snippet

FILES = images.files()


def distance(function, *arguments):
    ours, theirs = function(*arguments).asnumpy(), oracle(function, *arguments)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    difference = np.abs(ours.astype("float64") - theirs)
    return difference.max()


def decode(contents, flag=1):
    return mx.image.imdecode(contents, flag=flag)


@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.parametrize("name", FILES)
def test_decoding(name, flag):
    assert distance(decode, FILES[name], flag) <= (
        1 if name == "cmyk.jpg" or (flag == 0 and "jpg" not in name) else 0
    )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["444.jpg", "progressive.jpg"])
@pytest.mark.parametrize("keep_jfif", [False, True])
def test_exif_orientation(name, orientation, keep_jfif):
    contents = images.oriented(FILES[name], orientation, keep_jfif, "<>"[orientation % 2])
    assert distance(decode, contents) == 0
    assert distance(decode, contents, 129) == 0


def resize(size, interp):
    return mx.image.imresize(mx.nd.array(images.pixels(96, 130), dtype="uint8"), *size, interp)


@pytest.mark.parametrize("size", [(65, 48), (37, 29), (224, 224), (300, 50), (1, 1)])
@pytest.mark.parametrize("interp", range(5))
def test_resizing_bytes(interp, size):
    assert distance(resize, size, interp) <= min(interp, 1)


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_short_is_an_error(name):
    with pytest.raises(mx.MXNetError, match="damaged or cut short"):
        decode(FILES[name][: len(FILES[name]) * 49 // 50 - 25])
    assert keel.last_kind() == "bad file"


def test_stray_bytes_between_the_segments_of_a_jpeg_are_passed_over():
    clean = FILES["420.jpg"]
    assert np.array_equal(
        decode(clean[:20] + bytes(5) + clean[20:]).asnumpy(), decode(clean).asnumpy()
    )


@pytest.mark.parametrize(("contents", "what"), [(b"GIF89a", "GIF"), (b"<html>", "download")])
def test_another_format_is_named(contents, what):
    with pytest.raises(mx.MXNetError, match=what):
        decode(contents)


def test_the_decoded_size_is_limited():
    with pytest.raises(mx.MXNetError, match=r"60000x50000.*MXKEEL_IMAGE_SIZE_LIMIT"):
        decode(images.png(images.pixels(1, 1), size=(50_000, 60_000)))
    code = """
        import pytest
        from harness import images
        mx.image.imdecode(images.png(images.pixels(10, 10)))
        with pytest.raises(mx.MXNetError, match="limit of 300 B"):
            mx.image.imdecode(images.png(images.pixels(10, 11)))
    """
    run_snippet(code, environment={"MXKEEL_IMAGE_SIZE_LIMIT": "300"})


def test_a_file_is_read_anew_each_time(tmp_path):
    for image in images.pixels(2, 3), images.pixels(4, 1):
        (tmp_path / "x.png").write_bytes(images.png(image))
        assert np.array_equal(mx.image.imread(str(tmp_path / "x.png")).asnumpy(), image)


def prepare():
    image = mx.image.imdecode(images.png(images.pixels(20, 30))).astype("float32")
    steps = (
        transforms.Resize(16, keep_ratio=True),
        transforms.CenterCrop(12),
        transforms.CropResize(1, 2, 8, 8, 6, 1),
    )
    pipeline = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(0.5, 0.2)])
    return pipeline(image), mx.image.center_crop(mx.image.resize_short(image, 12), (8, 8))[0] / 255


def test_transforms():
    assert_agrees(prepare)


def test_random_transforms_repeat_after_a_seed():
    steps = transforms.RandomFlipLeftRight(), transforms.RandomColorJitter(0.3, 0.3, 0.3, 0.1)
    pipeline = transforms.Compose([*steps, transforms.RandomLighting(0.1)])
    image = mx.nd.array(images.pixels(4, 5), dtype="uint8")

    def draws(transform):
        mx.random.seed(1)
        return [transform(image).asnumpy().tobytes() for _ in range(40)]

    assert draws(pipeline) == draws(pipeline)
    assert [len(set(draws(each))) for each in (steps[0], pipeline)] == [2, 40]
