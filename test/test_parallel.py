import os
import sys
from contextlib import closing
from itertools import count, islice

import numpy as np
import pytest

from pan_ros.errors import InvalidFrameError
from pan_ros.parallel import parallel_map


def test_maps_closure_over_arrays_in_order():
    arrays = [np.full(3, index, np.float32) for index in range(50)]
    assert list(parallel_map(lambda index: arrays[index].sum(), range(50))) == list(range(0, 150, 3))


def test_look_ahead_is_bounded():
    jobs = count()
    with closing(parallel_map(abs, jobs)) as outputs:
        assert list(islice(outputs, 3)) == [0, 1, 2]
    assert next(jobs) <= 12 * len(os.sched_getaffinity(0)) + 3


def test_no_jobs_start_no_workers(monkeypatch):
    monkeypatch.setattr("pan_ros.parallel.ProcessPoolExecutor", None)
    assert list(parallel_map(abs, [])) == []


def test_worker_error_keeps_its_type():
    def raise_error(job):
        raise InvalidFrameError(f"job {job}")

    with pytest.raises(InvalidFrameError, match="job 0"):
        list(parallel_map(raise_error, range(3)))


def test_corruption_worker_does_not_import_torch():
    def is_torch_imported(module):
        __import__(module)
        return "torch" in sys.modules

    assert list(parallel_map(is_torch_imported, ["pan_ros.evaluation.corruption_cache"])) == [False]
