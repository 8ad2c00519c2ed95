"""Labeled frames for training the CIM, from clean photos and from real photos of some conditions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from pan_ros.conditions import CLEAN, CORRUPTIONS
from pan_ros.media.resize import rescale
from pan_ros.results import Frame
from pan_ros.synthesis.camera_effects import (
    apply_camera_effects,
    apply_color_grading,
    apply_compression,
    convert_to_frame,
)
from pan_ros.synthesis.crops import choose_frame, crop_randomly
from pan_ros.synthesis.framing import add_black_bars, add_fisheye_border, add_glare, whiten_scene
from pan_ros.synthesis.generators import apply_random_corruption
from pan_ros.synthesis.weather import measure_darkness

# Relative to 1 for every other condition.
_FREQUENCIES = {CLEAN: 11.0, "fog": 3.5, "dark": 5.0, "rain": 1.6, "elastic_transform": 2.5, "zoom_blur": 1.3}
# The `measure_darkness` above which a frame is `dark`: that of the dimmest 2% of everyday photos, and
# less for a frame whose highlights are dim too.
_DARK_THRESHOLD, _DIMMED_DARK_THRESHOLD = 0.28, 0.18
_MIN_SEVERITY = 0.22  # Many clean photos have milder haze, dusk or rain than this.
_CUSTOM_SEVERITY = 0.6


def _create_scene(frames: Sequence[Frame], rng: Generator, min_fraction: float) -> Frame:
    """Return a window of one of `frames`, sometimes with a part of another pasted into it."""
    frame = choose_frame(frames, rng)
    scale = 1.0 if rng.random() < 0.55 else rng.uniform(0.45, 1)
    height, width = (max(128, int(side * scale * rng.uniform(min_fraction, 1))) for side in frame.shape[:2])
    frame = crop_randomly(frame, scale, height, width, rng)
    if rng.random() < 0.15:
        rows, columns = int(height * rng.uniform(0.3, 0.7)), int(width * rng.uniform(0.3, 0.7))
        top, left = rng.integers(height - rows), rng.integers(width - columns)
        frame[top : top + rows, left : left + columns] = crop_randomly(
            choose_frame(frames, rng), scale, rows, columns, rng
        )
    if rng.random() < 0.15:  # Downscaled by a driver, with or without antialiasing.
        interpolation = int(rng.choice([cv2.INTER_LINEAR, cv2.INTER_AREA]))
        frame = rescale(frame, min(1, rng.uniform(200, 340) / max(height, width)), interpolation)
    return frame


@dataclass(frozen=True)
class CimFrameGenerator:
    """Creates frames of `conditions` from `clean_frames`, and from `real_frames` by condition."""

    conditions: Sequence[str]
    clean_frames: Sequence[Frame]
    real_frames: Mapping[str, Sequence[Frame]]

    def create_frame(self, rng: Generator) -> tuple[Frame, str, float]:
        """Return a frame, its condition, and its severity, which is NaN where it is not known."""
        weights = np.array([_FREQUENCIES.get(name, 1.0) for name in self.conditions])
        name = self.conditions[rng.choice(len(weights), p=weights / weights.sum())]
        real_frames = self.real_frames.get(name, ())
        # Few real frames are easy to memorize, so they are drawn less often.
        real_probability = min(0.7, len(real_frames) / (len(real_frames) + 250)) if name in CORRUPTIONS else 1
        if real_frames and rng.random() < real_probability:
            frame = apply_color_grading(_create_scene(real_frames, rng, 0.75), rng)
            frame = apply_compression(frame, rng) if rng.random() < 0.4 else frame
            severity = np.nan if name in CORRUPTIONS else _CUSTOM_SEVERITY
        else:
            frame, name, severity = self._synthesize_frame(name, rng)
        if name == "dark":
            severity = measure_darkness(frame)
            frame = add_glare(frame, rng) if rng.random() < 0.15 else frame
        if rng.random() < (0.12 if name == CLEAN else 0.06):
            frame = add_black_bars(frame, rng) if rng.random() < 0.65 else add_fisheye_border(frame, rng)
            frame = apply_compression(frame, rng, 70) if rng.random() < 0.3 else frame
        return frame, name, severity

    def _synthesize_frame(self, name: str, rng: Generator) -> tuple[Frame, str, float]:
        if rng.random() < 0.25:  # As the camera recorded it.
            frame = choose_frame(self.clean_frames, rng)
        else:
            frame = apply_camera_effects(_create_scene(self.clean_frames, rng, 0.5), rng)
        severity, highlights = 0.0, np.quantile(frame[::4, ::4], 0.99)
        if name == CLEAN:
            frame = whiten_scene(frame, rng) if rng.random() < 0.04 else frame
            frame = apply_compression(frame, rng, 70) if rng.random() < 0.2 else frame  # Saved a second time.
        elif name == "dark" and rng.random() < 0.4:  # A dim scene with no noise.
            curve = np.linspace(0, 1, 256) ** rng.uniform(1, 2.4) * rng.uniform(0.4, 1)
            frame = apply_compression(cv2.LUT(frame, convert_to_frame(curve)), rng)
        else:
            frame, severity = apply_random_corruption(frame, name, rng, _MIN_SEVERITY)
            if rng.random() < 0.08:  # A large frame is downscaled for the CIM after it is corrupted.
                frame = rescale(frame, max(rng.uniform(0.45, 0.9), 96 / min(frame.shape[:2])))
            frame = apply_compression(frame, rng, 70) if rng.random() < 0.15 else frame
        if name in (CLEAN, "dark"):
            is_dimmed = name == "dark" and np.quantile(frame[::4, ::4], 0.99) < 0.8 * highlights
            threshold = _DIMMED_DARK_THRESHOLD if is_dimmed else _DARK_THRESHOLD
            name = "dark" if measure_darkness(frame) > threshold else CLEAN
        return frame, name, severity * (name != CLEAN)
