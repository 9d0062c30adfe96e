"""Tell when a run in joint space has let its loops and constraints drift, or may have left a loop's branch."""

from __future__ import annotations

from functools import partial

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.ir.failures import NotFinite
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Program, Stop
from ..._compile.tracing.graph import is_finite
from ..._warnings import listed
from .loops import Loops
from .rows import Bodies
from .slipping import watch_slip

#: The error that counts as drift: in radians, or as a share of the mechanism's size.
_DRIFTED = 1e-2
#: An error g parts two branches that should cross, within about sqrt(g) of the crossing. The least pivot goes as the
#: square of the distance from there, and the motion is put off by about g over the pivot. This much of that matters.
_PARTED = 1e-3
#: A position is nearly flat where the least pivot is this share of the most that it has been in the run.
_FLAT = 1e-3
_ADVICE = "Use InJointSpace with a `baumgarte` time of some tens of steps, or a method such as 'del'."


class Drift:
    """Execute `measure` as each step starts, once the bodies are located, and `compare` after each `Loops.close`."""

    def __init__(self, bodies: Bodies, loops: Loops, h: View) -> None:
        layout, memory = bodies.layout, bodies.layout.memory
        self._terms = [term for term in loops.rows.terms if not term.nonholonomic]
        size = memory.constant(np.array([[bodies.recursions.tree.parts.extent]])).x
        self._errors = [memory.field(len(term.on)) for term in self._terms]
        present, peaks = memory.field(), memory.field(1, 3)
        on_velocities = [term for term in loops.rows.terms if term.nonholonomic]
        self.measure: list[Program] = [Clear(present), watch_slip(bodies, on_velocities, h, _DRIFTED, _ADVICE)]
        for term, peak in zip(self._terms, self._errors, strict=True):
            reach = ca.repmat(ca.vertcat(size, size, size, ca.DM.ones(4) / 2), term.on.shape[1])
            slopes = ca.sqrt(ca.jacobian(term.value, term.q) ** 2 @ reach**2)
            error = bodies.at(term, ca.norm_inf(ca.if_else(slopes > 0, term.value / slopes, 0)))
            self.measure += memory.assign({peak: ca.fmax(peak.x, error), present: ca.fmax(present.x, error)})
        pivot = loops.least_pivot.x
        self.compare = memory.assign({peaks: ca.fmax(peaks.x, ca.vertcat(pivot, present.x / pivot, 1 / pivot))})
        flat, lost = memory.field(), memory.field()
        usual, risk, nearness = ca.vertsplit(peaks.x)
        self.compare += memory.assign({flat: (usual * risk > _PARTED) * (usual * nearness > 1 / _FLAT)})
        #: Stops if the velocities have blown up after such a position, where a shorter step seldom helps.
        self.require_finite: Program = [
            Clear(lost),
            memory.assign(add={lost: flat.x * ca.logic_not(is_finite(bodies.recursions.u.x**4))}),
            Stop(lost, lambda w: NotFinite("the state", advice=self._describe(flat, w))),
        ]
        layout.monitors["drift"] = partial(self._describe, flat)
        layout.monitored += [*self._errors, peaks, flat]

    def _describe(self, flat: View, w: Array) -> str | None:
        errors = sorted(
            (-error, term.name(k))
            for term, peak in zip(self._terms, self._errors, strict=True)
            for k, error in enumerate(peak.of(w).tolist())
        )
        if flat.of(w)[0]:
            return (
                f"After {errors[0][1]} had drifted, the mechanism passed a flat or singular position, "
                f"where it may have left its branch. {_ADVICE}"
            )
        if drifted := [name for error, name in errors if -error > _DRIFTED]:
            return f"The error in {listed(drifted)} drifted to {-errors[0][0]:.2g} of the mechanism's size. {_ADVICE}"
        return None
