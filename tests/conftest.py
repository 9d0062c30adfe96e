import gc
import os
import shutil
import signal
import sys
import tempfile

import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import HealthCheck, Phase, settings

from discmech._compile import disk

from support.draws import draws

# A process that a shell starts in the background inherits an order to ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
matplotlib.use("agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=draws(12),
    # Every example compiles a model, so shrinking one would take minutes.
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
RAM = "/dev/shm"


def pytest_configure(config):
    """The suite starts with an empty cache of its own, which its workers and the processes that they start share."""
    if not hasattr(config, "workerinput"):
        # It gets tens of thousands of small files. On a slow disk, deleting those takes minutes.
        in_memory = sys.platform == "linux" and os.access(RAM, os.W_OK) and shutil.disk_usage(RAM).free > 4 * 10**9
        parent = RAM if in_memory else None
        folder = tempfile.TemporaryDirectory(prefix="discmech-tests-", dir=parent, ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["DISCMECH_CACHE"] = folder.name


def pytest_sessionstart():
    """Nothing is dropped from that cache, so nothing is compiled twice."""
    if folder := disk.in_use():
        folder.trim = lambda room: None


def pytest_collection_finish():
    """Compiling makes many small objects, and each full collection would visit every module and every test again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)


def pytest_sessionfinish():
    """Nor need pytest's last collections visit the models that the tests have shared."""
    gc.freeze()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
