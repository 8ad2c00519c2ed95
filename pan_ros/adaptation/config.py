"""The sets and the statistics policy of each adaptation mode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pan_ros.adaptation.batchnorm import BatchNormInfo, select_layers_to_stride
from pan_ros.adaptation.codebook import KNOT_COUNT, MEAN_WEIGHT, TERM_COUNT, Codebook, LayerValues
from pan_ros.adaptation.statistics import RunningStatistics, SceneStatistics, StatisticsPolicy
from pan_ros.conditions import CLEAN, NOISES, UNKNOWN
from pan_ros.tasks.base import Task

# For a condition with no learned set: the largest stride that adapts, and the live weight at severity 1.
# The statistics of deep layers encode a scene's content, so conditions of real scenes adapt shallow layers.
_ONLINE_SETS = {
    **dict.fromkeys((*NOISES, "glass_blur"), (16, 0.25)),
    **dict.fromkeys(("motion_blur", "snow", "elastic_transform", "jpeg_compression"), (8, 0.25)),
    "pixelate": (8, 0.5),
    "contrast": (2, 0.9),
    **dict.fromkeys(("zoom_blur", "frost", "rain"), (2, 0.4)),
    **dict.fromkeys(("defocus_blur", "dark"), (2, 0.1)),
}
_DEFAULT_ONLINE_SET = (2, 0.2)
_KNOT_WEIGHTS = (0.2, 0.75, 1.0)
# The live weight past stride 2 of a model that pools its features: it classifies by those statistics.
_POOLING_MODEL_WEIGHT = 0.07


@dataclass(frozen=True)
class AdaptationConfig:
    """A set for each of the CIM's conditions, in its order, with the codebook's int8 ranges and screen."""

    sets: Sequence[LayerValues]
    policy: StatisticsPolicy = field(default_factory=SceneStatistics)
    input_ranges: Mapping[str, Tensor] = field(default_factory=dict)
    screen: dict[str, Tensor] = field(default_factory=dict)
    screen_margins: Sequence[float] = ()  # One for each set, if there is a screen.
    disabled_indices: Sequence[int] = ()  # These sets give the source model. The statistics keep their shape.


def create_online_set(layers: Sequence[BatchNormInfo], weights: Tensor) -> dict[str, Tensor]:
    """Return a set that only moves `layers` toward the live statistics, by `weights`, (knots,)."""
    values = torch.zeros(KNOT_COUNT, TERM_COUNT, 1)
    values[:, MEAN_WEIGHT:] = weights[:, None, None]
    return {layer.name: values.repeat(1, 1, layer.channel_count) for layer in layers}


def create_pan_config(
    task: Task,
    layers: Sequence[BatchNormInfo],
    conditions: Sequence[str],
    codebook: Codebook | None,
) -> AdaptationConfig:
    """Use the codebook's sets, and the online update alone for a corruption that has none."""

    def get_set(condition: str) -> LayerValues:
        if condition in (CLEAN, UNKNOWN):
            return {}
        if codebook and condition in codebook.sets:
            return codebook.sets[condition].get_values(task.image_size)
        stride, weight = _ONLINE_SETS.get(condition, _DEFAULT_ONLINE_SET)
        weight = _POOLING_MODEL_WEIGHT if task.pools_features and stride > 2 else weight
        return create_online_set(
            select_layers_to_stride(layers, stride), weight * torch.tensor(_KNOT_WEIGHTS)
        )

    sets = [*map(get_set, conditions)]
    if codebook is None:
        return AdaptationConfig(sets)
    margins = [codebook.sets[x].screen_margin if x in codebook.sets else 0.0 for x in conditions]
    return AdaptationConfig(
        sets, input_ranges=codebook.input_ranges, screen=codebook.screen, screen_margins=margins
    )


def create_paper_config(
    layers: Sequence[BatchNormInfo], conditions: Sequence[str], momentum: float = RunningStatistics.momentum
) -> AdaptationConfig:
    """Use PAN as published: every layer takes the running statistics of its corruption's frames."""
    full_set = create_online_set(layers, torch.ones(KNOT_COUNT))
    sets = [{} if condition in (CLEAN, UNKNOWN) else full_set for condition in conditions]
    return AdaptationConfig(sets, RunningStatistics(momentum))
