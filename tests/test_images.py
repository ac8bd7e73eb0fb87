"""Decoding and resizing against 1.9.1's OpenCV. docs/data.md gives these bounds."""

import struct

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon.data.vision import transforms

from harness import encoders, images, keel, tiff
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
    assert distance(decode, FILES[name], flag) <= (name == "cmyk.jpg")


# Between them they end a row at every bit of its padding, and at every edge of a block.
SIZES = [(1 + width % 19, width) for width in (*range(1, 35), 64, 100)]


def decode_all(files):
    settings = {"flag": 0}, {"flag": 1}, {"to_rgb": False}
    return [
        mx.image.imdecode(contents, **each).asnumpy() for contents in files for each in settings
    ]


def assert_same_pixels(files, tolerance=0):
    pairs = zip(decode_all(files), oracle(decode_all, files), strict=True)
    for index, (ours, theirs) in enumerate(pairs):
        assert ours.shape == theirs.shape
        assert np.abs(ours.astype(int) - theirs).max() <= tolerance, f"file {index // 3}"


@pytest.mark.parametrize("bits", [1, 4, 8, 16, 24, 32])
def test_bmp_of_every_depth_width_and_header(bits):
    layouts = [{"top_down": True}, {"gap": 6}, {"colors": 2}, {"header": 64}, {"header": 124}]
    layouts += [{"header": 12}] * (bits != 16)
    files = [encoders.bmp(*size, bits) for size in SIZES]
    assert_same_pixels(
        files + [encoders.bmp(*size, bits, **each) for each in layouts for size in SIZES[::7]]
    )


@pytest.mark.parametrize(
    ("bits", "masks"),
    [(16, (0xF800, 0x7E0, 0x1F)), (16, (0x7C00, 0x3E0, 0x1F)), (32, (0xFF0000, 0xFF00, 0xFF))],
)
def test_bmp_with_bit_fields(bits, masks):
    short, long = (
        [encoders.bmp(*size, bits, masks=masks, compression=3, header=header) for size in SIZES[:5]]
        for header in (40, 124)
    )
    assert_same_pixels(short)
    # 1.9.1 looks for the masks after the header, even where they are in it.
    assert all(map(np.array_equal, decode_all(long), decode_all(short)))


@pytest.mark.parametrize(
    ("bits", "masks", "pixel", "expected"),
    [
        (32, (0xFF000000, 0xFF0000, 0xFF00), 0x10203040, [0x10, 0x20, 0x30]),
        (32, (0x3FF00000, 0xFFC00, 0x3FF), 0x3FF80000, [255, 128, 0]),
        (16, (0xF00, 0xF0, 0xF), 0xF81, [255, 0x88, 0x11]),
    ],
)
def test_bit_fields_that_the_reference_ignores_or_refuses(bits, masks, pixel, expected):
    contents = encoders.bmp_of(np.array([[pixel]]), bits, masks=masks, compression=3)
    assert decode(contents).asnumpy().ravel().tolist() == expected


def runs(*codes):
    return encoders.bmp_file((3, 3), 8, bytes(codes), compression=1)


def test_bmp_with_run_lengths():
    files = [encoders.run_length_bmp(*size, bits) for size in SIZES for bits in (4, 8)]
    jumping, ending_early = runs(1, 5, 0, 2, 1, 1, 1, 6, 0, 0, 3, 7, 0, 1), runs(2, 5, 0, 1)
    assert_same_pixels([*files, jumping, ending_early, runs(3, 5, 3, 6, 3, 7, 0, 1)])
    padded = runs(3, 5, 1, 0, 0, 0, 4, 6, 0, 0, 3, 7, 0, 1)
    assert np.array_equal(decode(padded).asnumpy(), decode(runs(3, 5, 3, 6, 3, 7)).asnumpy())


DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
PNG_TYPES = [(color, bits) for color, depths in DEPTHS.items() for bits in depths]


@pytest.mark.parametrize(("color", "bits"), PNG_TYPES)
def test_png_of_every_type_and_depth(color, bits):
    layouts = [{}, {"interlaced": True}, {"transparent": color < 4, "colors": 2}]
    assert_same_pixels(
        [encoders.png(*size, color, bits, **each) for each in layouts for size in SIZES[:9]]
    )


@pytest.mark.parametrize(
    ("color", "bits"), [(0, 8), (2, 8), (2, 16), (3, 4), (4, 16), (6, 8), (6, 16)]
)
def test_png_turns_grey_by_its_gamma(color, bits):
    gamma, srgb = encoders.gamma, encoders.chunk(b"sRGB", b"\0")
    primaries = struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000)
    significant = bytes([min(max(bits, 8) - 1, 9)] * {0: 1, 4: 2, 6: 4}.get(color, 3))
    chunks = [gamma(value) for value in (0, 45455, 55556, 95100, 96000, 100000, 220000)]
    chunks += [srgb, gamma(100000) + srgb, srgb + gamma(100000), srgb + gamma(44000)]
    chunks += [gamma(45455) + gamma(70000), gamma(45455)[:-1] + b"\0"]
    chunks += [
        encoders.chunk(b"cHRM", primaries),
        encoders.chunk(b"sBIT", significant) + gamma(45455),
    ]
    assert_same_pixels([encoders.png(20, 60, color, bits, each) for each in chunks])


def test_only_a_published_srgb_profile_gives_a_gamma():
    def grey(chunks):
        return decode(encoders.png(9, 9, 2, 8, chunks), 0).asnumpy().tolist()

    def profile(adler):
        return encoders.chunk(b"iCCP", b"name\0\0" + bytes(9) + struct.pack(">I", adler))

    assert grey(profile(0x0398F3FC)) == grey(encoders.gamma(45455)) != grey(b"") == grey(profile(1))


@pytest.mark.parametrize(
    ("sampling", "adobe", "tolerance"),
    [
        *[
            ([luma, (1, 1), (1, 1)], None, 0)
            for luma in [(1, 1), (2, 1), (2, 2), (4, 1), (1, 4), (4, 2), (1, 3), (3, 1), (3, 2)]
        ],
        ([(2, 2)], None, 0),
        ([(3, 1)], None, 0),
        ([(1, 1), (3, 1), (3, 1)], None, 0),
        ([(3, 1), (1, 1), (1, 1)], 0, 0),
        ([(1, 1), (2, 2), (2, 2)], None, 0),
        ([(2, 2), (1, 2), (1, 2)], None, 0),
        ([(1, 1)] * 3, 0, 0),
        ([(1, 2), (1, 1), (1, 1)], None, 3),
        ([(1, 1)] * 4, 0, 2),
        ([(2, 2), (1, 1), (1, 1), (2, 2)], 2, 2),
    ],
    ids=str,
)
def test_jpeg_of_every_sampling_and_width(sampling, adobe, tolerance):
    assert_same_pixels([encoders.jpeg(*size, sampling, adobe) for size in SIZES], tolerance)


GREYS = tiff.WHITE_IS_ZERO, tiff.BLACK_IS_ZERO
TIFF_TYPES = [(colors, bits, ()) for colors in (*GREYS, tiff.PALETTE) for bits in (1, 2, 4, 8)]
TIFF_TYPES += [(colors, 16, ()) for colors in GREYS] + [(colors, 8, (2,)) for colors in GREYS]
TIFF_TYPES += [(tiff.RGB, bits, extra) for bits in (8, 16) for extra in [(), (0,), (1,), (2,)]]
TIFF_TYPES += [(colors, 8, ()) for colors in (tiff.CMYK, tiff.YCBCR, tiff.LAB)]


@pytest.mark.parametrize(("colors", "bits", "extra"), TIFF_TYPES, ids=str)
def test_tiff_of_every_type_and_layout(colors, bits, extra):
    layouts = [{}, {"rows": 2, "order": ">"}, {"reversed_bits": True}]
    layouts += [{"compression": tiff.PACKBITS, "rows": 3}, {"compression": tiff.LZW, "rows": 7}]
    if bits >= 8:
        layouts += [{"compression": tiff.LZW, "predictor": True, "order": each} for each in "<>"]
    if colors in (tiff.RGB, tiff.CMYK, tiff.YCBCR):
        layouts += [{"planar": True, "rows": 4}, {"planar": True, "tile": (16, 16)}]
    # 1.9.1 shears the last tiles of a row if a grey pixel has more than a byte.
    if colors not in GREYS or (bits < 16 and not extra):
        layouts += [{"tile": (16, 16)}]
    sizes = (1, 1), (18, 19)
    assert_same_pixels(
        [tiff.tiff(size, colors, bits, extra, **each) for each in layouts for size in sizes]
    )


def test_tiff_with_other_tags():
    changes = [{274: [orientation]} for orientation in range(1, 9)]
    changes += [{279: None}, {279: [1]}, {278: [2**32 - 1]}, {259: None, 277: None}]
    files = [tiff.tiff((5, 7), tiff.BLACK_IS_ZERO, tags=each) for each in changes]
    files += [tiff.tiff((5, 7), tiff.PALETTE, 2, tags={320: [*range(0, 240, 20)]})]
    files += [tiff.tiff((5, 7), tiff.RGB, extra=(0,), tags={338: None})]
    files += [tiff.tiff((5, 7), tiff.LAB, tags={318: [3127, 10000, 329, 1000]})]
    files += [tiff.subsampled((7, 9), *each) for each in [(2, 1), (2, 2), (4, 1), (4, 2), (1, 2)]]
    video = {
        529: [2126, 10000, 7152, 10000, 722, 10000],
        532: [16, 1, 235, 1, *[128, 1, 240, 1] * 2],
    }
    assert_same_pixels([*files, tiff.subsampled((4, 6), 2, 2, video)])


@pytest.mark.parametrize("order", "<>")
def test_bigtiff_which_the_reference_lacks(order):
    big, small = (tiff.tiff((5, 7), tiff.RGB, rows=2, order=order, big=each) for each in (1, 0))
    assert np.array_equal(decode(big).asnumpy(), decode(small).asnumpy())


def test_a_tiff_with_a_damaged_code_keeps_its_other_strips():
    whole = tiff.tiff((6, 40), tiff.BLACK_IS_ZERO, compression=tiff.LZW, rows=3)
    damaged = whole[:-30] + b"\xff" * 30
    assert_same_pixels([damaged])
    assert np.array_equal(decode(damaged).asnumpy()[:4], decode(whole).asnumpy()[:4])


@pytest.mark.parametrize(
    "contents",
    [
        FILES["444.jpg"].replace(b"\xff\xc0", b"\xff\xc5"),
        FILES["thirds.jpg"].replace(b"\xff\xc0", b"\xff\xc2"),
        encoders.jpeg(8, 8, [(3, 1), (2, 1), (1, 1)]),
        encoders.bmp(1, 1, 24, compression=4),
        tiff.tiff((1, 1), tiff.RGB, tags={259: [8]}),
        tiff.tiff((1, 1), tiff.BLACK_IS_ZERO, 32),
        b"GIF89a",
        b"RIFF....WEBP",
        b"P6\n1 1\n255\nabc",
    ],
    ids=range(9),
)
def test_a_kind_that_is_not_supported_is_not_called_damaged(contents):
    with pytest.raises(mx.MXNetError, match="not supported"):
        decode(contents)


@pytest.mark.parametrize("flag", [3, 4, 7, 8, 17, 131, 132])
def test_other_flags_for_colour(flag):
    assert distance(decode, images.oriented(FILES["444.jpg"], 3), flag) == 0


def batch_of(path, channels, count):
    iterator = mx.io.ImageRecordIter(
        path_imgrec=path, data_shape=(channels, 5, 7), batch_size=count
    )
    return iterator.next().data[0].asnumpy(), list(iterator)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_an_iterator_decodes_alike(channels, tmp_path):
    files = [encoders.png(5, 7, color, 8, transparent=color < 4) for color in (2, 3, 4, 6)]
    files += [encoders.bmp(5, 7, 32, masks=(0xFF0000, 0xFF00, 0xFF), compression=3)]
    files += [tiff.tiff((5, 7), tiff.RGB, extra=(meaning,)) for meaning in (1, 2)]
    if channels < 4:
        files += [encoders.png(5, 7, *each, encoders.gamma(45455)) for each in PNG_TYPES]
        files += [encoders.bmp(5, 7, bits) for bits in (1, 4, 8, 16, 24, 32)]
        files += [encoders.run_length_bmp(5, 7, 4), encoders.jpeg(5, 7, [(2, 2), (1, 1), (1, 1)])]
    (tmp_path / "rec").write_bytes(images.records(files))
    arguments = str(tmp_path / "rec"), channels, len(files)
    assert np.array_equal(batch_of(*arguments)[0], oracle(batch_of, *arguments)[0])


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
    contents = FILES[name]
    end = contents.index(b"\xff\xda") if name.endswith("jpg") else len(contents) * 49 // 50 - 25
    with pytest.raises(mx.MXNetError, match="damaged or cut short"):
        decode(contents[:end])
    assert keel.last_kind() == "bad file"


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith("jpg")])
def test_a_jpeg_needs_no_end_marker(name):
    assert np.array_equal(decode(FILES[name][:-2]).asnumpy(), decode(FILES[name]).asnumpy())


@pytest.mark.parametrize("luma", [(1, 1), (2, 2), (3, 1)], ids=str)
def test_a_jpeg_that_is_cut_short_keeps_its_first_rows_and_ends_in_grey(luma):
    whole = encoders.jpeg(160, 24, [luma, (1, 1), (1, 1)])
    for half in whole[: len(whole) // 2], whole[: len(whole) // 2] + b"\xff\xd9":
        ours, theirs = decode(half).asnumpy(), oracle(decode, half)
        assert ours.shape == theirs.shape
        assert np.array_equal(ours[:48], theirs[:48])
        assert (ours[-48:] == 128).all()


@pytest.mark.parametrize("stray", [bytes(5), b"\xff\xfe\0\0", b"\xff\xe5\0\1"])
def test_stray_bytes_between_the_segments_of_a_jpeg_are_passed_over(stray):
    clean = FILES["420.jpg"]
    assert np.array_equal(
        decode(clean[:20] + stray + clean[20:]).asnumpy(), decode(clean).asnumpy()
    )


@pytest.mark.parametrize(("contents", "what"), [(b"GIF89a", "GIF"), (b"<html>", "download")])
def test_another_format_is_named(contents, what):
    with pytest.raises(mx.MXNetError, match=what):
        decode(contents)


def test_the_decoded_size_is_limited():
    with pytest.raises(mx.MXNetError, match=r"60000x50000.*MXKEEL_IMAGE_SIZE_LIMIT"):
        decode(images.png(images.pixels(1, 1), size=(50_000, 60_000)))
    with pytest.raises(mx.MXNetError, match="MXKEEL_IMAGE_SIZE_LIMIT"):
        decode(tiff.tiff((16, 16), tiff.RGB, tile=(16, 16), tags={322: [2**31]}))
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
