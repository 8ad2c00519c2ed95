"""Isolated nodes, as child processes and in this process. Importing this module does not import rclpy."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pan_ros.errors import PanError
from pan_ros.ros.middleware import PROFILE_VARIABLES
from pan_ros.ros.settings import EXIT_CONFIGURATION_ERROR
from pan_ros.tools.isolation import get_isolation_arguments, isolate_process

if TYPE_CHECKING:
    from rclpy.node import Node

PAN_NODE_MODULE = "pan_ros.ros.node"
_EXIT_INTERRUPTED = 130


def format_ros_arguments(parameters: Mapping[str, Any], namespace: str) -> list[str]:
    """Return the command-line arguments that give a node `parameters` and `namespace`."""
    arguments = ["--ros-args", "-r", f"__ns:={namespace}"]
    for name, value in parameters.items():
        # JSON is valid YAML, and its quotes keep a string from being parsed as another type.
        arguments += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    return arguments


@contextmanager
def run_child_node(
    module: str, parameters: Mapping[str, Any], namespace: str, **popen_options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `python -m module`, confined to `namespace`, until the block ends. Call it on the main thread."""
    isolate_process()
    environment = {name: value for name, value in os.environ.items() if name not in PROFILE_VARIABLES}
    arguments = [*format_ros_arguments(parameters, namespace), *get_isolation_arguments()]
    process = subprocess.Popen([sys.executable, "-m", module, *arguments], env=environment, **popen_options)
    # By default, SIGTERM would end this process and leave the child running.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield process
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        process.terminate()
        process.wait()


@contextmanager
def open_local_node(name: str, namespace: str) -> Iterator["Node"]:
    """Create a node in this process, confined to `namespace`. The caller spins `node.executor`."""
    isolate_process()
    import rclpy
    from rclpy.executors import SingleThreadedExecutor

    context = rclpy.Context()
    rclpy.init(args=["--ros-args", *get_isolation_arguments()], context=context)
    node = rclpy.create_node(name, namespace=namespace, context=context, enable_rosout=False)
    executor = SingleThreadedExecutor(context=context)
    executor.add_node(node)
    try:
        yield node
    finally:
        executor.shutdown()
        node.destroy_node()
        context.try_shutdown()


@contextmanager
def spin_in_background(node: "Node") -> Iterator[None]:
    """Run the callbacks of `node` on another thread, until the block ends."""
    stop_event = threading.Event()
    stop_guard = node.create_guard_condition(stop_event.set)  # `spin_once` returns only after a callback.

    def spin_node() -> None:
        while not stop_event.is_set():
            node.executor.spin_once()

    thread = threading.Thread(target=spin_node, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_guard.trigger()
        thread.join()
        node.destroy_guard_condition(stop_guard)


def run_reporting_errors(run_session: Callable[[], int]) -> int:
    """Return the exit code of `run_session`. A user error or an interrupt prints no traceback."""
    try:
        return run_session()
    except (PanError, OSError) as error:
        print(f"pan: {error}", file=sys.stderr)
        return EXIT_CONFIGURATION_ERROR
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
