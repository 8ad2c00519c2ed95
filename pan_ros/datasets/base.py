"""The types that every dataset reader returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from pan_ros.errors import FileFormatError
from pan_ros.results import UNLABELED, Array, Frame
from pan_ros.task_type import TaskType

MaskDecoder: TypeAlias = Callable[[int, int], Array]  # Returns booleans of a frame's (height, width).


@dataclass(frozen=True)
class DatasetQuery:
    """The part of a dataset to read. An empty field selects the reader's default.

    Attributes:
        task_type: The task whose labels to read.
        split: Such as `train` or `val`.
        conditions: The values of `Sample.condition` to keep.
        topic: A bag's image topic.
        bit_depth: The significant bits in a bag's 16-bit images.
        split_optional: Whether a dataset without splits is read in full, ignoring `split`.
    """

    task_type: TaskType | None = None
    split: str = ""
    conditions: tuple[str, ...] = ()
    topic: str = ""
    bit_depth: int = 16
    split_optional: bool = False


@dataclass(frozen=True)
class Boxes:
    """N ground-truth boxes.

    Attributes:
        xyxy: (N, 4) left, top, right and bottom, in frame pixels.
        class_id: (N,) indices into the dataset's class names.
        ignored: (N,) True for a crowd or difficult box, which counts as neither detected nor missed.
        difficult: (N,) True for an ignored box that follows VOC's rule. The other ignored boxes are crowds.
        xywhr: (N, 5) oriented boxes, as in `Detections`.
        masks: (N,) objects: a `MaskDecoder`, or None for a box that has no mask.
        poses: The image's key points. COCO labels them in a file of their own, so they have their own rows.

    A field that the dataset lacks is None.
    """

    xyxy: Array
    class_id: Array
    ignored: Array
    difficult: Array | None = None
    xywhr: Array | None = None
    masks: Array | None = None
    poses: "Poses | None" = None

    def __getitem__(self, index: Array) -> "Boxes":
        """Select boxes by an index array or a boolean mask. `poses` is unchanged."""
        arrays: dict[str, Any] = {
            name: value[index] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)

    @property
    def is_difficult(self) -> Array:
        """(N,) `difficult`, which is all False if the dataset lacks it."""
        return np.zeros_like(self.ignored) if self.difficult is None else self.difficult

    @property
    def is_crowd(self) -> Array:
        """(N,) True for a region of many objects."""
        return self.ignored & ~self.is_difficult

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[float]]) -> "Boxes":
        """Create boxes from rows of (left, top, right, bottom, class id, ignored)."""
        table = np.array(rows, float).reshape(-1, 6)
        if not np.isfinite(table).all() or (table[:, 2:4] < table[:, :2]).any():
            raise ValueError("a box has a negative or non-finite size")
        return cls(table[:, :4], table[:, 4].astype(int), table[:, 5] > 0)


@dataclass(frozen=True)
class Poses:
    """The key points of M objects.

    Attributes:
        boxes: Their boxes and classes.
        points: (M, K, 3) x and y in frame pixels, and a visibility that is 0 for a point with no label.
        area: (M,) in pixels, which scales the distances.
        sigmas: (K,) each point's tolerance, relative to that scale.
    """

    boxes: Boxes
    points: Array
    area: Array
    sigmas: Array


@dataclass(frozen=True)
class Sample:
    """One lazily read image with its ground truth.

    Attributes:
        name: Its file name, or its index in a video or bag.
        read_frame: Returns the frame.
        boxes: The detection labels.
        read_mask: Returns the uint8 (height, width) class ids.
        label: The classification label, as a class id.
        condition: The subset that it is scored in, such as ACDC's `night` or CamVid's `dusk`.
        group: A second breakdown, such as ExDark's lighting type.
        corruption: The expected CIM class, if it is known.
        level: The severity level of a corruption that was applied before it was stored, or 0.
        timestamp: Its recording time in a bag, in nanoseconds.
        read_message: Returns the original image message of a bag.
    """

    name: str
    read_frame: Callable[[], Frame]
    boxes: Boxes | None = None
    read_mask: Callable[[], Array] | None = None
    label: int | None = None
    condition: str = ""
    group: str = ""
    corruption: str = ""
    level: int = 0
    timestamp: int = 0
    read_message: Callable[[], Any] | None = None

    @classmethod
    def create_unlabeled(cls, frame: Frame) -> "Sample":
        """Create a sample of `frame` whose mask is `UNLABELED` everywhere."""
        return cls("", lambda: frame, read_mask=lambda: np.full(frame.shape[:2], UNLABELED, np.uint8))

    def read_checked_mask(self, frame: Array, class_count: int = UNLABELED) -> Array:
        """Read the mask, and check that it has the size of `frame` and only ids below `class_count`."""
        assert self.read_mask is not None
        mask = self.read_mask()
        if mask.shape != frame.shape[:2]:
            raise FileFormatError(f"{self.name} is {frame.shape[1::-1]}, but its mask is {mask.shape[::-1]}")
        if len(invalid_ids := mask[(mask >= class_count) & (mask != UNLABELED)]):
            raise FileFormatError(
                f"the mask of {self.name} holds {invalid_ids[0]}, but the set has {class_count} classes"
            )
        return mask


@dataclass(frozen=True)
class Dataset:
    """Samples in their stored order. `task_type` is the task that they are labeled for, or None."""

    name: str
    task_type: TaskType | None
    class_names: Sequence[str]
    samples: Sequence[Sample]
    is_verified: bool = False  # Whether every frame is known to decode.
    is_sequential: bool = False  # Whether reading a frame decodes all earlier ones, as in a video.
    is_model_labeled: bool = False  # Whether the labels are a model's results, which miss objects.
    is_self_labeled: bool = False  # Whether that model is the one that learns from them.
