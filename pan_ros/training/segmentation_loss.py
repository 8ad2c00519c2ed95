"""Cross-entropy over pixels, with rare classes weighted more, since mIoU weights all classes equally."""

import torch
from torch import Tensor
from torch.nn import functional

from pan_ros.results import UNLABELED
from pan_ros.tasks.segmentation.network import upsample_logits


def compute_class_weights(masks: Tensor, class_count: int) -> Tensor:
    """Return a loss weight for each class that falls with its share of the pixels of `masks`."""
    counts = torch.stack([torch.bincount(mask.flatten(), minlength=256)[:class_count] for mask in masks]).sum(
        0
    )
    return 1 / (1.1 + counts / counts.sum().clamp(min=1)).log()


def compute_segmentation_loss(
    logits: Tensor, images: Tensor, labels: Tensor, class_weights: Tensor
) -> Tensor:
    """Return the mean loss of `logits`, upsampled to `images`, against `labels`, (batch, height, width)."""
    pixel_logits = upsample_logits(logits.float(), images)
    losses = functional.cross_entropy(
        pixel_logits, labels, class_weights, ignore_index=UNLABELED, reduction="none"
    )
    return losses.mean() / class_weights.mean()
