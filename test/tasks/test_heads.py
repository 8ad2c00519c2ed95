"""Each kind of head against ultralytics' `predict`, and on each path that decodes it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fixtures import MODELS, YOLOV8N, get_test_frame
from yolo_fixtures import build_checkpoint

from pan_ros import Perception, pipeline
from pan_ros.engines.eager import EagerEngine
from pan_ros.media.images import load_sample_image
from pan_ros.tasks import load_task
from pan_ros.tasks.detection import sparse
from pan_ros.visualization import draw_overlay

NAMES = ["yolo26n-seg", "yolov8n-seg", "yolov8n-pose", "yolo26n-pose", "yolov8n-obb", "yolo26n-obb"]
FRAMES = [load_sample_image()[::2, ::2], get_test_frame()[:333, :501]]


@pytest.fixture(scope="module", params=NAMES)
def path(request, tmp_path_factory):
    if request.param == "yolo26n-seg":
        return MODELS / "yolo26n-seg.pt"
    return build_checkpoint(tmp_path_factory.mktemp("head"), request.param)


def run_predict(path, frame):
    from ultralytics import YOLO

    return YOLO(path).predict(
        frame[..., ::-1], verbose=False, device="cpu", imgsz=320, iou=0.7, retina_masks=True
    )[0]


def assert_same_masks(actual, expected):
    """ultralytics crops the padding before it interpolates, so the frame's outermost pixels may differ."""
    assert actual.shape == expected.shape and actual.dtype == bool
    assert ((actual ^ expected)[:, 1:-1, 1:-1].sum((1, 2)) <= 0.01 * expected.sum((1, 2)) + 2).all()


def test_off_matches_predict(path):
    perception = Perception(detector=path, adaptation="off", device="reference", image_size=320)
    # Where the padding is not a multiple of 4, ultralytics interpolates twice, which blurs random prototypes.
    for frame in FRAMES[:1] if path.stem == "yolov8n-seg" else FRAMES:
        actual, expected = perception(frame).detections, run_predict(path, frame)
        boxes = expected.boxes if expected.obb is None else expected.obb
        assert len(actual) > 1 and actual.class_id.tolist() == boxes.cls.tolist()
        np.testing.assert_allclose(actual.score, boxes.conf, atol=1e-4)
        np.testing.assert_allclose(
            actual.xyxy, np.clip(boxes.xyxy.numpy(), 0, 2 * frame.shape[1::-1]), atol=0.7
        )
        fields = {"seg": actual.mask, "pose": actual.keypoints, "obb": actual.xywhr}
        assert [kind for kind, value in fields.items() if value is not None] == [path.stem.split("-")[1]]
        if actual.mask is not None:
            assert_same_masks(actual.mask, expected.masks.data.numpy() > 0)
        elif actual.keypoints is not None:
            np.testing.assert_allclose(actual.keypoints, expected.keypoints.data, atol=0.02)
        else:
            np.testing.assert_allclose(actual.xywhr, boxes.xywhr, atol=0.02)


@pytest.mark.parametrize("engine_attribute", ["prefers_sparse", "fuses_step"])
def test_the_sparse_head_and_the_device_stages_give_the_dense_results(path, engine_attribute, monkeypatch):
    settings = {"detector": path, "device": "reference", "image_size": 320, "confidence": 0.05}
    reference, engine = Perception(**settings), EagerEngine()
    setattr(engine, engine_attribute, True)
    monkeypatch.setattr(pipeline, "create_engine", lambda *_: engine)
    perception, frame = Perception(**settings), get_test_frame("haze")[::2, ::2]
    actual, expected = perception(frame).detections, reference(frame).detections
    assert perception.engine is engine and actual.names == expected.names != []
    for name in ("xyxy", "keypoints", "xywhr"):
        if getattr(expected, name) is not None:
            np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=0.02)
    if expected.mask is not None:
        assert_same_masks(actual.mask, expected.mask)
    perception.update(confidence=1)
    result = perception(frame)
    assert len(result.detections) == 0 and draw_overlay(frame, result).shape == frame.shape


def test_the_divergence_covers_the_extra_values(path):
    network = load_task("detector", str(path)).network
    with torch.no_grad():
        logits = network.forward_features(torch.tensor(get_test_frame()[None, :384:3, :384:3].copy())).logits
    assert network.compute_divergence(logits, logits) == pytest.approx(0, abs=1e-5)
    for index in range(2, len(logits)):
        assert (
            network.compute_divergence([*logits[:index], logits[index] + 1, *logits[index + 1 :]], logits)
            > 0.01
        )


def use_relative_index(config):
    config["head"][-1][0][-1] = -1


@pytest.mark.parametrize("options", [{"channel_count": 1}, {"change_config": use_relative_index}])
def test_a_gray_model_and_a_relative_head_index_match_predict(tmp_path, options):
    path, frame = build_checkpoint(tmp_path, "yolov8n", **options), get_test_frame()[::2, ::2]
    actual = Perception(detector=path, adaptation="off", device="reference")(frame).detections
    assert "bus" in actual.names
    np.testing.assert_allclose(actual.xyxy, run_predict(path, frame).boxes.xyxy, atol=0.1)


def test_the_screened_class_branch_gives_the_same_scores_on_one_thread_or_two(monkeypatch):
    perception, frame = Perception(detector=YOLOV8N, device="cpu", confidence=0.01), get_test_frame("haze")
    actual = perception.step(frame, perception.new_state())[0].detections
    perception.settings = replace(perception.settings, threads=1)
    assert np.array_equal(perception.step(frame, perception.new_state())[0].detections.score, actual.score)
    monkeypatch.setattr(sparse, "_MIN_SPLIT_ANCHOR_COUNT", 10**6)
    expected = perception.step(frame, perception.new_state())[0].detections
    assert len(expected) > 10
    np.testing.assert_allclose(actual.score, expected.score, atol=1e-5)
