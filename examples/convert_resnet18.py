"""Downloads timm's trained ResNet-18 and saves it as Gluon parameters, with its class names.

mxkeel run examples/convert_resnet18.py FOLDER
"""

import json
import re
import sys
from pathlib import Path

import mxnet as mx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

FIELDS = {"weight": "gamma", "bias": "beta"}
LAYERS = {
    "conv1": "body.0",
    "bn1": "body.1",
    "conv2": "body.3",
    "bn2": "body.4",
    "downsample.0": "downsample.0",
    "downsample.1": "downsample.1",
}
OUTER_LAYERS = {"conv1": "features.0", "bn1": "features.1", "fc": "output"}


def gluon_name(name: str) -> str:
    """Turns `layer2.0.bn1.weight` into `features.5.0.body.1.gamma`."""
    layer, field = name.rsplit(".", 1)
    if re.search(r"bn\d$|downsample\.1$", layer):
        field = FIELDS.get(field, field)
    if block := re.fullmatch(r"layer(\d)\.(\d)\.(.*)", layer):
        return f"features.{int(block[1]) + 3}.{block[2]}.{LAYERS[block[3]]}.{field}"
    return f"{OUTER_LAYERS[layer]}.{field}"


def main(folder: Path) -> None:
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    arrays = {gluon_name(name): mx.nd.array(x) for name, x in weights.items() if x.ndim > 0}
    # timm's repository has no names for the ImageNet classes.
    configuration = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    labels = json.loads(configuration.read_text())["id2label"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "classes.txt").write_text("\n".join(labels[str(index)] for index in range(1000)))
    mx.nd.save(str(folder / "resnet18.params"), arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
