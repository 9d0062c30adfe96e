"""A disk that has no room."""

from contextlib import contextmanager

import pytest


@contextmanager
def full_disk():
    """Meanwhile, writing more than a few bytes to any file fails."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
