"""Tell when a method that does not enforce the constraints has ended far off them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import casadi as ca
import numpy as np

from .._checks import EPSILON, Array
from .._compile.ir.memory import View
from .._compile.ir.program import Program
from .._compile.tracing.graph import round_off
from .equations import Dynamics

#: The distance from a constraint that counts as far, as a share of the motion's extent. A method that reads only
#: accelerations passes over any kink in a driven constraint, so less is allowed there.
_FAR, _FAR_IF_DRIVEN = 0.1, 0.02
#: The same for a loop under a method of high order, which drifts that much only by landing near a flat position.
_FAR_IN_A_LOOP = 1e-3
#: Initial data may miss a constraint by about this many of its rounding errors.
_ROUNDINGS = 1e7


class DriftMonitor:
    """Follows the range of each coordinate, and judges the last point of `dynamics` by the widest."""

    def __init__(self, dynamics: Dynamics, order: int, h: View) -> None:
        layout, self._dynamics, self._order = dynamics.layout, dynamics, order
        self._low, self._high = (layout.coordinates() for _ in range(2))
        self._h, self._steps = h, layout.memory.field()
        self.fields = [self._low, self._high, self._steps]
        #: The largest speed of each coordinate, by which a slip is judged.
        self._speed = layout.coordinates() if layout.velocity_constraints else None
        self.fields += [self._speed] if self._speed else []
        self._distances = {}
        for term in layout.all_constraints:
            error = ca.mmax(ca.fabs(term.value) - _ROUNDINGS * EPSILON * round_off(term.value))
            # By the steepest row, since one that is flat on the constraints says nothing of the distance from them.
            distance = dynamics.at(term, error / ca.sqrt(ca.mmax(ca.sum2(term.normals**2))))
            self._distances[term] = layout.memory.evaluator(distance), ca.depends_on(term.value, term.t)

    def follow(self, q: View) -> Program:
        assign, ends = self._dynamics.memory.assign, ((self._low, ca.fmin), (self._high, ca.fmax))
        widen = assign({end: ca.if_else(self._steps.x, outer(end.x, q.x), q.x) for end, outer in ends})
        faster = assign({self._speed: ca.fmax(self._speed.x, ca.fabs(self._dynamics.v.x))}) if self._speed else []
        return [widen, faster, assign({self._steps: self._steps.x + 1})]

    @cached_property
    def _falls(self) -> list[Callable[[Array], Array]]:
        """The accelerations that each term's force would give alone."""
        dynamics = self._dynamics
        forces = dynamics.formulation.force() | {F: dynamics.at(F, F.value) for F in dynamics.layout.forces}
        return [dynamics.memory.evaluator(f * dynamics.metric.inverse[term.on].x) for term, f in forces.items()]

    def _noise(self, w: Array, *, slip: bool) -> float:
        """What the steps may gather by rounding the forces. A system that the constraints hold at rest moves less."""
        fall, h = max((np.abs(fall(w)).max() for fall in self._falls), default=0.0), abs(self._h.of(w)[0])
        return float(EPSILON * fall * self._steps.of(w)[0] * (h if slip else h * h))

    def __call__(self, w: Array) -> str | None:
        span = (self._high.of(w) - self._low.of(w)).max()
        for term, (distance, driven) in self._distances.items():
            extent = self._speed.of(w).max() if self._speed and term.nonholonomic else span
            found = np.nan_to_num(distance(w)[:, 0], posinf=0.0)
            if found.max() > _FAR_IN_A_LOOP * extent and found.max() <= self._noise(w, slip=term.nonholonomic):
                continue
            if found.max() > (_FAR_IF_DRIVEN if driven else _FAR) * extent:
                kink = " It reads only accelerations, so it also misses any jump or kink in time." * driven
                return (
                    f"This method does not enforce constraints, and ended {found.max():.2g} away from "
                    f"{term.name(int(found.argmax()))}.{kink} Use one that does, such as 'del' or 'projected-rk45'."
                )
            looped = self._dynamics.redundant.of(w)[0] and not self._speed  # or else velocity rows may be the repeats
            if self._order > 2 and looped and found.max() > _FAR_IN_A_LOOP * extent:
                return (
                    f"The run ended {found.max():.2g} away from {term.name(int(found.argmax()))}. A step may have "
                    "landed near a flat position of its loop. Try a smaller h, or 'del'."
                )
        return None
