import pytest
import torch
from fixtures import YOLOV8N, get_test_frame

from pan_ros.adaptation.codebook import SHIFT, BatchNormSet, Codebook
from pan_ros.datasets.base import Dataset, Sample
from pan_ros.identification.model import load_cim
from pan_ros.tasks import load_task
from pan_ros.training.calibration.config import REAL_FRAME_CONFIGS
from pan_ros.training.calibration.real_sources import prepare_real_sources


@pytest.mark.parametrize("has_teacher", [False, True])
def test_a_model_labels_with_the_set_in_use_and_a_teacher_without_it(has_teacher):
    values = torch.zeros(3, 4, 32)
    values[:, SHIFT] = -50  # This set zeroes the layer's output, so the model detects nothing.
    adaptation = load_cim(), Codebook("", "", {"fog": BatchNormSet({"body.1.bn": values})})
    task, frame = load_task("detector", YOLOV8N, 192), get_test_frame("haze")
    dataset = Dataset("street", None, [], [Sample("", frame.copy)] * 22)
    teacher = task if has_teacher else None
    (source,) = prepare_real_sources(
        task, [dataset], REAL_FRAME_CONFIGS["cpu"], teacher, adaptation, torch.device("cpu")
    )
    for part in (source.training, source.validation):
        assert part.is_self_labeled != has_teacher
        assert {len(sample.boxes.xyxy) > 0 for sample in part.samples} == {has_teacher}
