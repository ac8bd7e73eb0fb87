"""`ImageDetRecordIter` against 1.9.1's. tests/test_data.py has what all iterators share."""

import mxnet as mx
import numpy as np
import pytest

from harness import images
from harness.compare import assert_same
from harness.oracle import oracle

ONE = [2, 5, 1, 0.25, 0.25, 0.5, 0.75]
# A longer header, a further number for each object, an empty box and one that sticks out.
SEVERAL = [3, 6, 9, 1, 0.1, 0.2, 0.5, 0.5, 7, *[-1] * 6, 2, -0.2, 0.6, 1.3, 0.9, 8]
PICTURE = images.pixels(20, 30)


def dataset(folder, labels, picture=PICTURE):
    (folder / "rec").write_bytes(images.records([images.png(picture)] * len(labels), labels))
    return {
        "path_imgrec": str(folder / "rec"),
        "data_shape": (3, 20, 30),
        "batch_size": len(labels),
    }


def epoch(parameters):
    """The images and the labels of its only batch."""
    [batch] = [
        (x.data[0].asnumpy(), x.label[0].asnumpy()) for x in mx.io.ImageDetRecordIter(**parameters)
    ]
    return batch


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"label_pad_width": 25, "label_pad_value": -7},
        {"rand_mirror_prob": 1},
        {"mean_r": 10, "mean_b": -5, "std_g": 2, "std_b": -2, "scale": 0.5},
        {"mean_r": -10, "mirror": True},
        {"data_shape": (1, 7, 9), "inter_method": 0},
        {"resize": 10, "inter_method": 0},
        {"aug_seq": "", "rand_mirror_prob": 1},
        {"aug_seq": "det_aug_default,det_aug_default", "rand_mirror_prob": 1},
    ],
    ids=str,
)
def test_batches_are_those_of_the_reference(changes, tmp_path):
    parameters = dataset(tmp_path, [ONE, SEVERAL, [7, 5, 0, 0, 0, 0, 0]]) | changes
    assert_same(epoch(parameters), oracle(epoch, parameters))


@pytest.mark.parametrize("mode", ["fit", "shrink"])
@pytest.mark.parametrize("size", [(8, 8), (10, 40), (40, 45)])
def test_an_image_may_keep_its_proportions(mode, size, tmp_path):
    parameters = dataset(tmp_path, [ONE]) | {"resize_mode": mode, "data_shape": (3, *size)}
    (ours, labels), (theirs, expected) = epoch(parameters), oracle(epoch, parameters)
    assert_same(labels, expected)
    # 1.9.1 doesn't clear the rest.
    height, width = labels[0, 1:3].astype(int)
    assert np.abs(ours - theirs)[..., :height, :width].max() <= 1
    assert not ours[..., height:, :].any()
    assert not ours[..., width:].any()


def test_a_list_of_labels_and_a_mean_image(tmp_path):
    lines = [[10, *SEVERAL, "a.png"], [11, *ONE, "b.png"]]
    (tmp_path / "list").write_text("".join("\t".join(map(str, line)) + "\n" for line in lines))
    plain = dataset(tmp_path, [ONE] * 2)
    listed, centred = {"path_imglist": str(tmp_path / "list")}, {"mean_img": str(tmp_path / "mean")}
    assert not epoch(plain | centred)[0].any()
    for changes in listed, centred | {"std_r": 2}, centred | {"mean_g": 3}:
        assert_same(epoch(plain | changes), oracle(epoch, plain | changes))
    expected = epoch(plain | listed)
    (tmp_path / "list").write_bytes((tmp_path / "list").read_bytes().replace(b"b.", b"1 \xe9."))
    assert_same(epoch(plain | listed), expected)


CROP = {"rand_crop_prob": 1, "min_crop_scales": 0.3}
PAD = {"rand_pad_prob": 0.7, "max_pad_scale": 3}


def test_boxes_follow_their_pixels(tmp_path):
    picture = np.zeros((80, 120, 3), "uint8")
    picture[20:60, 30:60] = 255
    changes = (
        CROP | PAD | {"rand_mirror_prob": 0.5, "data_shape": (3, 40, 40), "min_crop_scales": 0.5}
    )
    parameters = dataset(tmp_path, [ONE] * 30, picture) | changes
    batch, labels = epoch(parameters)
    for image, row in zip(batch, labels, strict=True):
        rows, columns = np.nonzero(image[0] > 191)
        found = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert np.abs(row[7:] * 40 - found).max() < 2
    assert len(np.unique(labels, axis=0)) == 30
    assert_same(epoch(parameters), (batch, labels))
    assert not np.array_equal(epoch(parameters | {"seed": 1})[1], labels)


def summary(parameters):
    """For each image: the change of its pixels, its count of objects, the first one's shape."""
    batch, labels = epoch(parameters)
    change = np.abs(batch - PICTURE[:4, :6].transpose(2, 0, 1)).mean(axis=(1, 2, 3))
    return np.c_[change, labels[:, 3], labels[:, 7:9], labels[:, 9:11] - labels[:, 7:9]]


@pytest.mark.parametrize(
    "changes",
    [
        PAD | {"rand_mirror_prob": 0.3},
        CROP | {"rand_crop_prob": 0.6, "min_crop_aspect_ratios": 0.5, "max_crop_aspect_ratios": 2},
        CROP | {"crop_emit_mode": "overlap", "emit_overlap_thresh": 0.6},
        CROP | {"min_crop_overlaps": 0.4, "max_crop_trials": 5},
        CROP | {"max_crop_overlaps": 0.15},
        CROP | {"min_crop_sample_coverages": 0.4},
        CROP | {"max_crop_sample_coverages": 0.15},
        CROP | {"min_crop_object_coverages": 0.95},
        CROP | {"max_crop_object_coverages": 0.4},
        CROP | {"num_crop_sampler": 2, "min_crop_scales": (0.3, 0.9), "max_crop_scales": (0.4, 1)},
        {"max_random_hue": 30, "random_hue_prob": 0.5},
        {"max_random_saturation": 80, "random_saturation_prob": 0.8},
        {"max_random_illumination": 50, "random_illumination_prob": 0.8},
        {"max_random_contrast": 0.5, "random_contrast_prob": 0.5},
    ],
    ids=lambda changes: list(changes)[-1],
)
def test_random_augmentations_are_distributed_as_those_of_the_reference(changes, tmp_path):
    count, is_crop = 400, "rand_crop_prob" in changes
    parameters = dataset(
        tmp_path,
        [[*ONE, 2, 0.4, 0.1, 0.9, 0.5]] * count,
        PICTURE[:4, :6].repeat(4**is_crop, 0).repeat(4**is_crop, 1),
    )
    # With one thread, 1.9.1's random numbers follow from its seed.
    parameters |= changes | {"data_shape": (3, 4, 6), "preprocess_threads": 1}
    ours, theirs = summary(parameters), oracle(summary, parameters)
    error = np.sqrt((ours.var(axis=0) + theirs.var(axis=0)) / count)
    assert (np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) <= 4 * error + 1e-4).all()


@pytest.mark.parametrize(
    ("labels", "changes", "message"),
    [
        ([*ONE, 1], {}, "record at byte 0: its 8 labels must be"),
        ([], {}, "its 1 labels must be"),
        (ONE, {"label_width": 8}, "7 labels, but label_width is 8"),
        (ONE, {"label_pad_width": 5}, "label_pad_width is 5, but an image has 7"),
        (ONE, {"min_crop_scales": (0.1, 0.2)}, "min_crop_scales has 2 numbers"),
        (ONE, {"max_crop_scales": 2}, "from 0 to 1"),
        (ONE, {"min_crop_aspect_ratios": 2}, "in order"),
        (ONE, {"aug_seq": "", "data_shape": (3, 8, 8)}, "nothing that resizes"),
        (ONE, {"rand_pad_prob": 1, "max_pad_scale": 1e30}, "elements|too large"),
    ],
)
def test_wrong_labels_and_parameters_are_errors(labels, changes, message, tmp_path):
    with pytest.raises(mx.MXNetError, match=message):
        epoch(dataset(tmp_path, [labels]) | changes)
