"""A network with adaptive layers, and the step that selects a set, updates it and infers."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pan_ros.adaptation.batchnorm import BatchNormInfo, find_batchnorm_layers, fold_batchnorm
from pan_ros.adaptation.codebook import (
    KNOT_COUNT,
    LOG_SCALE,
    MEAN_WEIGHT,
    LayerValues,
    attach_input_ranges,
    concatenate_layers,
)
from pan_ros.adaptation.config import AdaptationConfig
from pan_ros.adaptation.layer import (
    FORWARD_CONTEXT,
    AdaptiveLayer,
    ForwardContext,
    OnlineAffine,
    StaticAffine,
)
from pan_ros.adaptation.selection import Selection
from pan_ros.adaptation.statistics import SceneStatistics, StatisticsPolicy
from pan_ros.tasks.base import Network


def interpolate_sets(sets: Tensor, severity: Tensor) -> Tensor:
    """Interpolate `sets`, (batch, knots, terms, channels), at `severity`, (batch,), between their knots."""
    knots = torch.arange(KNOT_COUNT, device=sets.device)
    weights = (1 - (severity[:, None] * (KNOT_COUNT - 1) - knots).abs()).clamp(min=0)
    return (weights[:, :, None, None] * sets).sum(1)


def _count_changed_layers(
    layers: Sequence[BatchNormInfo], sets: Sequence[LayerValues], first_term: int
) -> int:
    """Count up to the last layer with a nonzero term: at least 1, since engines reject empty tensors."""
    names = {name for values in sets for name, x in values.items() if x[:, first_term:].any()}
    return max((index + 1 for index, layer in enumerate(layers) if layer.name in names), default=1)


def count_online_layers(layers: Sequence[BatchNormInfo], sets: Sequence[LayerValues]) -> int:
    """Return how many of the first `layers` need live statistics for `sets`."""
    return _count_changed_layers(layers, sets, MEAN_WEIGHT)


class AdaptiveNetwork(nn.Module):
    """A fused copy of `network` whose first `layer_count` BatchNorm layers can be corrected.

    The first `online_layer_count` of those also have live statistics. `forward` is the source model.
    """

    source_terms: Tensor

    def __init__(
        self,
        network: Network,
        layer_count: int,
        online_layer_count: int,
        policy: StatisticsPolicy | None = None,
    ) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        layers = find_batchnorm_layers(self.network)
        for index, layer in enumerate(layers):
            create_layer = partial(AdaptiveLayer, index, layer, policy or SceneStatistics())
            fold_batchnorm(self.network, layer, create_layer if index < layer_count else None)
        adaptive_layers = sorted(
            (x for x in self.network.modules() if isinstance(x, AdaptiveLayer)), key=lambda x: x.index
        )
        self.channel_counts = [layer.channel_count for layer in layers[:layer_count]]
        self.online_channel_counts = self.channel_counts[:online_layer_count]
        source_terms = [torch.stack([x.gamma, x.beta, x.bias]) for x in adaptive_layers]
        self.register_buffer("source_terms", torch.cat(source_terms, 1))

    def forward(self, images: Tensor) -> Any:
        """Run the source model on `images`."""
        return self.network(images)

    def forward_adapted(
        self,
        images: Tensor,
        terms: Tensor,
        statistics: Tensor | None = None,
        momentum: Tensor | None = None,
        function: Callable[[Tensor], Any] | None = None,
    ) -> tuple[Any, Tensor]:
        """Run each image with its own set. Return the result of `function` and the updated statistics.

        Args:
            images: uint8 (batch, height, width, 3).
            terms: Each image's set at its severity, (batch, terms, channels).
            statistics: The live statistics, (batch, 2, online channels). None starts new scenes.
            momentum: Each image's weight in the updated statistics, (batch,). It is given with `statistics`.
            function: A method of `network`. Default: `forward_features`.
        """
        if statistics is None or momentum is None:
            statistics = terms.new_zeros(len(terms), 2, sum(self.online_channel_counts))
            momentum = terms.new_ones(len(terms))
        context = ForwardContext(self._compute_corrections(terms, statistics, momentum[:, None, None]), {})
        token = FORWARD_CONTEXT.set(context)
        try:
            result = (function or self.network.forward_features)(images)
        finally:
            FORWARD_CONTEXT.reset(token)
        return result, torch.cat(list(context.updated_statistics.values()), 2)

    def _compute_corrections(
        self, terms: Tensor, statistics: Tensor, momentum: Tensor
    ) -> list[StaticAffine | OnlineAffine]:
        """Compute all layers' terms at once, then split them: a slice per layer has a full-size gradient."""
        gamma, beta, bias = self.source_terms.unbind()
        log_scale, shift, mean_weight, variance_weight = terms.unbind(1)
        scale, output_mean = log_scale.exp(), beta + gamma * shift
        online_counts, dtype = self.online_channel_counts, next(self.network.parameters()).dtype
        online_terms = [
            term[:, : sum(online_counts)].split(online_counts, 1)
            for term in (scale, output_mean, gamma * mean_weight, -0.5 * variance_weight)
        ]
        gains, offsets = (
            term.to(dtype)[:, :, None, None].split(self.channel_counts, 1)[len(online_counts) :]
            for term in (scale, output_mean - scale * beta + scale * bias)
        )
        momenta = [momentum] * len(online_counts)
        return [
            *map(
                OnlineAffine._make,
                zip(*online_terms, statistics.split(online_counts, 2), momenta, strict=True),
            ),
            *map(StaticAffine, gains, offsets),
        ]


class AdaptiveStep(nn.Module):
    """Selects a set, updates its statistics and infers, in one pass with no branch on tensor values.

    The sets are buffers, so they stay on the network's device, and selecting one is an index operation.
    """

    sets: Tensor  # (conditions, knots, terms, channels)
    has_set: Tensor  # (conditions,): 1.0 where the set differs from the source model.
    set_indices: Tensor
    screen_margins: Tensor | None  # (conditions,), while the network runs a screen.

    def __init__(self, network: Network, config: AdaptationConfig) -> None:
        super().__init__()
        layers = find_batchnorm_layers(network)
        self.policy, layer_count = config.policy, _count_changed_layers(layers, config.sets, LOG_SCALE)
        self.model = AdaptiveNetwork(
            network, layer_count, count_online_layers(layers, config.sets), self.policy
        )
        attach_input_ranges(self.model.network, config.input_ranges)
        sets = torch.stack([concatenate_layers(values, layers[:layer_count]) for values in config.sets])
        sets[list(config.disabled_indices)] = 0
        self.register_buffer("sets", sets)
        self.register_buffer("has_set", sets.flatten(1).any(1).float())
        self.register_buffer("set_indices", torch.arange(len(sets)))
        self.register_buffer("screen_margins", None)

    def defer_modules(self, screen: dict[str, Tensor], screen_margins: Sequence[float]) -> None:
        """Leave the network's deferrable modules to postprocessing, unless they measure live statistics."""
        network, online_count = self.model.network, len(self.model.online_channel_counts)
        layers = list(nn.ModuleList(network.list_deferrable_modules()).modules())[1:]
        if not any(isinstance(x, AdaptiveLayer) and x.index < online_count for x in layers):
            for layer in nn.ModuleList(network.defer_modules(screen)).modules():
                if hasattr(layer, "input_range"):
                    del layer.input_range
            if screen and network.is_sparse:
                self.screen_margins = torch.tensor(screen_margins)

    def extra_repr(self) -> str:
        """List the constants that are not tensors. The engine's cache key includes them."""
        return f"policy={self.policy}, online_channel_counts={self.model.online_channel_counts}"

    def create_statistics(self) -> Tensor:
        """Return the statistics of a new stream, (conditions, 2, online channels)."""
        statistics = torch.zeros(len(self.sets), 2, sum(self.model.online_channel_counts))
        statistics[:, 1] = self.policy.initial_variance
        return statistics

    def forward(self, images: Tensor, selection: Selection[Tensor], statistics: Tensor) -> tuple[Any, Tensor]:
        """Return the network's outputs, and `statistics` with each image's selected set updated.

        `images` is uint8 (batch, height, width, 3), and `statistics` (batch, conditions, 2, online channels).
        """
        sets = interpolate_sets(self.sets.index_select(0, selection.set_index), selection.severity)
        terms = self.policy.compute_strength(selection)[:, None, None] * sets
        is_selected = (self.set_indices == selection.set_index[:, None])[:, :, None, None]
        previous = torch.where(is_selected, statistics, 0.0).sum(1)
        momentum = self.policy.compute_momentum(selection, previous)
        outputs, updated = self.model.forward_adapted(images, terms, previous, momentum, self.model.network)
        if self.screen_margins is not None:
            margins = self.screen_margins.index_select(0, selection.set_index)
            outputs = outputs._replace(max_logit=outputs.max_logit + margins[:, None])
        is_updated = is_selected & (self.has_set[:, None, None] > 0) & (updated[:, None].abs() < torch.inf)
        return outputs, torch.where(is_updated, updated[:, None], statistics)
