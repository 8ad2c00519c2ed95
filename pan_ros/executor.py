"""One task's model on an engine, with and without adaptation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from pan_ros.adaptation.config import AdaptationConfig
from pan_ros.adaptation.network import AdaptiveStep
from pan_ros.adaptation.selection import Selection, create_selection
from pan_ros.engines.protocols import Engine
from pan_ros.results import Array, Frame
from pan_ros.tasks.base import MIN_INPUT_SIZE, Task
from pan_ros.tensors import map_tree


class TaskExecutor:
    """Preprocesses on the host, and runs `task` with the sets of `config`.

    `exact` selects fp32, and no screen.
    """

    def __init__(self, task: Task, engine: Engine, config: AdaptationConfig, *, exact: bool = False) -> None:
        self.task, self.module, self._engine = task, AdaptiveStep(task.network, config), engine
        if engine.prefers_sparse:
            self.module.defer_modules({} if exact else config.screen, config.screen_margins)
        side = task.network.fixed_input_size or MIN_INPUT_SIZE
        template = map_tree(
            lambda _: None, self.module.model(torch.zeros(1, side, side, 3, dtype=torch.uint8))
        )
        resizable = not task.network.fixed_input_size
        self._has_set = self.module.has_set.numpy() > 0
        compile_module = partial(engine.compile, exact=exact, resizable=resizable)
        self._model = compile_module(self.module, (template, None))
        self._source_model = compile_module(self.module.model, template) if task.has_source_graph else None

    def create_statistics(self) -> Array:
        """Return the statistics of a new stream, (conditions, 2, online channels)."""
        return self.module.create_statistics().numpy()

    def __call__(
        self, frames: Sequence[Frame], selection: Selection[Array] | None, statistics: Array
    ) -> tuple[Any, Array]:
        """Run the network on `frames`. Return its outputs and the updated `statistics`.

        If `selection` is None, run the source model. All arrays have a batch axis, and the returned
        ones are valid until the next call.
        """
        if selection is None:
            selection = map_tree(lambda x: np.repeat(x, len(frames)), create_selection(0))
        return self.run_images(self.task.preprocess(frames)[0], selection, statistics)

    def run_images(self, images: Array, selection: Selection[Array], statistics: Array) -> tuple[Any, Array]:
        """Do the same for `images` that are already the network's input."""
        if self._source_model and not self._has_set[selection.set_index].any():
            return self._source_model(images), statistics
        outputs, statistics = self._model(images, selection, statistics)
        return outputs, statistics

    def warm_up(self, frame: Frame) -> None:
        """Compile for the size of `frame`, and for the sizes that may follow."""
        images, _ = self.task.preprocess([frame])
        self._engine.prepare(self._model, images, create_selection(0), self.create_statistics()[None])
        if self._source_model:
            self._engine.prepare(self._source_model, images)
