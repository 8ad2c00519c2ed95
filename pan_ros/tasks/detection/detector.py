"""The detection task: letterbox geometry, and decoding the head's values into `Detections`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, TypeAlias

import numpy as np
import torch
from torch import Tensor
from typing_extensions import NamedTuple

from pan_ros.media.resize import compute_scaled_size
from pan_ros.results import Array, Detections
from pan_ros.settings import Settings, split_list
from pan_ros.task_type import TaskType
from pan_ros.tasks.base import MIN_INPUT_SIZE, Task
from pan_ros.tasks.detection.head import (
    compute_anchors,
    compute_sigmoid,
    decode_boxes,
    decode_distances,
    enclose_oriented_boxes,
)
from pan_ros.tasks.detection.masks import assemble_masks
from pan_ros.tasks.detection.network import YoloNetwork, YoloOutputs
from pan_ros.tasks.detection.nms import apply_nms, apply_nms_on_device, apply_oriented_nms
from pan_ros.tasks.detection.sparse import SparseBranches, SparseOutputs
from pan_ros.tasks.geometry import Geometry, Size
from pan_ros.tensors import ArrayT

MAX_CANDIDATES = 30000
_DEVICE_NMS_COUNT = 512  # The highest-scoring anchors that a device runs NMS on.
_UNDECIDED, _SUPPRESSED, _KEPT = range(3)


class DeviceOutputs(NamedTuple, Generic[ArrayT]):
    """`YoloOutputs` as a device copies them back: 7 values per anchor in place of 145, and any extras."""

    max_logit: ArrayT  # (batch, anchors)
    class_id: ArrayT  # (batch, anchors)
    nms_status: ArrayT  # (batch, anchors), for the `iou` that the detector has in `device_iou`.
    branches: tuple[ArrayT, ...]  # The box's values are distances.
    prototypes: tuple[ArrayT, ...]


_Outputs: TypeAlias = YoloOutputs[Array] | SparseOutputs[Array] | DeviceOutputs[Array]


@dataclass
class Detector(Task):
    """A YOLO model. Its geometry is that of ultralytics' `predict`, and so are its results."""

    task_type = TaskType.DETECTOR
    has_source_graph = False
    network: YoloNetwork
    strides: tuple[int, ...]
    device_iou: float = Settings.iou

    def compute_geometry(self, frame_size: Size) -> Geometry:
        """Resize in proportion, and pad both sides to a multiple of the largest stride."""
        height, width = compute_scaled_size(*frame_size, self.compute_scale(frame_size))
        input_height, input_width = (max(n + -n % max(self.strides), MIN_INPUT_SIZE) for n in (height, width))
        offset = (input_height - height) // 2, (input_width - width) // 2
        return Geometry(frame_size, (height, width), (input_height, input_width), offset)

    def reduce_on_device(self, outputs: YoloOutputs[Tensor], input_size: Size) -> DeviceOutputs[Tensor]:
        """Decode every anchor, and run NMS. The host repeats it only where this leaves a box undecided."""
        class_id, distances = outputs.class_logits.argmax(2).int(), decode_distances(outputs.branches[0])
        status = torch.zeros_like(class_id, dtype=torch.uint8)
        if self.network.head_format.kind != "oriented":
            indices = outputs.max_logit.argsort(dim=1, descending=True, stable=True)[:, :_DEVICE_NMS_COUNT]
            xyxy = self._decode_boxes_on_device(distances, input_size).take_along_dim(indices[..., None], 1)
            is_kept, is_final = apply_nms_on_device(xyxy, class_id.gather(1, indices), self.device_iou)
            status.scatter_(1, indices, (is_final * (_SUPPRESSED + is_kept)).to(torch.uint8))
        branches = distances, *outputs.branches[1:]
        return DeviceOutputs(outputs.max_logit, class_id, status, branches, outputs.prototypes)

    def _decode_boxes_on_device(self, distances: Tensor, input_size: Size) -> Tensor:
        levels, sizes = [], [(input_size[0] // stride, input_size[1] // stride) for stride in self.strides]
        parts = distances.split([rows * columns for rows, columns in sizes], 1)
        for stride, (_, columns), part in zip(self.strides, sizes, parts, strict=True):
            indices = torch.arange(part.shape[1], device=part.device)
            centers = torch.stack([indices % columns, indices // columns], 1) + 0.5
            levels.append(stride * torch.cat([centers - part[..., :2], centers + part[..., 2:]], 2))
        return torch.cat(levels, 1)

    def postprocess(self, outputs: _Outputs, geometry: Geometry, settings: Settings) -> list[Detections]:
        """Apply `confidence` and `classes` first, so that only the few anchors that pass are decoded."""
        return [self._decode_image(outputs, row, geometry, settings) for row in range(len(outputs.max_logit))]

    @cached_property
    def _sparse_branches(self) -> SparseBranches:
        return SparseBranches(self.network.list_deferrable_modules())

    def _read_branch(self, outputs: _Outputs, branch: int, row: int, indices: Array) -> Array:
        """Return the values of regression branch number `branch` at the anchors `indices`."""
        if not isinstance(outputs, SparseOutputs):
            return np.asarray(outputs.branches[branch][row, indices], np.float32)
        order = indices.argsort()
        return self._sparse_branches.run_branch(branch, outputs, row, indices[order])[order.argsort()]

    def _select_candidates(self, outputs: _Outputs, row: int, settings: Settings) -> tuple[Array, ...]:
        """Return the index, score and class id of each anchor that passes, in descending order of score."""
        # A screen's margin is fitted at the default confidence, and is too small above it.
        threshold = min(settings.confidence, Settings.confidence)
        indices = np.flatnonzero(compute_sigmoid(outputs.max_logit[row]) > threshold)
        if isinstance(outputs, DeviceOutputs):
            logit, class_id = outputs.max_logit[row, indices], outputs.class_id[row, indices]
        else:
            if isinstance(outputs, YoloOutputs):
                logits = outputs.class_logits[row, indices]
            elif outputs.class_logits:
                logits = outputs.class_logits[0][row, indices]
            else:
                logits = self._sparse_branches.run_branch(-1, outputs, row, indices, settings.threads != 1)
            logit, class_id = logits.max(1), logits.argmax(1)
        score = compute_sigmoid(logit.astype(np.float32))
        passes = score > settings.confidence
        if names := split_list(settings.classes):
            passes &= np.isin(self.class_names, names)[class_id]
        order = np.flatnonzero(passes)[np.argsort(-logit[passes], kind="stable")[:MAX_CANDIDATES]]
        return indices[order], score[order], class_id[order].astype(int)

    def _decode_image(
        self, outputs: _Outputs, row: int, geometry: Geometry, settings: Settings
    ) -> Detections:
        indices, score, class_id = self._select_candidates(outputs, row, settings)
        head, anchors = self.network.head_format, compute_anchors(geometry.input_size, self.strides)[indices]
        xyxy = decode_boxes(self._read_branch(outputs, 0, row, indices), anchors)
        fields: dict[str, Any] = {}
        if head.kind == "oriented":
            xywhr = head.decode_oriented_boxes(xyxy, self._read_branch(outputs, 1, row, indices), anchors)
            is_kept, xyxy = apply_oriented_nms(xywhr, class_id, settings.iou), enclose_oriented_boxes(xywhr)
            centers, sizes = geometry.map_points(xywhr[:, :2], clip=False), xywhr[:, 2:4] / geometry.scale
            fields["xywhr"] = np.column_stack([centers, sizes, xywhr[:, 4]]).astype(np.float32)
        elif (
            isinstance(outputs, DeviceOutputs)
            and settings.iou == self.device_iou
            and _UNDECIDED not in (status := outputs.nms_status[row, indices])
        ):
            is_kept = status == _KEPT
        else:
            is_kept = apply_nms(xyxy, class_id, settings.iou)
        kept = np.flatnonzero(is_kept)[: settings.max_detections]
        detections = Detections(geometry.map_to_frame(xyxy), score, class_id, self.class_names, **fields)[
            kept
        ]
        if head.kind == "pose":
            keypoints = head.decode_keypoints(
                self._read_branch(outputs, 1, row, indices[kept]), anchors[kept]
            )
            keypoints[..., :2] = geometry.map_points(keypoints[..., :2])
            return replace(detections, keypoints=keypoints)
        if head.kind == "mask":
            prototypes = np.asarray(outputs.prototypes[0][row], np.float32)
            coefficients = self._read_branch(outputs, 1, row, indices[kept])
            masks, rows = assemble_masks(prototypes, coefficients, detections.xyxy, geometry)
            return replace(detections[rows], mask=masks)
        return detections
