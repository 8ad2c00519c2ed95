"""Converting a torch module to an OpenVINO model."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import openvino
import torch
from openvino import opset13 as ops
from torch import nn

from pan_ros.engines.openvino.quantization import quantize_model
from pan_ros.results import Array


def reshape_model(model: Any, shapes: Iterable[tuple[int, ...]]) -> None:
    """Fix the shapes of the inputs of `model`, in place."""
    model.reshape(dict(enumerate(map(list, shapes))))


def _replace_chunks(graph: Any) -> None:
    """Rewrite `chunk` as `split`. OpenVINO converts `chunk` to slices, which int8 cannot pass through."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.chunk.default):
        source, _, dim = (*node.args, 0)[:3]
        sizes = [part.shape[dim] for part in node.meta["val"]]
        if all(isinstance(size, int) for size in sizes):
            node.target, node.args = torch.ops.aten.split_with_sizes.default, (source, sizes, dim)


def _keep_input_layout(model: Any) -> None:
    """Keep the uint8 images of `model` in the channels-last layout, which the first convolution reads.

    The CPU plugin moves a conversion behind a transposition, and then has to transpose back. A ReLU
    between them prevents that, and changes no value.
    """
    for image_input in model.input(0).get_target_inputs():
        if (node := image_input.get_node()).get_type_name() == "Convert":
            consumers, output = node.output(0).get_target_inputs(), ops.relu(node).output(0)
            for consumer in consumers:
                consumer.replace_source_output(output)


def convert_module(module: nn.Module, inputs: Any, resizable: bool, input_ranges: Mapping[str, Array]) -> Any:
    """Return `module` as an OpenVINO model, with the convolutions named in `input_ranges` in int8."""
    from pan_ros.engines import export  # Slow to import, and not needed when the cache has the model.

    program = export.export_module(module, inputs, resizable)
    _replace_chunks(program.graph)
    model = openvino.convert_model(program)
    if resizable:
        _keep_input_layout(model)
    if input_ranges:
        reshape_model(model, (tensor.shape for tensor in export.create_example(inputs, resizable)))
        weights = {name: module.get_parameter(f"{name}.weight").detach().numpy() for name in input_ranges}
        quantize_model(model, weights, input_ranges)
    return model


def serialize_model(model: Any) -> dict[str, bytes]:
    """Return the files that `deserialize_model` takes."""
    with TemporaryDirectory() as directory:
        openvino.save_model(model, Path(directory, "model.xml"), compress_to_fp16=False)
        return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def deserialize_model(core: Any, files: Mapping[str, bytes]) -> Any:
    """Return the OpenVINO model in `files`."""
    return core.read_model(
        files["model.xml"], openvino.Tensor(np.frombuffer(files["model.bin"], np.uint8).copy())
    )
