import numpy as np
import pytest

from pan_ros.results import Corruption, Result
from pan_ros.visualization import draw_overlay


@pytest.mark.parametrize("size", [(240, 320), (480, 640), (2160, 3840)])
def test_banner_scales_with_frame_size(size):
    result = Result(Corruption("jpeg_compression", 0.97, 0.5, {}))
    rows, columns = np.nonzero(draw_overlay(np.zeros((*size, 3), np.uint8), result).any(2))
    assert 0.04 < np.ptp(rows) / size[0] < 0.12
    assert columns.max() < 0.9 * size[1]
