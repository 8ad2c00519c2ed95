"""The stages that a GPU runs, on the CPU, against the host's."""

from functools import partial

import cv2
import numpy as np
import pytest
import torch
from fixtures import RESNET, YOLOV8N, get_test_frame

from pan_ros import Perception, pipeline
from pan_ros.engines.eager import EagerEngine
from pan_ros.fused_step import FusedStep
from pan_ros.identification import identifier
from pan_ros.identification.inputs import DeviceCimInputs, extract_cim_inputs
from pan_ros.perception import run_pan_step
from pan_ros.state import stack_states
from pan_ros.tensors import flatten_tree, map_tree

FRAME_SIZES = [(480, 640), (1080, 1920), (333, 201), (40, 300), (7, 900)]


def get_resized_frame(size):
    return cv2.resize(get_test_frame(), size[::-1], interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="module")
def perception():
    return Perception(detector=YOLOV8N, segmenter="deeplab-camvid", classifier=RESNET, device="reference")


def create_fused_step(perception, adapts=True):
    stages = perception.pipeline.identifier, perception.pipeline.executors
    return FusedStep(partial(run_pan_step, adapts=adapts), *stages)


@pytest.mark.parametrize("size", FRAME_SIZES)
@pytest.mark.parametrize("task_type", ["detector", "segmenter", "classifier"])
def test_preprocessing_gives_the_hosts_pixels_within_one_level(perception, task_type, size):
    task, frame = perception.tasks[task_type], get_resized_frame(size)
    actual = task.preprocess_on_device(torch.tensor(frame[None])).numpy()
    np.testing.assert_allclose(actual.astype(int), task.preprocess([frame])[0], atol=1)


@pytest.mark.parametrize("size", FRAME_SIZES)
@pytest.mark.parametrize("visible_row_count", [96, 50])
def test_the_cim_inputs_are_the_hosts_within_rounding(size, visible_row_count):
    frame, image_mask = get_resized_frame(size), np.zeros((96, 96), np.float32)
    image_mask[:visible_row_count] = 1
    inputs = DeviceCimInputs()(torch.tensor(frame[None]), torch.tensor(image_mask[None]))
    actual = map_tree(lambda x: x[0].numpy().astype(int), inputs)
    expected = extract_cim_inputs(frame, image_mask=image_mask)
    np.testing.assert_allclose(actual.thumbnails, expected.thumbnails, atol=2)
    # Rounding can change which of two equally sharp positions a patch takes.
    assert (np.abs(actual.patches - expected.patches).max((1, 2, 3)) <= 1).sum() >= 10


@pytest.mark.parametrize("adaptation", ["pan", "off"])
def test_a_batch_gives_the_hosts_results(perception, adaptation, monkeypatch):
    def extract_on_device(frame, _, mask):
        """Rounding can move a patch, and so the severity. The inputs have their own test."""
        return map_tree(
            lambda x: x[0].numpy(), DeviceCimInputs()(torch.tensor(frame[None]), torch.tensor(mask[None]))
        )

    monkeypatch.setattr(identifier, "extract_cim_inputs", extract_on_device)
    frames = [get_test_frame("haze", 4), get_test_frame(), get_test_frame("gaussian_noise")]
    states = [perception.new_state() for _ in frames]
    perception.update(adaptation=adaptation)
    expected_results, expected_states = perception.step_batch(frames, states)
    run_step = perception.engine.compile(create_fused_step(perception, adaptation == "pan"), None)
    identification, outputs, state = run_step(frames, stack_states(states))
    results = perception.pipeline.postprocess(identification, outputs, (480, 640), perception.settings)
    for actual, expected in zip(results, expected_results, strict=True):
        assert actual.corruption.name == expected.corruption.name
        assert actual.detections.names == expected.detections.names != []
        np.testing.assert_allclose(actual.detections.xyxy, expected.detections.xyxy, atol=0.05)
        assert np.mean(actual.mask != expected.mask) < 0.02
        assert actual.classification.name == expected.classification.name
    expected_statistics = stack_states(expected_states).statistics["detector"]
    np.testing.assert_allclose(state.statistics["detector"], expected_statistics, atol=1e-4)


@pytest.mark.parametrize(
    ("alter_output", "reason"),
    [
        (lambda x: x, None),
        (lambda x: x.astype(np.float16).astype(x.dtype) if x.dtype.kind == "f" else x, None),
        (lambda x: x * np.nan if x.ndim == 3 else x, "differs from the reference"),
        (lambda x: x[:, ::-1] if x.ndim == 3 else x, "differs from the reference"),
        (lambda x: x.clip(0, 1) if x.dtype == np.uint8 else x, "differs from the reference"),
        (lambda _: torch.zeros(2) + torch.zeros(3), "must match the size"),
    ],
    ids=["exact", "fp16", "nan", "wrong values", "every box suppressed", "error"],
)
def test_an_engine_that_fails_the_start_up_check_is_replaced_by_the_cpu(
    monkeypatch, caplog, alter_output, reason
):
    class MockDeviceEngine(EagerEngine):
        library, fuses_step = "mock device", True

        def compile(self, *arguments, **keywords):
            model = super().compile(*arguments, **keywords)
            return lambda *inputs: map_tree(alter_output, model(*inputs))

    monkeypatch.setattr(
        pipeline, "create_engine", lambda device, _: EagerEngine() if device == "cpu" else MockDeviceEngine()
    )
    perception = Perception(detector=YOLOV8N, image_size=320)
    assert perception.engine.library == ("torch" if reason else "mock device")
    assert reason in caplog.text if reason else "start-up check" not in caplog.text
    assert "bus" in perception(get_test_frame("haze")).detections.names


def test_shapes_are_static_and_no_value_is_read_on_the_host():
    """Tensors on the meta device have shapes and no values, so either fault raises an error."""
    perception = Perception(
        detector=YOLOV8N, segmenter="deeplab-camvid", classifier=RESNET, device="reference"
    )
    inputs = np.zeros((2, 720, 1280, 3), np.uint8), stack_states([perception.new_state()] * 2)
    outputs = create_fused_step(perception).to("meta")(
        *map_tree(lambda x: torch.tensor(x).to("meta"), inputs)
    )
    assert all(tensor.is_meta and len(tensor) == 2 for tensor in flatten_tree(outputs))
