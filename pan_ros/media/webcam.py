"""Capturing frames from a webcam."""

from collections.abc import Iterator

import cv2

from pan_ros.errors import ConfigurationError
from pan_ros.media.frame_source import FrameSource, StampedFrame, get_valid_frame_rate


def open_webcam(device: int | str) -> FrameSource:
    """Open a webcam by its index or device path. Stamps start at 0 and follow its nominal frame rate."""
    capture = cv2.VideoCapture(device)
    if not capture.isOpened():
        raise ConfigurationError(f"{device} is not a camera that OpenCV can open")
    frame_rate = get_valid_frame_rate(capture.get(cv2.CAP_PROP_FPS))

    def read_frames() -> Iterator[StampedFrame]:
        index = 0
        try:
            while True:
                has_frame, bgr_image = capture.read()
                if not has_frame:
                    break
                frame = cv2.cvtColor(bgr_image, cv2.COLOR_BGR2RGB)
                yield StampedFrame(f"{index:06d}", round(index * 1e9 / frame_rate), frame)
                index += 1
        finally:
            capture.release()
        if index == 0:
            raise ConfigurationError(f"camera {device} returned no frame")

    return FrameSource(read_frames(), None, frame_rate)
