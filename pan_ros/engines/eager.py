"""Eager fp32 torch on the CPU: the reference that the other engines are tested against."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pan_ros.engines.protocols import CompiledModel, Engine
from pan_ros.tensors import map_tree


class EagerEngine(Engine):
    """Calls modules as they are."""

    library = "torch"
    max_batch_size = 16
    fuses_step = False

    def __init__(self, thread_count: int = 0) -> None:
        self.precisions = set()
        if thread_count:
            torch.set_num_threads(thread_count)

    def compile(
        self, module: nn.Module, output_template: Any, *, exact: bool = False, resizable: bool = False
    ) -> CompiledModel:
        """Wrap `module` to take and return numpy arrays."""

        @torch.inference_mode()
        def run_module(*inputs: Any) -> Any:
            return map_tree(Tensor.numpy, module(*map_tree(lambda x: torch.from_numpy(np.array(x)), inputs)))

        return run_module
