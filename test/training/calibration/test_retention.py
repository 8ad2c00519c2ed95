import pytest
import torch
from fixtures import YOLOV8N, get_test_crops

from pan_ros.adaptation.codebook import SHIFT, BatchNormSet, Codebook
from pan_ros.identification.model import load_cim
from pan_ros.tasks import load_task
from pan_ros.training.calibration.retention import limit_forgetting

LAYER = "body.1.bn"


def limit_shifted_set(shift, frames, max_fraction=1.0):
    """Return the fraction of `shift` that remains, and the guards."""
    values = torch.zeros(3, 4, 32)
    values[:, SHIFT] = shift
    task, codebook = load_task("detector", YOLOV8N, 160), Codebook("", "", {"dark": BatchNormSet({})})
    new_set, guards = limit_forgetting(
        task,
        load_cim(),
        codebook,
        "dark",
        BatchNormSet({LAYER: values}),
        frames,
        torch.device("cpu"),
        max_fraction,
    )
    return float(new_set.layers[LAYER][0, SHIFT, 0]) / shift, guards


@pytest.mark.parametrize(("shift", "expected", "loses"), [(1e-6, 1.0, False), (20.0, 0.3, True)])
def test_a_set_is_weakened_only_while_it_loses_on_the_clean_frames(shift, expected, loses):
    fraction, (guard,) = limit_shifted_set(shift, get_test_crops(16))
    assert fraction == pytest.approx(expected) and guard.is_guard and guard.has_significant_loss == loses


def test_without_clean_frames_a_part_of_the_change_is_kept():
    assert limit_shifted_set(1.0, []) == (pytest.approx(0.6), [])


@pytest.mark.parametrize("frame_count", [0, 16])
def test_a_set_keeps_at_most_max_fraction_of_its_change(frame_count):
    assert limit_shifted_set(1e-6, get_test_crops(frame_count), 0.5)[0] == pytest.approx(0.5)
