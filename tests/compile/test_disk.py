"""The cache's folder and its files."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import platformdirs
import pytest

from discmech._compile import disk

from support.disks import forbidden_disk, full_disk

posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has other permissions")


@pytest.fixture
def folder(tmp_path):
    return disk.Folder(tmp_path / "made" / "cache")


def test_the_suite_does_not_use_the_users_folder():
    assert disk.in_use().path.name.startswith("discmech-tests-")


def test_the_variable_moves_the_cache_or_turns_it_off(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert disk.chosen("").path == platformdirs.user_cache_path("discmech", appauthor=False).resolve()
    assert {disk.chosen(word).path for word in (" ", "on", "1", "True", "yes")} == {disk.chosen("").path}
    assert disk.chosen("here").path == tmp_path.resolve() / "here"
    assert "~" not in disk.chosen("~/here").path.parts
    assert [disk.chosen(word) for word in ("off", "OFF", "0", "False", "no")] == [None] * 5
    assert list(tmp_path.iterdir()) == []


def test_any_damage_makes_an_entry_absent(folder):
    folder.write("a", b"machine code")
    [path] = folder.path.iterdir()
    whole = path.read_bytes()
    flipped = [whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :] for k in range(len(whole))]
    for damaged in (*flipped, *(whole[:k] for k in range(len(whole))), whole + b"\0"):
        path.write_bytes(damaged)
        assert folder.read("a") is None
    folder.write("a", b"machine code")
    assert folder.read("a") == b"machine code"


def test_an_entry_under_another_key_is_absent(folder):
    folder.write("a", b"machine code")
    [path] = folder.path.iterdir()
    path.rename(path.with_stem("b"))
    assert folder.read("b") is None


def test_a_reader_sees_whole_entries_while_others_write(folder):
    data = bytes(range(256)) * 1000
    folder.write("a", data)
    with ThreadPoolExecutor(4) as pool:
        found = set(pool.map(lambda _: folder.write("a", data) or folder.read("a"), range(60)))
    # Windows opens no file while it is being renamed, so there an entry may be absent for a moment.
    assert found == {data} or (sys.platform == "win32" and found == {data, None})
    assert len(list(folder.path.iterdir())) == 1


def test_a_full_disk_keeps_its_entries_and_gets_no_scraps(folder):
    folder.write("a", b"old")
    with full_disk():
        folder.write("b", b"new")
        found = folder.read("a"), folder.read("b")
    assert found == (b"old", None)
    assert len(list(folder.path.iterdir())) == 1


def test_an_interrupt_just_after_the_renaming_is_not_lost(folder, monkeypatch):
    def interrupted(*paths):
        os.rename(*paths)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        folder.write("a", b"code")
    assert folder.read("a") == b"code"


def test_a_read_only_disk_is_still_read(folder, monkeypatch):
    def refuse(*_):
        raise OSError(30, "Read-only file system")

    folder.write("a", b"old")
    os.utime(folder.entries()[0][0], (0, 0))
    monkeypatch.setattr(os, "utime", refuse)
    with forbidden_disk():
        folder.write("b", b"new")
        assert (folder.read("a"), folder.read("b")) == (b"old", None)


def test_the_size_is_bounded_and_what_is_in_use_stays(folder, monkeypatch):
    monkeypatch.setattr(disk, "ROOM", 10**6)
    monkeypatch.setattr(disk, "_FRESH", -1.0)
    folder.write("in use", b"x")
    (folder.path / "thesis.tex").write_bytes(b"x" * 2 * 10**6)
    random, sizes = np.random.default_rng(0), []
    for k in range(400):
        # Each may as well come from another process.
        disk.Folder(folder.path).write(str(k), random.bytes(random.integers(30_000)))
        assert folder.read("in use")
        sizes.append(sum(size for _, size in folder.entries()))
    assert 0.9 < min(sizes[100:]) / disk.ROOM < max(sizes) / disk.ROOM < 1.4
    folder.write("huge", bytes(disk.ROOM))
    assert [folder.read(key) is not None for key in ("0", "399", "huge")] == [False, True, False]
    folder.trim(0)
    assert [path.name for path in folder.path.iterdir()] == ["thesis.tex"]


def test_on_windows_only_the_users_profile_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "ada")
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda: tmp_path / "local")
    objections = [disk.Folder(tmp_path / name / "cache").objection for name in ("ada", "local", "adam")]
    assert objections == [None, None, "it is outside your user profile"]


@posix
def test_what_it_makes_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        folder.write("a", b"code")
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in (folder.path, *folder.path.iterdir())] == [0o700, 0o600]


@posix
@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_a_folder_that_others_can_write_is_refused_with_one_warning(tmp_path, monkeypatch, mode):
    tmp_path.chmod(mode)
    monkeypatch.setenv("DISCMECH_CACHE", str(tmp_path))
    with pytest.warns(RuntimeWarning, match="other users can write to it. Set DISCMECH_CACHE"):
        assert disk.in_use() is None
    assert disk.in_use() is None


@posix
def test_a_file_that_others_can_write_or_own_is_not_read(folder, monkeypatch):
    folder.write("a", b"code")
    [path] = folder.path.iterdir()
    path.chmod(0o666)
    assert folder.read("a") is None
    path.chmod(0o644)
    assert (folder.read("a"), folder.objection) == (b"code", None)
    if os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    else:
        for owned in (path, folder.path):
            os.chown(owned, 12345, -1)
    assert (folder.read("a"), folder.objection) == (None, "other users can write to it")
