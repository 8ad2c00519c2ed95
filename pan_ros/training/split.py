"""Splitting frames into training and validation frames, so that adjacent frames do not leak."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from pan_ros.errors import ConfigurationError

ItemT = TypeVar("ItemT")

MIN_VALIDATION_COUNT = 10  # With fewer frames, a bootstrap underestimates the interval.
_VALIDATION_FRACTION = 0.15
_MAX_VALIDATION_COUNT = 240
_GAP_FRACTION = 0.02
_BLOCK_LENGTH, _MAX_BLOCK_COUNT = 100, 12


def split_frames(
    items: Sequence[ItemT], source: str, min_validation_count: int = MIN_VALIDATION_COUNT
) -> tuple[list[ItemT], list[ItemT]]:
    """Return the training and the validation part of `items`, which are in recording order.

    Each of up to 12 consecutive blocks ends in its validation frames, so that they cover the whole
    source. The frames just before and after them are in neither part.
    """
    if len(items) < (min_count := 2 * min_validation_count + 2):
        raise ConfigurationError(
            f"{source} has {len(items)} usable frames. Training and validation need at least "
            f"{min_count} frames, and a few hundred do best."
        )
    blocks = np.array_split(np.arange(len(items)), np.clip(len(items) // _BLOCK_LENGTH, 1, _MAX_BLOCK_COUNT))
    total = np.clip(_VALIDATION_FRACTION * len(items), min_validation_count, _MAX_VALIDATION_COUNT)
    count, gap = math.ceil(total / len(blocks)), math.ceil(_GAP_FRACTION * len(blocks[0]))
    training = [items[i] for n, block in enumerate(blocks) for i in block[gap if n else 0 : -count - gap]]
    return training, [items[index] for block in blocks for index in block[-count:]]


def subsample(items: Sequence[ItemT], max_count: int) -> list[ItemT]:
    """Return up to `max_count` evenly spaced `items`."""
    count = min(max_count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
