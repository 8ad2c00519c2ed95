"""Each task's labels as training targets, and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pan_ros.datasets.base import Sample
from pan_ros.results import UNLABELED, Array, Frame
from pan_ros.task_type import TaskType
from pan_ros.tasks.base import Task
from pan_ros.tasks.detection.detector import Detector
from pan_ros.tasks.detection.head import compute_anchors, decode_distances
from pan_ros.tasks.segmentation.network import upsample_logits
from pan_ros.training.segmentation_loss import compute_class_weights, compute_segmentation_loss

_MIN_BOX_SIDE = 2  # Pixels.
_MIN_VISIBLE_FRACTION = 0.2  # Of a box that the crop cuts.
_IOU_GAIN, _CLASS_GAIN, _DISTANCE_GAIN = 7.5, 0.5, 1.5  # ultralytics' defaults.
_EXTRA_GAIN = 4.0
_SEGMENTATION_GAIN = 20.0  # Brings the loss to the detection loss's magnitude, which the replay weight suits.


class Supervision(ABC):
    """Trains `task` on one dataset's labels.

    `dataset_class_ids`, (model classes,), holds each model class's id in the dataset, or -1. Unless
    `specialize` is set, the classes that the dataset does not label keep the teacher's predictions.
    If the dataset `is_model_labeled`, so do a detector's anchors that have no label.
    """

    def __init__(
        self,
        task: Task,
        dataset_class_ids: Array,
        dataset_class_count: int,
        specialize: bool,
        is_model_labeled: bool = False,
    ) -> None:
        self.task, self.dataset_class_count = task, dataset_class_count
        self.keeps_background = is_model_labeled and not specialize
        self.is_supervised = torch.tensor((dataset_class_ids >= 0) | specialize)
        self.model_class_ids = np.full(max(dataset_class_count, UNLABELED + 1), -1)
        for model_id in np.flatnonzero(dataset_class_ids >= 0)[::-1]:
            self.model_class_ids[dataset_class_ids[model_id]] = model_id

    @abstractmethod
    def create_target(self, sample: Sample, frame: Frame, size: tuple[int, int]) -> Array:
        """Return the label of `sample` in the model's classes, for its `frame` resized to `size`."""

    @abstractmethod
    def warp_target(self, target: Array, matrix: Array, crop_shape: tuple[int, int]) -> Array:
        """Return `target` after the affine `matrix`, (2, 3), in a crop of `crop_shape`, (height, width)."""

    @abstractmethod
    def compute_loss(
        self, logits: list[Tensor], teacher_logits: list[Tensor], targets: Sequence[Array], images: Tensor
    ) -> Tensor:
        """Return the task's loss of `logits` on a batch of `images` with their `targets`."""

    def list_objects(self, target: Array) -> Array:
        """Return the class id, center x and center y of each object in `target`, (objects, 3)."""
        return np.zeros((0, 3))


def _enclose_rotated_boxes(xyxy: Tensor, angles: Tensor, pivots: Tensor) -> Tensor:
    """Return the boxes that enclose `xyxy` once each is rotated about its row of `pivots`."""
    x, y = (xyxy[..., [0, 2, 2, 0]] - pivots[:, :1]), (xyxy[..., [1, 1, 3, 3]] - pivots[:, 1:])
    corners = torch.stack([x * angles.cos() - y * angles.sin(), x * angles.sin() + y * angles.cos()], 3)
    return torch.cat([corners.amin(2) + pivots, corners.amax(2) + pivots], 2)


class DetectionSupervision(Supervision):
    """ultralytics' task-aligned assignment and loss. A target is (N, 5): class id, then xyxy."""

    def create_target(self, sample: Sample, frame: Frame, size: tuple[int, int]) -> Array:
        """Drop crowd boxes, and those of classes that the model lacks."""
        assert sample.boxes is not None
        class_id = self.model_class_ids[sample.boxes.class_id]
        xyxy = sample.boxes.xyxy * np.tile(np.divide(size, frame.shape[:2])[::-1], 2)
        return np.column_stack([class_id, xyxy.clip(0, np.tile(size[::-1], 2))])[
            (class_id >= 0) & ~sample.boxes.ignored
        ]

    def list_objects(self, target: Array) -> Array:
        """Return a row for each box."""
        return np.column_stack([target[:, 0], (target[:, 1:3] + target[:, 3:]) / 2])

    def warp_target(self, target: Array, matrix: Array, crop_shape: tuple[int, int]) -> Array:
        """Drop the boxes that become too small, or that the crop mostly cuts off."""
        corners = np.sort(target[:, 1:].reshape(-1, 2, 2) @ matrix[:, :2].T + matrix[:, 2], 1)
        clipped = corners.clip(0, crop_shape[::-1])
        sides, full_sides = clipped[:, 1] - clipped[:, 0], corners[:, 1] - corners[:, 0]
        is_kept = (sides.min(1) > _MIN_BOX_SIDE) & (
            sides.prod(1) > _MIN_VISIBLE_FRACTION * full_sides.prod(1)
        )
        return np.column_stack([target[:, 0], clipped.reshape(-1, 4)])[is_kept]

    def compute_loss(
        self, logits: list[Tensor], teacher_logits: list[Tensor], targets: Sequence[Array], images: Tensor
    ) -> Tensor:
        """Return the weighted sum of the IoU, class and distance losses."""
        from pan_ros.tasks.detection.ultralytics_api import create_detection_criteria

        assert isinstance(self.task, Detector)
        box_logits, class_logits = (x.transpose(1, 2).float() for x in logits[:2])
        padded = np.zeros((len(targets), max(1, *map(len, targets)), 5), np.float32)
        for row, target in zip(padded, targets, strict=True):
            row[: len(target)] = target
        class_id, boxes = torch.from_numpy(padded).to(images.device).split([1, 4], 2)
        size = images.shape[1], images.shape[2]
        centers, strides = (
            torch.tensor(compute_anchors(size, self.task.strides)).to(images.device).split(2, 1)
        )
        points, distances = centers / strides, decode_distances(box_logits)
        predicted = torch.cat([points - distances[..., :2], points + distances[..., 2:]], 2)
        network = self.task.network
        is_oriented = network.head_format.kind == "oriented"
        if is_oriented:  # The labels are upright, so they are compared with the enclosing boxes.
            angles = network.head_format.decode_angles(logits[2].transpose(1, 2).float())
            predicted = _enclose_rotated_boxes(predicted, angles, points)
        assign, box_criterion = create_detection_criteria(
            class_logits.shape[2], box_logits.shape[2] // 4, self.task.strides
        )
        with torch.autocast(images.device.type, enabled=False):
            is_box = (boxes.sum(2, keepdim=True) > 0).float()
            _, target_boxes, scores, is_foreground, _ = assign(
                class_logits.detach().sigmoid(),
                predicted.detach() * strides,
                centers,
                class_id,
                boxes,
                is_box,
            )
            total = scores.sum().clamp(min=len(images))
            iou_loss, distance_loss = box_criterion(
                box_logits, predicted, points, target_boxes / strides, scores, total, is_foreground,
                box_logits.new_tensor(size), strides,
            )  # fmt: skip
            teacher_scores = teacher_logits[1].transpose(1, 2).float().sigmoid()
            if self.keeps_background:  # An anchor with no label may show an object that the labeler missed.
                scores = torch.where(is_foreground[..., None], scores, teacher_scores)
            scores = torch.where(self.is_supervised.to(images.device), scores, teacher_scores)
            class_loss = (
                functional.binary_cross_entropy_with_logits(class_logits, scores, reduction="sum") / total
            )
        loss: Tensor = _IOU_GAIN * iou_loss + _CLASS_GAIN * class_loss
        loss = loss + (0 if is_oriented else _DISTANCE_GAIN * distance_loss)
        # Masks, key points and angles have no labels here, so they keep the teacher's values.
        return loss + _EXTRA_GAIN * network.compute_extra_divergence(logits, teacher_logits).mean()


class SegmentationSupervision(Supervision):
    """Cross-entropy over pixels. A target is a uint8 mask."""

    def create_target(self, sample: Sample, frame: Frame, size: tuple[int, int]) -> Array:
        """Mark the classes that the model lacks as `UNLABELED`."""
        table = np.where(self.model_class_ids < 0, UNLABELED, self.model_class_ids).astype(np.uint8)
        mask = table[sample.read_checked_mask(frame, self.dataset_class_count)]
        return cv2.resize(mask, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)

    def warp_target(self, target: Array, matrix: Array, crop_shape: tuple[int, int]) -> Array:
        """Mark the pixels outside the frame as `UNLABELED`."""
        return warp_image(target, matrix, crop_shape, cv2.INTER_NEAREST, UNLABELED)

    def compute_loss(
        self, logits: list[Tensor], teacher_logits: list[Tensor], targets: Sequence[Array], images: Tensor
    ) -> Tensor:
        """Weight rare classes more, since mIoU weights every class equally."""
        labels = torch.from_numpy(np.stack(targets)).to(images.device).long()
        if not self.is_supervised.all():
            teacher_labels = upsample_logits(teacher_logits[0].float(), images).argmax(1)
            labels = torch.where(self.is_supervised.to(images.device)[teacher_labels], labels, teacher_labels)
        weights = compute_class_weights(labels, logits[0].shape[1])
        return _SEGMENTATION_GAIN * compute_segmentation_loss(logits[0], images, labels, weights)


class ClassificationSupervision(Supervision):
    """Cross-entropy over the labeled classes. A target is a class id, or -1 if the model lacks the class."""

    def create_target(self, sample: Sample, frame: Frame, size: tuple[int, int]) -> Array:
        """Return the model's class id."""
        return np.array(self.model_class_ids[sample.label])

    def warp_target(self, target: Array, matrix: Array, crop_shape: tuple[int, int]) -> Array:
        """Return `target`."""
        return target

    def compute_loss(
        self, logits: list[Tensor], teacher_logits: list[Tensor], targets: Sequence[Array], images: Tensor
    ) -> Tensor:
        """Leave out the unlabeled classes' logits, so that the loss does not suppress those classes."""
        labels = torch.from_numpy(np.stack(targets)).to(images.device)
        masked_logits = logits[0].float().masked_fill(~self.is_supervised.to(images.device), -torch.inf)
        return functional.cross_entropy(masked_logits, labels, ignore_index=-1, reduction="none").mean()


SUPERVISIONS: dict[TaskType, Any] = {
    TaskType.DETECTOR: DetectionSupervision,
    TaskType.SEGMENTER: SegmentationSupervision,
    TaskType.CLASSIFIER: ClassificationSupervision,
}


def warp_image(
    image: Array, matrix: Array, crop_shape: tuple[int, int], interpolation: int, fill_value: int
) -> Array:
    """Apply `matrix`, which maps continuous pixel coordinates, to `image`."""
    matrix = matrix.copy()
    matrix[:, 2] += 0.5 * (matrix[:, :2].sum(1) - 1)  # OpenCV puts a pixel's center at its index.
    size, fill = crop_shape[::-1], (fill_value,) * 3
    return cv2.warpAffine(image, matrix, size, flags=interpolation, borderValue=fill)
