"""`discmech cache`."""

import os
import sys

import pytest

from discmech._cli.commands import main
from discmech._compile import disk


@pytest.fixture
def command(monkeypatch, capsys):
    def call(setting, *options):
        monkeypatch.setenv("DISCMECH_CACHE", str(setting))
        monkeypatch.setattr(sys, "argv", ["discmech", "cache", *options])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return call


def test_it_shows_and_clears_the_entries_alone(command, tmp_path):
    for key in "ab":
        disk.Folder(tmp_path).write(key, bytes(600_000))
    (tmp_path / "notes.txt").touch()
    assert command(tmp_path) == (0, f"folder  {tmp_path}\nholds   2 entries (1.2 MB)\nroom    256 MB\n")
    assert command(tmp_path, "--clear") == (0, f"Removed 2 entries (1.2 MB) from {tmp_path}.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_it_makes_no_folder(command, tmp_path):
    assert command(tmp_path / "new")[1].endswith("0 entries (0.0 MB)\nroom    256 MB\n")
    assert command(tmp_path / "new", "--clear")[0] == 0
    assert list(tmp_path.iterdir()) == []


def test_it_says_why_nothing_is_kept(command, tmp_path):
    assert command("off") == (0, "The cache is off, because DISCMECH_CACHE is 'off'.\n")
    (tmp_path / "file").touch()
    assert "cannot be written to" in command(tmp_path / "file" / "cache")[1]
    if sys.platform != "win32":
        tmp_path.chmod(0o777)
        assert "not used, because other users can write to it" in command(tmp_path)[1]


def test_entries_that_cannot_be_removed_are_an_error(command, tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(path)

    disk.Folder(tmp_path).write("a", b"code")
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", refuse)
        assert command(tmp_path, "--clear") == (1, f"Error: 1 of the entries in {tmp_path} could not be removed.\n")
