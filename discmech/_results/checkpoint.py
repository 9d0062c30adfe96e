"""What a trajectory keeps so that its run can go on bit for bit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._checks import Array
from .fingerprint import Fingerprint, Source, agree
from .grid import Grid

#: A rounding error as a share of the largest setting, which counts up to that length, since a limit may be infinite.
_ROUNDING, _LONGEST = 1e-14, 1e4


@dataclass(frozen=True)
class Checkpoint:
    """The scheme's `carried` fields at index `step` of the grid, and its `settings`.

    Few runs are ever saved or resumed, so the problem's fingerprint is taken from its source only then.
    """

    grid: Grid
    step: int
    carried: Mapping[str, Array]
    settings: Array
    problem: Fingerprint | Source

    @property
    def fingerprint(self) -> Fingerprint:
        return self.problem if isinstance(self.problem, Fingerprint) else self.problem.fingerprint

    def at(self, step: int, carried: Mapping[str, Array]) -> Checkpoint:
        """A later one of the same run."""
        return Checkpoint(self.grid, step, carried, self.settings, self.problem)

    def is_by(self, carried: Mapping[str, Array], settings: Sequence[float]) -> bool:
        shapes = {name: values.shape for name, values in carried.items()}
        same = shapes == {name: values.shape for name, values in self.carried.items()}
        if same and "regular" in carried:
            # Only a `Stepper` carries that field. Samples of its step come first in its settings, if it is traced and
            # the file is not an older one. A sample that is NaN tells nothing.
            both = np.array([*zip(settings[::-1], self.settings[::-1], strict=False)]).reshape(-1, 2)
            return agree(*both[~np.isnan(both).any(axis=1)].T)
        if not same or len(settings) != len(self.settings):
            return False
        # In the joints' frames, the first release kept rounding errors that are now cleared.
        rounding = _ROUNDING * min(np.abs(settings).max(initial=0), _LONGEST)
        cleared = (np.array(settings) == 0) & (np.abs(self.settings) < rounding)
        return agree(np.array(settings), np.where(cleared, 0.0, self.settings))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"carried": dict(self.carried), "problem": self.fingerprint}
