import numpy as np
import pytest

from pan_ros.results import Detections

DETECTIONS = Detections(
    np.eye(3, 4), np.array([0.9, 0.8, 0.7]), np.array([1, 0, 1]), ["car", "bus"], np.arange(3)
)


@pytest.mark.parametrize(
    ("index", "rows"), [(-1, [2]), (slice(2), [0, 1]), ([2, 0], [2, 0]), (DETECTIONS.score < 0, [])]
)
def test_indexing_selects_the_same_rows_of_every_field(index, rows):
    selected = DETECTIONS[index]
    assert selected.track_id.tolist() == rows and selected.class_names == ["car", "bus"]
    assert np.array_equal(selected.xyxy, DETECTIONS.xyxy[rows])


def test_filtering_by_class_keeps_the_order():
    assert DETECTIONS.filter_classes(["bus"]).score.tolist() == [0.9, 0.7]
