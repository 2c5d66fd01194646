"""Jumar as an `onnx.backend`. This module needs the onnx package."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from jumar._session import InferenceSession


def _latest_revision(node: onnx.NodeProto) -> int:
    """The opset in which the operator last changed. The onnx package's own newest opset may be too new for Jumar."""
    if not onnx.defs.has(node.op_type, node.domain):
        return 1
    return onnx.defs.get_schema(node.op_type, node.domain).since_version


class JumarRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict by name, a list in the model's order, or the only input."""
        if not isinstance(inputs, dict):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(zip((wanted.name for wanted in self.session.get_inputs()), values, strict=True))
        outputs = base.namedtupledict("Outputs", [output.name for output in self.session.get_outputs()])
        return outputs(*self.session.run(None, inputs))


class JumarBackend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> JumarRep:
        """`kwargs` are the options of InferenceSession."""
        if not cls.supports_device(device):
            raise ValueError(f"the back end runs on CPU, not on {device}; choose an NPU with devices=['ascend']")
        return JumarRep(InferenceSession(model.SerializeToString(), **kwargs))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        helper = onnx.helper
        feeds = {name: np.asarray(value) for name, value in zip(filter(None, node.input), inputs, strict=True)}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in filter(None, node.output)]
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", _latest_revision(node)))
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feeds)


is_compatible = JumarBackend.is_compatible
prepare = JumarBackend.prepare
run_model = JumarBackend.run_model
run_node = JumarBackend.run_node
supports_device = JumarBackend.supports_device
