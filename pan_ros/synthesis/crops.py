"""Random frames and random windows of them."""

from collections.abc import Sequence

import cv2
from numpy.random import Generator

from pan_ros.media.resize import rescale
from pan_ros.results import Frame


def choose_frame(frames: Sequence[Frame], rng: Generator) -> Frame:
    """Return one of `frames`, mirrored with probability 0.5."""
    frame = frames[int(rng.integers(len(frames)))]
    return cv2.flip(frame, 1) if rng.random() < 0.5 else frame


def crop_randomly(frame: Frame, scale: float, height: int, width: int, rng: Generator) -> Frame:
    """Return a random window of `frame` resized by `scale` as inference does. A small frame is reflected."""
    frame = rescale(frame, scale)
    rows, columns = max(0, height - frame.shape[0]), max(0, width - frame.shape[1])
    frame = cv2.copyMakeBorder(frame, 0, rows, 0, columns, cv2.BORDER_REFLECT)
    top, left = rng.integers(frame.shape[0] - height + 1), rng.integers(frame.shape[1] - width + 1)
    return frame[top : top + height, left : left + width].copy()
