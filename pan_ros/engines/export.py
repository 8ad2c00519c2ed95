"""Exporting a module with `torch.export`, as a graph with flat inputs and outputs."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from pan_ros.tensors import flatten_tree, map_tree, unflatten_tree

# Every feature map of this input is larger than one pixel. torch treats a size of 1 as a constant.
EXAMPLE_IMAGE_SIZE = (256, 384)


class _FlatModule(nn.Module):
    def __init__(self, module: nn.Module, inputs: Any) -> None:
        super().__init__()
        self.module, self.input_template = module, map_tree(lambda _: None, inputs)

    def forward(self, leaves: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(flatten_tree(self.module(*unflatten_tree(self.input_template, leaves))))


def create_example(inputs: Any, resizable: bool) -> list[Tensor]:
    """Return tensors like the leaves of `inputs`. If `resizable`, the first has `EXAMPLE_IMAGE_SIZE`."""
    example = [torch.tensor(leaf) for leaf in flatten_tree(inputs)]
    if resizable:
        example[0] = example[0].new_zeros(len(example[0]), *EXAMPLE_IMAGE_SIZE, example[0].shape[3])
    return example


def export_module(module: nn.Module, inputs: Any, resizable: bool) -> ExportedProgram:
    """Export `module` for `inputs`. If `resizable`, the first input's height and width stay symbolic."""
    example = create_example(inputs, resizable)
    dynamic_shapes = [{1: Dim.DYNAMIC, 2: Dim.DYNAMIC} if resizable else None, *[None] * (len(example) - 1)]
    with torch.no_grad():
        return torch.export.export(
            _FlatModule(module, inputs), (example,), dynamic_shapes=(dynamic_shapes,), strict=False
        )
