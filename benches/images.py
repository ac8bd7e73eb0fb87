"""Images a second from the record iterators, for the usual recipes, beside MXNet 1.9.1.

usage: python benches/images.py LIBRARY [--threads N]
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

IMAGES, BATCH = 256, 32
MEANS = {"mean_r": 124, "mean_g": 117, "mean_b": 104, "std_r": 58, "std_g": 57, "std_b": 57}
CROP = {"rand_crop": True, "rand_mirror": True}
INCEPTION = {
    "random_resized_crop": True,
    "min_random_area": 0.08,
    "min_aspect_ratio": 0.75,
    "max_aspect_ratio": 1.33,
    "rand_mirror": True,
}
JITTER = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "pca_noise": 0.1}
SSD = {
    "data_shape": (3, 300, 300),
    "resize_mode": "force",
    "inter_method": 10,
    "rand_mirror_prob": 0.5,
    "rand_pad_prob": 0.5,
    "max_pad_scale": 2,
    "rand_crop_prob": 0.8,
    "min_crop_scales": (0.3,),
    **{f"random_{name}_prob": 0.5 for name in ("hue", "saturation", "illumination", "contrast")},
    **{"max_random_hue": 18, "max_random_saturation": 32, "max_random_illumination": 32},
    "max_random_contrast": 0.5,
}
RECIPES: dict[str, tuple[str, dict[str, Any]]] = {
    "crop and mirror": ("photos", CROP),
    "resize and centre crop": ("photos", {"resize": 256, **MEANS}),
    "the same, cubic": ("photos", {"resize": 256, "inter_method": 2, **MEANS}),
    "the same, by area": ("photos", {"resize": 256, "inter_method": 3, **MEANS}),
    "random resized crop": ("photos", {**INCEPTION, **MEANS}),
    "with colour jitter and lighting": ("photos", {**INCEPTION, **JITTER, **MEANS}),
    "HSL jitter": ("photos", {**CROP, "random_h": 36, "random_s": 50, "random_l": 50}),
    "rotation and shear": ("photos", {**CROP, "max_rotate_angle": 10, "max_shear_ratio": 0.1}),
    "CIFAR: pad and crop": ("icons", {"data_shape": (3, 32, 32), "pad": 4, **CROP}),
    "SSD": ("boxes", SSD),
}


def write_records(folder: Path) -> None:
    """JPEGs of noise that falls off with frequency, as a photograph's detail does."""
    import mxnet as mx
    from PIL import Image

    random = np.random.default_rng(0)
    for name, size, label, count in (
        ("photos", (500, 375), 0, IMAGES),
        ("icons", (32, 32), 0, 32 * IMAGES),
        ("boxes", (500, 375), [2, 5, 0, 0.2, 0.2, 0.8, 0.8], IMAGES),
    ):
        files = []
        for _ in range(8):
            layers = (random.integers(0, 256, (2**k, 2**k, 3), np.uint8) for k in range(2, 9))
            pixels = np.mean([np.array(Image.fromarray(layer).resize(size)) for layer in layers], 0)
            files.append(io.BytesIO())
            picture = Image.fromarray((3 * pixels - 255).clip(0, 255).astype(np.uint8))
            picture.save(files[-1], "JPEG", quality=90)
        writer = mx.recordio.MXRecordIO(str(folder / name), "w")
        for number in range(count):
            header = mx.recordio.IRHeader(0, label, number, 0)
            writer.write(mx.recordio.pack(header, files[number % len(files)].getvalue()))
        writer.close()


def measure(folder: Path, threads: int) -> dict[str, tuple[float, float]]:
    """For each recipe, images a second by the clock and by processor time, in the best epoch."""
    import mxnet as mx

    assert hasattr(mx.base._LIB, "MXKeelDescribe") == ("MXNET_LIBRARY_PATH" in os.environ)
    rates = {}
    for name, (file, recipe) in RECIPES.items():
        make = mx.io.ImageDetRecordIter if file == "boxes" else mx.io.ImageRecordIter
        settings = {"data_shape": (3, 224, 224), "preprocess_threads": threads, **recipe}
        batches = make(path_imgrec=str(folder / file), batch_size=BATCH, verbose=False, **settings)
        epochs = []
        for _ in range(4):
            start = np.array([time.perf_counter(), time.process_time()])
            count = sum(len(batch.label[0].asnumpy()) for batch in batches)
            epochs.append(count / (np.array([time.perf_counter(), time.process_time()]) - start))
            batches.reset()
        rates[name] = tuple(np.max(epochs[1:], axis=0))
        del batches
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--records", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.records:
        return print(json.dumps(measure(options.records, options.threads)))
    stock = {name: value for name, value in os.environ.items() if name != "MXNET_LIBRARY_PATH"}
    with tempfile.TemporaryDirectory() as folder:
        write_records(Path(folder))
        command = [sys.executable, *sys.argv, "--records", folder]
        ours, theirs = (
            json.loads(subprocess.check_output(command, env=environment))
            for environment in (
                stock | {"MXNET_LIBRARY_PATH": str(options.library.resolve())},
                stock,
            )
        )
    print("| recipe | mxkeel | 1.9.1 | mxkeel, per core | 1.9.1, per core |\n|---|---|---|---|---|")
    for name in RECIPES:
        rates = (library[name][clock] for clock in (0, 1) for library in (ours, theirs))
        print(f"| {name} | " + " | ".join(f"{rate:,.0f}" for rate in rates) + " |")


if __name__ == "__main__":
    main()
