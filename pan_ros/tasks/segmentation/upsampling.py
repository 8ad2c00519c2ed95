"""The class of each pixel of bilinearly upsampled logits, computed only where it can change."""

from functools import lru_cache
from typing import Generic

import numpy as np
from typing_extensions import NamedTuple

from pan_ros.results import Array
from pan_ros.tensors import ArrayT


class RowOutputs(NamedTuple, Generic[ArrayT]):
    """A segmenter's outputs at the input's width, before the rows are interpolated."""

    logits: ArrayT  # (batch, rows, width, classes)
    mask: ArrayT  # uint8 (batch, rows, width)


@lru_cache(32)
def _compute_bands(row_count: int, height: int) -> tuple[Array, Array, Array]:
    """Group `height` output rows into bands, each between two adjacent ones of `row_count` source rows.

    Return each output row's band, then each band's output rows and their interpolation weights, both
    (bands, rows per band). A band with fewer rows repeats its last.
    """
    positions = ((np.arange(height) + 0.5) * row_count / height - 0.5).clip(0, row_count - 1)
    bands = positions.astype(int)
    counts = np.bincount(bands, minlength=row_count)
    ends = counts.cumsum()[:, None]
    rows = np.minimum(ends - counts[:, None] + np.arange(counts.max()), ends - 1)
    return bands, rows, (positions - bands).astype(np.float32)[rows]


def upsample_mask(logits: Array, mask: Array, height: int) -> Array:
    """Return the argmax of one image's `logits` after interpolation to `height` rows. `mask` is their argmax.

    A class that is the argmax of two adjacent rows is also that of every row between them.
    """
    bands, rows, weights = _compute_bands(len(mask), height)
    result = mask[bands]
    band, column = np.nonzero(mask[:-1] != mask[1:])
    top, bottom = (logits[index, column].T.copy()[:, None] for index in (band, band + 1))
    values = weights[band].T.copy() * (bottom - top)  # (classes, rows per band, positions)
    values += top
    # numpy's argmax is not vectorized across positions, and its max is.
    reversed_ids = np.arange(len(values), dtype=np.uint8)[::-1, None, None]
    result[rows[band].T, column] = len(values) - 1 - ((values == values.max(0)) * reversed_ids).max(0)
    return np.asarray(result)
