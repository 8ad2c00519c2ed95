"""The Fast DDS profile, and the variable that selects it."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import FAST_SETTINGS, Harness, run_python
from rclpy.utilities import get_rmw_implementation_identifier

from pan_ros.ros.middleware import LARGE_FRAME_PROFILE, get_large_frame_advice, get_profile_variable

DOCKER_SHM_BYTES = 64 * 2**20
FRAME_1080P_BYTES = 1920 * 1080 * 3
requires_fast_dds = pytest.mark.skipif(
    not get_rmw_implementation_identifier().startswith("rmw_fastrtps"), reason="needs Fast DDS"
)


@pytest.mark.parametrize(
    ("rmw_version", "expected"),
    [
        pytest.param("6.2.11", "FASTRTPS_DEFAULT_PROFILES_FILE", id="humble"),
        pytest.param("8.4.6", "FASTRTPS_DEFAULT_PROFILES_FILE", id="jazzy"),
        pytest.param("9.3.6", "FASTDDS_DEFAULT_PROFILES_FILE", id="kilted"),
        pytest.param("9.4.13", "FASTDDS_DEFAULT_PROFILES_FILE", id="lyrical"),
    ],
)
def test_advice_names_the_profile_variable_of_the_distribution(rmw_version, expected, tmp_path, monkeypatch):
    files = {
        "share/ament_index/resource_index/packages/rmw_fastrtps_cpp": "",
        "share/rmw_fastrtps_cpp/package.xml": f"<package><version>{rmw_version}</version></package>",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    assert f" {expected} set to " in get_large_frame_advice("rmw_fastrtps_cpp")


@pytest.mark.parametrize("rmw_identifier", ["rmw_cyclonedds_cpp", "rmw_zenoh_cpp"])
def test_advice_omits_the_profile_under_another_rmw(rmw_identifier):
    advice = get_large_frame_advice(rmw_identifier)
    assert "reliably" in advice and "PROFILES_FILE" not in advice


IDLE_NODE = """
import sys, rclpy
rclpy.init(args=[])
node = rclpy.create_node("idle")
print(flush=True)
sys.stdin.read()
"""


@requires_fast_dds
def test_three_participants_with_the_profile_fit_in_dockers_shared_memory():
    environment = os.environ | {get_profile_variable(): str(LARGE_FRAME_PROFILE)}
    existing_paths = set(Path("/dev/shm").iterdir())
    with ExitStack() as stack:
        for _ in range(3):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = subprocess.Popen([sys.executable, "-c", IDLE_NODE], env=environment, **pipes)
            stack.enter_context(process).stdout.readline()
        sizes = [path.stat().st_size for path in set(Path("/dev/shm").iterdir()) - existing_paths]
    assert sum(size > 2 * FRAME_1080P_BYTES for size in sizes) == 3
    assert sum(sizes) < DOCKER_SHM_BYTES


BEST_EFFORT_CAMERA = """
import sys, time, numpy, rclpy, sensor_msgs.msg
from pan_ros import messages
from pan_ros.tools.isolation import load_large_frame_profile
load_large_frame_profile()
rclpy.init(args=[])
node = rclpy.create_node("camera", namespace=sys.argv[1])
camera = node.create_publisher(sensor_msgs.msg.Image, "image", rclpy.qos.qos_profile_sensor_data)
frame = numpy.zeros((1080, 1920, 3), "uint8")
message = messages.create_image_message(messages.create_header(0, "camera"), frame)
while not camera.get_subscription_count():
    time.sleep(0.1)
for _ in range(40):
    time.sleep(0.05)
    camera.publish(messages.serialize(message))
time.sleep(1)
"""


@requires_fast_dds
def test_profile_delivers_best_effort_1080p_frames():
    with Harness(**FAST_SETTINGS) as pan:
        run_python("-c", BEST_EFFORT_CAMERA, pan.namespace)
        pan.wait_until(lambda: int(pan.get_status()["received"] or 0) >= 36, timeout_seconds=10)
