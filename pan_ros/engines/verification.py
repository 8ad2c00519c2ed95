"""Comparing an engine's outputs with the reference engine's, to within the error of fp16."""

from typing import Any

import numpy as np

from pan_ros.media.images import load_sample_image
from pan_ros.results import Array, Detections, Frame
from pan_ros.tensors import flatten_tree

_MAX_RELATIVE_ERROR = 0.1
_MAX_MISMATCH_FRACTION = 0.3  # Of class ids. Those of background anchors are near ties.


def create_sample_frame() -> Frame:
    """Return a 640 x 480 frame with low contrast, so that a set applies to it."""
    return np.asarray(load_sample_image()[300:780, :640] // 6 + 110)


def summarize_detections(detections: Detections | None, confidence: float) -> Array:
    """Return a value that shows lost or repeated detections, but not one that crosses `confidence`."""
    return np.array([1 + (0.0 if detections is None else (detections.score - confidence).sum())])


def describe_mismatch(actual: Any, expected: Any) -> str:
    """Return how the nested arrays `actual` differ from `expected`, or an empty string if they agree."""
    for index, (values, reference) in enumerate(
        zip(flatten_tree(actual), flatten_tree(expected), strict=True)
    ):
        if reference.dtype.kind == "f":
            error = np.abs(values - reference).mean() / (np.abs(reference).mean() + 0.01)
            limit = _MAX_RELATIVE_ERROR
        else:
            error, limit = np.mean(values != reference), _MAX_MISMATCH_FRACTION
        if not error <= limit:
            return f"output {index} of shape {reference.shape} differs from the reference by {error:.0%}"
    return ""
