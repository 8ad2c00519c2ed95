from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fixtures import RESNET, YOLOV8N, get_test_frame

from pan_ros import Perception
from pan_ros.datasets.base import Dataset, Sample
from pan_ros.evaluation.average_precision import compute_overlaps
from pan_ros.results import UNLABELED, Detections
from pan_ros.tasks import load_task
from pan_ros.training.calibration.pseudo_labels import (
    create_pseudo_labels,
    fuse_detections,
    fuse_masks,
    select_views,
)


def label_test_frame(**model):
    perception = Perception(**model, adaptation="off", device="reference", image_size=256)
    dataset, (task,) = Dataset("", None, [], [Sample("", get_test_frame)]), perception.tasks.values()
    (sample,) = create_pseudo_labels(
        dataset, task, select_views(task, is_student=True)[0], torch.device("cpu")
    ).samples
    return sample, perception(get_test_frame())


def test_pseudo_boxes_cover_the_models_confident_detections():
    sample, result = label_test_frame(detector=YOLOV8N)
    confident = result.detections[result.detections.score > 0.6]
    assert len(confident) >= 3 and compute_overlaps(confident.xyxy, sample.boxes.xyxy).max(1).min() > 0.85


def test_a_pseudo_mask_is_aligned_with_the_models_mask():
    sample, result = label_test_frame(segmenter="deeplab-camvid")
    mask = sample.read_mask()
    assert np.mean(mask == result.mask) > np.mean(mask[:, ::-1] == result.mask) + 0.1


def test_a_pseudo_label_is_the_classifiers_class():
    sample, result = label_test_frame(classifier=RESNET)
    assert sample.label in result.classification.class_id[:2]


def test_a_box_is_the_score_weighted_mean_of_its_views_and_needs_their_support():
    def create_view(*rows):
        table = np.reshape(rows, (-1, 5)).astype(float)
        return Detections(table[:, :4], table[:, 4], np.zeros(len(table), int), ["a"])

    views = [
        create_view([0, 0, 10, 10, 0.6], [50, 50, 60, 60, 0.4]),
        create_view([0, 0, 10, 14, 0.2]),
        create_view(),
    ]
    assert fuse_detections(views)["boxes"].xyxy.tolist() == [pytest.approx([0, 0, 10, 11])]


def test_a_pixel_with_no_majority_is_unlabeled():
    views = list(np.uint8([[[1, 1, 1]], [[1, 2, 2]], [[1, 2, 3]]]))
    assert fuse_masks(views)["read_mask"]().tolist() == [[1, 2, UNLABELED]]


def test_a_model_is_not_validated_against_the_view_that_is_scored():
    _, validation_views = select_views(load_task("detector", YOLOV8N), is_student=True)
    assert len(validation_views) > 1 and all(size_ratio != 1 for size_ratio, _ in validation_views)


def test_a_model_with_a_fixed_input_size_is_validated_against_its_mirrored_view():
    task = SimpleNamespace(network=SimpleNamespace(fixed_input_size=224))
    assert select_views(task, is_student=True)[1] == ((1.0, True),)
