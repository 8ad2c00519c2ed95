"""Training DeepLabV2 on MobileNetV2, with or without pAdaIN."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from pan_ros.datasets.base import Dataset, Sample
from pan_ros.media.resize import rescale
from pan_ros.results import UNLABELED, Array, Frame
from pan_ros.tasks.geometry import PADDING_VALUE
from pan_ros.tasks.hub import download_hub_file
from pan_ros.tasks.segmentation.network import DEEPLABV2, DEEPLABV2_BACKBONE, DeepLab
from pan_ros.training.loop import Job, compute_job_id, run_optimization
from pan_ros.training.padain import add_padain, record_target_features, remove_padain
from pan_ros.training.segmentation_loss import compute_class_weights, compute_segmentation_loss


@dataclass(frozen=True)
class SegmenterConfig:
    """The settings of a training. `image_size` is the frames' longer side in pixels."""

    step_count: int = 3000
    batch_size: int = 16
    image_size: int = 480
    padain_probability: float = 0.0
    seed: int = 0


class _PaddedSamples(NamedTuple):
    images: Tensor  # uint8 (count, size, size, 3)
    masks: Tensor  # uint8 (count, size, size)
    extents: Tensor  # (count, 2): the fraction of the width and of the height that is not padding.


def _pad_to_square(image: Array, size: int, fill_value: int) -> Array:
    """Resize a frame or a mask until its longer side is `size`, and pad it at the bottom and right."""
    interpolation = cv2.INTER_LINEAR if image.ndim == 3 else cv2.INTER_NEAREST_EXACT
    image = rescale(image, size / max(image.shape[:2]), interpolation)
    rows, columns = size - image.shape[0], size - image.shape[1]
    return cv2.copyMakeBorder(image, 0, rows, 0, columns, cv2.BORDER_CONSTANT, value=(fill_value,) * 3)


def _load_samples(samples: Sequence[Sample], class_count: int, size: int) -> _PaddedSamples:
    images = torch.empty(len(samples), size, size, 3, dtype=torch.uint8)
    masks = torch.empty(len(samples), size, size, dtype=torch.uint8)
    extents = torch.empty(len(samples), 2)
    for index, sample in enumerate(samples):
        frame = sample.read_frame()
        images[index] = torch.as_tensor(_pad_to_square(frame, size, PADDING_VALUE))
        masks[index] = torch.as_tensor(
            _pad_to_square(sample.read_checked_mask(frame, class_count), size, UNLABELED)
        )
        extents[index] = torch.tensor(frame.shape[1::-1]) / max(frame.shape[:2])
    return _PaddedSamples(images, masks, extents)


def _sample_batch(samples: _PaddedSamples, count: int) -> tuple[Tensor, Tensor]:
    """Return `count` random crops with their masks: zoomed, mirrored and color-jittered."""
    device = samples.images.device
    rows = torch.randint(len(samples.images), (count,), device=device)
    images, masks, extents = (tensor[rows] for tensor in samples)
    crop_size = int(images.shape[1] * 2 / 3) // 32 * 32

    def sample_uniform(low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(count, *shape, device=device)

    half_width = crop_size / images.shape[1] / 2 ** sample_uniform(-0.4, 0.8, 1)
    center = extents - 1 + (extents - half_width).abs() * sample_uniform(-1, 1, 2)
    offsets = torch.linspace(-1, 1, crop_size, device=device)
    x = center[:, :1] + half_width * sample_uniform(-1, 1, 1).sign() * offsets
    y = center[:, 1:] + half_width * offsets
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), 3)  # type: ignore[no-untyped-call]
    pixels = functional.grid_sample(images.permute(0, 3, 1, 2) / 255, grid, "bilinear", "border", False)
    labels = functional.grid_sample(masks[:, None] + 1.0, grid, "nearest", "zeros", False)[:, 0].long() - 1
    pixels = torch.lerp(pixels.mean(1, keepdim=True), pixels, sample_uniform(0.75, 1.25, 1, 1, 1)).clamp(0, 1)
    pixels = (pixels ** sample_uniform(0.8, 1.25, 1, 1, 1) * sample_uniform(0.8, 1.2, 1, 1, 1)).clamp(0, 1)
    return 255 * pixels.permute(0, 2, 3, 1), labels.masked_fill(labels < 0, UNLABELED)


def train_segmenter(
    dataset: Dataset,
    config: SegmenterConfig,
    device: torch.device,
    checkpoint_path: Path,
    target_frames: Sequence[Frame] = (),
) -> DeepLab:
    """Train from timm's ImageNet backbone. pAdaIN also takes styles from the unlabeled `target_frames`."""
    torch.manual_seed(config.seed)
    class_count = len(dataset.class_names)
    network = DeepLab(DEEPLABV2, class_count)
    pretrained = load_file(download_hub_file(f"timm/{DEEPLABV2_BACKBONE}.ra_in1k", "model.safetensors"))
    network.backbone.load_state_dict({key: pretrained[key] for key in network.backbone.state_dict()})
    network.to(device).to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    labeled, unlabeled = (
        _load_samples(samples, class_count, config.image_size)
        for samples in (dataset.samples, [*map(Sample.create_unlabeled, target_frames)])
    )
    job_id = compute_job_id(
        config, data=(x.numpy() for x in (labeled.images, labeled.masks, unlabeled.images))
    )
    class_weights = compute_class_weights(labeled.masks, class_count).to(device)
    labeled, unlabeled = (
        _PaddedSamples._make(x.to(device) for x in samples) for samples in (labeled, unlabeled)
    )
    add_padain(network, config.padain_probability)

    def compute_loss() -> Tensor:
        images, labels = _sample_batch(labeled, config.batch_size)
        if target_frames:
            with record_target_features(network):
                network.forward_features(_sample_batch(unlabeled, max(1, config.batch_size // 2))[0])
        return compute_segmentation_loss(
            network.forward_features(images).logits[0], images, labels, class_weights
        )

    optimizer = torch.optim.AdamW(network.parameters(), 1.5e-3, weight_decay=0.02)
    run_optimization(network, optimizer, compute_loss, Job(job_id, config.step_count, checkpoint_path))
    remove_padain(network)
    return network
