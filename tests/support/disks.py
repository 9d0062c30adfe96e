"""A disk that has no room, and one that the user may only read."""

import errno
import itertools
import os
from contextlib import contextmanager

import pytest


@contextmanager
def full_disk():
    """Meanwhile, writing more than a few bytes to any file fails."""
    resource = pytest.importorskip("resource", reason="Windows cannot limit the size of a file")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def forbidden_disk():
    """Meanwhile `os` makes no file or folder, though `os.access` says that it may, as on Windows. Insisting fails."""
    attempts, really_open = itertools.count(), os.open

    def refuse(*_, **__):
        assert next(attempts) < 100, "a refusal was not taken for an answer"
        raise PermissionError(errno.EACCES, "Permission denied")

    def open_to_read(path, flags, *given, **options):
        return (refuse if flags & (os.O_WRONLY | os.O_RDWR) else really_open)(path, flags, *given, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "open", open_to_read)
        patch.setattr(os, "mkdir", refuse)
        yield
