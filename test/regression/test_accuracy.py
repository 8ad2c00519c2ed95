"""Scores on real labeled images, against floors a little below the measured values."""

import json

import pytest
from fixtures import RESNET, YOLOV8N

from pan_ros.cli import main


@pytest.fixture
def evaluate(data, tmp_path):
    def run_evaluation(dataset, flags):
        path = tmp_path / "summary.json"
        assert main(["eval", str(data / dataset), *flags.split(), "--json", str(path)]) == 0
        return {row["condition"]: row["score"] for row in json.loads(path.read_text())["conditions"]}

    return run_evaluation


def test_detector_accuracy_on_clean_and_noisy_coco(evaluate):
    flags = f"--detector {YOLOV8N} --limit 40 --corruptions gaussian_noise,clean --device reference"
    scores = evaluate("eval/coco", flags)
    assert min(scores["original"].values()) > 45.5
    assert scores["gaussian_noise-3"]["pan"] > 28


def test_detector_accuracy_on_real_night_frames_with_the_default_engine(evaluate):
    assert min(evaluate("eval/bdd_night", f"--detector {YOLOV8N}")["original"].values()) > 8


def test_segmenter_accuracy_by_day_and_at_dusk(evaluate):
    scores = evaluate("camvid", "--segmenter deeplab-camvid --limit 40")
    assert scores["day"]["pan"] > 60
    assert scores["dusk"]["pan"] > 56


def test_classifier_accuracy_on_clean_and_low_contrast_imagenet(evaluate):
    flags = f"--classifier {RESNET} --limit 100 --corruptions clean,contrast --severities 5"
    scores = evaluate("eval/imagenet", flags)
    assert scores["original"]["pan"] >= 79
    assert scores["contrast-5"]["pan"] > 64
