from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from fixtures import RESNET, YOLOV8N, get_test_frame

from pan_ros import ConfigurationError, InvalidFrameError, Perception, Settings


def test_a_clean_frame_gives_its_objects_and_ranked_conditions(yolo):
    result = yolo(get_test_frame())
    assert (result.corruption.name, result.mask) == ("clean", None)
    assert {"bus", "person"} <= set(result.detections.names)
    assert list(result.corruption.scores.values()) == sorted(result.corruption.scores.values(), reverse=True)


@pytest.mark.parametrize(("corruption", "level"), [("gaussian_noise", 4), ("contrast", 5), ("pixelate", 5)])
def test_adaptation_raises_the_scores_of_the_true_objects(yolo, corruption, level):
    def sum_scores():
        return (
            yolo(get_test_frame(corruption, level)).detections.filter_classes(["bus", "person"]).score.sum()
        )

    adapted = sum_scores()
    yolo.update(adaptation="off")
    assert adapted > sum_scores() + 0.2
    assert yolo(get_test_frame(corruption, level)).corruption.name == corruption


@pytest.mark.parametrize("size", [(1920, 1080), (1281, 723), (700, 2000), (3000, 40)])
def test_a_large_frame_is_resized_once_with_the_same_result(yolo, size, monkeypatch):
    frame = cv2.resize(get_test_frame("haze"), size)
    assert max(yolo.pipeline.downscale_frames([frame])[0].shape) == 640 or yolo.engine.fuses_step
    actual, _ = yolo.step(frame, yolo.new_state())
    monkeypatch.setattr(yolo.pipeline, "downscale_frames", lambda frames: frames)
    expected, _ = yolo.step(frame, yolo.new_state())
    assert actual.corruption == expected.corruption
    assert np.array_equal(actual.detections.xyxy, expected.detections.xyxy)


def test_no_stream_changes_what_clean_frames_give(yolo):
    before = yolo(get_test_frame()).detections
    noise = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
    for frame in [noise, 0 * noise, 0 * noise + 255, get_test_frame("haze"), get_test_frame("dark")] * 3:
        yolo(frame)
    after = yolo(get_test_frame()).detections
    yolo.update(adaptation="off")
    assert "bus" in before.names
    for other in (after, yolo(get_test_frame()).detections):
        assert np.array_equal(before.xyxy, other.xyxy)
        assert np.array_equal(before.score, other.score)


@pytest.mark.parametrize("corruption", ["gaussian_noise", "haze", "dark", "contrast"])
def test_a_set_with_extreme_statistics_recovers_within_fifty_frames(yolo, corruption):
    video = [np.roll(get_test_frame(corruption, 4), shift, 1) for shift in range(51)]

    def run_video(is_extreme):
        yolo.reset()
        yolo(video[0])
        if is_extreme:
            yolo.state.statistics["detector"][:] = [[8.0], [100.0]]  # The worst that the bounds allow.
        return [yolo(frame).detections.score for frame in video[1:]]

    usual, recovering = run_video(is_extreme=False), run_video(is_extreme=True)
    assert not np.array_equal(recovering[0], usual[0])
    assert len(usual[-1])
    np.testing.assert_allclose(recovering[-1], usual[-1], atol=0.01)


def test_a_frame_updates_its_own_set_alone_and_leaves_the_old_state(yolo):
    start = yolo.new_state()
    result, state = yolo.step(get_test_frame("haze", 4), start)
    changed = np.flatnonzero((state.statistics["detector"] != start.statistics["detector"]).any((1, 2)))
    assert [yolo.pipeline.identifier.names[index] for index in changed] == [result.corruption.name] == ["fog"]
    assert not start.statistics["detector"].any()


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_frame_is_unknown_and_updates_no_statistics(yolo, level):
    assert yolo(np.full((480, 640, 3), level, np.uint8)).corruption.name == "unknown"
    assert not yolo.state.statistics["detector"].any()


@pytest.mark.parametrize("shape", [(1, 1), (7, 900), (641, 333)])
def test_any_shape_works(yolo, shape):
    frame = np.resize(get_test_frame("contrast"), (*shape, 3))
    yolo.update(confidence=0.0)
    boxes = yolo(frame).detections.xyxy
    assert len(boxes)
    assert (boxes >= 0).all() and (boxes <= np.tile(shape[::-1], 2)).all()
    assert np.isfinite(yolo.state.statistics["detector"]).all()


def test_a_flipped_view_is_the_same_as_its_copy(yolo):
    view = get_test_frame()[:, ::-1, ::-1]
    boxes = yolo(view).detections.xyxy
    assert len(boxes) and np.array_equal(boxes, yolo(view.copy()).detections.xyxy)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (np.zeros((4, 4), np.uint8), "uint8 RGB"),
        (np.zeros((4, 4, 3), np.float32), "float32"),
        (np.zeros((0, 4, 3), np.uint8), "empty"),
        (np.broadcast_to(np.uint8(0), (9000, 9000, 3)), "past the limit"),
        (None, "numpy array"),
    ],
)
def test_a_bad_frame_is_refused(yolo, frame, message):
    with pytest.raises(InvalidFrameError, match=message):
        yolo(frame)


def test_live_settings_apply_and_bad_ones_change_nothing(yolo):
    yolo.update(classes="bus")
    for changes, message in [
        ({"classes": "unicorn"}, "no class"),
        ({"adaptation": "paper"}, "chosen at start"),
        ({"device": "cpu"}, "cannot change"),
        ({"confidance": 0.4}, "no setting is called confidance"),
        ({"confidence": 2}, "from 0.0 to 1.0"),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            yolo.update(**changes)
    assert yolo(get_test_frame()).detections.names == ["bus"]


def test_a_misspelled_keyword_is_named():
    with pytest.raises(ConfigurationError, match="no setting is called detektor"):
        Perception(detektor=YOLOV8N)


def test_warming_up_for_an_empty_size_is_an_error(yolo):
    with pytest.raises(InvalidFrameError, match="empty"):
        yolo.warm_up(0, 0)


def test_keywords_override_a_settings_object():
    settings = Perception(
        Settings(detector=YOLOV8N, device="reference", confidence=0.1), confidence=0.5
    ).settings
    assert (settings.detector, settings.confidence) == (YOLOV8N, 0.5)


def test_a_batch_needs_a_state_for_each_frame(yolo):
    with pytest.raises(ConfigurationError, match="2 frames and 1 states"):
        yolo.step_batch([get_test_frame()] * 2, [yolo.new_state()])


def test_concurrent_steps_give_the_results_of_sequential_ones(yolo):
    def get_scores(frame):
        return yolo.step(frame, yolo.new_state())[0].detections.score.tolist()

    frames = [get_test_frame("haze"), get_test_frame("gaussian_noise"), get_test_frame()]
    expected = list(map(get_scores, frames))
    with ThreadPoolExecutor(3) as pool:
        assert all(expected) and list(pool.map(get_scores, 20 * frames)) == 20 * expected


@pytest.mark.parametrize(("corruption", "is_adapted"), [("gaussian_noise", False), ("contrast", True)])
def test_a_disabled_set_gives_the_source_models_results(corruption, is_adapted):
    perception = Perception(detector=YOLOV8N, device="reference", disabled_sets=["gaussian_noise", "fog"])
    result = perception(get_test_frame(corruption))
    perception.update(adaptation="off")
    assert result.corruption.name == corruption and len(result.detections)
    assert (
        np.array_equal(result.detections.score, perception(get_test_frame(corruption)).detections.score)
        != is_adapted
    )


def test_disabling_an_unknown_set_is_an_error():
    with pytest.raises(ConfigurationError, match="disabled_sets has no night"):
        Perception(detector=YOLOV8N, device="reference", disabled_sets="night")


def test_three_tasks_share_one_identification():
    perception = Perception(
        detector=YOLOV8N, segmenter="deeplab-camvid", classifier=RESNET, device="reference"
    )
    calls = []
    perception.pipeline.identifier.module.register_forward_hook(lambda *_: calls.append(None))
    result = perception(get_test_frame())
    assert len(calls) == 1
    assert (result.mask.shape, result.mask.dtype) == ((480, 640), np.uint8)
    assert "bus" in result.detections.names
    assert any("bus" in name for name, _ in result.classification.top())


def test_paper_mode_keeps_a_running_average_in_every_layer():
    perception = Perception(detector=YOLOV8N, adaptation="paper", device="reference", image_size=160)
    row = perception.pipeline.identifier.names.index("contrast")
    means = []
    for _ in range(2):
        perception(get_test_frame("contrast", 5))
        means.append(perception.state.statistics["detector"][row, 0])
    assert (means[0] != 0).mean() > 0.99
    assert len(means[0]) == 5296  # Every BatchNorm channel of YOLOv8n.
    # The first layer sees the same twice, so at a momentum of 0.02 its second step is 0.98 of its first.
    first, second = (mean[:16] for mean in means)
    np.testing.assert_allclose(second - first, 0.98 * first, atol=1e-7)


CAMERA_MATRIX = np.array([[500, 0, 320], [0, 500, 240], [0, 0, 1]])


def test_depth_gives_each_detection_a_position_and_a_size(yolo):
    frame, depth = get_test_frame(), np.full((240, 320), 4, np.float32)
    assert yolo(frame, camera_matrix=CAMERA_MATRIX).detections.position is None
    detections = yolo(frame, depth=depth, camera_matrix=CAMERA_MATRIX).detections
    left, _, right, _ = detections.xyxy.T
    assert len(detections) and np.allclose(detections.position[:, 2], 4)
    np.testing.assert_allclose(detections.position[:, 0], ((left + right) / 2 - 320) * 4 / 500, atol=0.01)
    np.testing.assert_allclose(detections.size[:, 0], (right - left) * 4 / 500, atol=0.01)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"depth": np.ones((4, 4))}, "camera_matrix"),
        ({"depth": np.ones((4, 4), np.uint16), "camera_matrix": CAMERA_MATRIX}, "meters"),
    ],
)
def test_unusable_depth_is_refused_and_the_stream_does_not_advance(yolo, keywords, message):
    state = yolo.state
    with pytest.raises((ConfigurationError, InvalidFrameError), match=message):
        yolo(get_test_frame(), **keywords)
    assert yolo.state is state
