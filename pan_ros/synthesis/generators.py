"""Applying corruptions by name: ImageNet-C's through `imagecorruptions`, and the physical models."""

import numpy as np
from numpy.random import Generator

from pan_ros.conditions import CLEAN, CONDITIONS, LEVELS
from pan_ros.errors import ConfigurationError, InvalidFrameError
from pan_ros.results import Frame
from pan_ros.synthesis import weather

_PHYSICAL_MODELS = {"haze": weather.add_haze, "dark": weather.add_night, "rain": weather.add_rain}
GENERATOR_NAMES = (CLEAN, *CONDITIONS)


def check_corruption(name: str) -> None:
    """Raise `ConfigurationError` if `apply_corruption` does not accept `name`."""
    for part in name.split("+"):
        if part not in GENERATOR_NAMES:
            raise ConfigurationError(
                f"no corruption is called {part!r}: choose from {', '.join(GENERATOR_NAMES)}"
            )


def apply_corruption(frame: Frame, name: str, level: int, rng: Generator) -> Frame:
    """Apply the corruption `name`, or several joined by `+`, at a `level` from 1 to 5."""
    for part in name.split("+"):
        if part in _PHYSICAL_MODELS:
            frame = _PHYSICAL_MODELS[part](frame, level / LEVELS, rng)
        elif part != CLEAN:
            frame = _apply_imagenet_c(frame, part, level, rng)
    return frame


def apply_random_corruption(
    frame: Frame, name: str, rng: Generator, min_severity: float = 0.0
) -> tuple[Frame, float]:
    """Apply `name`, one of `CORRUPTIONS`, at a random severity. Return the frame and that severity.

    Severities are in [0, 1]. `min_severity` bounds those of the physical models only.
    """
    if name == "fog" and rng.random() < 0.7:  # ImageNet-C's fog differs visibly from real fog.
        name = "haze"
    if name in _PHYSICAL_MODELS:
        severity = rng.uniform(min_severity, 1)
        frame = _PHYSICAL_MODELS[name](frame, severity, rng)
        # A dark scene and a darkened one are indistinguishable, so the severity is measured.
        return frame, weather.measure_darkness(frame) if name == "dark" else severity
    level = int(rng.integers(1, LEVELS + 1))
    return _apply_imagenet_c(frame, name, level, rng), level / LEVELS


def _apply_imagenet_c(frame: Frame, name: str, level: int, rng: Generator) -> Frame:
    import imagecorruptions  # Deferred: it imports numba and scikit-image.

    if min(frame.shape[:2]) < 32:
        raise InvalidFrameError(f"{name} needs at least 32x32 pixels, not {frame.shape[1]}x{frame.shape[0]}")
    seed = int(rng.integers(2**31))
    np.random.seed(seed)  # noqa: NPY002 - the library draws from the global generator.
    options = {"seed": seed} if name in ("impulse_noise", "glass_blur") else {}
    return np.ascontiguousarray(imagecorruptions.corrupt(frame, level, name, **options))
