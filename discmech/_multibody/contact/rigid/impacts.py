"""Exact impacts, as events: at each touch the velocity jumps by frictionless impulses, under the joints."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from ...._checks import Array, Indices
from ...._compile.ir.failures import Failure, NoInertia
from ...._compile.tracing.symbol import SX
from ...._dynamics.equations import dynamics_of
from ...._errors import ModelError
from ...._model.model import Model, TracedTerm
from ...._model.terms import own_values, traced
from ...._problem.triggers import Moment, Trigger
from ... import rotations
from ...parametrisations import QUATERNIONS
from ...parts import parts_of
from .geometry import CYLINDER, MEETINGS, PLANE, plane_round
from .solids import BODY, KIND, Solids, combined, placed, solids_of

_NAME = "rigid impact"
_INSTEAD = "Use the method 'sequential-impulse'"
_PAIR_LIMIT, _ROUNDS = 5000, 1000
#: The gap within which shapes touch, as a share of their size.
_TOUCHING = 1e-10


@dataclass(frozen=True)
class _Alike:
    """Pairs of shapes of the same kinds: their distances, and their touches."""

    pairs: Indices
    distances: TracedTerm
    touches: TracedTerm
    sizes: Array


def beyond_impacts(model: Model) -> str | None:
    """What a mechanism has that only stepping by impulses can do, if anything."""
    if model.mechanism and parts_of(model).motors:
        return parts_of(model).motors[0].label
    if (solids := solids_of(model)) is None:
        return None
    if (pairs := solids.pairs(_PAIR_LIMIT)) is None:
        return f"more than {_PAIR_LIMIT:,} pairs of shapes that can collide"
    rough = (pair for pair in pairs if combined(*solids.surfaces[pair, 0]))
    return next((f"friction between {solids.between(*pair)}" for pair in rough), None)


class Impacts:
    """Cylinders share the triggers of capsules, since saved runs hold their number and the order of their guards."""

    def __init__(self, model: Model, solids: Solids) -> None:
        self._half_lengths = np.where(solids.table[:, KIND] == CYLINDER, solids.data[:, 14], 0.0)
        self._solids = solids = solids.as_capsules()
        self._groups = []
        table, pairs = solids.table, solids.pairs(_PAIR_LIMIT)
        assert pairs is not None
        alike = defaultdict(list)
        for pair in pairs:
            alike[tuple(table[pair, KIND].tolist()), tuple((table[pair, BODY] >= 0).tolist())].append(pair)
        for (kinds, moving), members in alike.items():
            self._groups.append(self._trace(model, np.array(members), kinds, moving))
        advice = f"Impacts cannot carry a contact that lasts. {_INSTEAD}, or a compliant contact"
        self.triggers = [
            Trigger(_NAME, group.distances, -1, handler=self._strike, barrier=advice) for group in self._groups
        ]

    def _trace(self, model: Model, pairs: Indices, kinds: Any, moving: tuple[bool, ...]) -> _Alike:
        solids = self._solids
        on, own = solids.table[pairs, BODY][:, list(moving)], {"shapes": solids.data[pairs]}
        if kinds[0] == PLANE and self._half_lengths[pairs[:, 1]].any():
            own["_half_length"] = self._half_lengths[pairs[:, 1]]

        def meet(part: int, q: Any, v: Any, shapes: Any, _half_length: Any = None) -> Any:
            poses = ((x[:3], QUATERNIONS.rotation(x[3:], on_constraints=False)) for x in q)
            frames = [next(poses) if moves else (0, np.eye(3)) for moves in moving]
            a, b = (placed(x, R, data) for (x, R), data in zip(frames, shapes, strict=True))
            return (MEETINGS[kinds](a, b) if _half_length is None else plane_round(a, b, _half_length))[part]

        def term(part: int) -> TracedTerm:
            function, _ = traced(partial(meet, part), _NAME, "qv", (on.shape[1], 7), parts_of(model).shared, own)
            return TracedTerm(function, on, own_values(own, len(on)), lambda k, row=None: solids.between(*pairs[k]))

        return _Alike(pairs, term(0), term(1), solids.data[pairs, 12:].sum(axis=(1, 2)))

    def _touching(self, moment: Moment) -> tuple[Array, Array]:
        """For each point of contact: the generalized force of a unit push there, and the restitution."""
        q, point = moment.q, (moment.q, moment.v, moment.t, moment.system.shared)
        pushes, restitutions = [], []
        for group in self._groups:
            reach = _TOUCHING * group.sizes + 1e-14 * np.abs(q).max()
            for k in np.flatnonzero(group.distances.evaluate(*point)[:, 0] <= reach):
                touches = group.touches.select(np.array([k])).evaluate(*point).reshape(-1, 7)
                for touch in touches[touches[:, 0] <= reach[k]]:
                    pushes.append(np.zeros_like(q))
                    restitutions.append(combined(*self._solids.surfaces[group.pairs[k], 1]))
                    for body, force in zip(
                        self._solids.table[group.pairs[k], BODY], (-touch[4:], touch[4:]), strict=True
                    ):
                        if body >= 0:
                            torque = np.cross(touch[1:4] - q[body, :3], force)
                            turn = 4 * rotations.rate(q[body, 3:], torque) / (q[body, 3:] @ q[body, 3:])
                            pushes[-1][body] = np.append(force, turn)
        return np.reshape(pushes, (-1, q.size)), np.array(restitutions)

    def _strike(self, moment: Moment, crossed: Indices) -> Moment:
        """The points that are closing rebound together. That may close others, which then do, as in Newton's cradle."""
        pushes, restitutions = self._touching(moment)
        dynamics = dynamics_of(moment.system.model)
        point, held = (moment.system.shared, moment.q, moment.v, moment.t), np.zeros(sum(c.size for c in dynamics.c))
        solved = [dynamics.solve_saddle(*point, push, held) for push in pushes]
        if not all(found for _, found in solved):
            raise NoInertia("an impact strikes a motion that has no inertia")
        responses = np.reshape([x for x, _ in solved], pushes.shape)
        # A method's velocity may slip across the joints. Their impulses would work on that part, so it is left out.
        p = moment.system.at(moment.q.ravel(), moment.v.ravel(), moment.t).p
        allowed = dynamics.solve_velocity(*point, p.reshape(moment.v.shape))[0]
        A, speeds, impulses = pushes @ responses.T, pushes @ allowed.ravel(), np.zeros(len(pushes))
        still = 1e-14 * (np.abs(pushes) @ np.abs(moment.v.ravel())).max(initial=0)
        for _ in range(_ROUNDS):
            closing = np.flatnonzero(speeds < -still)
            if not len(closing):
                break
            block = A[np.ix_(closing, closing)]
            if not (np.diag(block) > 0).all():
                raise Failure("the joints and constraints drive two shapes into each other")
            added = _complementary(block, -(1 + restitutions[closing]) * speeds[closing])
            impulses[closing] += added
            speeds += A[:, closing] @ added
        after = replace(moment, v=moment.v + (impulses @ responses).reshape(moment.v.shape))
        return _with_work(after, allowed, impulses @ pushes)


def _with_work(moment: Moment, allowed: Array, blow: Array) -> Moment:
    """Add the work that moving constraints do in holding against a blow, struck at the velocity `allowed`."""
    system, point = moment.system, (moment.q, moment.v, moment.t, moment.system.shared)
    constraints = system.model.all_constraints
    if all(term.accounts is None for term in constraints):
        return moment
    p = system.at(moment.q.ravel(), allowed.ravel(), moment.t).p.ravel() + blow
    held = dynamics_of(system.model).solve_velocity(system.shared, *point[:3], p.reshape(moment.v.shape))[1]
    work = np.zeros(len(system.model.work)) if moment.work is None else moment.work.copy()
    for term in constraints:
        own, held = np.split(held, [len(term.on) * term.width])
        if term.accounts is not None:
            work[term.accounts] += (term.evaluate(*point, _offset) * own.reshape(len(term.on), -1)).sum(axis=1)
    return replace(moment, work=work)


def _offset(f: SX, q: SX, v: SX, t: SX) -> SX:
    """b in a velocity constraint A v + b, or ∂g/∂t."""
    return ca.substitute(f, v, ca.SX.zeros(v.shape)) if ca.depends_on(f, v) else ca.jacobian(f, t)


def _complementary(A: Array, b: Array) -> Array:
    """The x ≥ 0 with A x ≥ b, and equality wherever x is positive. A is symmetric, and may be singular."""
    from scipy.optimize import nnls

    root = np.linalg.cholesky(A + 1e-10 * np.diag(np.diag(A)))
    x: Array = nnls(root.T, np.linalg.solve(root, b), maxiter=100 * len(b))[0]
    active = x > 0
    x[active] += np.linalg.lstsq(A[np.ix_(active, active)], (b - A @ x)[active], rcond=1e-10)[0]
    return x


def impact_triggers(model: Model, method: str) -> list[Trigger]:
    """The events of a model's solid shapes, for a method that has no other way to keep them apart."""
    if lack := model.memo(beyond_impacts, lambda: beyond_impacts(model)):
        raise ModelError(f"This mechanism has {lack}, which {method!r} cannot do. {_INSTEAD}.")
    solids = solids_of(model)
    return model.memo(Impacts, lambda: Impacts(model, solids)).triggers if solids else []


def without_rims(model: Model, triggers: Sequence[Trigger]) -> list[Trigger]:
    """A run's triggers as the first release had them, which took each cylinder for the capsule within it."""
    others, solids = [trigger for trigger in triggers if not trigger.barrier], solids_of(model)
    if solids is None or len(others) == len(triggers):
        return others
    return [*model.memo(without_rims, lambda: Impacts(model, solids.as_capsules())).triggers, *others]
