"""The exported networks on ONNX Runtime or OpenVINO, whichever the argument names."""

import os
import sys
from functools import partial

import numpy as np
from table import NETWORKS
from timing import Step, serve

THREADS = int(os.environ["OMP_NUM_THREADS"])


def files(name: str) -> tuple[str, np.ndarray]:
    network = NETWORKS[name]
    return f"{network.prefix}.onnx", np.random.default_rng(0).random(network.shape, "float32")


def on_onnxruntime(name: str) -> Step:
    import onnxruntime

    (path, data), options = files(name), onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return partial(onnxruntime.InferenceSession(path, options).run, None, {"data": data})


def on_openvino(name: str) -> Step:
    import openvino

    path, data = files(name)
    # It would otherwise choose bfloat16 where the processor has that.
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    options |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_HYPER_THREADING": True}
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    return partial(request.infer, [data], share_inputs=True, share_outputs=True)


if __name__ == "__main__":
    runtime = {"onnxruntime": on_onnxruntime, "openvino": on_openvino}[sys.argv[1]]
    version = __import__(sys.argv[1]).__version__.split("-")[0]
    float32 = [name for name, network in NETWORKS.items() if not network.is_int8]
    serve(version, {name: partial(runtime, name) for name in float32})
