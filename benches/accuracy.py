"""How close a trained ResNet-18 in int8 comes to float32 on photographs, on both libraries.

The arguments are the folder of the demo's weights, and mxkeel's library.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

PHOTOGRAPHS = (
    "astronaut",
    "chelsea",
    "coffee",
    "rocket",
    "hubble_deep_field",
    "immunohistochemistry",
)
SIDE = 224


def crops(seed: int, count: int) -> np.ndarray:
    """Squares of random sizes from each of scikit-image's photographs."""
    import skimage

    chance, squares = np.random.default_rng(seed), []
    for image in (getattr(skimage.data, name)() for name in PHOTOGRAPHS):
        for side in chance.integers(SIDE, min(image.shape[:2]), count):
            top, left = (chance.integers(extent - side) for extent in image.shape[:2])
            square = image[top : top + side, left : left + side]
            squares.append(skimage.transform.resize(square, (SIDE, SIDE)))
    normalized = (np.array(squares) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.array(normalized.transpose(0, 3, 1, 2), "float32")


def work(demo: Path, folder: Path, library: str, writers: list[str]) -> None:
    """Quantizes on the library that is loaded, and then runs each writer's file."""
    import mxnet as mx
    from mxnet.contrib.quantization import quantize_net_v2

    assert ("MXKEEL" in mx.runtime.Features()) == (library == "mxkeel")
    samples, images = (
        mx.nd.array(np.load(folder / f"{name}.npy")) for name in ("samples", "images")
    )
    net = mx.gluon.model_zoo.vision.resnet18_v1()
    net.load_parameters(str(demo / "resnet18.params"))
    batches = mx.io.NDArrayIter(samples, batch_size=6)
    small = quantize_net_v2(net, calib_data=batches, calib_mode="naive")
    small.hybridize()
    small(samples[:1])
    small.export(str(folder / library))
    exact = net(images).asnumpy()
    for writer in writers:
        files = f"{folder / writer}-symbol.json", "data", f"{folder / writer}-0000.params"
        scores = mx.gluon.SymbolBlock.imports(*files)(images).asnumpy()
        error = np.linalg.norm(scores - exact) / np.linalg.norm(
            exact - exact.mean(1, keepdims=True)
        )
        same = (scores.argmax(1) == exact.argmax(1)).sum()
        print(f"| {writer} | {library} | {error:.1%} | {same} of {len(exact)} |", flush=True)


def main(demo: str, library: str) -> None:
    print(
        "| quantized by | run on | error of the scores | same first class |\n|---|---|--:|--:|",
        flush=True,
    )
    stock = {key: value for key, value in os.environ.items() if key != "MXNET_LIBRARY_PATH"}
    ours = stock | {"MXNET_LIBRARY_PATH": str(Path(library).resolve())}
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "samples"), crops(0, 4))
        np.save(Path(folder, "images"), crops(1, 20))
        for environment, *names in (
            (stock, "1.9.1", "1.9.1"),
            (ours, "mxkeel", "1.9.1", "mxkeel"),
            (stock, "1.9.1", "mxkeel"),
        ):
            command = [sys.executable, __file__, "--work", demo, folder, *names]
            subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1] == "--work":
        work(Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4], sys.argv[5:])
    else:
        main(*sys.argv[1:])
