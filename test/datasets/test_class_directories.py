from dataset_fixtures import FRAME, read_dataset

from pan_ros.media.images import write_image
from pan_ros.task_type import TaskType


def test_imagenet_c_directories_are_conditions(tmp_path):
    for name in ("weather/fog/3/n02", "weather/fog/3/n01", "noise/shot_noise/1/n02"):
        write_image(tmp_path / name / "a.jpeg", FRAME)
    samples = read_dataset(tmp_path, TaskType.CLASSIFIER).samples
    assert [(sample.condition, sample.label) for sample in samples] == [
        ("shot_noise-1", 1),
        ("fog-3", 0),
        ("fog-3", 1),
    ]
