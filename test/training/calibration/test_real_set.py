import pytest
import torch
from fixtures import YOLOV8N, get_test_frame

from pan_ros.datasets.base import Boxes, Dataset, Sample
from pan_ros.identification.model import load_cim
from pan_ros.task_type import TaskType
from pan_ros.tasks import load_task
from pan_ros.training import examples
from pan_ros.training.calibration.config import CalibrationConfig
from pan_ros.training.calibration.real_set import learn_real_set


@pytest.mark.parametrize(
    ("is_self_labeled", "expected"), [(True, "body.6.cv2.bn"), (False, "class_heads.2.1.bn")]
)
def test_self_training_changes_only_the_layers_to_stride_16(tmp_path, monkeypatch, is_self_labeled, expected):
    monkeypatch.setattr(examples, "parallel_map", map)
    samples = [Sample("", get_test_frame, Boxes.from_rows([[20, 100, 600, 450, 0, False]]))]
    dataset = Dataset(
        "street", TaskType.DETECTOR, ["bus"], samples, is_model_labeled=True, is_self_labeled=is_self_labeled
    )
    values = learn_real_set(
        load_task("detector", YOLOV8N, 128),
        "dark",
        [dataset],
        initial_set={"body.0.bn": torch.zeros(3, 4, 16)},
        replay_frames=[],
        cim=load_cim(),
        specialize=False,
        config=CalibrationConfig(2, 2, 128, learning_rate=0.01, max_frame_count=1, pixel_count=2 * 128**2),
        device=torch.device("cpu"),
        checkpoint_path=tmp_path / "progress",
    )
    changed_layers = [name for name, tensor in values.items() if tensor.any()]
    assert (changed_layers[0], changed_layers[-1]) == ("body.0.bn", expected)
