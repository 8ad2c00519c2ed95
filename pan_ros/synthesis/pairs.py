"""A clean crop with its corrupted versions, as a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from pan_ros.conditions import CORRUPTIONS
from pan_ros.results import Array, Frame
from pan_ros.synthesis.camera_effects import apply_color_grading
from pan_ros.synthesis.crops import choose_frame, crop_randomly
from pan_ros.synthesis.generators import apply_random_corruption


@dataclass(frozen=True)
class PairGenerator:
    """Creates one example per call. It imports no torch, so worker processes start quickly.

    Attributes:
        frames: Clean frames, at the model's input scale.
        conditions: The corruptions to apply. One that has no generator leaves the crop clean.
        crop_size: The side of the crops in pixels.
        clean_fraction: The probability that a corrupted version is left clean.
        size_ratios: Each input size over the model's own, with its probability. The crop is corrupted
            at the model's own scale, and then resized by that ratio.
    """

    frames: Sequence[Frame]
    conditions: Sequence[str]
    crop_size: int
    clean_fraction: float
    size_ratios: dict[float, float]

    def __call__(self, rng: Generator) -> list[Array]:
        """Return the clean crop, the corrupted crops, their severities, and the index of the size ratio."""
        ratio_index = rng.choice(len(self.size_ratios), p=list(self.size_ratios.values()))
        side = round(self.crop_size / list(self.size_ratios)[ratio_index])
        clean = crop_randomly(choose_frame(self.frames, rng), rng.uniform(0.7, 1.25), side, side, rng)
        clean = apply_color_grading(clean, rng) if rng.random() < 0.5 else clean
        versions = [
            apply_random_corruption(clean, name, rng)
            if name in CORRUPTIONS and rng.random() > self.clean_fraction
            else (clean, 0.0)
            for name in self.conditions
        ]
        size = (self.crop_size, self.crop_size)
        corrupted = np.stack([cv2.resize(frame, size) for frame, _ in versions])
        severities = np.array([severity for _, severity in versions], np.float32)
        return [cv2.resize(clean, size), corrupted, severities, np.array(ratio_index)]
