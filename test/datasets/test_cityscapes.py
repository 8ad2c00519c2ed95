import pytest
from dataset_fixtures import FRAME, read_dataset
from fixtures import write_mask

from pan_ros.errors import FileFormatError
from pan_ros.media.images import write_image
from pan_ros.task_type import TaskType


@pytest.fixture
def sample(tmp_path):
    write_image(tmp_path / "leftImg8bit/val/ulm/ulm_0_19_leftImg8bit.png", FRAME)
    write_mask(tmp_path / "gtFine/val/ulm/ulm_0_19_gtFine_labelIds.png", [[7, 33, 4]])
    return read_dataset(tmp_path, TaskType.SEGMENTER).samples[0]


def test_maps_label_ids_to_train_ids(sample):
    assert sample.read_mask().tolist() == [[0, 18, 255]]


def test_rejects_mask_of_another_size(sample):
    with pytest.raises(FileFormatError, match="but its mask is"):
        sample.read_checked_mask(sample.read_frame())
