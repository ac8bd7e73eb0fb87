"""Single operators at everyday sizes. It describes their inputs, and does not import mxnet."""

from dataclasses import dataclass
from typing import Any, Literal

Shape = tuple[int, ...]


@dataclass
class Input:
    """An array that gets no gradient, unless it is positive definite."""

    kind: Literal["constant", "indices", "definite", "csr", "row_sparse", "uint8", "int32"]
    shape: Shape
    bound: float = 1
    """What its indices are below, or the share of it that is stored."""


@dataclass
class Case:
    function: str
    """Its path from `mx.nd`."""
    inputs: tuple[Shape | Input, ...]
    """A plain shape is of float32, from 0.05 to 0.95."""
    parameters: dict[str, Any]

    def title(self) -> str:
        shapes = [
            f"{each.kind} {each.shape}" if isinstance(each, Input) else str(each)
            for each in self.inputs
        ]
        stated = [
            f"{name}={value}"
            for name, value in self.parameters.items()
            if name not in ("kernel", "num_filter", "no_bias") or self.function == "Pooling"
        ]
        return f"{self.function} of " + ", ".join(shapes + stated).replace(", ", ",")


def case(function: str, *inputs: Shape | Input, **parameters: Any) -> Case:
    return Case(function, inputs, parameters)


def convolution(data: Shape, weight: Shape, stride: int = 1, pad: int = 0, **others: Any) -> Case:
    kernel, groups = weight[2:], data[1] // weight[1]
    steps = {"stride": (stride,) * len(kernel)} if stride > 1 else {}
    margins = {"pad": (pad,) * len(kernel)} if pad else {}
    grouping = {"num_group": groups} if groups > 1 else {}
    fixed = {"kernel": kernel, "num_filter": weight[0], "no_bias": True}
    return Case("Convolution", (data, weight), fixed | steps | margins | grouping | others)


def indices(bound: int, *shape: int) -> Input:
    return Input("indices", shape, bound)


SQUARE, MAPS, TOKENS = (1024, 1024), (32, 64, 28, 28), (16, 128, 512)
CHANNELS, PHOTO = (64,), Input("uint8", (375, 500, 3))
CSR, WIDE_CSR = Input("csr", SQUARE, 0.05), Input("csr", (1024, 8192), 0.01)

# These are timed alone, and again with their gradients.
DIFFERENTIABLE = [
    *(case(name, SQUARE) for name in ("relu", "sigmoid", "tanh", "log", "sqrt", "sin", "erfinv")),
    *(case("LeakyReLU", SQUARE, act_type=kind) for kind in ("leaky", "elu", "gelu")),
    case("Activation", SQUARE, act_type="softrelu"),
    case("Dropout", SQUARE, mode="always"),
    case("where", indices(2, *SQUARE), SQUARE, SQUARE),
    case("add_n", SQUARE, SQUARE, SQUARE, SQUARE),
    case("broadcast_add", TOKENS, (1, 1, 512)),
    case("broadcast_mul", (32, 512, 7, 7), (32, 512, 1, 1)),
    case("broadcast_sub", (8, 224, 224, 3), (1, 1, 1, 3)),
    case("broadcast_div", (100000, 4), (100000, 1)),
    *(case(name, TOKENS, axis=1) for name in ("sum", "max", "norm", "cumsum")),
    case("sum", (200000, 4), axis=1),
    *(case("softmax", shape) for shape in ((50000, 10), (8192, 50))),
    case("softmax", (8, 21, 64, 64), axis=1),
    case("log_softmax", (128, 10000)),
    case("CTCLoss", (100, 32, 30), indices(29, 32, 20), blank_label="last"),
    case("BatchNorm", MAPS, CHANNELS, CHANNELS, *[Input("constant", CHANNELS)] * 2),
    case("InstanceNorm", MAPS, CHANNELS, CHANNELS),
    case("LayerNorm", TOKENS, (512,), (512,)),
    case("LayerNorm", (20000, 16), (16,), (16,)),
    case("LRN", MAPS, nsize=5),
    case("Pooling", MAPS, kernel=(3, 3), stride=(2, 2)),
    case("Pooling", (32, 1024, 7, 7), kernel=(7, 7), pool_type="avg", global_pool=True),
    convolution(MAPS, (128, 64, 1, 1)),
    convolution(MAPS, (64, 64, 3, 3), pad=1),
    convolution(MAPS, (128, 64, 3, 3), 2, 1),
    convolution((8, 64, 28, 28), (64, 64, 5, 5), pad=2),
    convolution((2, 128, 32, 32), (128, 128, 3, 3), pad=2, dilate=(2, 2)),
    convolution((4, 3, 224, 224), (64, 3, 7, 7), 2, 3),
    convolution((8, 3, 227, 227), (64, 3, 11, 11), 4),
    convolution((2, 64, 128, 128), (3, 64, 3, 3), pad=1),
    convolution((32, 1, 50, 128), (100, 1, 4, 128)),
    convolution((16, 128, 256), (128, 128, 3), pad=1),
    convolution((2, 32, 8, 28, 28), (32, 32, 3, 3, 3), pad=1),
    convolution(MAPS, (64, 1, 3, 3), pad=1),
    convolution((32, 512, 4, 4), (512, 1, 3, 3), pad=1),
    convolution((8, 240, 14, 14), (240, 1, 5, 5), pad=2),
    case(
        "Deconvolution",
        (16, 128, 16, 16),
        (128, 64, 4, 4),
        kernel=(4, 4),
        num_filter=64,
        stride=(2, 2),
        pad=(1, 1),
    ),
    *(
        case("FullyConnected", (batch, 1024), (2048, 1024), (2048,), num_hidden=2048)
        for batch in (1, 8, 256)
    ),
    case("batch_dot", (96, 128, 64), (96, 128, 64), transpose_b=True),
    case("dot", (1 << 20,), (1 << 20,)),
    case("Embedding", indices(20000, 32, 128), (20000, 256), input_dim=20000, output_dim=256),
    case("Embedding", indices(100000, 4096, 26), (100000, 16), input_dim=100000, output_dim=16),
    case("take", (1000,), indices(1000, 100000)),
    case("gather_nd", SQUARE, indices(1024, 2, 100000)),
    case("concat", MAPS, MAPS),
    case("transpose", (16, 128, 8, 64), axes=(0, 2, 1, 3)),
    case("transpose", (8, 224, 224, 3), axes=(0, 3, 1, 2)),
    case("pad", MAPS, mode="reflect", pad_width=(0, 0, 0, 0, 1, 1, 1, 1)),
    case("UpSampling", (8, 64, 28, 28), scale=2, sample_type="nearest"),
    case("contrib.BilinearResize2D", (1, 21, 32, 32), height=256, width=256),
    case("BilinearSampler", (8, 64, 28, 28), (8, 2, 28, 28)),
    *(case("linalg.potrf", Input("definite", (side, side))) for side in (256, 1024)),
    case("linalg.inverse", Input("definite", (256, 256))),
    case("linalg.trsm", Input("definite", (256, 256)), (256, 256)),
]
OTHERS = [
    case("linalg.syevd", Input("definite", (128, 128))),
    case("linalg.gelqf", (128, 256)),
    case("argmax", SQUARE, axis=1),
    case("topk", (256, 1000), k=5),
    case("sort", (256, 1000)),
    case("one_hot", indices(1000, 1024), depth=1000),
    case("unravel_index", indices(1 << 20, 100000), shape=SQUARE),
    case("histogram", SQUARE, range=(0, 1)),
    case("elemwise_add", Input("int32", SQUARE), Input("int32", SQUARE)),
    case("cast", SQUARE, dtype="float16"),
    case("contrib.boolean_mask", (20000, 32), indices(2, 20000)),
    case("contrib.box_nms", (1, 4000, 6)),
    case("contrib.MultiBoxPrior", (1, 1, 64, 64), sizes=(0.2, 0.3), ratios=(1, 2, 0.5)),
    case("sgd_update", SQUARE, SQUARE, lr=0.1),
    case("adam_update", SQUARE, SQUARE, SQUARE, SQUARE, lr=0.1),
    *(case(f"random.{law}", shape=SQUARE) for law in ("uniform", "normal")),
    case("random.randint", low=0, high=99, shape=SQUARE),
    case("random.poisson", lam=5, shape=(512, 512)),
    case("random.gamma", (256, 256), (256, 256)),
    case("shuffle", (200000,)),
    *(case("dot", WIDE_CSR, (8192, width)) for width in (1, 64)),
    case("dot", WIDE_CSR, (1024, 64), transpose_a=True),
    case("elemwise_add", CSR, CSR),
    case("elemwise_add", *[Input("row_sparse", (20000, 64), 0.1)] * 2),
    case("slice", CSR, begin=(100,), end=(612,)),
    case("image.resize", PHOTO, size=224),
    case("image.to_tensor", PHOTO),
    case("image.random_hue", PHOTO, min_factor=0.9, max_factor=1.1),
]

# Each workload's name, its case, and whether it includes the gradient.
SINGLE = {
    each.title() + suffix: (each, bool(suffix))
    for each in DIFFERENTIABLE
    for suffix in ("", ", with its gradient")
} | {each.title(): (each, False) for each in OTHERS}
