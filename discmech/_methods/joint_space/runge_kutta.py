"""The classical route for a mechanism: an explicit method on the articulated-body algorithm."""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.backend.executable import Executable
from ..._compile.ir.memory import View
from ..._compile.ir.program import Copy, Program
from ..._compile.tracing.symbol import SX
from ..._dynamics.bound_model import BoundModel
from ..._model.bound import BoundTerm
from ..._model.model import Model
from ..._multibody.jointspace.coordinates import JointCoordinates
from ..._multibody.jointspace.drift import Drift
from ..._multibody.jointspace.loops import Loops
from ..._multibody.jointspace.regularisation import spanning_tree
from ..._multibody.jointspace.rows import unheld
from ..auxiliary import carried_by
from ..roles import EVEN
from ..runge_kutta.stages import Stages, VectorField
from ..runge_kutta.tableau import Tableau
from ..scheme import TreeState
from .tree_scheme import TreeScheme

#: A loop may start at a singular position, so its rank is also taken this far along the motion.
_NUDGE = 1e-5


class JointRungeKutta(TreeScheme):
    def __init__(self, model: Model, tableau: Tableau, baumgarte: float | None, *, new_velocity: bool) -> None:
        super().__init__(model, *spanning_tree(model))
        r, memory, h = self.recursions, self.memory, self.h.x
        self.settings = [baumgarte or 0.0]
        self._loops = loops = Loops(self.bodies) if unheld(r.tree, model) else None
        accelerate: list[Program] = [self.loads, r.forward_dynamics()]
        if loops:
            self.carry("rank", loops.rank, EVEN)
            frequency = ca.sign(h) * memory.constant(np.array([[1 / baumgarte]])).x if baumgarte else 0
            accelerate += [r.mass_matrix, r.factor, loops.close(frequency)]
        self._accelerate: Program = accelerate
        drift = loops and Drift(self.bodies, loops, self.h)

        normalise = r.normalise()

        def evaluate(stage: int, k: Sequence[View]) -> Program:
            first, (dx, du) = stage == 0, k
            return [
                [[] if first else normalise, r.place, r.move],
                [
                    self.find_bodies if first or self.loads or loops or model.rates else [],
                    self.remember if first else [],
                ],
                [accelerate, r.rates(r.x, dx), Copy(du, r.a)],
                [drift.measure if first else [], drift.compare] if drift else [],
            ]

        f = VectorField(self.dynamics.t, (r.x, r.u), evaluate, self._power)
        stages = Stages(tableau, f, self.t.x, (self.x, self.u), h, self.work, states=carried_by(self))
        self.step = [
            stages.program,
            [stages.move(tableau.b, tableau.b_p), self.moved(self.x, r.u) if new_velocity else normalise],
            [drift.require_finite if drift else [], self.require_sound(), stages.advance_z()],
            [Copy(self.x, r.x), Copy(self.u, r.u)],
            stages.add_work(self.work),
        ]
        self._nudge = self.moved(self.x, r.a)
        if not loops:  # whose rank is found from Python, and whose solve has no derivative
            read = JointCoordinates(self.bodies).read
            keep = [Copy(self.x, r.x), Copy(self.u, r.u), Copy(self._recent, self.dynamics.q)]
            self.initialise = [read("position", r.a), r.configure(r.a), read("velocity", r.u), keep]
            self.differentiable, self.tree_state = True, TreeState(r.x, r.u, keep)

    def _power(self, term: BoundTerm) -> SX:
        power, loops = self.bodies.at(term, self.layout.powers[term]), self._loops
        if loops is None:
            return power
        rows = {held.traced: rows for held, rows in zip(loops.rows.terms, loops.rows.numbers, strict=True)}
        return ca.dot(power, loops.multipliers[rows[term.traced]].x) if term.traced in rows else power

    def start(self, w: Array, system: BoundModel, q: Array, v: Array) -> None:
        super().start(w, system, q, v)
        r, loops = self.recursions, self._loops
        if loops is None:
            return
        probe: Program = [r.place, r.move, self.find_bodies, self._accelerate]
        here, there = self.cache.memo(
            "rank", lambda: [Executable([first, probe]) for first in (self.enter, self._nudge)]
        )
        loops.rank.of(w)[:] = loops.rows.size
        here(w)
        rank, direction = loops.found.of(w)[0], self.u.of(w) if v.any() else r.a.of(w)
        r.a.of(w)[:] = _NUDGE / self.h.of(w) * direction / (np.abs(direction).max() or 1.0)
        there(w)
        loops.rank.of(w)[:] = max(rank, loops.found.of(w)[0])
