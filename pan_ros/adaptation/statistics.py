"""The two policies by which a set's live mean and variance follow the frames.

Statistics have shape (batch, 2, channels): the mean, then the variance. They are in units of the
source layer's own, so the source model has mean 0 and variance 1 in every channel.
"""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from pan_ros.adaptation.batchnorm import BatchNormInfo
from pan_ros.adaptation.selection import Selection

MAX_PADDING = 16  # Input pixels. Letterbox padding is never wider.


class StatisticsPolicy(Protocol):
    """Which pixels are measured, and how much of a frame enters the live statistics."""

    initial_variance: ClassVar[float]

    def get_sample_slice(self, layer: BatchNormInfo) -> slice:
        """Return the rows, which are also the columns, of the layer's map that are measured."""

    def compute_strength(self, selection: Selection[Tensor]) -> Tensor:
        """Return the fraction of the set that applies, (batch,)."""

    def compute_momentum(self, selection: Selection[Tensor], statistics: Tensor) -> Tensor:
        """Return the frame's weight in the updated statistics, (batch,)."""

    def adjust_moments(self, moments: Tensor, statistics: Tensor, momentum: Tensor) -> Tensor:
        """Return the values that `statistics` move toward, from the frame's `moments`."""


@dataclass(frozen=True)
class SceneStatistics:
    """The default: a short average over a sparse grid of pixels, which restarts at a scene cut."""

    momentum: float = 0.5
    initial_variance: ClassVar[float] = 0.0  # Marks a set that has seen no frame.

    def get_sample_slice(self, layer: BatchNormInfo) -> slice:
        """Exclude the letterbox padding. The step is odd, so that it does not alias with JPEG's blocks."""
        border = min(MAX_PADDING // layer.stride, layer.map_size // 4)
        return slice(border, -border or None, 7 if layer.stride <= 2 else 3 if layer.stride <= 8 else 1)

    def compute_strength(self, selection: Selection[Tensor]) -> Tensor:
        """Return the CIM's strength."""
        return selection.strength

    def compute_momentum(self, selection: Selection[Tensor], statistics: Tensor) -> Tensor:
        """Return 1 at a scene cut and at a set's first frame, else `momentum`."""
        is_first_frame = (statistics[:, 1, 0] == 0).float()
        return torch.maximum(selection.is_scene_cut, is_first_frame).clamp(min=self.momentum)

    def adjust_moments(self, moments: Tensor, statistics: Tensor, momentum: Tensor) -> Tensor:
        """Return `moments`."""
        return moments


@dataclass(frozen=True)
class RunningStatistics:
    """The paper's: the statistics of all frames as one batch, starting from the source model's.

    BatchNorm's usual momentum of 0.1 is for a batch. For single frames it is too high: a layer's
    statistics would move before those of the layers that feed it have converged.
    """

    momentum: float = 0.02
    initial_variance: ClassVar[float] = 1.0

    def get_sample_slice(self, layer: BatchNormInfo) -> slice:
        """Measure whole maps, as the source did. Excluding the border would bias every layer."""
        return slice(None)

    def compute_strength(self, selection: Selection[Tensor]) -> Tensor:
        """Return 1."""
        return torch.ones_like(selection.strength)

    def compute_momentum(self, selection: Selection[Tensor], statistics: Tensor) -> Tensor:
        """Return `momentum`."""
        return torch.full_like(selection.strength, self.momentum)

    def adjust_moments(self, moments: Tensor, statistics: Tensor, momentum: Tensor) -> Tensor:
        """Add the variance between frames, which a batch's variance includes."""
        mean, variance = moments.unbind(1)
        between_variance = (1 - momentum[:, 0]) * (mean - statistics[:, 0]).square()
        return torch.stack([mean, variance + between_variance], 1)
