import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pan_ros.training.split import MIN_VALIDATION_COUNT, split_frames


@given(st.integers(22, 3000))
def test_validation_frames_are_enough_and_never_adjacent_to_a_training_frame(count):
    training, validation = split_frames(range(count), "")
    assert min(len(training), len(validation)) >= MIN_VALIDATION_COUNT
    assert np.abs(np.subtract.outer(training, validation)).min() > 1


def test_validation_frames_cover_the_whole_of_a_long_source():
    assert {index // 100 for index in split_frames(range(1200), "")[1]} == set(range(12))
