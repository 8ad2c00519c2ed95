"""The segmentation task: a mask of class ids with the frame's size."""

from dataclasses import dataclass

import cv2

from pan_ros.media.resize import compute_scaled_size
from pan_ros.results import Array
from pan_ros.settings import Settings
from pan_ros.task_type import TaskType
from pan_ros.tasks.base import MIN_INPUT_SIZE, Task
from pan_ros.tasks.geometry import Geometry, Size
from pan_ros.tasks.segmentation.network import SegmenterOutputs
from pan_ros.tasks.segmentation.upsampling import RowOutputs, upsample_mask


@dataclass
class Segmenter(Task):
    """A DeepLab model."""

    task_type = TaskType.SEGMENTER

    def compute_geometry(self, frame_size: Size) -> Geometry:
        """Resize in proportion, with no padding."""
        height, width = compute_scaled_size(*frame_size, self.compute_scale(frame_size))
        input_size = max(height, MIN_INPUT_SIZE), max(width, MIN_INPUT_SIZE)
        return Geometry(frame_size, input_size, input_size)

    def postprocess(
        self, outputs: SegmenterOutputs[Array] | RowOutputs[Array], geometry: Geometry, settings: Settings
    ) -> list[Array]:
        """Resize each mask to the frame."""
        masks, size = list(outputs.mask), geometry.frame_size[::-1]
        if isinstance(outputs, RowOutputs):
            masks = [upsample_mask(*image, geometry.input_size[0]) for image in zip(*outputs, strict=True)]
        return [cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT) for mask in masks]
