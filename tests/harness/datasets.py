"""A small data set for each built-in iterator."""

import numpy as np

from harness import images


def valid_parameters(folder):
    """Parameters for each iterator, with files of seven examples."""

    def saved(name, contents):
        (folder / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return str(folder / name)

    pictures = [images.png(images.pixels(12, 17, seed=seed)) for seed in range(7)]
    boxes = [[2, 5] + [seed, 0.1, 0.2, 0.7, 0.6] * (1 + seed % 3) for seed in range(7)]
    return {
        "CSVIter": {
            "data_csv": saved("csv", "".join(f"{row},{-row},3,4\n" for row in range(7))),
            "label_csv": saved("labels.csv", "".join(f"{row}\n" for row in range(7))),
            "data_shape": (2, 2),
        },
        "LibSVMIter": {
            "data_libsvm": saved(
                "svm", "".join(f"{row} {row}:0.5 8:{row + 1}\n" for row in range(7))
            ),
            "data_shape": (9,),
        },
        "MNISTIter": {
            "image": saved("digits", images.idx(images.pixels(7, 2, 3))),
            "label": saved("labels", images.idx(np.arange(7, dtype="uint8"))),
            "shuffle": False,
        },
        "ImageRecordIter": {
            "path_imgrec": saved("rec", images.records(pictures)),
            "data_shape": (3, 8, 10),
        },
        "ImageDetRecordIter": {
            "path_imgrec": saved("boxes", images.records(pictures, boxes)),
            "data_shape": (3, 12, 17),
        },
    }
