import pytest
from dataset_fixtures import FRAME, read_dataset

from pan_ros.errors import ConfigurationError
from pan_ros.media.images import write_image
from pan_ros.task_type import TaskType


@pytest.fixture
def root(tmp_path):
    for split in ("train", "valid"):
        write_image(tmp_path / split / f"cat/{split}.png", FRAME)
        (tmp_path / split / f"cat/{split}.xml").write_text("<annotation/>")
    return tmp_path


@pytest.mark.parametrize("task_type", [TaskType.DETECTOR, TaskType.CLASSIFIER])
@pytest.mark.parametrize(("split", "expected"), [("", "valid.png"), ("train", "train.png")])
def test_split_defaults_to_validation(root, task_type, split, expected):
    samples = read_dataset(root, task_type, split=split).samples
    assert [sample.name.rpartition("/")[2] for sample in samples] == [expected]


@pytest.mark.parametrize("task_type", [TaskType.DETECTOR, TaskType.CLASSIFIER])
def test_rejects_unknown_split(root, task_type):
    with pytest.raises(ConfigurationError, match="tset"):
        read_dataset(root, task_type, split="tset")


def test_unrelated_xml_file_is_not_a_label(tmp_path, caplog):
    write_image(tmp_path / "a.png", FRAME)
    (tmp_path / "camera.xml").write_text("<lens/>")
    assert read_dataset(tmp_path).task_type is None
    assert "no labels" in caplog.text
