"""`discmech cache`: show the cache of compiled code, or clear it."""

from __future__ import annotations

import os
from typing import Annotated

import typer

from .._errors import printable


def cache(clear: Annotated[bool, typer.Option("--clear", help="Remove every entry.")] = False) -> None:
    """Show where compiled code is kept, and how much. DISCMECH_CACHE names another folder, or is 'off'."""
    from .._compile import disk

    setting = os.environ.get(disk.VARIABLE, "")
    folder = disk.chosen(setting)
    if folder is None:
        cause = f"{disk.VARIABLE} is {setting!r}" if setting else f"there is no home folder, and no {disk.VARIABLE}"
        print(f"The cache is off, because {printable(cause)}.")
        return
    entries = folder.entries()
    if clear:
        folder.trim(0)
        if left := {path for path, _ in folder.entries()} & {path for path, _ in entries}:
            raise OSError(f"{len(left):,} of the entries in {folder.path} could not be removed.")
        print(f"Removed {_amount(entries)} from {printable(folder.path)}.")
        return
    print(f"folder  {printable(folder.path)}")
    print(f"holds   {_amount(entries)}")
    print(f"room    {disk.ROOM / 1e6:.0f} MB")
    nearest = next(path for path in (folder.path, *folder.path.parents) if os.path.exists(path))
    if objection := folder.objection:
        print(f"It is not used, because {objection}.")
    elif not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        print("It cannot be written to, so nothing new is kept.")


def _amount(entries: list[tuple[str, int]]) -> str:
    count = "1 entry" if len(entries) == 1 else f"{len(entries):,} entries"
    return f"{count} ({sum(size for _, size in entries) / 1e6:.1f} MB)"
