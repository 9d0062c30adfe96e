"""Find the state of a mechanism that has some joint positions and velocities.

A plain joint, in no loop or constraint, takes its coordinates by moving everything beyond it. The others
are followed in small steps from the assembled position, which keeps each loop on its branch.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy  # which loads scipy.sparse on first use

from .._checks import EPSILON, Array, Indices
from .._dynamics.bound_model import BoundModel
from .._errors import ModelError
from .._model.model import Derivation, TracedTerm, jacobian, mass_matrix, rate, velocity_jacobian
from .._problem.initial import TOLERANCE
from .._warnings import listed, warn
from . import rotations
from .parts import Parts
from .rotors import RotorTerm

#: The most that a quaternion changes in one step along the way.
_STRIDE = 0.2
#: The change in a quaternion, to first order, from which a leap is tried: about a turn.
_FAR = 3.0
#: A mechanism is far from the origin at this many times its size.
_REMOTE = 1e4
#: The share of a body's size to which its position may be rounded without a warning.
_COARSE = 1e-4
_DUAL_REGULARISATION = 1e-14
#: Values for some joints, by their numbers.
Targets = Mapping[int, Array]


def _diagonal(values: Array) -> Any:
    """In compressed rows, since converting from SciPy's diagonal format costs more than a product does."""
    return scipy.sparse.csr_array((values, np.arange(len(values)), np.arange(len(values) + 1)), (len(values),) * 2)


def _saddle(M: Any, scale: Array, A: Any, firm: Any) -> Any:
    """[[S M S, Aᵀ], [A, 0]] for the diagonal S of `scale`, with a small shift on each row of A that is not `firm`."""
    rows, shifted = len(scale) + A.row, len(scale) + np.flatnonzero(np.logical_not(firm))
    values = scale[M.row] * M.data * scale[M.col], A.data, A.data, np.full(len(shifted), -_DUAL_REGULARISATION)
    places = np.hstack([M.row, rows, A.col, shifted]), np.hstack([M.col, A.col, rows, shifted])
    matrix = scipy.sparse.csc_array((np.hstack(values), places), shape=(sum(A.shape),) * 2)
    matrix.eliminate_zeros()
    return matrix


class Assembly:
    """A state, which starts as assembled. `q` and `v` have a row for each body."""

    def __init__(self, parts: Parts, system: BoundModel, t: float) -> None:
        self._parts, self._model, self._t = parts, system.model, t
        self._parameters, self.discrete_states = np.split(system.shared.copy(), [system.model.shared])
        self.q = parts.poses[:-1]
        self._twists = np.array([[body.velocity, body.angular_velocity] for body in parts.bodies])
        self.v = self._carried_along()
        self._size = parts.extent
        #: Far from the origin, lengths are measured from the mechanism, or they would magnify the errors in its turns.
        self._origin = parts.centres[0] * (np.abs(parts.centres[0]).max() > _REMOTE * self._size)
        self._roots = [body for body in parts.topology.order if parts.topology.inboard[body] is None]
        #: A constraint on bodies can involve any motion, so then nothing may be moved or held without it.
        self._anchored = any(use.bodies for use in parts.constraints)
        self._on_bodies = self._anchored or any(use.bodies for use in parts.velocity_constraints)
        terms = self._model.all_constraints
        rows = [(term, k) for term in terms for k in range(len(term.on)) for _ in range(term.width)]
        #: How many rows are of the constraints on positions. They come first.
        self._holonomic = sum(not term.nonholonomic for term, _ in rows)
        self._names = [term.name(k) for term, k in rows]
        #: The rows of velocity constraints, and of the heights that go with them.
        rolling = set(self._names[self._holonomic :])
        self._rolling = np.array([name in rolling for name in self._names])
        #: The constraints' rows that are a user's, that cannot be redundant, and that a refusal may name.
        self._users = np.array([term.joints is None and not term.intrinsic for term, _ in rows])
        self._firm = np.array([term.independent is not None and term.independent[k] for term, k in rows])
        closing = {k for k, closer in enumerate(parts.topology.closer) if closer == k}
        self._blamed = self._users | [term.joints is not None and term.joints[k] in closing for term, k in rows]

    def _carried_along(self) -> Array:
        return np.hstack([self._twists[:, 0], rotations.rate(self.q[:, 3:].T, self._twists[:, 1].T).T])

    def _values(self, term: TracedTerm, derivation: Derivation | None = None) -> Array:
        shared = np.concatenate([self._parameters, self.discrete_states])
        return term.evaluate(self.q, self.v, self._t, shared, derivation)

    def _stack(
        self, shares: Iterable[tuple[TracedTerm, Indices]], value: Derivation | None, slope: Derivation
    ) -> tuple[Array, Any]:
        """The terms' values and their sparse matrix of slopes, with each instance in its given rows."""
        values, triples = [np.zeros((2, 0))], [np.zeros((3, 0))]
        for term, rows in shares:
            columns = term.coordinates(self._model.size)[:, None, :]
            slopes = self._values(term, slope).reshape(*rows.shape, -1)
            values.append(np.stack([rows, self._values(term, value)]).reshape(2, -1))
            triples.append(np.stack(np.broadcast_arrays(slopes, rows[:, :, None], columns)).reshape(3, -1))
        (rows, results), (slopes, i, j) = np.hstack(values), np.hstack(triples)
        matrix = scipy.sparse.csr_array((slopes, (i.astype(int), j.astype(int))), shape=(len(rows), self.q.size))
        return results[rows.argsort()], matrix

    def _constraints(
        self, terms: Sequence[TracedTerm], value: Derivation | None, slope: Derivation
    ) -> tuple[Array, Any]:
        firsts = np.cumsum([0, *(term.width * len(term.on) for term in terms)])
        rows = [np.arange(*firsts[k : k + 2]).reshape(len(term.on), -1) for k, term in enumerate(terms)]
        return self._stack(zip(terms, rows, strict=True), value, slope)

    def _slips(self) -> tuple[Array, Any]:
        """The rates of the constraints on positions and then the velocity constraints, and their slopes by v."""
        rates, G = self._constraints(self._model.constraints, rate, jacobian)
        slips, A = self._constraints(self._model.velocity_constraints, None, velocity_jacobian)
        return np.concatenate([rates, slips]), scipy.sparse.vstack([G, A], format="csr")

    def _joints(self, quantity: str) -> tuple[Array, Any]:
        shares = [(report.traced, report.columns) for report in self._model.reports["joints", quantity]]
        return self._stack(shares, None, jacobian if quantity == "position" else velocity_jacobian)

    def _columns(self, joints: Iterable[int]) -> Indices:
        first = self._parts.first_coordinate
        return np.array([k for joint in joints for k in range(first[joint], first[joint + 1])], dtype=np.int64)

    def _least_change(self, metric: Any, A: Any, b: Array, firm: Any) -> Array:
        """The least x, in that metric, with A x = b. Rows that are not `firm` may be redundant or at odds."""
        assert self._model.weights
        scale = self._model.weights[0].ravel() ** -0.5
        A = A @ _diagonal(scale)
        lengths = np.sqrt(A.multiply(A).sum(axis=1))
        lengths[lengths == 0] = 1
        A, b = _diagonal(1 / lengths) @ A, b / lengths
        factors = scipy.sparse.linalg.splu(_saddle(metric.tocoo(), scale, A.tocoo(), firm))
        x = np.zeros(self.q.size)
        for _ in range(20):
            change = factors.solve(np.concatenate([np.zeros(len(x)), b - A @ x]))[: len(x)]
            x += change
            if np.abs(change).max() <= 1e-14 * np.abs(x).max():
                break
        return np.reshape(scale * x, self.q.shape)

    def _refusal(self, what: str, residual: Array) -> ModelError:
        blamed = self._blamed[: self._holonomic if what == "positions" else None]
        errors = np.nan_to_num(np.abs(residual[: len(blamed)]), nan=np.inf)
        worst = np.where(blamed | ~blamed.any(), errors, -1).argmax()
        if what == "velocities" and self._rolling[worst]:
            return ModelError(
                f"The mechanism cannot be assembled with these velocities: they violate {self._names[worst]}. "
                "Name fewer joints, so that the others can follow, or give velocities that do not slip."
            )
        return ModelError(
            f"The mechanism cannot be assembled with these {what}: {self._names[worst]} cannot close. "
            "They may be out of reach, or the way to them may meet a dead centre. Try naming other joints."
        )

    def move(self, positions: Targets, velocities: Targets, *, project: bool, poses: Array | None = None) -> None:
        """`poses` are those of all the bodies, if the `positions` are of a whole spanning tree."""
        parts, moved = self._parts, bool(positions) or poses is not None
        rates = np.zeros(parts.first_coordinate[-1])
        if self.v.any():
            self._settle_given_velocities(project=project, final=not moved and not velocities)
            rates = self._joints("velocity")[0]
        if poses is None:
            self._set_positions(positions)
        else:
            self._set_poses(poses, positions, project=project)
        if velocities or parts.constraints or parts.velocity_constraints or (moved and self.v.any()):
            self._set_velocities(velocities, rates)
        if parts.velocity_constraints and not project:
            self._require_no_slip()
        self._check_rounding()

    def stop(self) -> None:
        """Forget the bodies' own velocities."""
        self._twists, self.v = np.zeros_like(self._twists), np.zeros_like(self.v)

    def set_twists(self, twists: Array, *, project: bool) -> None:
        """Give each body its velocity and angular velocity, which suit the joints of a spanning tree."""
        self._twists = twists.reshape(-1, 2, 3)
        self.v = self._carried_along()
        slips, G = self._slips()
        if project:
            self.v += self._least_change(self._mass(), G, -slips, self._firm)
        else:
            self._require_met("velocities", self._unmet(G, slips, self.v))

    def _require_met(self, what: str, unmet: Array) -> None:
        if unmet.any():
            worst = np.nan_to_num(np.abs(unmet), nan=np.inf).argmax()
            raise ModelError(
                f"The joint_{what} violate {self._names[worst]} by {abs(unmet[worst]):.3g}. Pass project=True to take "
                "the nearest that do not, or give a dict of some joints, so that the others can follow."
            )

    def _set_positions(self, positions: Targets) -> None:
        parts = self._parts
        plain = {k: x for k, x in positions.items() if parts.plain[k] and not self._anchored}
        if parts.constraints or len(plain) < len(positions):
            self._reach([(k, x) for k, x in positions.items() if k not in plain])
        if (positions or parts.constraints) and not self._anchored:
            self._place_plain_joints(plain)

    def _set_poses(self, poses: Array, positions: Targets, *, project: bool) -> None:
        self.q = poses
        self._count_turns()
        for joint, x in positions.items():
            self._wind(joint, x)
        if project:
            self._follow({})
        else:
            g, G = self._equations({})
            self._require_met("positions", self._unmet(G, g, self.q))

    def _count_turns(self) -> None:
        for update in self._model.updates:
            self.discrete_states[update.taps] = self._values(update)

    def _wind(self, joint: int, x: Array) -> None:
        first, end = self._parts.first_discrete_state[joint : joint + 2]
        self.discrete_states[first:end] = self._parts.joints[joint]._discrete_states(x)

    def _check_rounding(self) -> None:
        assert self._model.weights
        weight, regularisation = self._model.weights
        distances, radii = np.abs(self.q[:, :3]).max(axis=1), np.sqrt(weight[:, -1] / weight[:, 0])
        shares = np.where(regularisation.any(axis=1), 0.0, EPSILON * distances / radii)
        if shares[k := int(shares.argmax())] > _COARSE:
            warn(
                f"Body {self._parts.bodies[k].name!r} is {distances[k]:.3g} from the origin, where rounding is "
                f"{shares[k]:.1g} of its size, and can spoil its rotation and its joints. Put the origin nearer."
            )

    def _mass(self) -> Any:
        assert self._model.weights
        n, size = self.q.shape
        blocks = self._values(self._model.lagrangian[0], mass_matrix).reshape(n, size, size)
        matrix = scipy.sparse.bsr_array((blocks, np.arange(n), np.arange(n + 1)))
        rotors = [term.position for term in self._model.lagrangian if isinstance(term, RotorTerm) and term.position]
        if rotors:
            slopes = self._constraints(rotors, None, jacobian)[1]
            matrix = matrix + slopes.T @ slopes
        return matrix + scipy.sparse.diags_array(self._model.weights[1].ravel())

    def _unmet(self, G: Any, residual: Array, x: Array) -> Array:
        """The residual, where it is more than rounding in x would explain."""
        length = max(np.abs(x[:, :3]).max(), self._size * np.abs(x[:, 3:]).max())
        scale = abs(G) @ np.tile(np.repeat([length, length / self._size], [3, 4]), len(x))
        return np.where(np.abs(residual) <= TOLERANCE / 10 * scale, 0.0, residual)

    def _settle_given_velocities(self, *, project: bool, final: bool) -> None:
        """They are `final` if no joint is named, so that the caller expects them to stay."""
        rates, G = self._slips()
        joints, unmet = np.flatnonzero(~self._users), self._unmet(G, rates / 10, self.v)
        if project:
            self.v += self._least_change(self._mass(), G[joints], -rates[joints], self._firm[joints])
            self._twists = np.stack(
                [self.v[:, :3], rotations.angular_velocity(self.q[:, 3:].T, self.v[:, 3:].T).T], axis=1
            )
        elif unmet[joints].any():
            worst = joints[np.abs(unmet[joints]).argmax()]
            raise ModelError(
                f"The bodies' velocities violate {self._names[worst]}. Give joint_velocities "
                "in their place, or pass project=True to take the nearest velocities that the joints allow."
            )
        # A constraint that they leave at rest, as a drive that starts its own joint, overrules nothing.
        elif final and (overruled := unmet * ~self._rolling * self._unmet(G, G @ self.v.ravel() / 10, self.v)).any():
            names = listed(list(dict.fromkeys(self._names[k] for k in np.flatnonzero(overruled))))
            warn(
                f"The bodies' velocities violate {names}, so they were changed. Give joint_velocities in their "
                "place, or pass project=True to accept the change."
            )

    def _require_no_slip(self) -> None:
        """The bodies that were given a velocity must not slip with it, on each other or on those that followed."""
        found, given = self.v, self._twists.any(axis=(1, 2))
        self.v = np.where(np.reshape(given, (-1, 1)), self._carried_along(), found)
        slips, A = self._slips()
        unmet = self._unmet(A, slips / 10, self.v) * self._rolling
        self.v = found
        if unmet.any():
            worst = np.abs(unmet).argmax()
            raise ModelError(
                f"The bodies' velocities violate {self._names[worst]}, which slips at {abs(slips[worst]):.3g}. Give "
                "joint_velocities in their place, or pass project=True to take the nearest velocities that do not slip."
            )

    def _reach(self, positions: list[tuple[int, Array]]) -> None:
        """More joints than a loop has freedoms agree only at the end of the way, so then the first few lead."""
        if not self._anchored:
            self._leap(dict(positions))
        q, discrete_states = self.q, self.discrete_states.copy()
        for leaders in [len(positions), *range(1, min(len(positions), 7))]:
            self.q, self.discrete_states = q, discrete_states.copy()
            try:
                self._skip_revolutions(dict(positions[:leaders]))
                self._follow(dict(positions[:leaders]))
                return self._follow(dict(positions)) if leaders < len(positions) else None
            except ModelError as error:
                refusal = error
        raise refusal

    def _equations(self, positions: Targets) -> tuple[Array, Any]:
        """The errors of the constraints and then of the joints' `positions`, and their slopes."""
        columns, wanted = self._columns(positions), np.concatenate([np.zeros(0), *positions.values()])
        (g, G), (x, J) = self._constraints(self._model.constraints, None, jacobian), self._joints("position")
        return np.concatenate([g, x[columns] - wanted]), scipy.sparse.vstack([G, J[columns]], format="csr")

    def _newton_step(self, G: Any, change: Array) -> Array:
        assert self._model.weights
        firm = np.pad(self._firm[: self._holonomic], (0, len(change) - self._holonomic))
        return self._least_change(_diagonal(self._model.weights[0].ravel()), G, change, firm)

    def _leap(self, positions: Targets) -> None:
        """Take joints in no loop through many turns at once, if their equations are linear, as a drive's or gear's."""
        parts, (before, G) = self._parts, self._equations(positions)
        tied = [k for k in np.flatnonzero(~parts.plain).tolist() if parts.topology.closer[k] is None]
        if not tied or not np.isfinite(before).all() or not np.isfinite(G.data).all():
            return
        step = self._newton_step(G, -before)
        if np.abs(step[:, 3:]).max() < _FAR:
            return
        q, discrete_states, x = self.q, self.discrete_states.copy(), self._joints("position")[1] @ step.ravel()
        self._place_plain_joints({k: x[self._columns([k])] for k in tied if not parts.joints[k]._ball})
        after = self._equations(positions)[0]
        # Each equation must now be met, or be a loop's and be as it was.
        if not np.minimum(np.abs(after), np.abs(after - before)).max() <= 1e-9 * np.abs(before).max():
            self.q, self.discrete_states = q, discrete_states

    def _skip_revolutions(self, positions: Targets) -> None:
        """If one revolution of a crank brings every body back to its pose, count the rest in place of making them."""
        start, q, discrete_states = self._equations(positions)[0], self.q, self.discrete_states.copy()
        turns = np.abs(start).max() / (2 * np.pi)
        if not 3 < turns < np.inf:
            return
        self._follow(positions, 1 / turns)
        signs = np.sign((self.q[:, 3:] * q[:, 3:]).sum(axis=1, keepdims=True))
        change = np.hstack([(self.q[:, :3] - q[:, :3]) / self._size, self.q[:, 3:] - signs * q[:, 3:]])
        wound, whole = np.round((self.discrete_states - discrete_states) / (2 * np.pi)), np.floor(turns)
        self.q = np.hstack([q[:, :3], signs**whole * q[:, 3:]])
        self.discrete_states = discrete_states + 2 * np.pi * whole * wound
        errors = self._equations(positions)[0] - (1 - whole / turns) * start
        if not (np.abs(change).max() < 1e-5 and np.abs(errors).max() < 1e-9 * turns):
            self.q, self.discrete_states = q, discrete_states

    def _follow(self, positions: Targets, share: float = 1.0) -> None:
        """Take that share off every equation's error, along a straight line, in steps."""

        def solve(target: Array) -> Array:
            for iteration in range(20):
                values, G = self._equations(positions)
                local = np.abs(self.q[:, :3] - self._origin) + np.abs(self._origin) / _REMOTE
                unmet = self._unmet(G, values - target, np.hstack([local, self.q[:, 3:]]))
                turns = self.discrete_states[: self._parts.auxiliary.first]
                angle = np.abs(np.append(start, turns)).max()  # many turns leave few digits
                unmet[np.abs(unmet) <= 4 * EPSILON * angle] = 0
                if not np.isfinite(values).all() or not np.isfinite(G.data).all():
                    break
                step = self._newton_step(G, target - values)
                if np.abs(step[:, 3:]).max() > _STRIDE / (1 + bool(iteration)):
                    return unmet
                self.q = self.q + step  # once more when the equations are met, which reaches round-off
                if not unmet.any():
                    break
            return unmet

        start = self._equations(positions)[0]
        done, stride = 0.0, 1.0
        while done < 1:
            before, goal = self.q, min(1.0, done + stride)
            unmet = solve((1 - share * goal) * start)
            if unmet.any():
                self.q, stride = before, stride / 2
                if share * stride * np.nan_to_num(np.abs(start).max(), nan=0.0) < 1e-6 * min(self._size, 1.0):
                    raise self._refusal("positions", unmet)
            else:
                done, stride = goal, stride * 1.5
                self._count_turns()

    def _place_plain_joints(self, positions: Targets) -> None:
        """Rebuild the trees from their roots. Joints that are not plain keep the pose that they have."""
        parts, topology = self._parts, self._parts.topology
        # Each body's motion from its assembled pose, as the quaternion r and the shift s in x -> r x + s.
        turns = rotations.product(
            np.vstack([self.q[:, 3:], rotations.IDENTITY]).T, rotations.conjugate(parts.quaternions.T)
        ).T
        matrices = np.moveaxis(rotations.matrix(turns.T), -1, 0)
        homes = parts.centres - self._origin
        shifts = np.vstack([self.q[:, :3], np.zeros(3)]) - self._origin - np.einsum("bij,bj->bi", matrices, homes)
        moved = {body: (np.array(rotations.IDENTITY), np.zeros(3)) for body in (-1, *self._roots)}
        for body in topology.order:
            joint, above = topology.inboard[body], topology.above[body]
            if joint is None or above is None:
                continue
            if joint in positions:
                turn, shift = self._displacement(joint, positions[joint])
                if parts.ends[joint, 1] != body:
                    turn, shift = rotations.conjugate(turn), -shift @ rotations.matrix(turn)
            elif parts.plain[joint]:
                moved[body] = moved[above]
                continue
            else:
                turn = rotations.product(rotations.conjugate(turns[above]), turns[body])
                shift = (shifts[body] - shifts[above]) @ matrices[above]
            r, s = moved[above]
            turn = rotations.product(r, turn)
            moved[body] = turn / np.linalg.norm(turn), rotations.matrix(r) @ shift + s
        r, s = (np.array([moved[body][k] for body in range(len(self.q))]).T for k in (0, 1))
        centres = np.einsum("ijb,bj->ib", rotations.matrix(r), homes[:-1]) + s + self._origin[:, None]
        self.q = np.vstack([centres, rotations.product(r, parts.quaternions[:-1].T)]).T

    def _displacement(self, joint: int, x: Array) -> tuple[Array, Array]:
        """How a joint's child moves when its parent stays as assembled. This also winds the joint's angles."""
        parts = self._parts
        kind = parts.joints[joint]
        offset, turn = map(np.asarray, kind._pose(kind._configuration(x), parts.constants[joint]))
        self._wind(joint, x)
        axes, origin = parts.axes[joint], parts.origins[joint, 0] - self._origin
        turn = np.hstack([turn[0], axes @ turn[1:]])
        return turn, origin + axes @ offset - rotations.matrix(turn) @ origin

    def _set_velocities(self, velocities: Targets, rates: Array) -> None:
        """Plain joints and floating roots keep the rates that they had, unless they are given others."""
        parts, size = self._parts, self._model.size
        self.v = self._carried_along()
        keeping = parts.independent & (not self._on_bodies)
        held = sorted({*velocities, *np.flatnonzero(keeping).tolist()})
        for joint, given in velocities.items():
            rates[self._columns([joint])] = given
        columns, (slips, G), (present, J) = (
            self._columns(held),
            self._slips(),
            self._joints("velocity"),
        )
        roots = np.array([] if self._on_bodies else self._roots, dtype=np.int64)
        pins = scipy.sparse.eye_array(self.q.size, format="csr")[(size * roots[:, None] + np.arange(size)).ravel()]
        A = scipy.sparse.vstack([G, J[columns], pins], format="csr")
        b = np.concatenate([-slips, (rates - present)[columns], np.zeros(pins.shape[0])])
        plain = np.repeat(keeping, np.diff(parts.first_coordinate))
        change = self._least_change(
            self._mass(),
            A,
            b,
            np.concatenate([self._firm, plain[columns], np.zeros(pins.shape[0], dtype=bool)]),
        )
        unmet = self._unmet(A, A @ change.ravel() - b, np.abs(self.v) + np.abs(change))
        self.v = self.v + change
        if unmet.any():
            raise self._refusal("velocities", unmet)
