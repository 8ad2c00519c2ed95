"""Each task's metric, over the classes that the model and the dataset share."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from pan_ros.conditions import CONDITIONS
from pan_ros.datasets.base import Boxes, Poses, Sample
from pan_ros.errors import ConfigurationError
from pan_ros.evaluation.average_precision import (
    Matches,
    compute_average_precision,
    compute_overlaps,
    match_overlaps,
)
from pan_ros.evaluation.class_matching import compute_class_keys
from pan_ros.evaluation.similarities import (
    compute_keypoint_similarities,
    compute_mask_overlaps,
    compute_oriented_overlaps,
)
from pan_ros.results import Array, Detections, Result
from pan_ros.task_type import TaskType

log = logging.getLogger(__name__)

MASK_SCORE, KEYPOINT_SCORE = "mask mAP50-95", "keypoint mAP50-95"
_MAX_POSES_PER_CLASS = 20  # Per image, as in COCO.
_IMAGENET_CLASS_COUNT = 1000
_NO_DETECTIONS = Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int), ())


class Metric(ABC):
    """Reduces each frame to a small record, and scores any weighting of the records."""

    name: ClassVar[str]

    def __init__(self, model_names: Sequence[str], dataset_names: Sequence[str]) -> None:
        model_keys, dataset_keys = compute_class_keys(model_names, dataset_names)
        self.class_names = dataset_names
        self.dataset_class_ids = np.array(
            [dataset_keys.index(key) if key in dataset_keys else -1 for key in model_keys]
        )
        self.is_shared = np.isin(np.arange(len(dataset_names)), self.dataset_class_ids)
        if not self.is_shared.any():
            raise ConfigurationError(
                f"the model ({', '.join(model_names[:5])}, ...) and the dataset "
                f"({', '.join(dataset_names[:5])}, ...) have no class in common"
            )
        self.class_mapping = {
            name: dataset_names[class_id]
            for name, class_id in zip(model_names, self.dataset_class_ids, strict=True)
            if class_id >= 0
        }
        self.unscored_classes = [
            name for name, is_shared in zip(dataset_names, self.is_shared, strict=True) if not is_shared
        ]

    @abstractmethod
    def create_record(self, result: Result | None, sample: Sample, frame: Array) -> Any:
        """Compare `result` with the ground truth of `sample`. None, a dropped frame, predicts nothing."""

    @abstractmethod
    def score_per_class(self, records: Sequence[Any], weights: Array) -> Array:
        """Return (row_count, class_count) scores in [0, 1] for (row_count, frame_count) `weights`.

        A class that is not scored is NaN.
        """

    def compute_score(
        self, records: Sequence[Any], weights: Array, class_weights: Array | float = 1.0
    ) -> Array:
        """Return (row_count,) means over the classes, in percent, for (row_count, frame_count) `weights`."""
        scores = self.score_per_class(records, weights)
        total_weights = (np.isfinite(scores) * class_weights).sum(1)
        return np.asarray(100 * np.nansum(scores * class_weights, 1) / np.maximum(total_weights, 1))

    def split_extra_records(self, records: Sequence[Any]) -> dict[str, list[Any]]:
        """Map the name of each further score that all `records` have to its records, for `compute_score`."""
        return {}


class MeanAveragePrecision(Metric):
    """The detection metric. Oriented boxes are compared as such if the model and the dataset have them.

    If both have masks or key points, those are scored too: see `split_extra_records`.
    """

    name = "mAP50-95"
    _has_logged_keypoint_mismatch = False

    def create_record(self, result: Result | None, sample: Sample, frame: Array) -> Any:
        """Match the detections to the ground-truth boxes, clipped to `frame` as detections are."""
        assert sample.boxes is not None
        truth = sample.boxes[self.is_shared[sample.boxes.class_id]]
        truth = replace(truth, xyxy=truth.xyxy.clip(0, np.tile(frame.shape[1::-1], 2)))
        detections = (result.detections if result else None) or _NO_DETECTIONS
        # Selecting rows of `detections` would copy their masks, so only the overlaps are selected.
        class_id = self.dataset_class_ids[detections.class_id]

        def match_shared(overlap: Array, boxes: Boxes, **options: Any) -> Matches:
            rows = class_id >= 0
            return match_overlaps(overlap[rows], detections.score[rows], class_id[rows], boxes, **options)

        if detections.xywhr is not None and truth.xywhr is not None:
            overlap = compute_oriented_overlaps(detections.xywhr, truth.xywhr, truth.is_crowd)
        else:
            overlap = compute_overlaps(detections.xyxy.astype(float), truth.xyxy, truth.is_crowd)
        record, extra = match_shared(overlap, truth), {}
        # Without detections, every mask and every pose is missed.
        if truth.masks is not None and (detections.mask is not None or not detections):
            if detections.mask is not None:
                overlap = compute_mask_overlaps(detections.mask, detections.xyxy, class_id, truth)
            has_no_mask = np.array([mask is None for mask in truth.masks], bool)
            extra[MASK_SCORE] = match_shared(overlap, truth, is_unlabeled=has_no_mask)
        if (poses := truth.poses) and (keypoints := self._get_keypoints(detections, poses)) is not None:
            is_unlabeled = ~(poses.points[..., 2] > 0).any(1) | ~self.is_shared[poses.boxes.class_id]
            extra[KEYPOINT_SCORE] = match_shared(
                compute_keypoint_similarities(keypoints, poses),
                poses.boxes,
                is_unlabeled=is_unlabeled,
                max_count=_MAX_POSES_PER_CLASS,
            )
        return record._replace(extra=extra)

    def _get_keypoints(self, detections: Detections, truth: Poses) -> Array | None:
        """Return the (N, K, 3) key points of `detections`, or None if they do not match `truth` in K."""
        keypoints, count = detections.keypoints, len(truth.sigmas)
        if not detections:
            return np.zeros((0, count, 3))
        if keypoints is None or keypoints.shape[1] == count:
            return keypoints
        if not self._has_logged_keypoint_mismatch:
            self._has_logged_keypoint_mismatch = True
            log.warning(
                "key points are not scored: the model has %d, and the labels %d", keypoints.shape[1], count
            )
        return None

    def split_extra_records(self, records: Sequence[Any]) -> dict[str, list[Any]]:
        """Return the matches by mask and by key points, if the model and the dataset have them."""
        return {
            name: [record.extra[name] for record in records]
            for name in (MASK_SCORE, KEYPOINT_SCORE)
            if all(name in record.extra for record in records)
        }

    def score_per_class(self, records: Sequence[Any], weights: Array) -> Array:
        """Return each class's average precision."""
        return compute_average_precision(records, len(self.class_names), weights)


class MeanIoU(Metric):
    """The segmentation metric."""

    name = "mIoU"

    def create_record(self, result: Result | None, sample: Sample, frame: Array) -> Any:
        """Return (3, class_count) pixel counts: correct, ground truth and predicted."""
        class_count = len(self.class_names)
        mask = sample.read_checked_mask(frame, class_count)
        lookup_table = np.full(256, class_count, np.uint16)
        lookup_table[: len(self.dataset_class_ids)] = np.where(
            self.dataset_class_ids >= 0, self.dataset_class_ids, class_count
        )
        predicted = class_count if result is None or result.mask is None else lookup_table[result.mask]
        pair_counts = np.bincount(
            (mask.astype(np.int32) * (class_count + 1) + predicted).ravel(), minlength=256 * (class_count + 1)
        )
        confusion = pair_counts.reshape(256, class_count + 1)[:class_count] * self.is_shared[:, None]
        return np.stack([confusion.diagonal(), confusion.sum(1), confusion.sum(0)[:class_count]])

    def score_per_class(self, records: Sequence[Any], weights: Array) -> Array:
        """Return the IoU of each class that occurs in the ground truth."""
        correct, true, predicted = np.einsum("rn,nkc->krc", weights, np.stack(records))
        return np.where(true > 0, correct / np.maximum(true + predicted - correct, 1), np.nan)


class Accuracy(Metric):
    """The classification metric."""

    name = "accuracy"

    @property
    def is_imagenet(self) -> bool:
        """Whether the model has ImageNet's classes, so that AlexNet's errors apply to it."""
        return len(self.dataset_class_ids) == _IMAGENET_CLASS_COUNT

    def create_record(self, result: Result | None, sample: Sample, frame: Array) -> Any:
        """Return whether the top-1 class is correct, and whether the model has the true class."""
        classification = result.classification if result else None
        return [
            classification is not None and self.dataset_class_ids[classification.class_id[0]] == sample.label,
            self.is_shared[sample.label],
        ]

    def score_per_class(self, records: Sequence[Any], weights: Array) -> Array:
        """Return the top-1 accuracy as a single column."""
        correct, scorable = (weights @ np.array(records, float)).T
        return (correct / np.maximum(scorable, 1))[:, None]


METRICS: dict[TaskType, type[Metric]] = {
    TaskType.DETECTOR: MeanAveragePrecision,
    TaskType.SEGMENTER: MeanIoU,
    TaskType.CLASSIFIER: Accuracy,
}


def compute_mean_corruption_error(accuracy: dict[str, float], normalize: bool = True) -> float | None:
    """Return mCE from accuracies in percent, keyed like `fog-3`. None if none is of ImageNet-C.

    `normalize` divides by AlexNet's errors on ImageNet-C. CIFAR-C's rule is the plain mean error.
    """
    errors: dict[str, list[float]] = {}
    for condition, score in accuracy.items():
        errors.setdefault(condition.rpartition("-")[0], []).append(100 - score)
    ratios = [
        np.mean(values) / (alexnet_error if normalize else 100)
        for name, values in errors.items()
        if name in CONDITIONS and (alexnet_error := CONDITIONS[name].alexnet_error)
    ]
    return 100 * float(np.mean(ratios)) if ratios else None
