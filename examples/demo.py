"""An ordinary Gluon program: classifies a photograph, runs out of memory by mistake, and goes on.
Then it trains on a batch that is too large for its limit.

mxkeel run --memory-limit 1GiB examples/demo.py FOLDER

FOLDER is what convert_resnet18.py made.
"""

import sys
from pathlib import Path

import mxnet as mx
import numpy as np
import skimage
from mxnet import autograd, gluon, nd

import mxkeel


def photograph() -> nd.NDArray:
    """The middle of scikit-image's picture of a cat, as the network expects it."""
    square = skimage.transform.resize(skimage.data.chelsea()[:, 75:375], (224, 224))
    scaled = (square - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return nd.array(scaled.transpose(2, 0, 1)[np.newaxis])


def classify(net: gluon.Block, classes: list[str]) -> None:
    chances = net(photograph()).softmax()[0].asnumpy()
    for index in np.argsort(-chances)[:3]:
        print(f"  {chances[index]:6.1%}  {classes[index]}")


def train(net: gluon.Block, batch: int) -> None:
    with autograd.record():
        scores = net(photograph().tile((batch, 1, 1, 1)))
        loss = gluon.loss.SoftmaxCELoss()(scores, nd.zeros(batch))
    loss.backward()
    memory = mxkeel.memory_statistics()
    print(f"  It finished with a peak of {memory.peak_bytes >> 20} MiB,", end=" ")
    print(f"by computing {memory.recomputed_bytes >> 20} MiB of saved values again.")


def main(folder: Path) -> None:
    print("Library:", mx.base._LIB._name)
    if "MXKEEL" not in mx.runtime.Features():
        sys.exit("That is not mxkeel. Start the program with `mxkeel run`.")
    net = gluon.model_zoo.vision.resnet18_v1()
    net.load_parameters(str(folder / "resnet18.params"))
    net.hybridize(static_alloc=True)
    classes = (folder / "classes.txt").read_text().splitlines()

    print("\nResNet-18 on a photograph of a cat:")
    classify(net, classes)

    n, loss = 100_000, gluon.loss.SoftmaxCELoss()
    print("\nA loss whose weights have shape (n,) in place of (n,1):")
    try:
        loss(nd.ones((n, 1)), nd.ones(n), nd.ones(n))
    except MemoryError as error:
        print(" ", error)
    total = loss(nd.ones((n, 1)), nd.ones(n), nd.ones((n, 1))).sum().asscalar()
    print(f"With the right shape, the losses sum to {total}.")

    print("\nThe same network, in the same process:")
    classify(net, classes)

    print("\nA training step on 64 photographs, which is too much for the limit:")
    train(net, 64)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
