"""Whole commands, start-up included."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

from pan_ros.engines import resolve_torch_device
from pan_ros.media.video import VideoWriter
from pan_ros.settings import Settings
from pan_ros.tasks.hub import locate_yolo
from pan_ros.tools.benchmark.timing import BenchmarkCase, get_benchmark_frames

_PREDICT_PROGRAM = """
import os, sys
from pan_ros.tasks.detection.ultralytics_api import load_ultralytics_model
import torch
weights, video, device, directory = sys.argv[1:]
model = load_ultralytics_model(weights)
for _ in model.predict(video, device=device, stream=True, save=True, project=directory):
    torch.set_num_threads(len(os.sched_getaffinity(0)))
"""


def _time_python(*arguments: object) -> list[float]:
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return [time.perf_counter() - start]


def benchmark_commands(settings: Settings, temporary_directory: Path, count: int) -> Iterator[BenchmarkCase]:
    """Time each command once, on a video of `count` frames or on its bag."""
    video, bag, weights_path = (
        temporary_directory / "fog.mp4",
        temporary_directory / "bag",
        locate_yolo(settings.detector),
    )
    with closing(VideoWriter(video, 30)) as writer:
        for frame in islice(cycle(get_benchmark_frames()), count):
            writer.write(frame)
    pan, device = ("-m", "pan_ros"), ("--device", settings.device)
    model = (
        "--detector",
        weights_path,
        *device,
        "--precision",
        settings.precision,
        "--threads",
        settings.threads,
    )
    measurements = {
        "pan": _time_python(*pan, "run", video, *model, "--output", temporary_directory / "from-video"),
        "predict, save": _time_python(
            "-c",
            _PREDICT_PROGRAM,
            weights_path,
            video,
            resolve_torch_device(settings.device),
            temporary_directory,
        ),
    }
    yield BenchmarkCase(f"pan run, {count} frames of video", measurements, "s")
    commands = {
        "pan pack, the same frames": ("pack", video, bag),
        "pan run, their bag": ("run", bag, *model, "--output", temporary_directory / "from-bag"),
        "pan eval, their bag": ("eval", bag, *model),
        "pan calibrate --condition, 20 steps": (
            "calibrate",
            weights_path,
            "--condition",
            f"fog={bag}",
            "--steps",
            20,
            *device,
            "--output",
            temporary_directory / "codebook",
        ),
    }
    for case, arguments in commands.items():
        yield BenchmarkCase(case, {"pan": _time_python(*pan, *arguments)}, "s")
