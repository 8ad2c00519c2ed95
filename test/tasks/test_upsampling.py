import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from pan_ros.tasks.segmentation.upsampling import upsample_mask


@given(st.integers(1, 12), st.integers(0, 90), st.integers(1, 21), st.integers(0, 100))
def test_the_mask_is_the_argmax_of_the_interpolated_logits(row_count, extra_rows, class_count, seed):
    logits = np.random.default_rng(seed).standard_normal((row_count, 7, class_count), np.float32)
    height = row_count + extra_rows
    expected = functional.interpolate(
        torch.tensor(logits).permute(2, 0, 1)[None], (height, 7), mode="bilinear"
    )
    actual = upsample_mask(logits, logits.argmax(2).astype(np.uint8), height)
    assert actual.dtype == np.uint8 and np.array_equal(actual, expected[0].argmax(0))
