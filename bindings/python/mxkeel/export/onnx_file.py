"""Writes a translation as an ONNX file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .translation import Translation
from .values import Body, Call, Value, Varying, calls_for

OPSET, _IR_VERSION = 17, 8
"""The first with LayerNormalization. Few runtimes lack it."""
MOST_INLINE_BYTES = 2**31 - 2**26
"""A protocol buffer holds less than 2 GiB, so larger weights get a file of their own."""
_SMALL_BYTES = 1024
_ALIGNMENT = 4096


def _element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class OnnxFile:
    """`names` has the name that each value got."""

    def __init__(self, translation: Translation, title: str) -> None:
        self.translation = translation
        self.names: dict[Value, str] = {}
        self._counts: dict[str, int] = {}
        self._constants: dict[str, Any] = {}
        self._small: dict[tuple[Any, ...], str] = {}
        self.model = helper.make_model(
            helper.make_graph([], title, [], []),
            producer_name="mxkeel",
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
        )
        graph, copies = self.model.graph, []
        graph.input.extend(self.describe(self._name(x), x) for x in translation.inputs)
        for wanted, value in translation.outputs:
            name = self._unique(wanted)
            graph.output.append(self.describe(name, value))
            if value.call and value not in self.names:
                self.names[value] = name
            else:
                copies.append((value, name))
        graph.node.extend(map(self._node, calls_for(x for _, x in translation.outputs)))
        for value, name in copies:
            graph.node.append(helper.make_node("Identity", [self._name(value)], [name], name))
        self.is_whole = sum(x.nbytes for x in self._constants.values()) <= MOST_INLINE_BYTES
        """Otherwise `model` lacks the weights until it is saved."""
        for name, array in [*self._constants.items()]:
            if self.is_whole or array.nbytes <= _SMALL_BYTES:
                graph.initializer.append(numpy_helper.from_array(self._constants.pop(name), name))

    def _node(self, call: Call) -> onnx.NodeProto:
        stem = f"{call.scope}/{call.kind}" if call.scope else call.kind
        inputs = [self._name(x, f"{stem}/constant") if x else "" for x in call.inputs]
        while not inputs[-1]:
            inputs.pop()
        outputs = [self._name(value, stem) for value in call.outputs]
        attributes = {
            key: self._attribute(x, f"{stem}/{key}") for key, x in call.attributes.items()
        }
        return helper.make_node(call.kind, inputs, outputs, outputs[0], **attributes)

    def _attribute(self, value: Any, title: str) -> Any:
        if not isinstance(value, Body):
            return (
                _element_type(value) if isinstance(value, np.dtype) else np.asarray(value).tolist()
            )
        inputs, outputs = (
            [self.describe(self._name(x, title), x) for x in ports]
            for ports in (value.inputs, value.outputs)
        )
        return helper.make_graph(list(map(self._node, value.calls)), title, inputs, outputs)

    def _unique(self, wanted: str) -> str:
        name = wanted
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._counts[name] = 0
        return name

    def _name(self, value: Value, otherwise: str = "constant") -> str:
        if value not in self.names:
            array, key = value.array, None
            if array is not None and not value.name and array.nbytes <= _SMALL_BYTES:
                key = array.dtype, array.shape, array.tobytes()
            name = (key and self._small.get(key)) or self._unique(value.name or otherwise)
            self.names[value] = name
            if array is not None:
                self._constants[name] = array
            if key:
                self._small[key] = name
        return self.names[value]

    def _length(self, length: Any) -> int | str:
        if not isinstance(length, Varying) or not self.translation.batch:
            return int(length)
        scale, step = length.scale, self.translation.batch.step
        if scale % step == 0:
            scale, step = scale // step, 1
        factor, divisor = f"{scale}*" * (scale != 1), f"//{step}" * (step != 1)
        return f"{factor}batch{divisor}" + f"{length.offset:+}" * bool(length.offset)

    def describe(self, name: str, value: Value) -> onnx.ValueInfoProto:
        lengths = [self._length(length) for length in value.shape]
        return helper.make_tensor_value_info(name, _element_type(value.dtype), lengths)

    def save(self, path: Path) -> None:
        """Weights that don't fit go beside it, in a file whose name ends in `.data`."""
        data = path.with_name(f"{path.name}.data")
        for name, array in self._constants.items():
            tensor = self.model.graph.initializer.add(
                name=name, dims=array.shape, data_type=_element_type(array.dtype)
            )
            tensor.data_location = onnx.TensorProto.EXTERNAL
            with data.open("ab") as file:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                place = {"location": data.name, "offset": file.tell(), "length": array.nbytes}
                file.write(np.ascontiguousarray(array).data)
            for key, entry in place.items():
                tensor.external_data.add(key=key, value=str(entry))
        path.write_bytes(self.model.SerializeToString())
