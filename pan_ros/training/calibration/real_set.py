"""Learning one condition's set from real frames."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch

from pan_ros.adaptation.batchnorm import compute_fingerprint, find_batchnorm_layers
from pan_ros.adaptation.codebook import LayerValues, concatenate_layers, split_by_layer
from pan_ros.adaptation.network import count_online_layers
from pan_ros.datasets.base import Dataset
from pan_ros.identification.model import Cim
from pan_ros.media.images import load_sample_image
from pan_ros.results import Frame
from pan_ros.task_type import TaskType
from pan_ros.tasks.base import Task
from pan_ros.training.calibration.config import CalibrationConfig
from pan_ros.training.calibration.real_frames import RealFrames, StackedCrops
from pan_ros.training.calibration.student import BatchSource, FineTunedSet, Student, train_sets
from pan_ros.training.calibration.synthetic import SyntheticPairs, get_crop_size
from pan_ros.training.loop import Job, compute_job_id

_REPLAY_WEIGHT = 4.0
# With no clean frames to replay, the features on the real frames are kept near the source model's instead.
_FEATURE_WEIGHT = 1.0
# Deeper layers learn the errors and class frequencies of a detector's own labels, and forget other scenes.
_SELF_TRAINING_MAX_STRIDE = 16
_SELF_TRAINING_RATE_FACTOR = 0.4  # Of the learning rate. A larger change gains no more, and forgets more.


def is_detector_self_training(datasets: Sequence[Dataset]) -> bool:
    """Return whether all of `datasets` are labeled by the detector that learns from them."""
    return all(x.is_self_labeled and x.task_type == TaskType.DETECTOR for x in datasets)


def learn_real_set(
    task: Task,
    condition: str,
    datasets: Sequence[Dataset],
    *,
    initial_set: LayerValues,
    replay_frames: Sequence[Frame],
    cim: Cim,
    specialize: bool,
    config: CalibrationConfig,
    device: torch.device,
    checkpoint_path: Path,
) -> LayerValues:
    """Fine-tune `initial_set` on the labeled `datasets`, which are weighted equally.

    Unless `specialize` is set, the set also learns to give the source model's outputs on
    `replay_frames`, clean and with the simulated `condition`. That keeps other classes and scenes.
    Replay would cancel the small gain of a detector's self-training, so that changes fewer layers instead.
    """
    layers, crop_size = find_batchnorm_layers(task.network), get_crop_size(task, config)
    student = Student(task, count_online_layers(layers, [initial_set]), device)
    is_self_training = is_detector_self_training(datasets)
    uses_replay, real_sources = not (specialize or is_self_training), []
    for dataset in datasets:
        has_model_boxes = dataset.is_model_labeled and task.task_type == TaskType.DETECTOR
        source_type = StackedCrops if has_model_boxes else RealFrames
        specializes = specialize and not is_detector_self_training([dataset])
        source = source_type(task, dataset, condition, cim, specializes)
        source.batch_size, source.crop_size = max(1, config.batch_size // len(datasets)), crop_size
        source.feature_weight = _FEATURE_WEIGHT if uses_replay and not replay_frames else 0.0
        real_sources.append(source)
    sources: list[tuple[float, BatchSource]] = [(1 / len(datasets), source) for source in real_sources]
    if uses_replay:
        frames = replay_frames or [load_sample_image(), load_sample_image("zidane.jpg")]
        batch_size = max(1, config.batch_size // 2)
        count = min(config.pixel_count // crop_size**2, config.step_count * batch_size, 50 * len(frames))
        replay = SyntheticPairs(
            student,
            frames,
            [condition],
            count=count,
            crop_size=crop_size,
            batch_size=batch_size,
            clean_fraction=0.5,
        )
        sources.append((_REPLAY_WEIGHT, replay))
    initial_values = concatenate_layers(initial_set, layers)
    data = [
        initial_values.numpy(),
        *replay_frames,
        *(x for s in real_sources for x in (*s.frames, *s.targets)),
    ]
    job_id = compute_job_id(compute_fingerprint(task.network), task.image_size, specialize, config, data=data)
    sets = FineTunedSet(initial_values, layers, _SELF_TRAINING_MAX_STRIDE if is_self_training else math.inf)
    job = Job(job_id, config.step_count, checkpoint_path, config.time_limit_seconds)
    learning_rate = config.learning_rate * (_SELF_TRAINING_RATE_FACTOR if is_self_training else 1.0)
    train_sets(student, sets, sources, learning_rate, job)
    return split_by_layer(sets()[0].detach().cpu(), layers)
