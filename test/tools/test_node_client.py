import numpy as np
import pytest

from pan_ros import messages
from pan_ros.ros.middleware import get_message_class
from pan_ros.tools.isolation import create_unique_namespace
from pan_ros.tools.node_client import NodeClient
from pan_ros.tools.node_process import open_local_node, spin_in_background

MESSAGE = messages.create_image_message(messages.create_header(0, "camera"), np.zeros((2, 2, 3), np.uint8))


@pytest.fixture
def node():
    with open_local_node("client", create_unique_namespace("test")) as node:
        yield node


def add_fake_server(node, ignored_frame_count=0):
    """Publish `pan/corruption` for each frame after the first `ignored_frame_count`. Return all stamps."""
    stamps = []
    publisher = node.create_publisher(get_message_class(messages.CLASSIFICATION), "pan/corruption", 10)

    def on_frame(data):
        stamps.append(messages.peek_stamp(data))
        if len(stamps) > ignored_frame_count:
            header = messages.create_header(stamps[-1], "camera")
            publisher.publish(messages.serialize(messages.create_classification_message(header, [])))

    node.create_subscription(get_message_class(messages.IMAGE), "image", on_frame, 10, raw=True)
    return stamps


def test_frame_without_a_result_is_sent_again(node):
    stamps, client = add_fake_server(node, ignored_frame_count=1), NodeClient(node, ["corruption"])
    with spin_in_background(node):
        stamp = client.request_result(MESSAGE, 30, resend_period_seconds=0.2)
    assert stamp in stamps[1:] and client.get_latency(stamp) > 0 and client.get_latency(stamps[0]) is None


def test_result_requires_every_output(node):
    add_fake_server(node)
    client = NodeClient(node, ["corruption", "detections"])
    with spin_in_background(node), pytest.raises(TimeoutError):
        client.request_result(MESSAGE, 1)


def test_timeout_names_the_topics_and_the_subscriber_count(node):
    client = NodeClient(node, ["corruption"])
    with pytest.raises(
        TimeoutError, match=r"pan/corruption within 0\.1 s; the topic image has 0 subscribers"
    ):
        client.wait_for_result(client.send_frame(MESSAGE), 0.1)
