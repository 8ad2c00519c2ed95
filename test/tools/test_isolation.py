"""The demo, the replay and the benchmark cannot reach a robot's nodes."""

import pytest
from harness import Harness

from pan_ros.errors import ConfigurationError
from pan_ros.tools.isolation import create_isolated_environment, create_unique_namespace
from pan_ros.tools.node_process import PAN_NODE_MODULE, open_local_node, run_child_node


def test_each_namespace_is_unique():
    assert len({create_unique_namespace("pan_demo") for _ in range(100)}) == 100


def test_domain_differs_from_the_shells():
    assert all(
        create_isolated_environment({"ROS_DOMAIN_ID": "60"})["ROS_DOMAIN_ID"] != "60" for _ in range(1000)
    )


def test_discovery_is_restricted_to_this_machine():
    remote_discovery = {
        "ROS_STATIC_PEERS": "robot",
        "ROS_DISCOVERY_SERVER": "robot",
        "CYCLONEDDS_URI": "robot",
    }
    environment = create_isolated_environment(remote_discovery | {"ROS_DISTRO": "humble"})
    assert not environment.keys() & remote_discovery.keys()
    assert (environment["ROS_AUTOMATIC_DISCOVERY_RANGE"], environment["ROS_LOCALHOST_ONLY"]) == (
        "LOCALHOST",
        "1",
    )


def test_zenoh_is_replaced_by_an_installed_dds():
    environment = create_isolated_environment({"RMW_IMPLEMENTATION": "rmw_zenoh_cpp"})
    assert environment["RMW_IMPLEMENTATION"] in ("rmw_fastrtps_cpp", "rmw_cyclonedds_cpp")


def test_zenoh_without_a_dds_is_an_immediate_error(tmp_path, monkeypatch):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    with pytest.raises(ConfigurationError, match="install rmw_fastrtps_cpp"):
        create_isolated_environment({"RMW_IMPLEMENTATION": "rmw_zenoh_cpp"})


def test_nodes_in_a_robots_domain_use_no_name_outside_their_namespace():
    namespace = create_unique_namespace("pan_demo")
    with (
        Harness(None) as robot,
        open_local_node("recorder", namespace),
        run_child_node(PAN_NODE_MODULE, {"autostart": False}, namespace),
    ):
        robot.wait_until(lambda: robot.node.count_publishers(f"{namespace}/diagnostics"))
        robot.wait_until(lambda: f"{namespace}/pan/reset" in dict(robot.node.get_service_names_and_types()))
        nodes = {("pan", namespace), ("recorder", namespace)}
        robot.wait_until(lambda: nodes <= set(robot.node.get_node_names_and_namespaces()))
        queries = (
            robot.node.get_publisher_names_and_types_by_node,
            robot.node.get_subscriber_names_and_types_by_node,
            robot.node.get_service_names_and_types_by_node,
            robot.node.get_client_names_and_types_by_node,
        )
        names = [
            name for query in queries for node in ("pan", "recorder") for name, _ in query(node, namespace)
        ]
    assert names and [name for name in names if not name.startswith(f"{namespace}/")] == []
