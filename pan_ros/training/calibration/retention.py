"""Limiting how far a set that is learned from real frames forgets other classes and scenes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from pan_ros.adaptation.batchnorm import find_batchnorm_layers
from pan_ros.adaptation.codebook import BatchNormSet, Codebook, concatenate_layers, split_by_layer
from pan_ros.conditions import CORRUPTIONS
from pan_ros.datasets.base import Dataset, Sample
from pan_ros.evaluation.metrics import METRICS
from pan_ros.identification.model import Cim
from pan_ros.results import Array, Frame
from pan_ros.synthesis.generators import apply_random_corruption
from pan_ros.tasks.base import Task
from pan_ros.training.calibration.pseudo_labels import TEACHER_VIEWS, create_pseudo_labels
from pan_ros.training.calibration.validation import Comparison, get_set, score_codebook
from pan_ros.training.split import subsample

# Fractions of the learned change. Forgetting grows faster with it than the gain does.
_UPDATE_FRACTIONS, _UNCHECKED_UPDATE_FRACTION = (1.0, 0.7, 0.5, 0.3), 0.6
_MAX_FRAME_COUNT = 120


def _simulate_condition(task: Task, frames: Sequence[Frame], condition: str, device: torch.device) -> Dataset:
    """Return the clean `frames` in the simulated `condition`, labeled by `task` before it is applied."""
    samples = [Sample("", frame.copy) for frame in subsample(frames, _MAX_FRAME_COUNT)]
    dataset = create_pseudo_labels(
        Dataset("the clean frames", None, [], samples), task, TEACHER_VIEWS, device
    )
    rng = np.random.default_rng(0)
    samples = [
        replace(sample, read_frame=apply_random_corruption(sample.read_frame(), condition, rng)[0].copy)
        for sample in dataset.samples
    ]
    return replace(dataset, samples=samples)


def limit_forgetting(
    task: Task,
    cim: Cim,
    codebook: Codebook,
    condition: str,
    new_set: BatchNormSet,
    clean_frames: Sequence[Frame],
    device: torch.device,
    max_fraction: float = 1.0,
) -> tuple[BatchNormSet, list[Comparison]]:
    """Move `new_set` back toward the set in `codebook` until it does not lose on `clean_frames`.

    Those get the simulated `condition`. The set keeps at most `max_fraction` of its change. Return it, and
    that comparison as a guard if there is one.
    """
    layers = find_batchnorm_layers(task.network)
    start, end = (concatenate_layers(x, layers) for x in (get_set(task, codebook, condition), new_set.layers))

    def interpolate_set(fraction: float) -> BatchNormSet:
        return replace(new_set, layers=split_by_layer(torch.lerp(start, end, fraction), layers))

    if not clean_frames:
        return interpolate_set(min(max_fraction, _UNCHECKED_UPDATE_FRACTION)), []
    if condition not in CORRUPTIONS:
        return interpolate_set(max_fraction), []
    dataset = _simulate_condition(task, clean_frames, condition, device)

    def score_sets(sets: dict[str, BatchNormSet]) -> Array:
        scores = score_codebook(task, cim, replace(codebook, sets=codebook.sets | sets), dataset, device)
        *_, all_class_scores = scores.by_scope.values()
        return all_class_scores

    before, metric_name = score_sets({}), METRICS[task.task_type].name
    for fraction in [x for x in _UPDATE_FRACTIONS if x <= max_fraction]:
        candidate = interpolate_set(fraction)
        measure = f"{metric_name} on --from, simulated, model-labeled, with {fraction:.0%} of the change"
        guard = Comparison(
            before, score_sets({condition: candidate}), len(dataset.samples), measure, is_guard=True
        )
        if not guard.has_significant_loss:
            break
    return candidate, [guard]
