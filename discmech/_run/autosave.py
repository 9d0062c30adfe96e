"""Keep a file up to date with a run, so that little is lost if its process is killed."""

from __future__ import annotations

import os
import time
from dataclasses import astuple
from pathlib import Path

import numpy as np

from .._compile.disk import require_writable
from .._errors import ModelError
from .._results.records import ACCELERATIONS, EFFORTS, EVENTS, MOTORS, REACTIONS
from .._results.trajectory import Stats, Trajectory
from .._warnings import warn
from .signals import uninterrupted

#: Seconds between saves, unless the last one took more than this share of that.
_INTERVAL, _SHARE = 60.0, 0.2


def _layout(run: Trajectory) -> dict[tuple[str, str], tuple[int, ...]]:
    """Of the arrays that every version saves."""
    later = ACCELERATIONS, REACTIONS, EFFORTS, MOTORS
    return {key: x.shape[1:] for key, x in run._arrays.items() if key not in later}


def _is_surplus(run: Trajectory) -> bool:
    """Whether its last row was saved only because the run was cut short there, or had no other."""
    if "save_at" in run._notes:
        return bool(run._notes["save_at"]["surplus"])
    plan = run._notes.get("unfinished")
    return bool(plan and run._checkpoint.step % plan["save_every"] and len(run.t) > 1)


def _seam(earlier: Trajectory, later: Trajectory) -> tuple[int, int, int]:
    """How many of the earlier run's rows to keep, and from which to which of the later run's."""
    old, new, shared = len(earlier.t), len(later.t), later.t[0] == earlier.t[-1]
    if "save_at" not in later._notes:
        return old - int(shared or _is_surplus(earlier)), int(shared and _is_surplus(earlier) and new > 1), new
    kept = old - _is_surplus(earlier)
    if kept and _is_surplus(later) and "unfinished" not in later._notes:
        return kept, 0, 0
    return old - int(shared or _is_surplus(earlier)), 0, new


def joined(earlier: Trajectory | None, later: Trajectory) -> Trajectory:
    """The whole run, of which `later` resumed `earlier`. It has the arrays that both have."""
    if earlier is None:
        return later
    kept, first, last, notes = *_seam(earlier, later), dict(later._notes)
    if last < len(later.t):
        notes["save_at"] = {**notes["save_at"], "surplus": False}
    arrays = {
        key: np.concatenate([old, new] if key[0] == EVENTS else [old[:kept], new[first:last]])
        for key, new in later._arrays.items()
        if (old := earlier._arrays.get(key)) is not None
    }
    stats = Stats(*(a + b for a, b in zip(astuple(earlier.stats), astuple(later.stats), strict=True)))
    notes["warnings"] = list(dict.fromkeys(earlier.warnings + later.warnings))
    return Trajectory(later.method, arrays, stats, later._checkpoint, notes)


class Autosave:
    """The file holds the `earlier` run that this one resumes too, so that it may be the file that held that."""

    def __init__(self, path: str | os.PathLike[str], earlier: Trajectory | None) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ModelError(f"checkpoint must be the path of a file, but it is {path!r:.60}.")
        self._path, self._earlier, self._failed = Path(path).expanduser().absolute(), earlier, False
        if self._path.exists() and not self._path.is_file():
            raise ModelError(f"checkpoint must be the path of a file, and {path} is something else.")
        try:
            require_writable(self._path.resolve().parent)
        except OSError as error:
            raise ModelError(f"The checkpoint {path} cannot be written: {error.strerror}.") from None
        self._next = time.monotonic() + _INTERVAL

    def require_suited(self, start: Trajectory) -> None:
        """Refuse to go on if the file would lose the earlier run."""
        if self._earlier and _layout(self._earlier) != _layout(start):
            if self._path.exists():
                raise ModelError(
                    f"The run to resume had another observe or save_states, so {self._path.name} cannot hold both "
                    "runs. Give the same ones, or a checkpoint that does not exist yet."
                )
            self._earlier = None

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def __call__(self, run: Trajectory) -> None:
        """A failed save leaves the last one whole, and is no reason to give up the run."""
        started = time.monotonic()
        try:
            with uninterrupted():
                joined(self._earlier, run).save(self._path)
        except OSError as error:
            if not self._failed:
                self._failed = True
                warn(f"The checkpoint {self._path} could not be written: {error.strerror}. Save the run elsewhere.")
        self._next = time.monotonic() + max(_INTERVAL, (time.monotonic() - started) / _SHARE)
