from ros.conftest import pytest_pycollect_makemodule  # noqa: F401
