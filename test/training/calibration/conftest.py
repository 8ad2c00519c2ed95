import pytest
from fixtures import TinyNetwork

from pan_ros.tasks.segmentation.segmenter import Segmenter
from pan_ros.training import examples


@pytest.fixture
def tiny_task(monkeypatch):
    monkeypatch.setattr(examples, "parallel_map", map)  # Starting workers takes longer than these tests.
    return Segmenter("tiny", TinyNetwork(), "abcdef", 128)
