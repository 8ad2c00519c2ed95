"""Resizing that preserves the aspect ratio."""

import cv2

from pan_ros.results import Frame


def compute_scaled_size(height: int, width: int, scale: float) -> tuple[int, int]:
    """Return (height, width) multiplied by `scale`, each rounded to at least 1 pixel."""
    return max(1, round(height * scale)), max(1, round(width * scale))


def rescale(frame: Frame, scale: float, interpolation: int = cv2.INTER_LINEAR) -> Frame:
    """Resize `frame` by the factor `scale`. If the size is unchanged, return `frame` itself."""
    size = compute_scaled_size(frame.shape[0], frame.shape[1], scale)
    if size == frame.shape[:2]:
        return frame
    return cv2.resize(frame, size[::-1], interpolation=interpolation)


def downscale_to_fit(frame: Frame, side: int, interpolation: int = cv2.INTER_LINEAR) -> Frame:
    """Downscale `frame` so that its longer side is at most `side` pixels."""
    return rescale(frame, min(1.0, side / max(frame.shape[:2])), interpolation)
