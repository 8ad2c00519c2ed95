"""Labeling frames with a model: a teacher, or the model itself from several views."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode
from tqdm import tqdm

from pan_ros.adaptation.batchnorm import find_batchnorm_layers
from pan_ros.adaptation.codebook import Codebook
from pan_ros.adaptation.config import create_pan_config
from pan_ros.adaptation.selection import Selection
from pan_ros.conditions import CLEAN
from pan_ros.datasets.base import Boxes, Dataset, Sample
from pan_ros.engines import create_engine
from pan_ros.engines.eager import EagerEngine
from pan_ros.engines.protocols import Engine
from pan_ros.evaluation.average_precision import compute_overlaps
from pan_ros.executor import TaskExecutor
from pan_ros.identification.identifier import Identifier
from pan_ros.identification.model import Cim
from pan_ros.results import UNLABELED, Array, Classification, Detections, Frame
from pan_ros.settings import Settings
from pan_ros.task_type import TaskType
from pan_ros.tasks.base import Task
from pan_ros.tensors import map_tree

# Each view's input size over the model's own, and whether it is mirrored.
Views: TypeAlias = Sequence[tuple[float, bool]]
TEACHER_VIEWS = ((1.0, False), (1.0, True))
_SELF_TRAINING_VIEWS = ((0.75, True), (1.0, False), (1.5, True))
# These differ from the scored view in size and orientation. Labels that share its errors would favor the
# unchanged model over a better one.
_SELF_VALIDATION_VIEWS = ((1.25, True), (1.5, True))
_FIXED_SIZE_VALIDATION_VIEWS = ((1.0, True),)
_VIEW_SETTINGS = Settings(confidence=0.05)
_MIN_FUSED_SCORE = 0.2  # Of a box, as a mean over the views. A view that misses it counts as 0.
_FUSION_IOU = 0.55
_CPU_FLOPS = 1e11


def fuse_detections(views: Sequence[Detections]) -> dict[str, Any]:
    """Return `Sample` fields with the score-weighted mean of each group of overlapping boxes."""
    xyxy, score, class_id = (
        np.concatenate([getattr(x, name) for x in views]) for name in ("xyxy", "score", "class_id")
    )
    view_index = np.repeat(np.arange(len(views)), [len(view) for view in views])
    is_match = (compute_overlaps(xyxy, xyxy) > _FUSION_IOU) & (class_id[:, None] == class_id)
    is_free, rows = np.ones(len(score), bool), []
    for index in np.argsort(-score):
        members = is_match[index] & is_free
        if members[index]:
            is_free &= ~members
            view_scores = [score[members & (view_index == view)].max(initial=0) for view in range(len(views))]
            if np.mean(view_scores) > _MIN_FUSED_SCORE:
                rows.append([*np.average(xyxy[members], 0, score[members]), class_id[index], False])
    return {"boxes": Boxes.from_rows(rows)}


def fuse_masks(views: Sequence[Array]) -> dict[str, Any]:
    """Return `Sample` fields with each pixel's class where most views agree."""
    masks = np.stack(views)
    votes = (masks[:, None] == masks).sum(1, dtype=np.uint8)
    winner = np.take_along_axis(masks, votes.argmax(0)[None], 0)[0]
    return {
        "read_mask": partial(
            np.array, np.where(2 * votes.max(0) > len(views), winner, UNLABELED).astype(np.uint8)
        )
    }


def fuse_classifications(views: Sequence[Classification]) -> dict[str, Any]:
    """Return `Sample` fields with the class of the highest mean probability."""
    return {"label": int(np.sum([view.score[np.argsort(view.class_id)] for view in views], 0).argmax())}


def _mirror_detections(detections: Detections, width: int) -> Detections:
    return replace(detections, xyxy=detections.xyxy[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0])


_FUSIONS: dict[TaskType, tuple[Any, Any]] = {  # How to undo mirroring, and how to fuse the views.
    TaskType.DETECTOR: (_mirror_detections, fuse_detections),
    TaskType.SEGMENTER: (lambda mask, _: mask[:, ::-1], fuse_masks),
    TaskType.CLASSIFIER: (lambda classification, _: classification, fuse_classifications),
}


def select_views(teacher: Task, is_student: bool) -> tuple[Views, Views]:
    """Return the views that label the training frames, and those that label the validation frames."""
    if not is_student:
        return TEACHER_VIEWS, TEACHER_VIEWS
    if teacher.network.fixed_input_size:
        return TEACHER_VIEWS, _FIXED_SIZE_VALIDATION_VIEWS
    return _SELF_TRAINING_VIEWS, _SELF_VALIDATION_VIEWS


@torch.no_grad()
def estimate_labeling_seconds(teacher: Task, views: Views) -> float:
    """Return the time to label a 4:3 frame on two cores. It is counted, so a resumed job gets the same."""
    with FlopCounterMode(display=False) as counter:
        teacher.network(torch.tensor(teacher.preprocess([np.zeros((480, 640, 3), np.uint8)])[0]))
    return counter.get_total_flops() * sum(ratio**2 for ratio, _ in views) / _CPU_FLOPS


class _ViewRunner:
    """Runs `task` on one view of each frame of a stream, with the sets of `conditions` in `codebook`."""

    def __init__(
        self,
        task: Task,
        view: tuple[float, bool],
        conditions: Sequence[str],
        codebook: Codebook | None,
        engine: Engine,
    ) -> None:
        size_ratio, self._is_mirrored = view
        self._task = replace(task, image_size=round(task.image_size * size_ratio))
        config = create_pan_config(self._task, find_batchnorm_layers(task.network), conditions, codebook)
        self._executor = TaskExecutor(self._task, engine, replace(config, screen={}))
        self._statistics = self._executor.create_statistics()[None]

    def __call__(self, frame: Frame, selection: Selection[Array] | None) -> Any:
        """Return the result in the coordinates of `frame`. With no `selection`, run the source model."""
        view = np.ascontiguousarray(frame[:, ::-1]) if self._is_mirrored else frame
        outputs, statistics = self._executor([view], selection, self._statistics)
        self._statistics = statistics.copy()
        (result,) = self._task.postprocess(
            outputs, self._task.compute_geometry(frame.shape[:2]), _VIEW_SETTINGS
        )
        undo_mirroring, _ = _FUSIONS[self._task.task_type]
        return undo_mirroring(result, frame.shape[1]) if self._is_mirrored else result


def create_pseudo_labels(
    dataset: Dataset,
    teacher: Task,
    views: Views,
    device: torch.device,
    adaptation: tuple[Cim, Codebook] | None = None,
) -> Dataset:
    """Return `dataset` labeled by `teacher`, from `views` of each frame.

    With `adaptation`, the teacher runs with the set that this CIM selects from this codebook.
    """
    cim, codebook = adaptation or (None, None)
    engine, conditions = create_engine(str(device)), cim.condition_names if cim else [CLEAN]
    runners = [_ViewRunner(teacher, view, conditions, codebook, engine) for view in views]
    identifier = Identifier(cim, EagerEngine()) if cim else None
    state = map_tree(lambda array: array[None], identifier.create_state()) if identifier else None
    _, fuse_views = _FUSIONS[teacher.task_type]
    samples: list[Sample] = []
    for sample in tqdm(dataset.samples, f"labeling {dataset.name}", mininterval=1):
        frame, selection = sample.read_frame(), None
        if identifier and state:
            identification, state = identifier([frame], state)
            selection = identification.selection
        samples.append(replace(sample, **fuse_views([run_view(frame, selection) for run_view in runners])))
    return Dataset(dataset.name, teacher.task_type, teacher.class_names, samples, is_model_labeled=True)
