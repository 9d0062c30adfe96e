"""Write a file so that a failure leaves an older one whole."""

from __future__ import annotations

import os
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
#: Seconds to wait for another program to close a file.
_PATIENCE = 2.0


def _move(draft: Path, target: Path) -> None:
    """Windows neither moves nor replaces a file that is open, as in a virus scanner or in a look at a checkpoint."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return os.replace(draft, target)
        except PermissionError as error:
            if time.monotonic() > deadline:
                raise PermissionError(error.errno, "The file is protected, or open in another program") from None
        time.sleep(0.02)


@contextmanager
def replacing(path: str | os.PathLike[str], mode: str, **options: Any) -> Iterator[IO[Any]]:
    """Write beside `path`, and move the file into place only once it is whole. A pipe or a device is written to."""
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():
        with open(target, mode.replace("x", "w"), **options) as file:
            yield file
        return
    target = target.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with open(draft, mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            draft.chmod(target.stat().st_mode)
        _move(draft, target)
    except OSError as error:
        if error.errno is None:
            raise
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if draft.exists():
            with suppress(OSError):
                draft.chmod(stat.S_IWRITE)  # Windows removes no read-only file
            draft.unlink()
