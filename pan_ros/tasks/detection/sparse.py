"""Running a head's branches on the host, at the few anchors that matter.

Under 1% of the anchors reach the default confidence. A branch is a few convolutions, so its value at an
anchor follows exactly from that anchor's neighborhood in the neck's map.
"""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any, Generic

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn
from typing_extensions import NamedTuple

from pan_ros.results import Array
from pan_ros.tasks.geometry import Size
from pan_ros.tensors import ArrayT
from pan_ros.threads import run_in_thread

_MIN_SPLIT_ANCHOR_COUNT = 200  # With fewer, a second thread costs as much as it saves.


class SparseOutputs(NamedTuple, Generic[ArrayT]):
    """A network's outputs before its deferred branches."""

    max_logit: ArrayT  # (batch, anchors). It is the screen's estimate if `class_logits` is empty.
    class_logits: tuple[ArrayT, ...]  # One, (batch, anchors, classes), unless that branch is deferred too.
    features: tuple[ArrayT, ...]  # The neck's maps, each (batch, rows, columns, channels).
    affines: ArrayT  # (batch, channels, 2), from `measure_affines`.
    prototypes: tuple[ArrayT, ...]


def is_plain_branch(levels: Any) -> bool:
    """Return whether each of `levels` is 3 x 3 convolutions with BatchNorm and SiLU, then a 1 x 1 one."""
    return all(
        type(layer).__name__ == "Conv"
        and isinstance(layer.act, nn.SiLU)
        and (layer.conv.kernel_size, layer.conv.dilation, layer.conv.groups) == ((3, 3), (1, 1), 1)
        for *layers, _ in levels
        for layer in layers
    ) and all(isinstance(last, nn.Conv2d) and last.kernel_size == (1, 1) for *_, last in levels)


def measure_affines(branches: Sequence[Any], batch_size: int) -> Tensor:
    """Return each folded BatchNorm layer's output for inputs of 0 and 1, with the current set applied."""
    outputs = []
    for layer in (layer for levels in branches for *layers, _ in levels for layer in layers):
        inputs = torch.arange(2.0).expand(batch_size, layer.conv.out_channels, 1, 2)
        outputs.append(
            layer.bn(inputs if layer.conv.bias is None else inputs + layer.conv.bias[:, None, None])
        )
    return torch.cat(outputs, 1)[:, :, 0]


@lru_cache(32)
def _compute_neighbors(size: Size) -> Array:
    """Return the 3 x 3 neighborhood of each position of a map, (positions, 9), with -1 outside the map."""
    indices = np.pad(np.arange(size[0] * size[1]).reshape(size), 1, constant_values=-1)
    return np.lib.stride_tricks.sliding_window_view(indices, (3, 3)).reshape(-1, 9)


@cache
def _get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _SparseLevel:
    """One level of a branch. Its channels in the affines start at `first_channel`."""

    def __init__(self, layers: Any, first_channel: int) -> None:
        *hidden_layers, last = layers
        self.weights, self.channels, self.end_channel = [], [], first_channel
        for layer in hidden_layers:
            scale = layer.bn.weight * (layer.bn.running_var + layer.bn.eps).rsqrt()
            weights = scale * layer.conv.weight.permute(2, 3, 1, 0)
            self.weights.append(weights.flatten(0, 2).detach().contiguous().numpy())
            self.channels.append(slice(self.end_channel, self.end_channel + len(scale)))
            self.end_channel += len(scale)
        self.last_weights = last.weight.flatten(1).T.detach().contiguous().numpy()
        self.last_bias = last.bias.detach().numpy()

    def __call__(self, features: Array, affines: Array, positions: Array) -> Array:
        hidden = self._run_layers(len(self.weights), features, affines, positions)
        return np.asarray(hidden @ self.last_weights + self.last_bias)

    def _run_layers(self, count: int, features: Array, affines: Array, positions: Array) -> Array:
        """Return the output of the first `count` layers at `positions` of the map, (positions, channels)."""
        neighbors = _compute_neighbors(features.shape[:2])[positions]
        if count == 1:
            patches = features.reshape(-1, features.shape[2]).take(neighbors, 0)
        else:  # Adjacent anchors share neighbors, and each is computed once.
            is_needed = np.zeros(features.shape[0] * features.shape[1] + 1, bool)
            is_needed[neighbors] = True
            inputs = self._run_layers(count - 1, features, affines, np.flatnonzero(is_needed[:-1]))
            patches = inputs.take(is_needed.cumsum()[neighbors] - 1, 0, mode="clip")
        patches[neighbors < 0] = 0
        values = patches.reshape(len(positions), -1) @ self.weights[count - 1]
        offset, gain_and_offset = affines[self.channels[count - 1]].T / 2
        values *= gain_and_offset - offset
        values += offset
        return np.asarray(values + values * np.tanh(values))  # SiLU, of twice `values`.


class SparseBranches:
    """The `branches` of a network that is not folded, in the order that `measure_affines` takes them."""

    def __init__(self, branches: Sequence[Any]) -> None:
        self._branches: list[list[_SparseLevel]] = []
        first_channel = 0
        for levels in branches:
            self._branches.append([])
            for layers in levels:
                self._branches[-1].append(_SparseLevel(layers, first_channel))
                first_channel = self._branches[-1][-1].end_channel

    def run_branch(
        self, index: int, outputs: SparseOutputs[Array], row: int, anchors: Array, use_thread: bool = False
    ) -> Array:
        """Return branch `index` for image `row` at the ascending `anchors`, (anchors, values).

        Many anchors run as two halves, concurrently if `use_thread` is set. That does not change the result.
        """
        run_levels = partial(self._run_levels, index, outputs, row)
        # After a call, the threads of BLAS would spin beside the engine's.
        with _get_blas_controller().limit(limits=1):
            if len(anchors) < _MIN_SPLIT_ANCHOR_COUNT:
                return run_levels(anchors)
            first, second = np.array_split(anchors, 2)
            if not use_thread:
                return np.concatenate([run_levels(first), run_levels(second)])
            future = run_in_thread("pan_head", run_levels, second)
            return np.concatenate([run_levels(first), future.result()])

    def _run_levels(self, index: int, outputs: SparseOutputs[Array], row: int, anchors: Array) -> Array:
        levels, first_anchor = self._branches[index], 0
        values = [np.zeros((0, len(levels[0].last_bias)), np.float32)]
        for level, features in zip(levels, outputs.features, strict=True):
            end_anchor = first_anchor + features.shape[1] * features.shape[2]
            start, stop = anchors.searchsorted([first_anchor, end_anchor])
            if stop > start:
                values.append(level(features[row], outputs.affines[row], anchors[start:stop] - first_anchor))
            first_anchor = end_anchor
        return np.concatenate(values)
