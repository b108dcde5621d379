"""These checks run where there is no TensorFlow. tests/stacks/test_no_tensorflow.py starts them."""

import logging
import os
import sys

import pytest

os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # compiling takes most of the time


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_guard_fault(caplog):
    """Fails a test in which tfnan caught a fault of its own."""
    caplog.set_level(logging.DEBUG, "tfnan")
    yield
    if "keras" in sys.modules:
        sys.modules["keras"].config.set_dtype_policy("float32")
    for record in caplog.get_records("call"):
        if record.name == "tfnan" and record.exc_info:
            raise record.exc_info[1]
