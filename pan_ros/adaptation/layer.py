"""The adaptive layer: a per-channel correction of a folded BatchNorm layer's output.

With z the source layer's normalized value, and m and v the live mean and variance, it computes

    gamma * (exp(log_scale) * (z - mean_weight * m) / v ** (variance_weight / 2) + shift) + beta

A set of zeros gives exactly the source layer. Weights of 1 give BatchNorm with the live statistics.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pan_ros.adaptation.batchnorm import BatchNormInfo
from pan_ros.adaptation.statistics import StatisticsPolicy

MAX_MEAN = 8.0
VARIANCE_RANGE = (1e-3, 1e2)


class StaticAffine(NamedTuple):
    """A correction that does not depend on the frame. Both fields are (batch, channels, 1, 1)."""

    gain: Tensor
    offset: Tensor


class OnlineAffine(NamedTuple):
    """The terms of a correction that depends on the frame's moments: (batch, channels) unless noted."""

    scale: Tensor  # exp(log_scale)
    output_mean: Tensor  # beta + gamma * shift
    mean_factor: Tensor  # gamma * mean_weight
    variance_exponent: Tensor  # -variance_weight / 2
    statistics: Tensor  # (batch, 2, channels), before this frame.
    momentum: Tensor  # (batch, 1, 1)


class ForwardContext(NamedTuple):
    """The arguments and results of the adaptive layers in one forward pass, by layer index."""

    corrections: Sequence[StaticAffine | OnlineAffine]
    updated_statistics: dict[int, Tensor]


# A third-party network calls each layer with the features alone. This passes the other arguments
# without storing them on a module, so concurrent forward passes are independent.
FORWARD_CONTEXT: ContextVar[ForwardContext | None] = ContextVar("forward_context", default=None)


class AdaptiveLayer(nn.Module):
    """Adds the folded `bias`, and applies correction number `index` of the forward context, if any."""

    bias: Tensor
    gamma: Tensor
    beta: Tensor
    moment_scale: Tensor
    moment_offset: Tensor
    lower_bound: Tensor
    upper_bound: Tensor

    def __init__(self, index: int, layer: BatchNormInfo, policy: StatisticsPolicy, bias: Tensor) -> None:
        super().__init__()
        self.index, self.policy, self.sample_slice = index, policy, policy.get_sample_slice(layer)
        norm = layer.module
        assert norm.running_var is not None
        gamma, beta = (norm.weight, norm.bias) if norm.affine else (torch.ones_like(bias), 0 * bias)
        gamma = torch.where(gamma.abs() < 1e-6, 1e-6, gamma)  # A dead channel must not divide by zero.
        buffers = {
            "bias": bias,
            "gamma": gamma,
            "beta": beta,
            # These convert the moments of the convolution's output to the source layer's units.
            "moment_scale": torch.stack([1 / gamma, 1 / gamma**2]),
            "moment_offset": torch.stack([(bias - beta) / gamma, norm.eps / (norm.running_var + norm.eps)]),
            "lower_bound": torch.tensor([[-MAX_MEAN], [VARIANCE_RANGE[0]]]),
            "upper_bound": torch.tensor([[MAX_MEAN], [VARIANCE_RANGE[1]]]),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor.detach().clone())

    def forward(self, features: Tensor) -> Tensor:
        """Correct `features`, (batch, channels, height, width)."""
        context = FORWARD_CONTEXT.get()
        if context is None:
            return features + self.bias.to(features.dtype)[:, None, None]
        correction = context.corrections[self.index]
        if isinstance(correction, OnlineAffine):
            statistics = context.updated_statistics[self.index] = self._update_statistics(
                features, correction
            )
            mean, variance = statistics.unbind(1)
            gain = correction.scale * variance**correction.variance_exponent
            center = torch.addcmul(self.beta, correction.mean_factor, mean)
            offset = torch.addcmul(correction.output_mean - gain * center, gain, self.bias)
            correction = StaticAffine(gain[:, :, None, None], offset[:, :, None, None])
        return torch.addcmul(
            correction.offset.to(features.dtype), features, correction.gain.to(features.dtype)
        )

    def _update_statistics(self, features: Tensor, correction: OnlineAffine) -> Tensor:
        samples = features[:, :, self.sample_slice, self.sample_slice].float()
        variance, mean = torch.var_mean(samples, (2, 3), unbiased=False)
        moments = torch.addcmul(self.moment_offset, torch.stack([mean, variance], 1), self.moment_scale)
        moments = self.policy.adjust_moments(moments, correction.statistics, correction.momentum)
        moments = torch.minimum(torch.maximum(moments, self.lower_bound), self.upper_bound)
        return torch.lerp(correction.statistics, moments, correction.momentum)
