"""A variational step in joint coordinates for what the sweeps do not serve: the step of a plain system in them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._checks import Array
from ..._compile.backend.executable import Executable
from ..._compile.ir.failures import NotConverged
from ..._compile.ir.memory import View
from ..._compile.ir.program import Copy, Program, Stop
from ..._dynamics.bound_model import BoundModel
from ..._dynamics.equations import Dynamics
from ..._model.layout import Layout
from ..._model.model import Model
from ..._multibody.jointspace.generalized import in_generalized_coordinates, potentials
from ..._multibody.jointspace.loads import in_joints
from ..._multibody.jointspace.regularisation import spanning_tree
from ..._multibody.jointspace.rows import unheld
from ..._multibody.jointspace.scales import scales_of
from ..._multibody.jointspace.turns import count_turns
from ..variational.analysis import Rules
from ..variational.euler_lagrange import VariationalScheme
from .base import InJoints, whole_turns_away
from .monitors import watch_fast_bases

#: The most work for the compiler, as `most_coordinates` counts it. Its time grows faster than this does.
_MOST_WORK = 800


def most_coordinates(rules: Rules) -> int:
    """The step's Jacobian has a column for each coordinate and stage, and each costs about as much as the rule does.

    That is in proportion to the coordinates and to the calls of the kinetic energy, with three for a gradient of it.
    """
    rule = rules.lagrangian
    kinetic = [call for call in rule.evaluations if call.part in (None, "kinetic") and not call.b.is_zero()]
    cost = max(1, sum(3 if call.by else 1 for call in kinetic))
    return math.isqrt(_MOST_WORK // (cost * (len(rule.nodes) - 1)))


class _OnAngles(VariationalScheme):
    """Refuses a root that is `whole_turns_away`, with those `turns`."""

    def __init__(self, model: Model, rules: Rules, turns: Array) -> None:
        self._turns = turns
        super().__init__(model, rules)

    def finish(self, *args: Any, **options: Any) -> None:
        memory, astray = self.memory, self.memory.field()
        turns, u = memory.constant(self._turns[None]).x, self.split(self.unknowns.x)[-1]
        judge = memory.assign({astray: whole_turns_away(turns, u, self.last_increment())})
        stop = Stop(astray, lambda w: NotConverged("Newton's method found only a root that is whole turns away"))
        self._works.insert(0, [judge, stop])  # after every attempt to solve, and before anything carried changes
        super().finish(*args, **options)


class JointGeneral(InJoints):
    """Steps the mechanism's plain model, and starts and reports in the bodies' coordinates."""

    def __init__(self, model: Model, rules: Rules) -> None:
        tree, shift = spanning_tree(model)
        scales, turns = scales_of(tree, model), np.zeros(tree.configuration_size)
        for group in tree.groups:
            if not group.mobilizer.joint._ball:
                turns[group.configuration] = scales.turns[group.freedoms]
        plain = in_generalized_coordinates(rules.with_parts_apart(model), tree, scales.weights, shift)
        self._inner = inner = _OnAngles(plain, rules, turns)

        layout = Layout(model, beside=inner.layout)
        layout.clock, layout.monitors, layout.monitored = inner.t, inner.layout.monitors, inner.layout.monitored
        super().__init__(model, dynamics := Dynamics(layout))
        self.adopt(inner)
        self.native, self.h, self.chooses, dynamics.redundant = dynamics, inner.h, inner.chooses, inner.native.redundant
        self.carried, self.roles = dict(inner.carried), dict(inner.roles)
        # A flow changes the masses in a field like this one.
        inertias = self.memory.constant(tree.inertias)
        self.prepare += [[Copy(own, inertias) for own in self.memory.holding(plain.lagrangian[0].own)], inner.prepare]

        r, x = self._bodies.recursions, inner.q.entries()
        in_bodies: Program = [self._velocities(inner.native.v), r.move, r.body_velocities(dynamics.q, dynamics.v)]
        self.observe = [inner.observe, self._follow(x), in_bodies]
        on_bodies = [*potentials(model), *model.forces, *unheld(tree, model), *model.rates.values()]
        last = self.memory.like(inner.q)
        mean: Program = [self.memory.assign({last: inner.last_increment() / self.h.x}), self._velocities(last)]
        update = self._update([term for term in on_bodies if not in_joints(term, tree)], mean)
        watch = watch_fast_bases(layout, tree, scales, self.h.x * r.u.x, len(rules.lagrangian.nodes) - 1)
        self.step = [update, inner.step, count_turns(tree, layout, x), [Copy(r.x, x), mean, watch] if watch else []]

        rates = r.rates(x, inner.native.v.entries())
        self._convert: Program = [self._read(), rates, Copy(inner.native.q, inner.q)]
        self.initialise = [self._convert, inner.initialise]

    def _velocities(self, block: View) -> Program:
        """Set the tree's u from a rate of its configuration."""
        r, rate = self._bodies.recursions, block.entries()
        return r.each(
            lambda g: self.memory.assign(
                {r.u[g.freedoms]: g.mobilizer.velocities(r.x[g.configuration].x, rate[g.configuration].x)}
            )
        )

    def _in_joints(self, w: Array, q: Array, v: Array) -> tuple[Array, Array]:
        """The plain model's q and v. This spoils the state in the workspace."""
        self.dynamics.q.fill(w, q)
        self.dynamics.v.fill(w, v)
        self.cache.memo("convert", lambda: Executable(self._convert, unoptimised=True))(w)
        plain = self._inner.native
        return plain.q.of(w)[None].copy(), plain.v.of(w)[None].copy()

    def validate(self, system: BoundModel, q: Array, v: Array, t: float) -> None:
        super().validate(system, q, v, t)
        w = self.layout.workspace(system.shared)
        self.t.of(w)[:] = t
        self._inner.validate(system, *self._in_joints(w, q, v), t)

    def start(self, w: Array, system: BoundModel, q: Array, v: Array) -> None:
        self._inner.start(w, system, *self._in_joints(w, q, v))
