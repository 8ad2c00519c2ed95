import pytest
from cli_fixtures import run_eval, run_pan
from fixtures import RESNET, YOLOV8N, get_test_frame, write_camvid_dataset, write_coco_dataset

from pan_ros.media.images import write_image
from pan_ros.task_type import TaskType

MODELS = {TaskType.DETECTOR: YOLOV8N, TaskType.SEGMENTER: "deeplab-camvid", TaskType.CLASSIFIER: RESNET}


def write_dataset(root, task_type):
    if task_type == TaskType.DETECTOR:
        return write_coco_dataset(root)
    if task_type == TaskType.SEGMENTER:
        return write_camvid_dataset(root)
    for synset in ("n03769881", "n03977966", "n04487081"):  # Minibus, police van, trolleybus.
        write_image(root / synset / "a.png", get_test_frame())
    return root


@pytest.mark.parametrize("task_type", TaskType)
def test_packed_bag_scores_the_same_as_its_dataset(tmp_path, task_type):
    root = write_dataset(tmp_path / "dataset", task_type)
    model_flags = [f"--{task_type}", MODELS[task_type]]
    stream_flags = ["--corruptions", "clean,snow", "--severities", "1,2,3,4", "--order", "shuffled"]
    storage = "sqlite3" if task_type == TaskType.SEGMENTER else "mcap"
    assert run_pan("pack", root, tmp_path / "bag", *stream_flags, "--storage", storage) == 0
    expected = run_eval(tmp_path, root, *model_flags, *stream_flags)
    actual = run_eval(tmp_path, tmp_path / "bag", *model_flags)
    expected_scores = {row["condition"]: pytest.approx(row["score"]) for row in expected["conditions"]}
    assert expected_scores == {row["condition"]: row["score"] for row in actual["conditions"]}
    assert expected["mean"]["score"] == pytest.approx(actual["mean"]["score"])
    assert expected["mean"]["interval"]["pan"] == pytest.approx(actual["mean"]["interval"]["pan"], abs=1e-3)
    assert expected["confusion"] == actual["confusion"]
    assert max(row["score"]["pan"] for row in expected["conditions"]) > 0
