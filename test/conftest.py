import os
from pathlib import Path

import pytest
from fixtures import ROOT, YOLOV8N
from hypothesis import settings

# Before anything imports ultralytics or asks Hugging Face: `make setup` has done the downloading.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", HF_HUB_OFFLINE="1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_user_directories(tmp_path_factory):
    """Give the tests their own directories for codebooks, caches and logs."""
    from huggingface_hub.constants import HF_HUB_CACHE

    os.environ["HF_HUB_CACHE"] = HF_HUB_CACHE
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "YOLO_CONFIG_DIR", "ROS_LOG_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp(name.lower()))


@pytest.fixture(scope="session")
def data():
    directory = Path(os.environ.get("PAN_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        assert "PAN_TEST_DATA" not in os.environ, f"{directory} does not exist"
        pytest.skip("needs real data sets, which may not be redistributed: set PAN_TEST_DATA")
    return directory


@pytest.fixture(scope="session")
def _yolo():
    from pan_ros import Perception

    return Perception(detector=YOLOV8N)


@pytest.fixture
def yolo(_yolo):
    """YOLOv8n with default settings, at the start of a stream."""
    settings_before = _yolo.settings
    _yolo.reset()
    yield _yolo
    _yolo.settings = settings_before
