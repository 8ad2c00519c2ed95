"""A model with learnable sets, and the source model as its teacher."""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from pan_ros.adaptation.batchnorm import BatchNormInfo, find_batchnorm_layers, select_layers_to_stride
from pan_ros.adaptation.codebook import KNOT_COUNT, MEAN_WEIGHT, TERM_COUNT
from pan_ros.adaptation.network import AdaptiveNetwork, interpolate_sets
from pan_ros.tasks.base import Activations, Task
from pan_ros.training.loop import Job, run_optimization

ONLINE_STRIDE = 2  # Layers up to this stride get live weights. Deeper statistics encode a scene's content.
SIZE_RATIOS = {
    1.0: 0.7,
    0.5: 0.14,
    0.75: 0.08,
    1.5: 0.08,
}  # Input sizes to train for, with their probability.
_CONTENT_STRIDE = 8  # Layers past this stride learn more slowly from synthetic corruptions.
_CONTENT_RATE, _POOLING_MODEL_CONTENT_RATE = 0.3, 0.1
# Synthetic sets that stop at a stride: what deeper layers learn from simulated night harms real night.
_MAX_STRIDES = {"dark": 4}
_KNOT_OFFSET_RATE = 0.4
_SIZE_STRENGTH_RATE = 3.0


def _get_channel_mask(layers: Sequence[BatchNormInfo], stride: float) -> Tensor:
    """Return, for each channel of `layers`, whether it runs before the stride exceeds `stride`."""
    count = sum(layer.channel_count for layer in select_layers_to_stride(layers, stride))
    return torch.arange(sum(layer.channel_count for layer in layers)) < count


class SyntheticSets(nn.Module):
    """Sets that grow with severity: a trend for each of `conditions`, plus an offset at each knot.

    They start at `initial`, (conditions, knots, terms, channels), which is zero where there is no set yet.
    """

    initial_affine: Tensor
    initial_weight_logit: Tensor
    severity_ramp: Tensor
    rate: Tensor
    is_online: Tensor

    def __init__(
        self, task: Task, layers: Sequence[BatchNormInfo], conditions: Sequence[str], initial: Tensor
    ) -> None:
        super().__init__()
        content_rate = _POOLING_MODEL_CONTENT_RATE if task.pools_features else _CONTENT_RATE
        rate = torch.where(_get_channel_mask(layers, _CONTENT_STRIDE), 1.0, content_rate)
        masks = torch.stack([_get_channel_mask(layers, _MAX_STRIDES.get(x, math.inf)) for x in conditions])
        self.trend = nn.Parameter(torch.zeros(len(conditions), 1, TERM_COUNT, len(rate)))
        self.knot_offset = nn.Parameter(torch.zeros(len(conditions), KNOT_COUNT, TERM_COUNT, len(rate)))
        self.size_offset = nn.Parameter(torch.zeros(len(conditions), len(SIZE_RATIOS) - 1, KNOT_COUNT))
        self.register_buffer("rate", masks[:, None, None] * rate)
        self.register_buffer("severity_ramp", torch.linspace(0, 1, KNOT_COUNT).sqrt()[:, None, None])
        self.register_buffer("is_online", _get_channel_mask(layers, ONLINE_STRIDE).float())
        affine, weights = initial.chunk(2, 2)
        self.register_buffer("initial_affine", affine)
        # Live weights stay between 0 and 1, and those of a new set start at 0.04 to 0.1.
        logits = torch.where(weights > 0, weights.logit(1e-3), self.severity_ramp - 3.2)
        self.register_buffer("initial_weight_logit", logits)

    def forward(self) -> Tensor:
        """Return the sets, (conditions, knots, terms, channels)."""
        affine, weights = (self.trend * self.severity_ramp + _KNOT_OFFSET_RATE * self.knot_offset).chunk(2, 2)
        weights = (6 * weights + self.initial_weight_logit).sigmoid() * self.is_online
        return torch.cat([self.initial_affine + affine * self.rate, weights], 2)

    def compute_size_strengths(self) -> Tensor:
        """Return each set's strength at each of `SIZE_RATIOS`, (conditions, sizes, knots)."""
        strengths = 1.5 * (2 * _SIZE_STRENGTH_RATE * self.size_offset + math.log(2)).sigmoid()
        return torch.cat([torch.ones_like(strengths[:, :1]), strengths], 1)


class FineTunedSet(nn.Module):
    """One set that starts at `initial`, (knots, terms, channels), and keeps its live weights.

    Only the `layers` that run before the stride exceeds `max_stride` change.
    """

    initial: Tensor
    is_learned: Tensor

    def __init__(self, initial: Tensor, layers: Sequence[BatchNormInfo], max_stride: float) -> None:
        super().__init__()
        self.register_buffer("is_learned", _get_channel_mask(layers, max_stride), persistent=False)
        self.register_buffer("initial", initial[None])
        self.offset = nn.Parameter(torch.zeros(1, 1, MEAN_WEIGHT, initial.shape[2]))
        self.knot_offset = nn.Parameter(torch.zeros(1, KNOT_COUNT, MEAN_WEIGHT, initial.shape[2]))

    def forward(self) -> Tensor:
        """Return the set, (1, knots, terms, channels)."""
        affine = (self.offset + _KNOT_OFFSET_RATE * self.knot_offset) * self.is_learned
        return self.initial + torch.cat([affine, torch.zeros_like(affine)], 2)


class Student:
    """Runs `task` on `device` with any sets. Its first `online_layer_count` layers have live statistics."""

    def __init__(self, task: Task, online_layer_count: int, device: torch.device) -> None:
        self.task, self.device = task, device
        self.model = AdaptiveNetwork(
            task.network, len(find_batchnorm_layers(task.network)), online_layer_count
        )
        self.model.to(device).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def run_teacher(self, images: Tensor) -> Activations:
        """Run the source model."""
        return self.model.network.forward_features(images)

    def run_student(self, images: Tensor, sets: Tensor, severity: Tensor) -> Activations:
        """Run each image as a new scene with its row of `sets` at its `severity`."""
        return self.model.forward_adapted(images, interpolate_sets(sets, severity))[0]

    def compute_errors(self, student: Activations, teacher: Activations) -> tuple[Tensor, Tensor]:
        """Return each image's normalized feature error and its output divergence, both (batch,)."""
        student_logits, teacher_logits = ([x.float() for x in side.logits] for side in (student, teacher))
        divergence = self.model.network.compute_divergence(student_logits, teacher_logits)
        feature_error = torch.zeros_like(divergence)
        for actual, expected in zip(student.features, teacher.features, strict=True):
            feature_error = (
                feature_error + (actual - expected).square().mean((1, 2, 3)) / expected.square().mean()
            )
        return feature_error / max(1, len(student.features)), divergence

    def compute_distillation_loss(self, student: Activations, teacher: Activations) -> Tensor:
        """Return how far the student is from the teacher, a scalar."""
        feature_error, divergence = self.compute_errors(student, teacher)
        # One prediction per image is a noisy target, so a pooling model learns from its last map alone.
        return (
            feature_error if self.task.pools_features and student.features else feature_error + divergence
        ).mean()


class BatchSource(Protocol):
    """Training data: synthetic pairs, or real frames."""

    def compute_loss(self, student: Student, sets: nn.Module) -> Tensor:
        """Return the loss of `sets` on a batch drawn with torch's generator."""


def _normalize_gradient(gradient: Tensor) -> Tensor:
    """Give each set's gradient a norm of 1. A few hard frames would otherwise dominate the updates."""
    return gradient / (gradient.flatten(1).norm(dim=1) + 1e-12).view(-1, *[1] * (gradient.ndim - 1))


def train_sets(
    student: Student,
    sets: nn.Module,
    sources: Sequence[tuple[float, BatchSource]],
    learning_rate: float,
    job: Job,
) -> None:
    """Minimize the weighted sum of the losses of `sources` over the parameters of `sets`."""
    optimizer = torch.optim.AdamW(
        sets.to(student.device).parameters(), learning_rate, (0.9, 0.99), 1e-12, 0.05
    )
    for parameter in sets.parameters():
        parameter.register_hook(_normalize_gradient)  # type: ignore[no-untyped-call]

    def compute_loss() -> Tensor:
        return torch.stack([weight * source.compute_loss(student, sets) for weight, source in sources]).sum()

    run_optimization(sets, optimizer, compute_loss, job)
