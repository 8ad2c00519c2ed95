"""Effects that change a frame's tones without changing its condition: black borders, and glare at night."""

import cv2
import numpy as np
from numpy.random import Generator

from pan_ros.results import Frame
from pan_ros.synthesis.camera_effects import apply_gaussian_blur, convert_to_frame, convert_to_unit_range


def add_black_bars(frame: Frame, rng: Generator) -> Frame:
    """Return `frame` with letterbox or pillarbox bars over up to 60% of it."""
    frame, axis = frame.copy(), int(rng.random() < 0.4)
    lines, level = np.moveaxis(frame, axis, 0), rng.choice([0, 0, 0, 16])
    count = max(1, int(len(lines) * rng.uniform(0.03, 0.3)))
    lines[:count] = level
    if rng.random() < 0.85:
        lines[-count:] = level
    return frame


def add_fisheye_border(frame: Frame, rng: Generator) -> Frame:
    """Return `frame`, black outside a fisheye lens's image circle."""
    height, width = frame.shape[:2]
    rows, columns = np.ogrid[:height, :width]
    radius = np.hypot(rows - height * rng.uniform(0.47, 0.53), columns - width * rng.uniform(0.47, 0.53))
    edge = rng.uniform(0.45 * min(height, width), 0.55 * max(height, width))
    gain = np.clip((edge - radius) / rng.uniform(1, 0.12 * edge), 0, 1)[..., None]
    return convert_to_frame(gain * convert_to_unit_range(frame))


def add_glare(frame: Frame, rng: Generator) -> Frame:
    """Return `frame` with one to three saturated lamps and their halos."""
    image = convert_to_unit_range(frame)
    height, width = frame.shape[:2]
    light = np.zeros((64, 64, 3), np.float32)
    for _ in range(rng.integers(1, 4)):
        color = rng.uniform(1, 5) * np.array([1, rng.uniform(0.7, 1), rng.uniform(0.4, 1.1)])
        cv2.circle(light, rng.integers(64, size=2).tolist(), int(rng.integers(1, 6)), color.tolist(), -1)
    halos = apply_gaussian_blur(light, 1.2) + rng.uniform(0.5, 2.5) * apply_gaussian_blur(
        light, rng.uniform(4, 12)
    )
    return convert_to_frame(image + cv2.resize(halos, (width, height), interpolation=cv2.INTER_CUBIC))


def whiten_scene(frame: Frame, rng: Generator) -> Frame:
    """Return `frame` as a white interior: pale, neutral surfaces, with sharp edges and a few dark objects."""
    image = convert_to_unit_range(frame)
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    surfaces = rng.uniform(0.6, 0.8) + rng.uniform(0.15, 0.3) * gray + rng.uniform(0, 0.1) * (image - gray)
    smooth = apply_gaussian_blur(gray[..., 0], rng.uniform(1, 4))[..., None]
    is_object = np.clip((np.quantile(smooth[::4, ::4], rng.uniform(0.06, 0.25)) - smooth) / 0.01, 0, 1)
    return convert_to_frame(is_object * image + (1 - is_object) * surfaces)
