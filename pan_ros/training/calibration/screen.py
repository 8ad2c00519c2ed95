"""Training and checking a detector's anchor screen, by distillation from its class branch."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from pan_ros.adaptation.config import AdaptationConfig
from pan_ros.adaptation.selection import create_selection
from pan_ros.conditions import CLEAN, CORRUPTIONS
from pan_ros.engines import create_engine
from pan_ros.executor import TaskExecutor
from pan_ros.identification.model import Cim
from pan_ros.results import Frame
from pan_ros.settings import Settings
from pan_ros.synthesis.crops import crop_randomly
from pan_ros.synthesis.generators import apply_random_corruption
from pan_ros.tasks.detection.detector import Detector
from pan_ros.tasks.detection.screen import AnchorScreen
from pan_ros.tensors import stack_arrays
from pan_ros.training.calibration.real_frames import estimate_severity
from pan_ros.training.loop import Job, compute_job_id, run_optimization

MIN_FRAME_COUNT = 400  # Clean training frames.
RECALL = 0.995  # Of the anchors that reach the default confidence.
_MAX_PASS_FRACTION = 0.08  # If more anchors pass, the dense class branch is faster.
_MIN_ANCHOR_COUNT = 200  # Validation anchors that reach the confidence. Fewer cannot measure `RECALL`.
_THRESHOLD = math.log(Settings.confidence / (1 - Settings.confidence))
# The margin must cover the rare anchors that the screen underestimates most, so the loss weights those.
_LOGIT_SHIFT, _POSITIVE_WEIGHT = 0.5, 20.0
_EPOCH_COUNT, _BATCH_SIZE, _CROP_SIZE = 8, 2, 448


class NeckSamples(NamedTuple):
    """The neck's maps, each (count, channels, rows, columns) in fp16, and the largest class logits."""

    features: list[Tensor]
    max_logit: Tensor  # (count, anchors)


def record_neck_samples(
    task: Detector, config: AdaptationConfig, cim: Cim, frames: Sequence[Frame], condition: str = CLEAN
) -> NeckSamples:
    """Run a crop of each of `frames`, which show `condition`, as a CPU does.

    Half of the clean crops get a random corruption.
    """
    executor, names = (
        TaskExecutor(task, create_engine("cpu"), replace(config, screen={})),
        cim.condition_names,
    )
    rng, side, rows = np.random.default_rng(0), min(_CROP_SIZE, task.image_size), []
    for frame in tqdm(frames, "recording features", mininterval=1):
        crop, name = crop_randomly(frame, task.compute_scale(frame.shape[:2]), side, side, rng), condition
        severity = 0.0 if name == CLEAN else estimate_severity(cim, frame, name)
        if name == CLEAN and rng.random() < 0.5:
            name = str(rng.choice([x for x in names if x in CORRUPTIONS]))
            crop, severity = apply_random_corruption(crop, name, rng)
        selection, statistics = (
            create_selection(names.index(name), severity),
            executor.create_statistics()[None],
        )
        outputs, _ = executor.run_images(stack_arrays([crop]), selection, statistics)
        rows.append([*(x.astype("float16") for x in outputs.features), outputs.max_logit.copy()])
    *features, max_logit = (torch.cat([*map(torch.from_numpy, column)]) for column in zip(*rows, strict=True))
    return NeckSamples([x.permute(0, 3, 1, 2) for x in features], max_logit)


def _estimate_logits(screen: AnchorScreen, samples: NeckSamples, rows: Tensor) -> Tensor:
    return screen([x[rows].float() for x in samples.features]).float()  # type: ignore[no-any-return]


def train_screen(screen: AnchorScreen, samples: NeckSamples, checkpoint_path: Path) -> None:
    """Train the new `screen` to predict the logits of `samples`. It has no margin yet."""
    count = len(samples.max_logit)
    screen.to(memory_format=torch.channels_last).shift_estimates(-4.0)  # type: ignore[call-overload]

    def compute_loss() -> Tensor:
        rows = torch.randint(count, (_BATCH_SIZE,))
        target = (samples.max_logit[rows] + _LOGIT_SHIFT).sigmoid()
        estimate = _estimate_logits(screen, samples, rows) + _LOGIT_SHIFT
        return functional.binary_cross_entropy_with_logits(
            estimate, target, pos_weight=torch.tensor(_POSITIVE_WEIGHT)
        )

    job_id = compute_job_id(data=[samples.max_logit.numpy()])
    job = Job(job_id, _EPOCH_COUNT * count // _BATCH_SIZE, checkpoint_path)
    run_optimization(screen, torch.optim.AdamW(screen.parameters(), 6e-3, fused=True), compute_loss, job)
    screen.shift_estimates(-math.log(_POSITIVE_WEIGHT))  # The weight adds this to the optimal estimate.


@torch.no_grad()
def fit_screen_margin(screen: AnchorScreen, samples: NeckSamples) -> float | None:
    """Return how far the estimates of `screen` must be raised for `RECALL` on `samples`.

    The result is None if that cannot be measured, or lets too many anchors pass.
    """
    is_positive = samples.max_logit > _THRESHOLD
    if is_positive.sum() < _MIN_ANCHOR_COUNT:
        return None
    batches = torch.arange(len(is_positive)).split(8)
    estimates = torch.cat([_estimate_logits(screen, samples, rows) for rows in batches])
    margin = max(0.0, _THRESHOLD - float(estimates[is_positive].quantile(1 - RECALL)))
    return margin if (estimates + margin > _THRESHOLD).float().mean() <= _MAX_PASS_FRACTION else None
