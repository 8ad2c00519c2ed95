"""Random crops of a condition's real frames, and the task's own loss on them."""

from functools import partial
from statistics import mean

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from tqdm import tqdm

from pan_ros.datasets.base import Dataset
from pan_ros.evaluation.metrics import METRICS
from pan_ros.identification.inputs import extract_cim_inputs
from pan_ros.identification.model import Cim
from pan_ros.identification.recognizer import CUSTOM_SEVERITY
from pan_ros.media.resize import rescale
from pan_ros.results import Array, Frame
from pan_ros.synthesis.camera_effects import apply_color_grading
from pan_ros.tasks.base import Task
from pan_ros.tasks.geometry import PADDING_VALUE
from pan_ros.training.calibration.student import Student
from pan_ros.training.calibration.supervision import SUPERVISIONS, Supervision, warp_image
from pan_ros.training.examples import create_generator

_SEVERITY_NOISE = 0.08
# mAP weights every class equally, so this fraction of the crops is around an object, and a class is drawn
# in proportion to this power of its object count.
_OBJECT_CROP_FRACTION, _CLASS_COUNT_EXPONENT = 0.6, 0.3


class RealFrames:
    """A batch source of random crops of the labeled `dataset`, whose frames show `condition`."""

    _zoom_range = (0.6, 1.35)

    def __init__(self, task: Task, dataset: Dataset, condition: str, cim: Cim, specialize: bool) -> None:
        class_ids = METRICS[task.task_type](task.class_names, dataset.class_names).dataset_class_ids
        self.supervision: Supervision = SUPERVISIONS[task.task_type](
            task, class_ids, len(dataset.class_names), specialize, dataset.is_model_labeled
        )
        self._is_self_labeled = dataset.is_self_labeled
        self.frames: list[Frame] = []
        self.targets: list[Array] = []
        self.severities: list[float] = []
        self.batch_size, self.crop_size, self.feature_weight = 1, 0, 0.0
        for sample in tqdm(dataset.samples, f"reading {dataset.name}", mininterval=1):
            frame = sample.read_frame()
            self.frames.append(rescale(frame, task.compute_scale(frame.shape[:2])))
            self.targets.append(self.supervision.create_target(sample, frame, self.frames[-1].shape[:2]))
            self.severities.append(estimate_severity(cim, frame, condition))
        objects = [self.supervision.list_objects(target) for target in self.targets]
        self._object_frame_indices = np.repeat(np.arange(len(objects)), [len(rows) for rows in objects])
        class_id, self._object_centers = np.hsplit(np.concatenate(objects), [1])
        _, class_index, counts = np.unique(class_id.ravel(), return_inverse=True, return_counts=True)
        # A model's labels of rare classes are mostly errors, so they are not balanced.
        weights = counts[class_index] ** (0.0 if dataset.is_model_labeled else _CLASS_COUNT_EXPONENT - 1)
        self._object_probabilities = weights / weights.sum()

    def sample_position(self, rng: Generator) -> tuple[int, Array]:
        """Return a frame's index, and a point in it as fractions of its width and height."""
        if not len(self._object_centers) or rng.random() > _OBJECT_CROP_FRACTION:
            return int(rng.integers(len(self.frames))), rng.random(2)
        row = rng.choice(len(self._object_centers), p=self._object_probabilities)
        index = self._object_frame_indices[row]
        return index, self._object_centers[row] / self.frames[index].shape[1::-1]

    def create_crop(self, index: int, point: Array, height: int, rng: Generator) -> tuple[Frame, Array]:
        """Return a crop of `height` rows that has `point` at the same relative position as the frame does."""
        frame, zoom, shape = self.frames[index], rng.uniform(*self._zoom_range), (height, self.crop_size)
        frame = apply_color_grading(frame, rng) if rng.random() < 0.5 else frame
        left, top = (shape[::-1] - zoom * np.array(frame.shape[1::-1])) * point
        matrix = np.array([[zoom, 0, left], [0, zoom, top]])
        if rng.random() < 0.5:
            matrix[0] = [-zoom, 0, self.crop_size - left]
        image = warp_image(frame, matrix, shape, cv2.INTER_LINEAR, PADDING_VALUE)
        return image, self.supervision.warp_target(self.targets[index], matrix, shape)

    def sample_example(self, rng: Generator) -> tuple[Frame, Array, float]:
        """Return a random square image, its target and its severity."""
        index, point = self.sample_position(rng)
        return *self.create_crop(index, point, self.crop_size, rng), self.severities[index]

    def compute_loss(self, student: Student, sets: nn.Module) -> Tensor:
        """Return the task's loss on random crops."""
        rng = create_generator()
        examples = [self.sample_example(rng) for _ in range(self.batch_size)]
        crops, targets, severities = zip(*examples, strict=True)
        images = torch.from_numpy(np.stack(crops)).to(student.device)
        severity = rng.normal(severities, _SEVERITY_NOISE)
        severity_tensor = torch.tensor(severity.clip(0, 1), dtype=torch.float32, device=student.device)
        run_set = partial(student.run_student, images, severity=severity_tensor)
        actual = run_set(sets().expand(len(images), -1, -1, -1))
        if self._is_self_labeled:  # The labels are from the set in use, so the other targets must be too.
            teacher = run_set(sets.get_buffer("initial").expand(len(images), -1, -1, -1))
        else:
            teacher = student.run_teacher(images)
        loss = self.supervision.compute_loss(actual.logits, teacher.logits, targets, images)
        if self.feature_weight:
            loss = loss + self.feature_weight * student.compute_errors(actual, teacher)[0].mean()
        return loss


class StackedCrops(RealFrames):
    """A batch source for a detector whose labels are a model's results."""

    # A model labels mostly large objects. Reduced, they become examples of the small ones that it misses.
    _zoom_range = (0.3, 1.4)

    def sample_example(self, rng: Generator) -> tuple[Frame, Array, float]:
        """Stack crops of two frames, since one reduced frame would leave most of the image as padding."""
        positions, height = [self.sample_position(rng) for _ in range(2)], self.crop_size // 2
        (top, top_target), (bottom, bottom_target) = (self.create_crop(*x, height, rng) for x in positions)
        target = np.concatenate([top_target, np.add(bottom_target, [0, 0, height, 0, height])])
        return np.concatenate([top, bottom]), target, mean(self.severities[index] for index, _ in positions)


@torch.no_grad()
def estimate_severity(cim: Cim, frame: Frame, condition: str) -> float:
    """Return the severity that the CIM gives `frame` when it identifies `condition`."""
    if condition not in cim.names:
        return CUSTOM_SEVERITY
    return float(
        cim(*(torch.tensor(x[None]) for x in extract_cim_inputs(frame)))[1][0, cim.names.index(condition)]
    )
