"""Replacing a file that another program has open, which Windows does not allow."""

import errno
import os
import sys
import threading

import pytest

from discmech._visual import writing


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"old")
    return tmp_path / "a.csv"


def rewrite(path):
    with writing.replacing(path, "xb") as file:
        file.write(b"new")


@pytest.fixture
def reader(path, monkeypatch):
    """The file, open. Other systems are made to refuse its replacement meanwhile, as Windows does."""

    def replace(*paths, replace=os.replace):
        if not file.closed:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(*paths)

    if sys.platform != "win32":
        monkeypatch.setattr(os, "replace", replace)
    with open(path, "rb") as file:
        yield file


def test_a_reader_is_waited_for(path, reader, monkeypatch):
    monkeypatch.setattr(writing, "_PATIENCE", 60.0)
    threading.Timer(0.1, reader.close).start()
    rewrite(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"new"]


@pytest.mark.parametrize("mode", [0o600, 0o400], ids=["writable", "read-only"])
def test_a_file_that_stays_open_is_named_and_left_whole_with_no_draft(path, reader, mode, monkeypatch):
    monkeypatch.setattr(writing, "_PATIENCE", 0.05)
    path.chmod(mode)
    with pytest.raises(PermissionError, match=r"open in another program: .*a\.csv"):
        rewrite(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]
