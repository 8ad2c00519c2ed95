"""The DeepLab networks."""

from collections.abc import Mapping
from typing import Generic

import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import NamedTuple

from pan_ros.tasks.base import IMAGENET_MEAN, IMAGENET_STD, Activations, Network
from pan_ros.tasks.segmentation.dilation import replace_dilated_convolutions
from pan_ros.tasks.segmentation.upsampling import RowOutputs
from pan_ros.tensors import ArrayT

DEEPLABV2 = "deeplabv2_mobilenet_v2"
DEEPLABV2_BACKBONE = "mobilenetv2_100"


class SegmenterOutputs(NamedTuple, Generic[ArrayT]):
    """The class of each input pixel."""

    mask: ArrayT  # uint8 (batch, height, width)


def upsample_logits(logits: Tensor, images: Tensor) -> Tensor:
    """Interpolate `logits` to the height and width of `images`."""
    return functional.interpolate(logits, images.shape[1:3], mode="bilinear")


class _AtrousPyramid(nn.Module):
    """DeepLabV2's head: the sum of four dilated classifiers."""

    def __init__(self, channel_count: int, class_count: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Conv2d(channel_count, class_count, 3, padding=rate, dilation=rate) for rate in (6, 12, 18, 24)
        )

    def forward(self, features: Tensor) -> Tensor:
        first, *others = (branch(features) for branch in self.branches)
        return sum(others, first)


class DeepLab(Network):
    """DeepLabV2 on MobileNetV2, or one of torchvision's DeepLabV3 models, with random weights."""

    def __init__(self, architecture: str, class_count: int) -> None:
        super().__init__(IMAGENET_MEAN, IMAGENET_STD)
        self.architecture = architecture
        self.backbone: nn.Module
        self.classifier: nn.Module
        if architecture == DEEPLABV2:
            import timm

            self.backbone = timm.create_model(
                DEEPLABV2_BACKBONE, features_only=True, output_stride=8, out_indices=[4]
            )
            self.classifier = _AtrousPyramid(320, class_count)
        else:
            from torchvision.models import get_model

            model = get_model(architecture, weights=None, weights_backbone=None, num_classes=class_count)
            self.backbone, self.classifier = model.backbone, model.classifier
        replace_dilated_convolutions(self.backbone)

    def forward_features(self, images: Tensor) -> Activations:
        """Return the backbone's last map, and the class logits at its resolution."""
        maps = self.backbone(self.normalize_images(images))
        features = maps["out"] if isinstance(maps, Mapping) else maps[0]
        return Activations([features], [self.classifier(features)])

    def defer_modules(self, screen: dict[str, Tensor]) -> list[nn.Module]:
        """Make `forward` return `RowOutputs`. No module with weights is deferred."""
        self.is_sparse = True
        return []

    def postprocess_logits(self, logits: list[Tensor], images: Tensor) -> tuple[Tensor, ...]:
        """Return `SegmenterOutputs`, or `RowOutputs` after `defer_modules`."""
        if not self.is_sparse:
            return SegmenterOutputs(upsample_logits(logits[0], images).argmax(1).to(torch.uint8))
        rows = functional.interpolate(logits[0], (logits[0].shape[2], images.shape[2]), mode="bilinear")
        return RowOutputs(rows.permute(0, 2, 3, 1), rows.argmax(1).to(torch.uint8))
