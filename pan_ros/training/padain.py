"""Permuted AdaIN (Nuriel et al., 2021): in training, images swap their feature statistics."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from pan_ros.errors import ConfigurationError

_EPSILON = 1e-5
_ATTRIBUTE = "padain"  # Holds a layer's hook, so that a deep copy of the model has its own.


def apply_adain(content: Tensor, style: Tensor) -> Tensor:
    """Give each channel of `content` the mean and deviation of `style`. No gradient reaches `style`."""
    variance, mean = torch.var_mean(content.float(), (2, 3), unbiased=False, keepdim=True)
    style_variance, style_mean = torch.var_mean(style.detach().float(), (2, 3), unbiased=False, keepdim=True)
    gain = ((style_variance + _EPSILON) / (variance + _EPSILON)).sqrt()
    return ((content - mean) * gain + style_mean).to(content.dtype)


class PermutedAdaIN:
    """A forward pre-hook of a BatchNorm layer. It has no parameters."""

    handle: RemovableHandle

    def __init__(self, p: float) -> None:
        self.p = p
        self.is_recording = False
        self.target_features: Tensor | None = None

    def __call__(self, norm: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        """With probability `p`, swap statistics by a new permutation of the batch."""
        features = inputs[0]
        if self.is_recording:
            self.target_features = features
        if not norm.training or torch.rand(()) >= self.p:
            return None
        styles = features
        if self.target_features is not None:
            # Only half of the styles: BatchNorm would remove a shift that the whole batch shares.
            half = len(features) // 2
            rows = torch.arange(len(features) - half) % len(self.target_features)
            styles = torch.cat([features[:half], self.target_features[rows]])
        return (apply_adain(features, styles[torch.randperm(len(features))]),)


def _get_hooks(model: nn.Module) -> dict[nn.Module, PermutedAdaIN]:
    return {layer: getattr(layer, _ATTRIBUTE) for layer in model.modules() if hasattr(layer, _ATTRIBUTE)}


def add_padain(model: nn.Module, p: float = 0.01) -> None:
    """Add pAdaIN with probability `p` before every BatchNorm layer, in place. `eval()` disables it."""
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm)]
    if not norms:
        raise ConfigurationError("the model has no BatchNorm layers for pAdaIN to precede")
    if not 0 <= p <= 1:
        raise ConfigurationError(f"pAdaIN's p is a probability, from 0 to 1, not {p}")
    remove_padain(model)
    for norm in norms:
        hook = PermutedAdaIN(p)
        hook.handle = norm.register_forward_pre_hook(hook)
        setattr(norm, _ATTRIBUTE, hook)


def remove_padain(model: nn.Module) -> None:
    """Remove pAdaIN from `model`, or from a copy of it. A pickle of it then loads without pan_ros."""
    for layer, hook in _get_hooks(model).items():
        hook.handle.remove()
        delattr(layer, _ATTRIBUTE)


@contextmanager
def record_target_features(model: nn.Module) -> Iterator[None]:
    """Record the features of the frames that `model` runs on in this block, as styles for pAdaIN.

    They run in `eval()` mode. In a training batch they would share its BatchNorm statistics, and with
    no loss of their own, training would distort their features to suit the labeled images.
    """
    modes, hooks = {module: module.training for module in model.modules()}, _get_hooks(model).values()
    model.eval()
    for hook in hooks:
        hook.is_recording = True
    try:
        with torch.no_grad():
            yield
    finally:
        for hook in hooks:
            hook.is_recording = False
        for module, is_training in modes.items():
            module.training = is_training
