"""Augmentations that imitate working cameras. The CIM is trained to classify their output as clean."""

import cv2
import numpy as np
from numpy.random import Generator

from pan_ros.media.resize import rescale
from pan_ros.results import Array, Frame


def convert_to_frame(values: Array) -> Frame:
    """Clip float `values` to [0, 1], and round them to uint8 from 0 to 255."""
    return (np.clip(values, 0, 1) * 255 + 0.5).astype(np.uint8)


def convert_to_unit_range(frame: Frame) -> Array:
    """Convert uint8 values to float32 in [0, 1]."""
    return frame.astype(np.float32) / 255


def generate_smooth_field(frame: Array, grid_size: int, rng: Generator) -> Array:
    """Return (height, width, 1) noise in [0, 1], interpolated from a square grid of `grid_size` cells."""
    coarse = rng.random((grid_size, grid_size), dtype=np.float32)
    field = cv2.resize(coarse, frame.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return np.clip(field, 0, 1)[..., None]


def apply_gaussian_blur(image: Array, sigma: float) -> Array:
    """Blur `image` with a standard deviation of `sigma` pixels."""
    return cv2.GaussianBlur(image, (0, 0), max(sigma, 0.01))


def apply_compression(frame: Frame, rng: Generator, min_quality: int = 40) -> Frame:
    """Encode and decode `frame` as JPEG or WebP, at a random quality from `min_quality` to 96.

    WebP's intra prediction and deblocking produce artifacts like those of H.264.
    """
    suffix, flag = (".jpg", cv2.IMWRITE_JPEG_QUALITY)
    if rng.random() < 0.35:
        suffix, flag = (".webp", cv2.IMWRITE_WEBP_QUALITY)
    encoded = cv2.imencode(suffix, frame, [flag, int(rng.integers(min_quality, 97))])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def apply_color_grading(frame: Frame, rng: Generator) -> Frame:
    """Randomize the exposure, white balance, tone curve and saturation of `frame`."""
    tone_curve = np.linspace(0, 1, 256)[:, None] ** rng.uniform(0.8, 1.25)
    tone_curve = tone_curve * rng.uniform(0.85, 1.12) * rng.uniform(0.93, 1.07, 3)
    black_level = rng.uniform(0, 0.07) * (rng.random() < 0.3)
    graded = cv2.LUT(frame, convert_to_frame(black_level + (1 - black_level) * tone_curve)[None])
    saturation = 0.0 if rng.random() < 0.04 else rng.uniform(0.55, 1.25)
    gray = cv2.cvtColor(cv2.cvtColor(graded, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(graded, saturation, gray, 1 - saturation, 0)


def _apply_upscaling(frame: Frame, rng: Generator) -> Frame:
    downscaled = rescale(frame, 1 / rng.uniform(1.1, 2.3), cv2.INTER_AREA)
    if rng.random() < 0.5:
        downscaled = apply_compression(downscaled, rng, min_quality=60)
    interpolation = int(rng.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC]))
    return cv2.resize(downscaled, frame.shape[1::-1], interpolation=interpolation)


def _generate_region_mask(frame: Frame, area_fraction: float, softness: float, rng: Generator) -> Array:
    """Return a soft (height, width, 1) mask in [0, 1] that covers `area_fraction` of `frame`."""
    field = generate_smooth_field(frame, 3, rng)
    return np.clip((field - np.quantile(field[::8, ::8], 1 - area_fraction)) / softness + 0.5, 0, 1)


def _apply_shallow_focus(frame: Frame, rng: Generator) -> Frame:
    focus_mask, image = (
        _generate_region_mask(frame, rng.uniform(0.2, 0.6), 0.08, rng),
        convert_to_unit_range(frame),
    )
    return convert_to_frame(
        focus_mask * image + (1 - focus_mask) * apply_gaussian_blur(image, rng.uniform(2, 7))
    )


def _add_flat_background(frame: Frame, rng: Generator) -> Frame:
    """Replace much of `frame` with a textureless surface. Unlike fog, it has hard edges."""
    height, width = frame.shape[:2]
    color = rng.uniform(0.55, 1.05) * rng.uniform(0.94, 1.0, 3).astype(np.float32)
    background = convert_to_frame(color * (1 - rng.uniform(0, 0.25) * generate_smooth_field(frame, 3, rng)))
    for _ in range(rng.integers(1, 4)):
        patch_height, patch_width = int(height * rng.uniform(0.3, 1)), int(width * rng.uniform(0.25, 0.7))
        top, left = rng.integers(height - patch_height + 1), rng.integers(width - patch_width + 1)
        background[top : top + patch_height, left : left + patch_width] = frame[
            top : top + patch_height, left : left + patch_width
        ]
    return background


def _add_sensor_noise(frame: Frame, rng: Generator) -> Frame:
    noise = rng.standard_normal(frame.shape, dtype=np.float32)
    return convert_to_frame(convert_to_unit_range(frame) + rng.uniform(0.002, 0.015) * noise)


def _apply_sharpening(frame: Frame, rng: Generator) -> Frame:
    amount = rng.uniform(0.3, 1.2)
    return cv2.addWeighted(frame, 1 + amount, apply_gaussian_blur(frame, rng.uniform(0.7, 1.5)), -amount, 0)


def apply_camera_effects(frame: Frame, rng: Generator) -> Frame:
    """Apply a random subset of the camera effects to `frame`, keeping its shape."""
    effects = (
        (0.75, apply_color_grading),
        (0.12, _add_flat_background),
        (0.10, _apply_shallow_focus),
        (0.20, _apply_upscaling),
        (0.10, _apply_sharpening),
        (0.15, _add_sensor_noise),
        (0.50, apply_compression),
    )
    for probability, effect in effects:
        if rng.random() < probability:
            frame = effect(frame, rng)
    return frame
