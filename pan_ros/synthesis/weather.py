"""Physical models of haze, night and rain. Each maps a frame and a severity in [0, 1] to a frame."""

import cv2
import numpy as np
from numpy.random import Generator

from pan_ros.results import Array, Frame
from pan_ros.synthesis.camera_effects import (
    apply_compression,
    apply_gaussian_blur,
    convert_to_frame,
    convert_to_unit_range,
    generate_smooth_field,
)

GAMMA = 2.2


def _generate_depth_map(image: Array, rng: Generator) -> Array:
    """Return (height, width, 1) relative depth: a ground plane up to a horizon, with nearer objects."""
    rows = np.linspace(0, 1, image.shape[0], dtype=np.float32)[:, None, None]
    horizon = rng.uniform(0.0, 0.6)
    ground = np.clip((1 - rows) / (1 - horizon), 0, 1) ** rng.uniform(1, 3)
    objects = generate_smooth_field(image, int(rng.integers(2, 7)), rng)
    ground_weight, min_depth = rng.uniform(0.3, 1), rng.uniform(0.15, 0.75) ** 2
    depth = min_depth + (1.1 - min_depth) * (ground_weight * ground + (1 - ground_weight) * objects)
    if rng.random() < 0.35:  # Sky: distant enough for zero transmission.
        depth = depth + 3 * np.clip((0.8 * horizon - rows + 0.3 * (objects - 0.5)) / 0.25, 0, 1)
    return depth


def _apply_scattering(image: Array, density: float, rng: Generator) -> Array:
    """Apply Koschmieder's law: blend `image` with the airlight, and blur it, as depth increases."""
    transmission = np.exp(-density * _generate_depth_map(image, rng))
    tint = 1 + rng.normal(0, 0.035) * np.array([1, 0.1, -1]) + rng.normal(0, 0.008, 3)
    airlight = (rng.uniform(0.45, 0.95) * tint).astype(np.float32)
    airlight = airlight * (1 - rng.uniform(0, 0.18) * generate_smooth_field(image, 3, rng))
    scene = transmission * image + (1 - transmission) * apply_gaussian_blur(image, rng.uniform(0.3, 1.4))
    return transmission * scene + (1 - transmission) * airlight


def _apply_overcast(image: Array, amount: float, rng: Generator) -> Array:
    """Reduce the brightness and saturation of `image` by an `amount` in [0, 1]."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    return (image + amount * rng.uniform(0, 0.7) * (gray - image)) * (1 - amount * rng.uniform(0, 0.55))


def _encode_frame(image: Array, rng: Generator) -> Frame:
    """Quantize a float `image` to a frame, usually with lossy compression."""
    frame = convert_to_frame(image)
    return apply_compression(frame, rng, min_quality=50) if rng.random() < 0.8 else frame


def add_haze(frame: Frame, severity: float, rng: Generator) -> Frame:
    """Add fog, mist or smog to `frame`."""
    image = _apply_scattering(
        _apply_overcast(convert_to_unit_range(frame), min(1, 3 * severity), rng), 2.8 * severity, rng
    )
    if rng.random() < 0.3:  # Auto-contrast restores part of the range.
        black_level = rng.uniform(0, 0.7) * float(np.quantile(image[::8, ::8], 0.01))
        image = (image - black_level) / (1 - black_level)
    noise = rng.standard_normal(image.shape[:2], dtype=np.float32)[..., None]
    return _encode_frame(apply_gaussian_blur(image, rng.uniform(0, 0.7)) + rng.uniform(0, 0.008) * noise, rng)


def measure_darkness(frame: Frame) -> float:
    """Return the darkness of `frame`, from 0 (average exposure) to 1 (nearly black)."""
    gray = frame[::4, ::4].mean(2)
    level = (gray.mean() + np.median(gray)) / 2
    return float(np.clip(np.log2(110 / (level + 1)) / 4, 0, 1))


def _generate_light_sources(image: Array, rng: Generator) -> Array:
    """Return (height, width, 3) linear radiance of point lights with their glow."""
    height, width = image.shape[:2]
    light_sources = np.zeros_like(image)
    for _ in range(rng.integers(1, 14)):
        center = (int(rng.integers(width)), int(rng.uniform(0, 0.75) * height))
        color = rng.uniform(0.5, 4) * np.array([1, rng.uniform(0.4, 1), rng.uniform(0.1, 1)])
        cv2.circle(light_sources, center, int(rng.integers(1, 6)), color.tolist(), -1)
    glow = apply_gaussian_blur(
        cv2.resize(light_sources, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA), rng.uniform(2, 7)
    )
    return apply_gaussian_blur(light_sources, 1.2) + rng.uniform(0.1, 0.7) * cv2.resize(glow, (width, height))


def add_night(frame: Frame, severity: float, rng: Generator) -> Frame:
    """Simulate dim, uneven and tinted illumination, with sensor noise and denoising."""
    strength = min(1.0, 2.5 * severity)
    light = convert_to_unit_range(frame) ** (GAMMA * (1 + strength * rng.uniform(0, 0.5)))
    illumination = generate_smooth_field(light, int(rng.integers(2, 7)), rng) - 0.5
    rows = np.linspace(-0.5, 0.5, light.shape[0], dtype=np.float32)[:, None, None]
    exposure_stops = -6.5 * severity + strength * (
        rng.uniform(0, 6) * illumination + rng.uniform(-1, 4) * rows
    )
    warmth = rng.normal(0.2, 0.45) * np.array([0.7, 0, -1.2]) + rng.normal(0, 0.1, 3)
    light *= np.exp2(np.minimum(exposure_stops, 0.5)) * np.exp(strength * warmth).astype(np.float32)
    if rng.random() < 0.5 * strength:
        light += _generate_light_sources(light, rng)
    shot_noise_gain, read_noise_std = (
        strength * 10 ** rng.uniform(-5, -2.9),
        strength * 10 ** rng.uniform(-4.7, -3.1),
    )
    noise = apply_gaussian_blur(rng.standard_normal(light.shape, dtype=np.float32), rng.uniform(0, 0.8))
    light = apply_gaussian_blur(light, strength * rng.uniform(0, 1.0))
    light += np.sqrt(shot_noise_gain * light + read_noise_std**2) * noise
    image = np.maximum(light, 0) ** (1 / GAMMA)
    black_level = strength * rng.uniform(-0.03, 0.025)  # A negative black level clips the shadows.
    return _encode_frame(black_level + (1 - black_level) * image, rng)


def add_rain(frame: Frame, severity: float, rng: Generator) -> Frame:
    """Add rain streaks, scattering and, at random, drops on the lens."""
    image = _apply_overcast(convert_to_unit_range(frame), severity, rng)
    image = _apply_scattering(image, severity * rng.uniform(0, 0.8), rng)
    height, width = image.shape[:2]
    slant = rng.normal(0, 0.25)
    for streak_scale in (0.5, 1.0):
        streaks = np.zeros((height, width), np.uint8)
        for _ in range(int(severity * height * width / rng.uniform(200, 700) / streak_scale**2)):
            x, y, length = rng.uniform(0, width), rng.uniform(-20, height), streak_scale * rng.uniform(12, 55)
            end = (int(x + length * (slant + rng.normal(0, 0.03))), int(y + length))
            cv2.line(streaks, (int(x), int(y)), end, int(rng.integers(60, 256)), 1, cv2.LINE_AA)
        opacity = apply_gaussian_blur(convert_to_unit_range(streaks), streak_scale * rng.uniform(0.5, 1.2))[
            ..., None
        ]
        image = image + opacity * rng.uniform(0.25, 0.8) * (0.95 - image)
    if rng.random() < 0.3:
        drops = np.zeros((height, width), np.uint8)
        for _ in range(int(severity * rng.uniform(5, 30))):
            center = (int(rng.integers(width)), int(rng.integers(height)))
            cv2.circle(drops, center, int(rng.integers(5, 24)), 255, -1)
        image = image + apply_gaussian_blur(convert_to_unit_range(drops), 2.5)[..., None] * (
            apply_gaussian_blur(image, 6) * 1.08 - image
        )
    return _encode_frame(image, rng)
