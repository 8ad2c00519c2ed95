"""An ordered map over worker processes.

Synthesis needs processes, not threads: `imagecorruptions` uses numpy's global generator and holds the GIL.
"""

import mmap
import os
import pickle
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any, TypeVar

import cloudpickle
import cv2
from loky import ProcessPoolExecutor

Job = TypeVar("Job")
Output = TypeVar("Output")

_PENDING_JOBS_PER_WORKER = 12
_BUFFER_ALIGNMENT_BYTES = 64
# loky counts the mapped arrays as a memory leak, and would restart a worker that has read 300 MB of them.
_WORKER_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(2**60)}

_worker_function: Callable[[Any], Any]


def _write_function(function: Callable[..., Any], file: IO[bytes]) -> list[slice]:
    """Write the pickle of `function`, then the buffers of its arrays. Return each one's byte range."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = cloudpickle.dumps(function, protocol=5, buffer_callback=buffers.append)
    byte_ranges = []
    for data in (pickled, *(buffer.raw() for buffer in buffers)):
        start = file.tell()
        byte_ranges.append(slice(start, start + file.write(data)))
        file.write(bytes(-file.tell() % _BUFFER_ALIGNMENT_BYTES))
    file.flush()
    return byte_ranges


def _initialize_worker(path: Path, byte_ranges: list[slice]) -> None:
    """Load the function. Its arrays are mapped copy-on-write, so all workers share one copy."""
    global _worker_function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    os.nice(5)  # The consumer of the outputs has priority.
    cv2.setNumThreads(0)  # There is already one worker per core.
    with path.open("rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    pickled, *buffers = (content[byte_range] for byte_range in byte_ranges)
    _worker_function = pickle.loads(pickled, buffers=buffers)


def _run_job(job: Any) -> Any:
    return _worker_function(job)


def parallel_map(function: Callable[[Job], Output], jobs: Iterable[Job]) -> Iterator[Output]:
    """Yield `function(job)` for each of `jobs` in order, with a bounded number of jobs pending.

    `function` may be a closure over large arrays: it is serialized once. Each worker is a new interpreter
    that imports the modules that `function` refers to. With no jobs, no worker starts.
    """
    jobs = iter(jobs)
    first_jobs = list(islice(jobs, len(os.sched_getaffinity(0))))
    if not (worker_count := len(first_jobs)):
        return
    pending: deque[Future[Output]] = deque()
    with NamedTemporaryFile(prefix="pan_ros_") as file:
        arguments = (Path(file.name), _write_function(function, file))
        with ProcessPoolExecutor(
            worker_count, initializer=_initialize_worker, initargs=arguments, env=_WORKER_ENVIRONMENT
        ) as executor:
            try:
                for job in chain(first_jobs, jobs):
                    pending.append(executor.submit(_run_job, job))
                    if len(pending) > _PENDING_JOBS_PER_WORKER * worker_count:
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                for future in pending:
                    future.cancel()
