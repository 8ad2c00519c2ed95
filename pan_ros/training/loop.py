"""The optimization loop that every training shares: schedule, progress bar, time limit and resuming."""

import hashlib
import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, LRScheduler, SequentialLR
from tqdm import tqdm

from pan_ros.results import Array
from pan_ros.storage import read_tensors, write_tensors

logger = logging.getLogger(__name__)

SAVE_PERIOD_SECONDS = 30.0
_WARM_UP_FRACTION = 0.08
_TIMED_STEPS = (3, 13)  # The steps whose duration predicts that of the job.


def compute_job_id(*settings: Any, data: Iterable[Array] = ()) -> str:
    """Return a digest of a job's `settings` and `data`, so that it never resumes another job's checkpoint."""
    digest = hashlib.sha256(repr(settings).encode())
    for array in data:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def get_checkpoint_path(output_path: Path, part: str = "") -> Path:
    """Return where the job that produces `output_path`, or the named `part` of it, saves its progress."""
    return output_path.with_name(".".join(filter(None, [output_path.name, part, "progress"])))


@dataclass(frozen=True)
class Job:
    """One optimization.

    Attributes:
        job_id: From `compute_job_id`. It also seeds the steps.
        step_count: The number of steps.
        checkpoint_path: Where progress is saved. The caller deletes it once the result is stored.
        time_limit_seconds: `step_count` is reduced if the first steps predict a longer run.
    """

    job_id: str
    step_count: int
    checkpoint_path: Path
    time_limit_seconds: float = math.inf


def _create_scheduler(optimizer: torch.optim.Optimizer, step_count: int, first_step: int) -> LRScheduler:
    """Return a linear warm-up and a cosine decay over `step_count` steps, advanced to `first_step`."""
    for group in optimizer.param_groups:
        group["lr"] = group.pop("initial_lr", group["lr"])
    warm_up_count = math.ceil(_WARM_UP_FRACTION * step_count)
    warm_up = LinearLR(optimizer, 1 / warm_up_count, total_iters=warm_up_count)
    decay = CosineAnnealingLR(optimizer, max(1, step_count - warm_up_count))
    scheduler = SequentialLR(optimizer, [warm_up, decay], [warm_up_count])
    optimizer.zero_grad()
    optimizer.step()  # With no gradients this changes nothing. A scheduler warns if it steps first.
    for _ in range(first_step):
        scheduler.step()
    return scheduler


def run_optimization(
    model: nn.Module, optimizer: torch.optim.Optimizer, compute_loss: Callable[[], Tensor], job: Job
) -> None:
    """Minimize `compute_loss`. Each step seeds torch, so resuming does not change the result."""
    device = next(model.parameters()).device
    # Without AMX, bf16 is no faster on a CPU.
    has_amx = hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get("amx_bf16", False)
    uses_bf16 = device.type == "cuda" or has_amx
    step, step_count = _load_checkpoint(model, optimizer, job)
    scheduler = _create_scheduler(optimizer, step_count, step)
    last_save_time, timing_start = time.monotonic(), math.nan
    with tqdm(desc="training", total=step_count, initial=step, mininterval=1) as progress_bar:
        while step < step_count:
            torch.manual_seed(int(job.job_id[:12], 16) + step)
            # The cache would reuse weights that a pass under `no_grad` had cast, and so lose their gradients.
            with torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16, cache_enabled=False):
                loss = compute_loss()
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            scheduler.step()
            if step % 20 == 0:
                progress_bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            step += 1
            progress_bar.update()
            if step == _TIMED_STEPS[0]:
                timing_start = time.monotonic()
            elif step == _TIMED_STEPS[1]:
                step_seconds = (time.monotonic() - timing_start) / (_TIMED_STEPS[1] - _TIMED_STEPS[0])
                if step_count * step_seconds > job.time_limit_seconds:
                    step_count = progress_bar.total = max(step, int(job.time_limit_seconds / step_seconds))
                    scheduler = _create_scheduler(optimizer, step_count, step)
                    logger.info("reduced to %d steps, to train in %.0f s", step_count, job.time_limit_seconds)
            is_step_count_final = step >= _TIMED_STEPS[1] or math.isinf(job.time_limit_seconds)
            if step == step_count or (
                is_step_count_final and time.monotonic() - last_save_time > SAVE_PERIOD_SECONDS
            ):
                _save_checkpoint(model, optimizer, job, step, step_count)
                last_save_time = time.monotonic()


def _save_checkpoint(
    model: nn.Module, optimizer: torch.optim.Optimizer, job: Job, step: int, step_count: int
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": tensor for name, tensor in state.items()}
    write_tensors(job.checkpoint_path, "progress", tensors, job=job.job_id, step=step, step_count=step_count)


def _load_checkpoint(model: nn.Module, optimizer: torch.optim.Optimizer, job: Job) -> tuple[int, int]:
    """Restore the job's checkpoint, if there is one. Return the next step and the number of steps."""
    if not job.checkpoint_path.exists():
        return 0, job.step_count
    tensors, header = read_tensors(job.checkpoint_path, "progress")
    if header["job"] != job.job_id:
        logger.warning("%s is from other data or settings: starting again", job.checkpoint_path)
        return 0, job.step_count
    states: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        owner, _, name = key.partition("/")
        states.setdefault(owner, {})[name] = tensor
    model.load_state_dict(states.pop("model"))
    optimizer.load_state_dict({**optimizer.state_dict(), "state": {int(k): v for k, v in states.items()}})
    for (
        parameter,
        state,
    ) in optimizer.state.items():  # A fused optimizer needs each parameter's memory layout.
        state |= {k: torch.empty_like(parameter).copy_(v) for k, v in state.items() if v.ndim}
    logger.info("resuming at step %d", header["step"])
    return header["step"], header["step_count"]
