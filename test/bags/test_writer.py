import pytest
import yaml
from bag_fixtures import write_bag
from rosbags.highlevel import AnyReader

from pan_ros.bags.writer import BagWriter
from pan_ros.errors import ConfigurationError


@pytest.fixture
def bag_path(tmp_path):
    return write_bag(tmp_path / "bag", indices=[0]).parent


def test_metadata_is_compatible_with_humble_and_jazzy(bag_path):
    metadata = yaml.safe_load((bag_path / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    topic = metadata["topics_with_message_count"][0]["topic_metadata"]
    assert metadata["version"] == 8
    # Both parse QoS from a string with numeric enums. Jazzy also requires the last three fields.
    assert yaml.safe_load(topic["offered_qos_profiles"])[0]["reliability"] == 1
    assert metadata["custom_data"] and metadata["ros_distro"] and topic["type_description_hash"]


def test_embeds_message_definitions(bag_path):
    with AnyReader([bag_path]) as reader:  # It has only the definitions in the bag.
        connection, _, data = next(reader.messages())
        assert reader.deserialize(data, connection.msgtype).encoding == "rgb8"


def test_rejects_existing_path(bag_path):
    with pytest.raises(ConfigurationError, match="exists already"):
        BagWriter(bag_path)
