"""Dilated depthwise convolutions that have a fast gradient on a CPU."""

from torch import Tensor, nn
from torch.nn import functional


class _InterleavedConv2d(nn.Conv2d):
    """A convolution with dilation d is an undilated one on each of the d x d subgrids of its input.

    On a CPU, torch has a fast gradient only for the undilated one.
    """

    def forward(self, features: Tensor) -> Tensor:
        if not (features.requires_grad and features.is_cpu):
            return super().forward(features)
        (batch_size, channels, height, width), d = features.shape, self.dilation[0]
        if height % d or width % d:
            return super().forward(features)
        rows, columns = height // d, width // d
        subgrids = features.permute(0, 2, 3, 1).reshape(batch_size, rows, d, columns, d, channels)
        subgrids = subgrids.permute(0, 2, 4, 1, 3, 5).reshape(-1, rows, columns, channels).permute(0, 3, 1, 2)
        subgrids = functional.conv2d(subgrids, self.weight, self.bias, padding="same", groups=channels)
        subgrids = subgrids.permute(0, 2, 3, 1).reshape(batch_size, d, d, rows, columns, channels)
        return (
            subgrids.permute(0, 3, 1, 4, 2, 5)
            .reshape(batch_size, height, width, channels)
            .permute(0, 3, 1, 2)
        )


def replace_dilated_convolutions(backbone: nn.Module) -> None:
    """Replace the dilated depthwise layers of `backbone`, in place. Their padding must preserve the size."""
    for layer in backbone.modules():
        if type(layer) is nn.Conv2d and layer.groups > 1 and layer.dilation[0] > 1:
            layer.__class__ = _InterleavedConv2d
