"""The CUDA engine's buffer handling and fp16 conversion, on the CPU with torch's CUDA calls mocked."""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from fixtures import YOLOV8N, get_test_frame

from pan_ros import Perception, pipeline
from pan_ros.engines import cuda_graph


@pytest.fixture
def replays(monkeypatch):
    """Make `device="cuda"` use the CPU. A graph replays by calling what it captured. Return the replays."""
    empty, enqueue, calls, capturing = torch.empty, cuda_graph._ShapeRunner._enqueue, [], []

    class MockGraph:
        def replay(self):
            calls.append(self)
            enqueue(*self.arguments)

    @contextmanager
    def capture_graph(graph, *_):
        capturing.append(graph)
        yield
        capturing.clear()

    def enqueue_or_record(*arguments):
        return setattr(capturing[0], "arguments", arguments) if capturing else enqueue(*arguments)

    for name in ("Stream", "current_stream", "get_device_name", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", MockGraph)
    monkeypatch.setattr(torch.cuda, "graph", capture_graph)
    monkeypatch.setattr(torch, "empty", lambda *shape, pin_memory=False, **options: empty(*shape, **options))
    monkeypatch.setattr(cuda_graph._ShapeRunner, "_enqueue", enqueue_or_record)
    monkeypatch.setattr(pipeline, "create_engine", lambda *_: cuda_graph.CudaGraphEngine(torch.device("cpu")))
    return calls


def test_fp16_passes_the_start_up_check_and_replays_one_graph_per_batch(replays, caplog):
    perception = Perception(detector=YOLOV8N, device="cuda", image_size=160)
    frames, states = [get_test_frame("haze", 4), get_test_frame()], [perception.new_state()] * 2
    first, _ = perception.step_batch(frames, states)
    replays.clear()
    second, _ = perception.step_batch(frames[::-1], states)
    assert perception.engine.name.endswith("in f16") and "start-up check" not in caplog.text
    assert len(replays) == 1 and [result.corruption.name for result in second] == ["clean", "fog"]
    assert len(first[0].detections) and np.allclose(
        first[0].detections.xyxy, second[1].detections.xyxy, atol=1
    )
