"""Separation of the demo, the replay and the benchmark from a robot's running nodes.

The unique namespace is the guarantee: no topic or service of these nodes is outside it, even if the
robot uses the same domain. The environment also restricts discovery to this machine.
"""

import os
import random
import uuid
from collections.abc import Mapping
from functools import cache

from pan_ros.errors import ConfigurationError
from pan_ros.ros.middleware import (
    LARGE_FRAME_PROFILE,
    PROFILE_VARIABLES,
    get_major_version,
    get_profile_variable,
)

_DOMAIN_IDS = range(50, 100)  # Up to 101, the DDS ports are below Linux's ephemeral range.
_DISCOVERY_VARIABLES = ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "CYCLONEDDS_URI", *PROFILE_VARIABLES)
_DDS_IMPLEMENTATIONS = ("rmw_fastrtps_cpp", "rmw_cyclonedds_cpp")
_GLOBAL_TOPICS = ("diagnostics", "parameter_events")


def create_unique_namespace(prefix: str) -> str:
    """Return an absolute namespace that starts with `prefix`, and that no other process uses."""
    return f"/{prefix}_{uuid.uuid4().hex[:12]}"


def get_isolation_arguments() -> list[str]:
    """Return the ROS arguments that move a node's absolute topics into its namespace, and disable /rosout."""
    remappings = [argument for topic in _GLOBAL_TOPICS for argument in ("-r", f"/{topic}:={topic}")]
    return [*remappings, "--disable-rosout-logs"]


def _find_dds_implementation() -> str:
    for implementation in _DDS_IMPLEMENTATIONS:
        if get_major_version(implementation) is not None:
            return implementation
    raise ConfigurationError(
        "RMW_IMPLEMENTATION is rmw_zenoh_cpp, which needs a shared router. To run apart from other nodes, "
        f"install {' or '.join(_DDS_IMPLEMENTATIONS)}"
    )


def create_isolated_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `environment` that uses DDS on this machine only, in another domain."""
    isolated = {name: value for name, value in environment.items() if name not in _DISCOVERY_VARIABLES}
    isolated["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if environment.get("ROS_DISTRO") == "humble":
        isolated["ROS_LOCALHOST_ONLY"] = "1"
    other_domain_ids = sorted({*map(str, _DOMAIN_IDS)} - {environment.get("ROS_DOMAIN_ID", "")})
    isolated["ROS_DOMAIN_ID"] = random.SystemRandom().choice(other_domain_ids)
    # Zenoh nodes discover each other only through a router, which is either the robot's or absent.
    if environment.get("RMW_IMPLEMENTATION") == "rmw_zenoh_cpp":
        isolated["RMW_IMPLEMENTATION"] = _find_dds_implementation()
    return isolated


@cache
def isolate_process() -> None:
    """Apply `create_isolated_environment` to this process and its children, once.

    Call it before rclpy is imported, because that import loads the RMW.
    """
    os.environ.update(create_isolated_environment(os.environ))
    for name in _DISCOVERY_VARIABLES:
        os.environ.pop(name, None)


def load_large_frame_profile() -> None:
    """Select the shipped Fast DDS profile for a process that publishes frames, before `rclpy.init`.

    The default shared-memory segment is smaller than one frame. Fast DDS retransmits the overflow at
    the next heartbeat, which takes 3 s if the publisher waits for each result.
    """
    # The profile must not replace the user's, or add a transport to Humble's loopback-only one.
    if os.environ.get("ROS_LOCALHOST_ONLY") != "1" and not any(map(os.environ.get, PROFILE_VARIABLES)):
        os.environ[get_profile_variable()] = str(LARGE_FRAME_PROFILE)
