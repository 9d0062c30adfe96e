"""`JointSpace`: the recursive algorithms as functions of one state, or of a batch of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, cast

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from ... import _checks
from ..._checks import Array
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Copy, Program
from ..._compile.tracing.symbol import Untraceable, column, symbols
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError, unknown
from ..._problem.problem import Problem, initial_state, model_of
from ..._problem.system import bound
from ..._warnings import listed, warn
from ..body import GROUND
from ..couplings import Motor
from ..efforts import effort_ranges, summed
from ..elements import Constraint, Velocity
from ..motions import ORIGIN, BodyMotion, Geometry, PointMotion
from ..parts import record_of, unique_names
from .batches import Batches, Fields, Plan, require_room
from .kinematics import Kinematics
from .regularisation import spanning_tree
from .rows import unheld
from .tree import DEPTH, LINK, PARENT, ROW, tree_of

#: Singular values of the scaled constraint Jacobian below this count as zero.
_RANK_TOLERANCE = 1e-8


class JointSpace:
    """A mechanism in the coordinates of a spanning tree of its joints. `Mechanism.joint_space()` gives it.

    `q`, `v` and `a` are the joints' positions, velocities and accelerations, with angles in radians. `tau` is their
    efforts: a torque for an angle, and a force for a distance. `t` is the time, for constraints that depend on it.

    A state's q, v, a and tau each have `size` entries, with the joints in the order of `joint_names`, at the `slices`.
    They mean what `run.joint(name).position` and `.velocity` do. Arguments may have leading axes, which broadcast, and
    results then have them too. Gravity acts, and the mechanism's `forces` do not.

    A traced function, such as a controller's law, may call the kinematics and the tree's dynamics on one state.
    """

    def __init__(self, system: BoundModel) -> None:
        self._system = system
        model = system.model
        self._tree = tree = tree_of(model)
        parts, links = tree.parts, tree.listed_links
        self.body_names = tuple(parts.body_names)
        roots = [f"{GROUND}-{self.body_names[body]}" for body in tree.body[links[tree.joint[links] < 0]]]
        names = list(unique_names("joints", [*parts.joint_names, *[None] * len(roots)], [*parts.joint_names, *roots]))
        self.joint_names = (*names[len(parts.joints) :], *(names[k] for k in tree.joint[links] if k >= 0))
        self.size = tree.size
        ends = np.append(0, np.cumsum(np.diff(tree.first)[links])).tolist()
        self.slices = MappingProxyType(dict(zip(self.joint_names, map(slice, ends, ends[1:]), strict=True)))
        self._links = dict(zip(self.joint_names, links.tolist(), strict=True))
        self._order = tree.listed_freedoms
        self._batches = Batches(system)
        self._geometry = Geometry(record_of(model).description)
        self._kinematics = Kinematics(tree, self._geometry, self._batches)
        self._constrained = bool(unheld(tree, model))
        # Rigid-body libraries all leave out the damping that a robot's file gives, so that is no surprise.
        expected = {joint._damper for joint in parts.joints}
        named = zip(parts.element_names, parts.elements, strict=True)
        self._left_out = [
            repr(name) for name, x in named if not isinstance(x, Constraint | Velocity | Motor) and name not in expected
        ]

    def __reduce__(self) -> Any:
        return JointSpace, (self._system,)

    def state(self, source: Any) -> tuple[Array, Array]:
        """The q and v of the `source`: a problem's initial state, or all the saved states of a run."""
        if isinstance(source, Problem):
            record = model_of(source).mechanism
            notes = record.description if record else {}
        elif hasattr(source, "_notes"):
            notes = source._notes
        else:
            raise ModelError(f"state takes a problem or a run, but it was given {source!r:.60}.")
        names = {"bodies": self._tree.parts.body_names, "joints": self._tree.parts.joint_names}
        if any(notes.get(kind, {}).get("names") != list(own) for kind, own in names.items()):
            raise ModelError("That problem or run is of another mechanism.")
        if isinstance(source, Problem):
            q, v = self._tree.state(bound(source.system), *initial_state(source), source.t0)
        else:
            blocks = source._parts.q.shape
            joints = (source._arrays["joints", quantity] for quantity in ("position", "velocity"))
            q, v = self._tree.gather(next(joints), next(joints), source.q.reshape(blocks), source.v.reshape(blocks))
        return q[..., self._order], v[..., self._order]

    def forward_kinematics(self, q: ArrayLike) -> Array:
        """A row for each of the `body_names` at `q`: its centre of mass in world axes, and then its quaternion."""

        def build(f: Fields) -> Plan:
            poses = f.memory.field(len(self.body_names), 7)
            return [f.place, f.recursions.locate(poses)], [], poses.slots

        return self._batches.run("poses", build, {"q": q})

    def body(
        self, q: ArrayLike, name: str, *, v: ArrayLike = 0, a: ArrayLike = 0, at: ArrayLike | None = None
    ) -> BodyMotion:
        """The motion of the centre of mass of the body of that `name`, in world axes.

        The joints have the positions `q`, velocities `v` and accelerations `a`. `at` chooses another point of the body,
        by where it was in world axes as assembled.
        """
        return self._kinematics.point(name, self._geometry.arm(name, at), {"q": q, "v": v, "a": a})

    def link(
        self, q: ArrayLike, name: str, *, v: ArrayLike = 0, a: ArrayLike = 0, offset: ArrayLike = ORIGIN
    ) -> BodyMotion:
        """The motion of the own frame of the body of that `name`, or of the point at an `offset` in that frame.

        The joints have the positions `q`, velocities `v` and accelerations `a`. The frame is the link's if the body is
        from a URDF, and otherwise has its origin at the centre of mass. The result is in world axes.
        """
        return self._kinematics.point(name, self._geometry.arm(name, offset=offset), {"q": q, "v": v, "a": a})

    def centre_of_mass(self, q: ArrayLike, *, v: ArrayLike = 0, a: ArrayLike = 0) -> PointMotion:
        """The motion of the centre of mass of all the bodies, those that are fixed too, in world axes.

        The joints have the positions `q`, velocities `v` and accelerations `a`.
        """
        return self._kinematics.centre_of_mass({"q": q, "v": v, "a": a})

    def jacobian(
        self, q: ArrayLike, body: str, *, at: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> Array:
        """The matrix (6, size) at `q` from v to the velocity of a point of the `body`, then its angular velocity.

        Both are in world axes. The point is the one that was `at` as assembled, or the one at an `offset` in the
        link's own frame, or by default the centre of mass.
        """
        return self._kinematics.jacobian(body, self._geometry.arm(body, at, offset), q)

    def centre_of_mass_jacobian(self, q: ArrayLike) -> Array:
        """The matrix (3, size) at `q` from v to the velocity of the `centre_of_mass`, in world axes."""
        return self._kinematics.centre_of_mass_jacobian(q)

    def inverse_dynamics(self, q: ArrayLike, v: ArrayLike, a: ArrayLike) -> Array:
        """The spanning tree's efforts tau that give the acceleration `a` at the position `q` and velocity `v`.

        They include what gravity needs, and come from the recursive Newton-Euler algorithm.
        """

        def build(f: Fields) -> Plan:
            r = f.recursions
            return [f.place, r.move, r.inverse_dynamics], [r.u, r.a], self._batches.slots(r.tau)

        return self._batches.run("inverse", build, {"q": q, "v": v, "a": a})

    def mass_matrix(self, q: ArrayLike) -> Array:
        """The spanning tree's mass matrix H at `q`, of shape (size, size), by the composite-rigid-body algorithm."""
        try:
            return self._matrix(q, factored=False)
        except Untraceable:  # a routine fills it, and takes no symbols
            a = ca.SX.sym("a", self.size)
            H = ca.jacobian(column(self.inverse_dynamics(q, 0, symbols(a, (-1,)))), a)
            return cast(Array, symbols(ca.vec(ca.tril2symm(ca.tril(H))), H.shape))

    def mass_factors(self, q: ArrayLike) -> tuple[Array, Array]:
        """L and the diagonal d of the mass matrix Lᵀ diag(d) L at `q`. L[i, j] is zero unless j is i or supports it."""
        L = self._matrix(q, factored=True)
        diagonal = np.einsum("...ii->...i", L)
        d = diagonal.copy()
        diagonal[...] = 1
        return L, d

    def forward_dynamics(
        self, q: ArrayLike, v: ArrayLike, tau: ArrayLike, *, t: ArrayLike = 0.0, algorithm: str = "aba"
    ) -> Array:
        """The acceleration a that the efforts `tau` give at the position `q` and velocity `v`.

        It keeps the loops and constraints as they are at the time `t`. The `algorithm` is "aba", the articulated-body
        algorithm, or "crba", which factors the mass matrix.
        """
        if algorithm not in ("aba", "crba"):
            raise unknown("algorithm", algorithm, ["aba", "crba"])

        def build(f: Fields) -> Plan:
            return *self._accelerate(f, algorithm), self._batches.slots(f.recursions.a)

        arguments = {"q": q, "v": v, "tau": tau}
        a = self._batches.run(algorithm, build, arguments, t, constrained=self._constrained, regular=True)
        return self._determined(a, q, v, tau)

    def effort(
        self,
        q: ArrayLike,
        v: ArrayLike,
        tau: ArrayLike,
        constraint: str,
        joint: str | None = None,
        *,
        t: ArrayLike = 0.0,
    ) -> Any:
        """The torque or the force that a `constraint` puts in a `joint` during `forward_dynamics(q, v, tau, t=t)`.

        Both are given by name. The joint is by default the first that the constraint names. The result is one number if
        it has one coordinate.
        """
        model = self._system.model
        notes = record_of(model).description
        if constraint in notes["motors"]:
            raise ModelError(f"Joint space leaves out motors. A run has the effort of {constraint!r}.")
        ranges = effort_ranges(notes["efforts"], constraint, joint)

        def build(f: Fields) -> Plan:
            (program, fields), (closure, bodies, _) = self._accelerate(f, "aba"), f.loops
            reports, terms = model.reports["constraints", "effort"], [term.traced for term in closure.rows.terms]
            efforts = f.memory.field(sum(report.columns.size for report in reports))
            for report in reports:
                term, y = (
                    bodies.layout.bind(report.traced),
                    closure.multipliers[closure.rows.numbers[terms.index(report.times)]].x,
                )
                matrix = bodies.at(term, term.value).reshape((y.numel(), -1)).T
                program.append(f.memory.assign({efforts[report.columns]: matrix @ y}))
            return program, fields, np.append(self._batches.slots(f.recursions.a), efforts.slots)

        both = self._batches.run("efforts", build, {"q": q, "v": v, "tau": tau}, t, constrained=True, regular=True)
        self._determined(both[..., : self.size], q, v, tau)
        return summed(both[..., self.size :], ranges)

    def hybrid_dynamics(
        self, q: ArrayLike, v: ArrayLike, a: ArrayLike, tau: ArrayLike, *, prescribed: str | Sequence[str]
    ) -> tuple[Array, Array]:
        """The spanning tree's whole a and tau, given `a` for the `prescribed` joints and `tau` for the others.

        `q` and `v` are the position and velocity, and `prescribed` is a joint's name or a list. `a` and `tau` each have
        all `size` entries, and those that are to be found are ignored.
        """
        flags = np.zeros(len(self._links))
        for name in _checks.items("prescribed", prescribed, str, "joint names"):
            if name not in self._links:
                raise unknown("joint", name, self._links)
            flags[self._links[name]] = 1

        def build(f: Fields) -> Plan:
            r, given, applied = f.recursions, f.memory.field(len(flags)), f.memory.like(f.q)
            solve: Program = [Copy(applied, r.tau), r.move, r.forward_dynamics(given), r.move, r.inverse_dynamics]
            flag = given[self._tree.freedoms[:, LINK]].x
            keep = f.memory.assign({r.tau: flag * r.tau.x + (1 - flag) * applied.x})
            inputs = [r.u, r.a, r.tau, given[self._tree.freedoms[:, LINK]]]
            return [f.place, solve, keep], inputs, np.stack([self._batches.slots(r.a), self._batches.slots(r.tau)])

        mask = flags[self._tree.freedoms[self._order, LINK]]
        both = self._batches.run(
            "hybrid", build, {"q": q, "v": v, "a": a, "tau": tau, "prescribed": mask}, regular=True
        )
        return self._determined(both[..., 0, :], q, v, both[..., 1, :]), both[..., 1, :]

    def operational_inertia(
        self,
        q: ArrayLike,
        body: str,
        *,
        at: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        t: ArrayLike = 0.0,
    ) -> Array:
        """(J H⁻¹ Jᵀ)⁻¹ for the `jacobian` J, on the motions that the loops and constraints allow.

        That is the 6x6 inertia felt at a point of the `body`, in world axes, at the position `q` and the time `t`. `at`
        or `offset` chooses the point, as for `jacobian`. Where the body has fewer than six freedoms, it is a
        pseudoinverse.
        """
        L, d = self.mass_factors(q)
        allowed = self._allowed(q, t)[0]
        # With H = MᵀM, the rows of J Z (M Z)⁺ have the products J Z (Zᵀ H Z)⁺ Zᵀ Jᵀ.
        root = np.sqrt(np.abs(d))[..., None] * L @ allowed
        response = self.jacobian(q, body, at=at, offset=offset) @ allowed @ np.linalg.pinv(root, rtol=1e-12)
        inverse = np.linalg.pinv(response, rtol=1e-10)
        inertia: Array = np.swapaxes(inverse, -1, -2) @ inverse
        return inertia

    def constraints(self, q: ArrayLike, *, t: ArrayLike = 0.0) -> Array:
        """The values g at `q` and `t` of the joints that close loops, and then of the constraints on positions."""
        closure, others = self._closure(q, t), self._system.model.velocity_constraints
        return closure[..., : closure.shape[-2] - sum(term.width * len(term.on) for term in others), 0]

    def constraint_jacobian(self, q: ArrayLike, *, t: ArrayLike = 0.0) -> Array:
        """The matrix K at `q` and `t` with dg/dt = K v, apart from what the time itself adds.

        It has `size` columns. The rows of any velocity constraints follow those of g.
        """
        return self._closure(q, t)[..., 2:]

    def rank(self, q: ArrayLike, *, t: ArrayLike = 0.0) -> Any:
        """How many of the constraints are independent, at the position `q` and the time `t`."""
        return self._allowed(q, t)[1]

    def mobility(self, q: ArrayLike, *, t: ArrayLike = 0.0) -> Any:
        """How many independent velocities the constraints leave, at the position `q` and the time `t`."""
        return self.size - self.rank(q, t=t)

    def __repr__(self) -> str:
        return f"<JointSpace: {len(self.joint_names)} joints, {self.size} coordinates>"

    def _accelerate(self, f: Fields, algorithm: str) -> tuple[list[Program], list[View]]:
        """The program of the forward dynamics, and the fields that take v and tau."""
        r, applied = f.recursions, f.memory.like(f.q)
        factor: Program = [r.mass_matrix, r.factor] if self._constrained or algorithm == "crba" else []
        program: list[Program] = [f.place, r.move, factor]
        if algorithm == "aba":
            applied = r.tau
            program.append(r.forward_dynamics())
        else:
            program += [Clear(r.a), r.inverse_dynamics, f.memory.assign({r.a: applied.x - r.tau.x}), r.solve(r.a)]
        if self._constrained:
            closure, bodies, locate = f.loops
            program += [r.accelerate, locate, r.body_velocities(bodies.q, bodies.v), closure.close()]
        return program, [r.u, applied]

    def _closure(self, q: ArrayLike, t: ArrayLike) -> Array:
        """For each constraint: its value, its scale, and its row of K."""
        if not self._constrained:
            batch = np.broadcast_shapes(self._batches.checked("q", q).shape[:-1], _checks.array("t", t).shape)
            return np.zeros((*batch, 0, 2 + self.size))

        def build(f: Fields) -> Plan:
            closure, bodies, locate = f.loops
            rows, values = closure.rows, f.memory.like(closure.multipliers)
            evaluate = [
                f.memory.assign({values[numbers]: bodies.at(term, term.value)})
                for term, numbers in zip(rows.terms, rows.numbers, strict=True)
            ]
            slots = np.hstack([values.slots, rows.scales.slots, closure.K.slots[:, self._order]])
            return [f.place, locate, evaluate, closure.jacobian], [], slots

        return self._batches.run("closure", build, {"q": q}, t, constrained=True)

    def _allowed(self, q: ArrayLike, t: ArrayLike) -> tuple[Array, Any]:
        """Columns that span the velocities with K v = 0, some of them zero, and the rank of K."""
        closure = self._closure(q, t)
        if not self._constrained:
            return np.eye(self.size) + np.zeros((*closure.shape[:-2], 1, 1)), np.zeros(closure.shape[:-2], dtype=int)[
                ()
            ]
        # Scaled by inertias, the singular values have no units, and are about one at most.
        inertias = np.abs(np.einsum("...ii->...i", self.mass_matrix(q)))
        units = 1 / np.sqrt(np.maximum(inertias, 1e-6 * inertias.max(axis=-1, keepdims=True) + 1e-300))
        scales = np.sqrt(np.where(closure[..., 1:2] > 0, closure[..., 1:2], 1.0))
        _, values, directions = np.linalg.svd(closure[..., 2:] / scales * units[..., None, :])
        rank = (values > _RANK_TOLERANCE).sum(axis=-1)
        free = np.arange(self.size) >= rank[..., None]
        return units[..., None] * np.swapaxes(directions, -1, -2) * free[..., None, :], rank

    @cached_property
    def _regularisation(self) -> Array | None:
        """What the freedoms that have no inertia are given, if there are any."""
        extra = spanning_tree(self._system.model)[1][self._order]
        return extra if extra.any() else None

    def _determined(self, a: Array, q: ArrayLike, v: ArrayLike, tau: ArrayLike) -> Array:
        """Refuse an acceleration that only the regularisation resists, and warn of one that is not the mechanism's."""
        if self._left_out:
            warn(
                f"These accelerations leave out the mechanism's {listed(self._left_out)}. Put their efforts in tau, "
                "and take the joint space of mechanism.replace(forces=[])."
            )
        if (extra := self._regularisation) is not None:
            efforts = np.abs(self.inverse_dynamics(q, v, np.zeros(self.size))) + np.abs(np.asarray(tau, dtype=float))
            loaded = np.abs(extra * a) > 1e-5 * efforts.max(axis=-1, keepdims=True)
            if loaded.any():
                k = np.argwhere(loaded)[0, -1]
                name = next(name for name, part in self.slices.items() if k < part.stop)
                raise ModelError(
                    f"The mass matrix is singular: an effort acts on joint {name!r}, which has no inertia."
                )
        return a

    def _matrix(self, q: ArrayLike, *, factored: bool) -> Array:
        def build(f: Fields) -> Plan:
            r, freedoms, n = f.recursions, self._tree.freedoms, self.size
            slots, place = np.full((n, n), -1), np.argsort(self._order)
            i = j = np.arange(n)
            while len(i):
                slots[place[i], place[j]] = r.H.start + freedoms[i, ROW] + freedoms[j, DEPTH]
                j = freedoms[j, PARENT]
                i, j = i[j >= 0], j[j >= 0]
            program: Program = [f.place, r.mass_matrix, r.factor if factored else []]
            return program, [], slots if factored else np.maximum(slots, slots.T)

        require_room(self.size**2)
        return self._batches.run(("matrix", factored), build, {"q": q}, regular=factored)
