"""The benchmark's baseline: a conventional YOLO node, which converts, calls `predict` and fills a message."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from rclpy.node import Node
from rclpy.parameter import Parameter
from sensor_msgs.msg import CompressedImage, Image
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

from pan_ros.ros.process import RequestExit, run_node
from pan_ros.tasks.detection.ultralytics_api import load_ultralytics_model


class PlainNode(Node):
    """Runs ultralytics on every core. By default, `predict` would use fewer."""

    def __init__(self, request_exit: RequestExit, overrides: list[Parameter]) -> None:
        super().__init__("plain", parameter_overrides=overrides)
        self._model = load_ultralytics_model(Path(self.declare_parameter("detector", "").value))
        self._device = self.declare_parameter("device", "cpu").value
        for encoding, message_class in (("raw", Image), ("jpeg", CompressedImage)):
            publisher = self.create_publisher(Detection2DArray, f"plain/{encoding}/detections", 10)
            self.create_subscription(
                message_class, f"plain_input/{encoding}", partial(self._on_image, publisher), 1
            )

    def _on_image(self, publisher: Any, message: Any) -> None:
        data = np.frombuffer(message.data, np.uint8)
        if isinstance(message, Image):
            frame = cv2.cvtColor(data.reshape(message.height, message.width, 3), cv2.COLOR_RGB2BGR)
        else:
            frame = np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))
        result = self._model.predict(frame, verbose=False, device=self._device)[0].cpu()
        torch.set_num_threads(len(os.sched_getaffinity(0)))
        output = Detection2DArray(header=message.header)
        for box in result.boxes:
            detection, entry = Detection2D(header=message.header), ObjectHypothesisWithPose()
            center = detection.bbox.center.position
            center.x, center.y, detection.bbox.size_x, detection.bbox.size_y = box.xywh[0].tolist()
            entry.hypothesis.class_id, entry.hypothesis.score = result.names[int(box.cls)], float(box.conf)
            detection.results.append(entry)
            output.detections.append(detection)
        publisher.publish(output)


if __name__ == "__main__":
    run_node(PlainNode, "plain_node", "The baseline node of pan bench.", [])
