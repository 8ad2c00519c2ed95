from collections import Counter

import numpy as np
from fixtures import YOLOV8N, get_test_frame

from pan_ros.datasets.base import Boxes, Dataset, Sample
from pan_ros.identification.model import load_cim
from pan_ros.task_type import TaskType
from pan_ros.tasks import load_task
from pan_ros.training.calibration.real_frames import RealFrames, StackedCrops


def create_source(rows_by_frame):
    samples = [Sample("", get_test_frame, Boxes.from_rows(rows)) for rows in rows_by_frame]
    dataset = Dataset("street", TaskType.DETECTOR, ["car", "bus"], samples)
    source = RealFrames(load_task("detector", YOLOV8N), dataset, "dark", load_cim(), specialize=False)
    source.crop_size = 128
    return source


def test_crops_show_a_rare_class_far_more_often_than_its_share_of_the_boxes():
    source = create_source([[[300, 200, 320, 220, 0, False]] * 10] * 10 + [[[560, 400, 580, 420, 1, False]]])
    rng, counts = np.random.default_rng(0), Counter()
    for _ in range(200):
        _, target, _ = source.sample_example(rng)
        counts.update({source.supervision.task.class_names[int(class_id)] for class_id in target[:, 0]})
    assert counts["car"] > counts["bus"] > 0.1 * counts["car"]


def test_frames_with_no_objects_are_sampled():
    source, rng = create_source([[], []]), np.random.default_rng(0)
    assert {source.sample_position(rng)[0] for _ in range(20)} == {0, 1}


def test_the_boxes_of_stacked_crops_follow_their_pixels():
    frame = np.zeros((480, 640, 3), np.uint8)
    frame[200:240, 300:350] = 255
    samples = [Sample("", frame.copy, Boxes.from_rows([[300, 200, 350, 240, 0, False]]))]
    dataset = Dataset("street", TaskType.DETECTOR, ["car"], samples, is_model_labeled=True)
    source = StackedCrops(load_task("detector", YOLOV8N), dataset, "dark", load_cim(), specialize=False)
    source.crop_size, rng, box_counts = 192, np.random.default_rng(0), Counter()
    for _ in range(20):
        image, target, _ = source.sample_example(rng)
        assert image.shape == (192, 192, 3)
        for left, top, right, bottom in target[:, 1:].round().astype(int):
            assert np.median(image[top:bottom, left:right]) > 170
            box_counts[top // 96, (bottom - 1) // 96] += 1
    assert set(box_counts) == {(0, 0), (1, 1)}
