import cv2
import numpy as np
import pytest
import torch
from fixtures import MODELS, YOLOV8N, get_test_frame
from hypothesis import given
from hypothesis import strategies as st
from yolo_fixtures import build_checkpoint

from pan_ros.datasets.base import Boxes, Sample
from pan_ros.results import UNLABELED
from pan_ros.tasks import load_task
from pan_ros.training.calibration.supervision import (
    ClassificationSupervision,
    DetectionSupervision,
    SegmentationSupervision,
    warp_image,
)

FRAME = np.zeros((40, 80, 3), np.uint8)
DATASET_CLASS_IDS = np.array([-1, 2, 0])  # The dataset's class 1 is not among the model's.


def test_boxes_take_the_models_class_ids_and_scale():
    boxes = Boxes.from_rows(
        [[0, 0, 20, 10, class_id, False] for class_id in range(3)] + [[0, 0, 9, 9, 0, True]]
    )
    target = DetectionSupervision(None, DATASET_CLASS_IDS, 3, False).create_target(
        Sample("", None, boxes), FRAME, (20, 40)
    )
    assert target.tolist() == [[2, 0, 0, 10, 5], [1, 0, 0, 10, 5]]


def test_masks_take_the_models_class_ids():
    sample = Sample("", None, read_mask=lambda: np.uint8([[0, 1, 2, UNLABELED]]))
    target = SegmentationSupervision(None, DATASET_CLASS_IDS, 3, False).create_target(
        sample, FRAME[:1, :4], (1, 4)
    )
    assert target.tolist() == [[2, UNLABELED, 1, UNLABELED]]


@given(st.floats(0.6, 1.35), st.booleans(), st.integers(-5, 5))
def test_a_box_follows_its_pixels_through_a_crop(zoom, is_mirrored, shift):
    image = np.zeros((64, 64), np.uint8)
    image[10:30, 8:40] = 255
    matrix = np.array([[-zoom, 0, 64 - shift] if is_mirrored else [zoom, 0, shift], [0, zoom, shift]])
    rows, columns = np.nonzero(warp_image(image, matrix, (32, 64), cv2.INTER_LINEAR, 0) > 127)
    (box,) = DetectionSupervision(None, DATASET_CLASS_IDS, 3, False).warp_target(
        np.array([[0, 8, 10, 40, 30]]), matrix, (32, 64)
    )
    np.testing.assert_allclose(
        box[1:], [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=0.55
    )


@pytest.mark.parametrize("model", [YOLOV8N, str(MODELS / "yolo26n.pt")], ids=["yolov8n", "yolo26n"])
@pytest.mark.parametrize("specialize", [False, True])
def test_a_detected_class_that_the_dataset_does_not_label_is_suppressed_only_by_specializing(
    model, specialize
):
    task, images = load_task("detector", model), torch.tensor(get_test_frame()[None, ::2, ::2][:, :224])
    teacher_logits = [x.detach() for x in task.network.forward_features(images).logits]
    logits = [x.clone().requires_grad_() for x in teacher_logits]
    supervision = DetectionSupervision(task, np.array([0] + [-1] * 79), 1, specialize)
    supervision.compute_loss(logits, teacher_logits, [np.array([[0, 19, 70, 96, 224]])], images).backward()
    gradients = logits[1].grad[0]
    assert gradients[0].abs().max() > 1e-3
    assert (gradients[task.class_names.index("bus")].max() > 1e-3) == specialize


@pytest.mark.parametrize("is_model_labeled", [False, True])
def test_an_object_that_a_models_labels_miss_is_not_suppressed(is_model_labeled):
    task, images = load_task("detector", YOLOV8N), torch.tensor(get_test_frame()[None, ::2, ::2][:, :224])
    teacher_logits = [x.detach() for x in task.network.forward_features(images).logits]
    logits = [x.clone().requires_grad_() for x in teacher_logits]
    supervision = DetectionSupervision(task, np.arange(80), 80, False, is_model_labeled)
    supervision.compute_loss(logits, teacher_logits, [np.array([[0, 19, 70, 96, 224]])], images).backward()
    gradients = logits[1].grad[0]
    assert gradients[0].abs().max() > 1e-3
    assert (gradients[task.class_names.index("bus")].max() > 1e-3) != is_model_labeled


def test_a_models_label_corrects_the_class_of_a_detection():
    task, images = load_task("detector", YOLOV8N), torch.tensor(get_test_frame()[None, ::2, ::2][:, :224])
    teacher_logits = [x.detach() for x in task.network.forward_features(images).logits]
    logits, dog = [x.clone().requires_grad_() for x in teacher_logits], task.class_names.index("dog")
    supervision = DetectionSupervision(task, np.arange(80), 80, False, is_model_labeled=True)
    supervision.compute_loss(logits, teacher_logits, [np.array([[dog, 19, 70, 96, 224]])], images).backward()
    assert logits[1].grad[0, task.class_names.index("person")].max() > 1e-3


@pytest.mark.parametrize("specialize", [False, True])
@pytest.mark.parametrize(
    ("supervision_class", "shape"),
    [(SegmentationSupervision, (1, 3, 1, 1)), (ClassificationSupervision, (1, 3))],
)
def test_a_predicted_class_that_the_dataset_does_not_label_is_suppressed_only_by_specializing(
    supervision_class, shape, specialize
):
    logits = torch.tensor([3.0, 0, 0]).view(shape).requires_grad_()
    supervision = supervision_class(None, DATASET_CLASS_IDS, 3, specialize)
    supervision.compute_loss(
        [logits], [logits.detach()], [np.ones(shape[2:], int)], torch.zeros(1, 1, 1, 3)
    ).backward()
    assert (logits.grad.flatten()[0] > 0) == specialize


@pytest.mark.parametrize("name", ["yolo26n-seg", "yolov8n-pose", "yolov8n-obb"])
def test_box_labels_keep_the_teachers_masks_key_points_and_angles(tmp_path, name):
    task = load_task("detector", str(build_checkpoint(tmp_path, name)))
    images = torch.tensor(get_test_frame()[None, ::2, ::2][:, :224])
    teacher_logits = [x.detach() for x in task.network.forward_features(images).logits]
    logits = [(x + (index >= 2)).requires_grad_() for index, x in enumerate(teacher_logits)]
    supervision = DetectionSupervision(task, np.arange(80), 80, False)
    supervision.compute_loss(logits, teacher_logits, [np.array([[0, 19, 70, 96, 224]])], images).backward()
    assert logits[0].grad.abs().max() > 0 and all(x.grad.sum() > 0 for x in logits[2:])
