import numpy as np
import pytest
from fixtures import get_test_frame

from pan_ros.errors import ConfigurationError
from pan_ros.synthesis.generators import GENERATOR_NAMES, apply_corruption, check_corruption
from pan_ros.synthesis.weather import add_haze, add_night, add_rain

FRAME = get_test_frame()[::5, ::5].copy()


@pytest.mark.parametrize("name", [*GENERATOR_NAMES[1:], "fog+shot_noise"])
def test_corruption_is_deterministic_for_a_seed(name):
    first, second = (apply_corruption(FRAME, name, 3, np.random.default_rng(5)) for _ in range(2))
    assert (first.shape, first.dtype) == (FRAME.shape, np.uint8)
    assert np.array_equal(first, second) and not np.array_equal(first, FRAME)


@pytest.mark.parametrize("model", [add_haze, add_night, add_rain])
def test_physical_model_scales_with_severity(model):
    def measure_change(severity):
        return np.mean(
            [
                np.abs(model(FRAME, severity, np.random.default_rng(seed)) - FRAME.astype(int))
                for seed in range(12)
            ]
        )

    assert measure_change(0) < measure_change(0.3) < measure_change(1)
    assert measure_change(0) < 12


def test_unknown_name_error_lists_valid_names():
    with pytest.raises(ConfigurationError, match=r"'smoke'.*gaussian_noise"):
        check_corruption("fog+smoke")
