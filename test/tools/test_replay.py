"""`make replay`, as a user starts it."""

import json

import pytest
from fixtures import write_coco_dataset
from harness import FAST_SETTINGS, run_python

from pan_ros.cli import main

FLAGS = [
    text for name, value in FAST_SETTINGS.items() for text in (f"--{name.replace('_', '-')}", str(value))
]


@pytest.fixture(scope="module")
def bag_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("replay")
    dataset_path = write_coco_dataset(directory / "coco", 8)
    assert main(["pack", str(dataset_path), str(directory / "bag"), "--corruptions", "clean,snow"]) == 0
    return directory / "bag"


def run_replay(bag_path, output_directory, *flags):
    """Replay the bag, and return the JSON summary."""
    report_path = output_directory / "replay.html"
    run_python(
        "-m", "pan_ros.tools.replay.session", "--bag", bag_path, "--report", report_path, *FLAGS, *flags
    )
    assert "Replayed through the node" in report_path.read_text()
    return json.loads(report_path.with_suffix(".json").read_text())


def test_lock_step_scores_equal_those_of_pan_eval(bag_path, tmp_path):
    assert main(["eval", str(bag_path), *FLAGS, "--json", str(tmp_path / "offline.json")]) == 0
    actual, expected = run_replay(bag_path, tmp_path), json.loads((tmp_path / "offline.json").read_text())
    assert actual["dropped"] == 0 and actual["confusion"] == expected["confusion"]
    for actual_row, expected_row in zip(actual["conditions"], expected["conditions"], strict=True):
        assert actual_row["score"] == pytest.approx(expected_row["score"])


def test_real_time_counts_a_dropped_frame_as_missed(bag_path, tmp_path):
    summary = run_replay(bag_path, tmp_path, "--lock-step", "false", "--speed", 1000, "--image-size", 1280)
    assert summary["dropped"] == sum(row.get("dropped", 0) for row in summary["confusion"].values()) > 0
    assert summary["conditions"][0]["gain"]["pan"] < 0
