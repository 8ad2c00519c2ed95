"""The command line of the three executables."""

import subprocess
import sys

import pytest
from harness import Harness, run_python

from pan_ros.ros.settings import OVERRIDES_FLAG
from pan_ros.tools.node_process import PAN_NODE_MODULE


@pytest.mark.parametrize(
    ("module", "executable", "parameter_name"),
    [
        (PAN_NODE_MODULE, "pan_node", "image_topics"),
        ("pan_ros.tools.demo.camera_node", "pan_demo_camera", "phase_frames"),
        ("pan_ros.tools.replay.replay_node", "pan_replay", "lock_step"),
    ],
)
def test_help_lists_the_parameters_and_exits(module, executable, parameter_name):
    output = run_python("-m", module, "--help")
    assert output.startswith(f"usage: {executable}") and f"{parameter_name} (default: " in output


def test_help_may_follow_ros_arguments():
    assert run_python("-m", PAN_NODE_MODULE, "--ros-args", "-p", "threads:=1", "-h").startswith("usage:")


@pytest.mark.parametrize(
    "arguments",
    [
        ["--detector", "yolov8n"],
        ["--ros-args", "--detector"],
        ["--ros-args", "-p", "confidence"],
        [OVERRIDES_FLAG, "[1]"],
    ],
    ids=" ".join,
)
def test_invalid_argument_exits_with_2_and_no_traceback(arguments):
    command = [sys.executable, "-m", PAN_NODE_MODULE, *arguments]
    completed = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert completed.returncode == 2
    assert arguments[-1] in completed.stderr and "Traceback" not in completed.stderr


@pytest.fixture(scope="module")
def pan(tmp_path_factory):
    path = tmp_path_factory.mktemp("parameters") / "pan.yaml"
    path.write_text("/**:\n  ros__parameters:\n    camera_names: []\n    confidence: 0.5\n")
    arguments = (OVERRIDES_FLAG, '{"confidence": 0.3}', "--ros-args", "--params-file", str(path))
    with Harness(("-m", PAN_NODE_MODULE, *arguments), autostart=False) as harness:
        yield harness


def test_overrides_take_precedence_over_the_parameter_file(pan):
    assert pan.get_parameter("confidence").double_value == 0.3


def test_parameter_file_may_have_an_empty_list(pan):
    assert pan.get_lifecycle_state() == "unconfigured"
