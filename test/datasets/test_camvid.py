import numpy as np
import pytest
from dataset_fixtures import read_dataset
from fixtures import write_camvid_dataset

from pan_ros.errors import ConfigurationError
from pan_ros.task_type import TaskType


@pytest.fixture
def dusk_samples(tmp_path):
    return read_dataset(write_camvid_dataset(tmp_path), TaskType.SEGMENTER, conditions=("dusk",)).samples


def test_selects_condition(dusk_samples):
    assert [sample.name for sample in dusk_samples] == ["0001TP_1.png"]


def test_void_class_is_unlabeled(dusk_samples):
    assert np.unique(dusk_samples[0].read_mask()).tolist() == [1, 3, 8, 9, 255]


def test_unknown_condition_error_lists_conditions(tmp_path):
    with pytest.raises(ConfigurationError, match="It has: day, dusk"):
        read_dataset(write_camvid_dataset(tmp_path), TaskType.SEGMENTER, conditions=("night",))
