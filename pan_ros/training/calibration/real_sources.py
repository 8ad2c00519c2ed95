"""The datasets of a real condition, labeled and split for calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from pan_ros.adaptation.codebook import Codebook
from pan_ros.datasets.base import Dataset
from pan_ros.datasets.frame_sources import select_valid_samples
from pan_ros.identification.inputs import MAX_FRAME_SIZE
from pan_ros.identification.model import Cim
from pan_ros.media.resize import downscale_to_fit
from pan_ros.results import Frame
from pan_ros.tasks.base import Task
from pan_ros.training.calibration.config import CalibrationConfig
from pan_ros.training.calibration.pseudo_labels import (
    create_pseudo_labels,
    estimate_labeling_seconds,
    select_views,
)
from pan_ros.training.split import split_frames, subsample

_LABELING_TIME_FRACTION, _MIN_LABELING_COUNT = 0.35, 40  # Of the training time limit; frames.


@dataclass(frozen=True)
class RealSource:
    """One dataset's two parts, both with labels.

    Attributes:
        training: The frames to learn from.
        validation: The frames to validate on.
        reference: What the labels are, for the report.
        origin: A description of `training`, for the codebook.
    """

    training: Dataset
    validation: Dataset
    reference: str
    origin: str


def prepare_real_sources(
    task: Task,
    datasets: Sequence[Dataset],
    config: CalibrationConfig,
    teacher: Task | None,
    adaptation: tuple[Cim, Codebook],
    device: torch.device,
) -> list[RealSource]:
    """Sample and split each of `datasets`. `teacher` labels those that have no labels.

    With no `teacher`, `task` does, with the CIM and the codebook of `adaptation`. The source model's
    labels would favor a set that is worse than the one in use.
    """
    sources, labeler = [], teacher or task
    training_views, validation_views = select_views(labeler, is_student=teacher is None)
    for dataset in datasets:
        max_count, reference = config.max_frame_count, "labels"
        if not dataset.task_type:
            seconds = _LABELING_TIME_FRACTION * config.time_limit_seconds / len(datasets)
            frame_count = seconds / estimate_labeling_seconds(labeler, training_views)
            max_count = int(np.clip(frame_count, _MIN_LABELING_COUNT, max_count))
            reference = (
                f"the teacher ({Path(teacher.name).name if teacher else 'several views of the model'})"
            )
        samples = select_valid_samples(dataset, subsample(dataset.samples, max_count))
        training, validation = (replace(dataset, samples=x) for x in split_frames(samples, dataset.name))
        if not dataset.task_type:
            training, validation = (
                replace(
                    create_pseudo_labels(part, labeler, views, device, None if teacher else adaptation),
                    is_self_labeled=not teacher,
                )
                for part, views in ((training, training_views), (validation, validation_views))
            )
        kind = "labeled" if dataset.task_type else "unlabeled"
        origin = f"{len(training.samples)} {kind} frames of {dataset.name}"
        sources.append(RealSource(training, validation, reference, origin))
    return sources


def load_frames(datasets: Sequence[Dataset], max_count: int) -> list[Frame]:
    """Return up to `max_count` evenly spaced frames of `datasets`, at the CIM's scale."""
    samples = subsample([sample for dataset in datasets for sample in dataset.samples], max_count)
    samples = select_valid_samples(Dataset("clean frames", None, [], []), samples)
    return [downscale_to_fit(sample.read_frame(), MAX_FRAME_SIZE) for sample in samples]
