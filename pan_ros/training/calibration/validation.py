"""Deciding, on validation frames, whether a new set outperforms the one in use."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from pan_ros.adaptation.batchnorm import find_batchnorm_layers
from pan_ros.adaptation.codebook import Codebook, LayerValues
from pan_ros.adaptation.config import create_pan_config
from pan_ros.datasets.base import Dataset
from pan_ros.engines import create_engine
from pan_ros.engines.eager import EagerEngine
from pan_ros.evaluation.evaluate import create_bootstrap_weights
from pan_ros.evaluation.metrics import METRICS
from pan_ros.executor import TaskExecutor
from pan_ros.identification.identifier import Identifier
from pan_ros.identification.model import Cim
from pan_ros.perception import run_pan_step
from pan_ros.results import Array, Corruption, Frame, Result
from pan_ros.settings import SCORING_CONFIDENCE, Settings
from pan_ros.state import StreamState, copy_state_row, stack_states
from pan_ros.task_type import TaskType
from pan_ros.tasks.base import Task
from pan_ros.tensors import map_tree
from pan_ros.training.calibration.config import CalibrationConfig
from pan_ros.training.calibration.synthetic import list_validation_sizes, measure_synthetic_errors

_SIGNIFICANCE_PERCENTILE = 5
_SEED = 1
_MIN_BOX_COUNT = 15  # The AP of a class with fewer boxes is noise, which would hide the others' gain.
# A model's own labels of a rarer class are largely its errors, so they penalize a set that corrects those.
_MIN_SELF_LABELED_BOX_COUNT = 50


@dataclass(frozen=True)
class Comparison:
    """One set's scores on one source's validation frames. A higher score is better.

    Attributes:
        before: With the set in use, (1 + resamples,): on the frames, then on bootstrap resamples of them.
        after: With the new set, on the same resamples.
        frame_count: The number of validation frames.
        measure: The metric, and what it is measured against.
        identified_fraction: The fraction of the frames that the CIM gives the set's name, if measured.
        is_guard: It can reject a set by a significant loss, but its gain does not count.
    """

    before: Array
    after: Array
    frame_count: int
    measure: str
    identified_fraction: float | None = None
    is_guard: bool = False

    @property
    def has_significant_loss(self) -> bool:
        """Whether `after` is below `before` on nearly all resamples."""
        return bool(np.percentile(self.after[1:] - self.before[1:], 100 - _SIGNIFICANCE_PERCENTILE) < 0)


@dataclass(frozen=True)
class ValidationScores:
    """One codebook's scores on one source, each (1 + resamples,).

    Attributes:
        by_scope: By a description of the classes, which is empty if there is only one score. The first
            score decides. A second is a guard.
        names: The CIM's result for each frame.
    """

    by_scope: Mapping[str, Array]
    names: Sequence[str]


def is_improvement(comparisons: Sequence[Comparison]) -> bool:
    """Return whether the mean gain is significantly above zero, and no source's is significantly below."""
    gains = np.stack([x.after[1:] - x.before[1:] for x in comparisons if not x.is_guard])
    lower_bound = np.percentile(gains.mean(0), _SIGNIFICANCE_PERCENTILE)
    return bool(lower_bound > 0 and not any(x.has_significant_loss for x in comparisons))


def compare_errors(before: Array, after: Array, scope: str) -> Comparison:
    """Compare two sets' errors on the same crops. The score is the percentage of `before` that is removed."""
    weights = create_bootstrap_weights(len(before), np.random.default_rng(0))
    reduction = 100 * (weights @ (before - after)) / np.maximum(weights @ before, 1e-12)
    return Comparison(0 * reduction, reduction, len(before), f"error reduction in %, {scope}")


def compare_synthetic_sets(
    task: Task,
    frames: Sequence[Frame],
    conditions: Sequence[str],
    versions: tuple[Codebook, Codebook],
    config: CalibrationConfig,
    device: torch.device,
) -> dict[str, list[Comparison]]:
    """Compare the sets of `conditions` in the two `versions`, before and after, on corrupted `frames`.

    At the model's own size the milder half is scored separately, since real weather is mostly mild.
    """
    comparisons: dict[str, list[Comparison]] = {name: [] for name in conditions}
    for ratio, image_size in list_validation_sizes(task).items():
        resized_task = replace(task, image_size=image_size)
        candidates = [{name: get_set(resized_task, x, name) for name in conditions} for x in versions]
        errors, severities = measure_synthetic_errors(task, frames, candidates, config, device, ratio, _SEED)
        for index, name in enumerate(conditions):
            order = severities[:, index].argsort(kind="stable")
            groups = {f"size {image_size}": order}
            if ratio == 1:
                groups = dict(zip(("mild", "strong"), np.array_split(order, 2), strict=True))
            for scope, rows in groups.items():
                comparisons[name].append(
                    compare_errors(errors[0, rows, index], errors[1, rows, index], scope)
                )
    return comparisons


def get_set(task: Task, codebook: Codebook, condition: str) -> LayerValues:
    """Return the set that `task` runs `condition` with."""
    return create_pan_config(task, find_batchnorm_layers(task.network), [condition], codebook).sets[0]


def identify_frames(cim: Cim, frames: Iterable[Frame]) -> Iterator[Corruption]:
    """Yield the CIM's result for each of `frames`, taken as a new scene."""
    identifier = Identifier(cim, EagerEngine())
    state = map_tree(lambda array: array[None], identifier.create_state())
    for frame in frames:
        yield from identifier.describe_frames(identifier([frame], state)[0])


def _run_stream(
    task: Task, cim: Cim, codebook: Codebook, dataset: Dataset, device: torch.device
) -> Iterator[Any]:
    """Yield each sample of `dataset` with its frame and its result, in fp32 and with the CIM selecting."""
    identifier = Identifier(cim, EagerEngine())
    config = create_pan_config(task, find_batchnorm_layers(task.network), identifier.names, codebook)
    engine = create_engine(str(device) if device.type == "cuda" else "reference")
    executor = TaskExecutor(task, engine, config, exact=True)
    state = StreamState(identifier.create_state(), {task.task_type: executor.create_statistics()})
    for sample in tqdm(dataset.samples, f"validating on {dataset.name}", mininterval=1):
        frame = sample.read_frame()
        identification, outputs, batch_state = run_pan_step(
            identifier, {task.task_type: executor}, [frame], stack_states([state]), adapts=True
        )
        state, geometry = copy_state_row(batch_state, 0), task.compute_geometry(frame.shape[:2])
        (output,) = task.postprocess(
            outputs[task.task_type], geometry, Settings(confidence=SCORING_CONFIDENCE)
        )
        yield (
            sample,
            frame,
            Result(identifier.describe_frames(identification)[0], **{task.task_type.result_field: output}),
        )


def compute_scope_weights(dataset: Dataset, is_shared: Array) -> dict[str, Array]:
    """Return the class weights of each score of `dataset`, as in `ValidationScores.by_scope`.

    If every shared class is rare, the largest counts as frequent.
    """
    if dataset.task_type != TaskType.DETECTOR:
        return {"": is_shared}
    class_id = [x.boxes.class_id[~x.boxes.ignored] for x in dataset.samples if x.boxes is not None]
    counts = np.bincount(np.concatenate(class_id).astype(int), minlength=len(is_shared)) * is_shared
    min_count = _MIN_SELF_LABELED_BOX_COUNT if dataset.is_self_labeled else _MIN_BOX_COUNT
    is_frequent = counts >= min(min_count, int(counts.max()))
    if dataset.is_self_labeled:
        return {"classes weighted by box count": counts, "frequent classes": is_frequent}
    if (is_shared & ~is_frequent).any():
        return {"frequent classes": is_frequent, "all classes": is_shared}
    return {"": is_shared}


def score_codebook(
    task: Task, cim: Cim, codebook: Codebook, dataset: Dataset, device: torch.device
) -> ValidationScores:
    """Score `codebook` on `dataset`, with `cim` selecting. The resamples are the same in every call."""
    metric = METRICS[task.task_type](task.class_names, dataset.class_names)
    weights, records, names = create_bootstrap_weights(len(dataset.samples), np.random.default_rng(0)), [], []
    for sample, frame, result in _run_stream(task, cim, codebook, dataset, device):
        records.append(metric.create_record(result, sample, frame))
        names.append(result.corruption.name)
    scopes = compute_scope_weights(dataset, metric.is_shared)
    return ValidationScores({x: metric.compute_score(records, weights, scopes[x]) for x in scopes}, names)


def compare_scores(
    before: ValidationScores, after: ValidationScores, measure: str, condition: str
) -> list[Comparison]:
    """Return a comparison for each scope. All but the first are guards."""
    count, fraction = len(after.names), after.names.count(condition) / len(after.names)
    main, *guards = (
        Comparison(before.by_scope[scope], scores, count, f"{measure}, {scope}" if scope else measure)
        for scope, scores in after.by_scope.items()
    )
    return [replace(main, identified_fraction=fraction), *(replace(x, is_guard=True) for x in guards)]
