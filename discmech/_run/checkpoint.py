"""What a trajectory keeps so that its run can go on bit for bit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._checks import Array
from .._methods.scheme import Scheme
from .._model.system import System
from .grid import Grid


@dataclass(frozen=True)
class Checkpoint:
    """The scheme's `carried` fields at index `step` of the grid, and a `signature` of the system.

    The signature is the system's functions at the `probe` (q, then v), and its parameters. Unlike a hash
    of their code, it does not change with the version of a library. `settings` are the scheme's.
    """

    grid: Grid
    step: int
    carried: Mapping[str, Array]
    probe: Array
    signature: Array
    settings: Array

    def is_of(self, system: System) -> bool:
        if self.probe.shape[1:] != (system._model.blocks, system._model.size):
            return False
        return _agree(signature(system, self.probe, self.grid.t0), self.signature)

    def is_by(self, scheme: Scheme) -> bool:
        shapes = {name: (field.size,) for name, field in scheme.carried.items()}
        same = shapes == {name: values.shape for name, values in self.carried.items()}
        return same and _agree(np.array(scheme.settings), self.settings)


def _agree(a: Array, b: Array) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-11, atol=0, equal_nan=True)


def probe_near(q: Array, v: Array) -> Array:
    """A state close to this one, at which no term vanishes by design."""
    state = np.stack([q, v])
    return state + 0.01 * (np.abs(state).max() or 1.0) * np.random.default_rng(0).uniform(0.1, 1.0, state.shape)


def signature(system: System, probe: Array, t0: float) -> Array:
    model = system._model
    pieces = (*model.lagrangian, *model.constraints, *model.forces)
    values = [piece.evaluate(probe[0], probe[1], t0 + 0.37, system._shared).ravel() for piece in pieces]
    sums = [x @ (2 + np.sin(np.arange(len(x)))) for x in values]
    return np.concatenate([sums, *(system.parameters[name].ravel() for name in sorted(system.parameters))])
