import cv2
import numpy as np
from dataset_fixtures import FRAME
from fixtures import write_frames

from pan_ros.datasets.frame_sources import open_frames, sample_frames


def test_number_opens_a_webcam(monkeypatch):
    class FakeCapture:
        def __init__(self, device):
            assert device == 3
            self.results = iter([(True, FRAME[..., ::-1])] * 2 + [(False, None)])

        def isOpened(self):
            return True

        def get(self, property_id):
            return 20.0

        def read(self):
            return next(self.results)

        def release(self):
            pass

    monkeypatch.setattr(cv2, "VideoCapture", FakeCapture)
    frames = list(open_frames("3").frames)
    assert [stamped_frame.stamp for stamped_frame in frames] == [0, 50_000_000]
    assert np.array_equal(frames[0].frame, FRAME)


def test_sampled_frames_are_evenly_spaced(tmp_path):
    write_frames(tmp_path, [np.full((8, 8, 3), index, np.uint8) for index in range(7)])
    assert [frame[0, 0, 0] for frame in sample_frames(str(tmp_path), 3, 8)] == [0, 3, 6]
