"""Queries of the installed ROS distribution. Importing this module loads neither rclpy nor an RMW."""

from importlib import import_module
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ament_index_python.packages import PackageNotFoundError, get_package_share_directory

from pan_ros.errors import ConfigurationError

# Fast DDS 2 (up to Jazzy) reads the first. Fast DDS 3 (from Kilted) deprecates it for the second.
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
LARGE_FRAME_PROFILE = Path(__file__).parents[1] / "config" / "fastdds.xml"
_KILTED_RMW_MAJOR_VERSION = 9


def get_message_class(message_type: str) -> Any:
    """Return the rclpy class of `message_type`, such as `sensor_msgs/msg/Image`."""
    package, _, name = message_type.split("/")
    try:
        return getattr(import_module(f"{package}.msg"), name)
    except ImportError as error:
        raise ConfigurationError(f"{package} is not installed: run rosdep install, or make setup") from error


def get_major_version(package: str) -> int | None:
    """Return the major version of the ROS package `package`, or None if it is not installed."""
    try:
        manifest = ElementTree.parse(Path(get_package_share_directory(package), "package.xml"))
    except (PackageNotFoundError, OSError):
        return None
    return int(manifest.findtext("version", "0").partition(".")[0])


def get_profile_variable() -> str:
    """Return the environment variable from which the installed Fast DDS reads its profile's path."""
    # ROS_DISTRO is unset when ROS is installed from wheels.
    major_version = get_major_version("rmw_fastrtps_cpp") or 0
    return PROFILE_VARIABLES[major_version >= _KILTED_RMW_MAJOR_VERSION]


def get_large_frame_advice(rmw_identifier: str) -> str:
    """Return the remedy for lost best-effort frames under an RMW, such as `rmw_fastrtps_cpp`."""
    advice = "Make the camera publish reliably"
    if rmw_identifier.startswith("rmw_fastrtps"):
        return f"{advice}, or start it with {get_profile_variable()} set to {LARGE_FRAME_PROFILE}"
    if rmw_identifier.startswith("rmw_cyclonedds"):
        return f"{advice}, or raise net.core.rmem_max and Cyclone DDS' SocketReceiveBufferSize"
    return advice
