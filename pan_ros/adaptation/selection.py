"""Which set applies to each frame."""

from typing import Generic

import numpy as np
from typing_extensions import NamedTuple

from pan_ros.results import Array
from pan_ros.tensors import ArrayT


class Selection(NamedTuple, Generic[ArrayT]):
    """The selected set of each frame of a batch. Every field has shape (batch,)."""

    set_index: ArrayT  # int64, into the CIM's condition names.
    severity: ArrayT  # From 0 to 1.
    strength: ArrayT  # The fraction of the set that applies, from 0 to 1.
    is_scene_cut: ArrayT  # 1.0 where the frame is unrelated to the previous one, else 0.0.


def create_selection(
    set_index: int, severity: float = 0.0, strength: float = 1.0, is_scene_cut: bool = False
) -> Selection[Array]:
    """Return the selection for a batch of one frame."""
    values = np.array([[severity], [strength], [is_scene_cut]], np.float32)
    return Selection(np.array([set_index], np.int64), values[0], values[1], values[2])
