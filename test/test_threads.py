import subprocess
import sys

import pytest

from pan_ros.threads import run_in_thread

LATE_CALL_PROGRAM = """
import threading
from pan_ros.threads import run_in_thread

def call_after_main_thread():
    threading.main_thread().join()
    print(run_in_thread("test", pow, 2, 5).result())

threading.Thread(target=call_after_main_thread).start()
"""


def test_an_error_is_raised_to_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_in_thread("test", divmod, 1, 0).result()


def test_a_call_runs_after_the_main_thread_has_returned():
    assert subprocess.check_output([sys.executable, "-c", LATE_CALL_PROGRAM], text=True) == "32\n"
