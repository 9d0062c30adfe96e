"""The cache's folder: where it is, whether it can be trusted, and its files.

Each entry is a file that appears whole, by renaming, and that holds a checksum. So nothing is ever locked, and the
machines of a cluster can share the folder, which they could not do with a database.
"""

from __future__ import annotations

import hashlib
import os
import secrets
import stat
import sys
import time
import warnings
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

import platformdirs

from .._errors import printable

VARIABLE = "DISCMECH_CACHE"
_OFF, _ON = ("off", "0", "false", "no", "none"), ("", "on", "1", "true", "yes")
#: The bytes that trimming leaves.
ROOM = 256 * 10**6
#: On average, the folder is trimmed this many times while `ROOM` bytes are written. No entry is over half `ROOM`.
_TRIMS = 16
#: The folder may hold other files too, and those are never touched.
_SUFFIX = ".discmech-cache"
#: The bytes of a checksum, and of the block that even the smallest file takes on a disk.
_CHECKSUM, _BLOCK = 16, 4096
#: The seconds after which reading an entry marks it as used again.
_FRESH = 600.0


def _draft(folder: Path) -> BinaryIO:
    """A new and private file. On Windows, `tempfile` would try for hours in a folder that the user may not write to."""
    path = os.path.join(folder, f"draft-{secrets.token_hex(8)}{_SUFFIX}")
    return open(path, "xb", opener=partial(os.open, mode=0o600))


def require_writable(folder: Path) -> None:
    """Raise `OSError` unless a file can be made there."""
    (probe := _draft(folder)).close()
    with suppress(OSError):  # a virus scanner may have it open
        os.unlink(probe.name)


def _guarded(status: os.stat_result) -> bool:
    """Whether only this user and the superuser can write to it. On Windows, the status does not tell."""
    if sys.platform == "win32":
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(key: str, data: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(data)
    return digest.digest()[:_CHECKSUM]


def _size(status: os.stat_result) -> int:
    return status.st_size + -status.st_size % _BLOCK


class Folder:
    """Bytes by their keys. Whatever cannot be read is absent, and whatever cannot be written is dropped."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def objection(self) -> str | None:
        """Why no code may be loaded from it, if none may."""
        if sys.platform == "win32":
            private = Path.home(), platformdirs.user_cache_path().resolve()
            return None if any(map(self.path.is_relative_to, private)) else "it is outside your user profile"
        with suppress(OSError):
            if not _guarded(self.path.stat()):
                return "other users can write to it"
        return None

    def read(self, key: str) -> bytes | None:
        with suppress(OSError), open(path := os.path.join(self.path, key + _SUFFIX), "rb", buffering=0) as file:
            # Asking the open file leaves no moment in which another could be put in its place.
            status = os.fstat(file.fileno())
            if _guarded(status) and file.read(_CHECKSUM) == _checksum(key, data := file.read()):
                if time.time() > status.st_mtime + _FRESH:
                    with suppress(OSError):
                        os.utime(path)
                return data
        return None

    def write(self, key: str, data: bytes) -> None:
        if 2 * len(data) > ROOM:
            return
        checksum = _checksum(key, data)
        with suppress(OSError):
            if not os.path.isdir(self.path):
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = _draft(self.path)
            try:
                with draft:
                    draft.writelines([checksum, data])
                os.replace(draft.name, os.path.join(self.path, key + _SUFFIX))
            except BaseException:
                Path(draft.name).unlink(missing_ok=True)
                raise
        # Listing the folder costs more than writing to it, and no process knows what the others have written. So the
        # checksum serves as a random number, which gives every byte the same chance to start a trim.
        if int.from_bytes(checksum) % (ROOM // _TRIMS) < len(data) + _BLOCK:
            self.trim(ROOM)

    def entries(self) -> list[tuple[str, int]]:
        """Each file's path and the bytes that it takes, from the one that was used last."""
        found = []
        with suppress(OSError), os.scandir(self.path) as files:
            for file in files:
                if file.name.endswith(_SUFFIX):
                    with suppress(OSError):  # another process may have just removed it
                        found.append((file.path, file.stat(follow_symlinks=False)))
        return [(path, _size(status)) for path, status in sorted(found, key=lambda entry: -entry[1].st_mtime)]

    def trim(self, room: int) -> None:
        """Keep the entries that were used last, as far as they fit in that many bytes."""
        for path, size in self.entries():
            room -= max(size, 1)
            if room < 0:
                with suppress(OSError):
                    os.unlink(path)


def chosen(setting: str) -> Folder | None:
    """The folder for a value of the environment variable, or None if the cache is off."""
    if (word := setting.strip().lower()) in _OFF:
        return None
    try:
        path = platformdirs.user_cache_path("discmech", appauthor=False) if word in _ON else Path(setting)
        return Folder(path.expanduser().resolve())
    except (RuntimeError, OSError):  # the user has no home folder, or the working one has gone
        return None


def in_use() -> Folder | None:
    """The chosen folder, unless there is an objection to it."""
    return _trusted(os.environ.get(VARIABLE, ""))


@cache
def _trusted(setting: str) -> Folder | None:
    folder = chosen(setting)
    if folder and (objection := folder.objection):
        warnings.warn(
            f"Compiled code is not kept in {printable(folder.path)}, because {objection}. "
            f"Set {VARIABLE} to a folder that is yours alone, or to 'off'.",
            RuntimeWarning,
            stacklevel=1,
        )
        return None
    return folder
