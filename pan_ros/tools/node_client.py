"""A client that publishes frames to a node, and matches the node's outputs to them by stamp."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from pan_ros import messages
from pan_ros.ros.middleware import get_message_class

if TYPE_CHECKING:
    from rclpy.node import Node

RESPONSE_TIMEOUT_SECONDS = 120.0  # The first result includes loading and compiling the models.
_POLL_PERIOD_SECONDS = 0.05


class NodeClient:
    """A frame's result is complete once every topic in `output_names` has a message with its stamp.

    Each frame gets the current time as its stamp, so the source's stamps may repeat or be missing.

    Args:
        node: Another thread must spin it.
        output_names: Keys of `OUTPUT_TOPICS`.
        image_type: `IMAGE` or `COMPRESSED`.
        image_topic: The topic to publish the frames on.
        output_prefix: The namespace of the output topics.
        on_output: Receives each output's name, stamp and serialized message, on the spinning thread.
    """

    def __init__(
        self,
        node: "Node",
        output_names: Sequence[str],
        *,
        image_type: str = messages.IMAGE,
        image_topic: str = "image",
        output_prefix: str = "pan/",
        on_output: Callable[[str, int, bytes], None] | None = None,
    ) -> None:
        self._on_output = on_output
        self._output_topics = [output_prefix + name for name in output_names]
        self._image_topic = image_topic
        self._result_condition = threading.Condition()
        self._received_names: dict[int, set[str]] = defaultdict(set)  # Of incomplete results, by stamp.
        self._latencies: dict[int, float] = {}  # Of complete results, by stamp.
        self._publisher = node.create_publisher(get_message_class(image_type), image_topic, 5)
        for name, topic in zip(output_names, self._output_topics, strict=True):
            message_class = get_message_class(messages.OUTPUT_TOPICS[name].message_type)
            node.create_subscription(message_class, topic, partial(self._on_message, name), 10, raw=True)

    def send_frame(self, message: messages.Message) -> int:
        """Publish the image `message`, and return its new stamp in nanoseconds."""
        stamp = time.time_ns()
        self._publisher.publish(messages.serialize(messages.replace_stamp(message, stamp)))
        return stamp

    def get_latency(self, stamp: int) -> float | None:
        """Return the seconds from `stamp` to its complete result, or None if it has none."""
        return self._latencies.get(stamp)

    def wait_for_result(self, stamp: int, timeout_seconds: float = RESPONSE_TIMEOUT_SECONDS) -> None:
        """Block until the result of `stamp` is complete. Raise `TimeoutError` after `timeout_seconds`."""
        if self._wait_for_any([stamp], timeout_seconds) is None:
            raise self._create_timeout_error(timeout_seconds)

    def request_result(
        self,
        message: messages.Message,
        timeout_seconds: float = RESPONSE_TIMEOUT_SECONDS,
        resend_period_seconds: float = math.inf,
    ) -> int:
        """Send `message` once the node subscribes, and return the stamp that got a complete result.

        The frame is sent again every `resend_period_seconds`, because a frame or its outputs can be
        lost during discovery. Raise `TimeoutError` after `timeout_seconds`.
        """
        stamps: list[int] = []
        deadline, next_send_time = time.monotonic() + timeout_seconds, -math.inf
        while (now := time.monotonic()) < deadline:
            if now >= next_send_time and self._publisher.get_subscription_count():
                stamps.append(self.send_frame(message))
                next_send_time = now + resend_period_seconds
            if (stamp := self._wait_for_any(stamps, _POLL_PERIOD_SECONDS)) is not None:
                return stamp
        raise self._create_timeout_error(timeout_seconds)

    def _wait_for_any(self, stamps: Sequence[int], timeout_seconds: float) -> int | None:
        with self._result_condition:
            return self._result_condition.wait_for(
                lambda: next((stamp for stamp in stamps if stamp in self._latencies), None), timeout_seconds
            )

    def _create_timeout_error(self, timeout_seconds: float) -> TimeoutError:
        return TimeoutError(
            f"no result on {' and '.join(self._output_topics)} within {timeout_seconds:g} s; "
            f"the topic {self._image_topic} has {self._publisher.get_subscription_count()} subscribers"
        )

    def _on_message(self, output_name: str, data: bytes) -> None:
        arrival_time, stamp = time.time_ns(), messages.peek_stamp(data)
        if self._on_output:
            self._on_output(output_name, stamp, data)
        with self._result_condition:
            self._received_names[stamp].add(output_name)
            if len(self._received_names[stamp]) == len(self._output_topics):
                del self._received_names[stamp]
                self._latencies[stamp] = (arrival_time - stamp) / 1e9
                self._result_condition.notify_all()
