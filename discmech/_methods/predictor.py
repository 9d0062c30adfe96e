"""The guess from which Newton's method starts a step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import casadi as ca
import numpy as np

from .._checks import Array
from .._compile.ir.memory import View
from .._compile.ir.program import Clear, Program
from .._compile.ir.replicas import Replicas
from .._compile.tracing.symbol import SX, Operand, elements
from .roles import Role
from .scheme import Scheme

#: The solutions count as smooth while their second difference is below this share of their size.
_SMOOTH = 0.1
#: A further difference is used while it is below this share of the one before.
_FALLING = 0.7


def continuation(nodes: Sequence[float]) -> Array:
    """The matrix from a step's increments at its `nodes` to the next step's, along the polynomial through them."""
    c = np.array(nodes)

    def basis(t: float) -> Array:
        return np.array([np.prod((t - np.delete(c, k)) / (c[k] - np.delete(c, k))) for k in range(1, len(c))])

    return np.array([basis(1 + node) - basis(1) for node in nodes[1:]])


def _differences(x: SX, first_guess: SX, history: Sequence[View]) -> list[SX]:
    new = [x, x - first_guess]
    for field in history[1:-1]:
        new.append(new[-1] - field.x)
    return new


class Predictor:
    """Extrapolates the solutions x of past steps, to as high an order as their differences go on falling.

    `onward` makes a first guess from the last x alone. The differences are those of its error. It keeps `depth` of
    them, counting the solution itself.
    """

    def __init__(self, scheme: Scheme, x: View, onward: Callable[[SX], SX], depth: int = 5) -> None:
        memory = scheme.memory
        self._x, self._onward = x, onward
        self.history = [
            scheme.carry(f"history_{k}", memory.like(x), Role(odd=True, h_power=k + 1, guess=True))
            for k in range(depth)
        ]
        #: How many of the differences the next guess uses, or zero after a rough step.
        self.smooth = scheme.carry("smooth", memory.field(), Role(guess=True))
        self._sizes = memory.field(1, depth - 1)

    def guess(self) -> SX:
        return self._extrapolated([field.x for field in self.history], self._onward(self.history[0].x))

    def _extrapolated(self, history: Sequence[SX], first_guess: SX) -> SX:
        # From afar Newton's method can find a spurious root, such as a pendulum's far side. So after a
        # rough step it starts near the old position, though not at rest, where drag has no direction.
        last, *differences = history
        terms = [(self.smooth.x >= k) * difference for k, difference in enumerate(differences, 1)]
        return ca.if_else(self.smooth.x, sum(terms, first_guess), last / 4)

    def record(self, norm: Callable[[SX], SX]) -> tuple[dict[View, SX], dict[View, SX]]:
        """What to put and what to add, for each block, to take in the new x. `norm` is a block's squared norm."""
        new = _differences(self._x.x, self._onward(self.history[0].x), self.history)
        return dict(zip(self.history, new, strict=True)), self._measured(new, norm)

    def _measured(self, history: Sequence[SX], norm: Callable[[SX], SX]) -> dict[View, SX]:
        return {self._sizes: ca.vertcat(*map(norm, [history[0], *history[2:]]))}

    def predict(self, add: Mapping[View, SX]) -> Program:
        """Set x to the `guess`, and make those other sums over the blocks."""
        return self._x.memory.assign({self._x: self.guess()}, add=add)

    def commit(self, norm: Callable[[SX], SX], put: Mapping[View, SX]) -> Program:
        """Make those other assignments to each block, and `record` x."""
        history, sizes = self.record(norm)
        return self._x.memory.assign({**put, **history}, add=sizes)

    def judge(self, allowed: SX) -> dict[View, Operand]:
        """What to put once every block is recorded. Unless extrapolating is `allowed`, the step counts as rough."""
        size, *differences = elements(self._sizes.x)
        usable = allowed * (differences[0] < _SMOOTH**2 * size)
        count = 2 * usable
        for lower, higher in pairwise(differences):
            usable = usable * (higher < _FALLING**2 * lower)
            count += usable
        return {self.smooth: count, self._sizes: 0}

    def start(self, x: SX) -> Program:
        """Begin as if the last step's solution had been x."""
        assign = self._x.memory.assign
        return [[Clear(field) for field in self.history[1:]], assign({self.history[0]: x}), assign({self.smooth: 2})]


class StagedPredictor(Predictor):
    """Finds the first guess once in a step. The rest is the same for every number, so it goes into vector lanes."""

    def __init__(self, scheme: Scheme, x: View, onward: Callable[[SX], SX], stages: int) -> None:
        super().__init__(scheme, x, onward)
        self._first_guess, self._replicas = scheme.memory.like(x), Replicas(scheme.memory, stages)
        self._parts = [self._replicas.within(field) for field in (x, self._first_guess, *self.history)]

    def predict(self, add: Mapping[View, SX]) -> Program:
        assign, (x, first_guess, *history) = self._x.memory.assign, self._parts
        return [
            assign({self._first_guess: self._onward(self.history[0].x)}, add=add),
            self._replicas(assign({x: self._extrapolated([field.x for field in history], first_guess.x)})),
        ]

    def commit(self, norm: Callable[[SX], SX], put: Mapping[View, SX]) -> Program:
        assign, (x, first_guess, *history) = self._x.memory.assign, self._parts
        return [
            assign(put),
            self._replicas(assign(dict(zip(history, _differences(x.x, first_guess.x, history), strict=True)))),
            assign(add=self._measured([field.x for field in self.history], norm)),
        ]
