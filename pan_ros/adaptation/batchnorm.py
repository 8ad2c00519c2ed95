"""Finding a network's BatchNorm layers in execution order, and folding them into convolutions."""

import copy
import hashlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from pan_ros.errors import ConfigurationError

ModuleT = TypeVar("ModuleT", bound=nn.Module)

_PROBE_SIZE = 128


@dataclass(frozen=True)
class BatchNormInfo:
    """One BatchNorm layer.

    Attributes:
        name: Its path in the network.
        module: The layer.
        stride: Input pixels per pixel of its feature map.
        map_size: The side of its feature map on the probe image.
        convolution: The convolution whose output only this layer reads, if there is one.
    """

    name: str
    module: nn.BatchNorm2d
    stride: int
    map_size: int
    convolution: nn.Conv2d | None

    @property
    def channel_count(self) -> int:
        """The number of channels."""
        return self.module.num_features


def compute_fingerprint(network: nn.Module) -> str:
    """Return a SHA-256 of the network's tensors, which does not change when its file is saved again."""
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        if tensor.is_floating_point() and tensor.numel():
            digest.update(tensor.float().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def find_batchnorm_layers(network: nn.Module) -> list[BatchNormInfo]:
    """Run `network` on a blank probe image, and list the BatchNorm layers that ran once, in order."""
    probe_size = getattr(network, "fixed_input_size", None) or _PROBE_SIZE
    names = {module: name for name, module in network.named_modules()}
    layers: list[BatchNormInfo] = []
    call_counts: Counter[nn.Module] = Counter()
    last_convolution: list[tuple[nn.Conv2d, Tensor]] = []

    def get_block(module: nn.Module) -> str:
        return names[module].rpartition(".")[0]

    def record_call(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        call_counts[module] += 1
        if isinstance(module, nn.Conv2d):
            last_convolution[:] = [(module, output)]
        # A map of one pixel has no variance to adapt to.
        elif isinstance(module, nn.BatchNorm2d) and module.running_mean is not None and output.shape[-1] > 1:
            # A convolution in another block may also feed a shortcut, which folding would change.
            convolution = next(
                (
                    c
                    for c, result in last_convolution
                    if result is inputs[0] and get_block(c) == get_block(module)
                ),
                None,
            )
            stride = 2 ** round(math.log2(probe_size / output.shape[-1]))
            layers.append(BatchNormInfo(names[module], module, stride, output.shape[-1], convolution))

    hooks = [m.register_forward_hook(record_call) for m in names if isinstance(m, nn.Conv2d | nn.BatchNorm2d)]
    try:
        with torch.no_grad():
            network(torch.zeros(1, probe_size, probe_size, 3, dtype=torch.uint8))
    finally:
        for hook in hooks:
            hook.remove()
    if not layers:
        raise ConfigurationError(
            "the model has no BatchNorm layers, and those are what PAN adapts. "
            "Choose a convolutional model that has them, such as a ResNet or a MobileNet."
        )
    return [x for x in layers if call_counts[x.module] == 1 == call_counts[x.convolution or x.module]]


def select_layers_to_stride(layers: Sequence[BatchNormInfo], stride: float) -> list[BatchNormInfo]:
    """Return the layers that run before the network's stride first exceeds `stride`: at least one."""
    limit = max(stride, layers[0].stride)
    count = next((index for index, layer in enumerate(layers) if layer.stride > limit), len(layers))
    return list(layers[:count])


def fold_batchnorm(
    network: nn.Module, layer: BatchNormInfo, create_correction: Callable[[Tensor], nn.Module] | None = None
) -> None:
    """Merge `layer` into its convolution, in place.

    `create_correction` takes the folded bias, and returns a module to insert before the activation.
    That module adds the bias, so that the bias and the correction take one pass over the features.
    """
    norm, convolution = layer.module, layer.convolution
    assert norm.running_mean is not None and norm.running_var is not None
    replacement: list[nn.Module] = []
    bias = torch.zeros(layer.channel_count)
    if convolution is None:
        replacement.append(norm)
    else:
        convolution.weight, folded_bias = fuse_conv_bn_weights(
            convolution.weight, convolution.bias, norm.running_mean, norm.running_var,
            norm.eps, norm.weight, norm.bias,
        )  # fmt: skip
        convolution.bias, bias = (None if create_correction else folded_bias), folded_bias.detach()
    if create_correction:
        replacement.append(create_correction(bias))
    if hasattr(norm, "act"):  # timm keeps the activation inside the layer.
        replacement.append(norm.get_submodule("act"))
        norm.act = nn.Identity()
    network.set_submodule(layer.name, nn.Sequential(*replacement))


def fuse_network(network: ModuleT) -> ModuleT:
    """Return a copy of `network` for inference, with every BatchNorm layer folded."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for layer in find_batchnorm_layers(network):
        fold_batchnorm(network, layer)
    return network
