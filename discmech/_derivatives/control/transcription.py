"""An optimal control problem as a nonlinear program: its unknowns and equations, their bounds and their scales."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import casadi as ca
import numpy as np

from ..._checks import Array, Indices
from ..._compile.tracing.symbol import SX
from ..._errors import ModelError
from .equations import Equations, placed
from .manifold import Manifold, independent, null_space
from .program import Bounded, Element, NonlinearProgram, Solution, constraint_values, gradient
from .task import Mask, Task

#: In radians. Angles repeat, so the equations have false roots with long steps, which an optimiser would exploit.
LARGEST_TURN = 0.5


class Steps(NamedTuple):
    """A `total` of steps of size h from t0. An effort is held for `hold` of them."""

    t0: float
    h: float
    total: int
    hold: int

    @property
    def times(self) -> Array:
        return self.t0 + self.h * np.arange(self.total + 1)

    @property
    def periods(self) -> int:
        return -(-self.total // self.hold)


class Guess(NamedTuple):
    """Positions at evenly spaced times, with the coordinates that a user sees, and perhaps evenly spaced efforts."""

    positions: Array
    efforts: Array | None


def _numbered(*shapes: tuple[int, ...]) -> tuple[int, list[Indices]]:
    ends = np.cumsum([0, *map(np.prod, shapes)])
    return int(ends[-1]), [np.arange(a, b).reshape(x) for a, b, x in zip(ends, ends[1:], shapes, strict=False)]


def _blank(size: int, lower: float, upper: float) -> Bounded:
    return Bounded(np.full(size, lower), np.full(size, upper), np.ones(size))


def _bound(bounded: Bounded, entries: Indices, lower: Array | float, upper: Array | float) -> None:
    bounded.lower[entries], bounded.upper[entries] = lower, upper


class Transcription:
    """The unknowns are θ - θ₀ and the multipliers at each node, the efforts in each period, and the final velocity.

    The constraints are the balance and the model's constraints at each node, those on the final velocity, and bounds
    on the change of θ from node to node.

    Those bounds hold only a mean rate, about which an optimiser would let the velocity swing from step to step. So if
    any velocity is limited, the velocities between steps are unknowns too. Like the last, each has its step's momentum.
    """

    def __init__(self, equations: Equations, task: Task, steps: Steps, guess: Guess | None) -> None:
        self._equations, self.task, self.steps = equations, task, steps
        self.coordinates = c = equations.coordinates
        self._stages, n, m = len(equations.rule.nodes) - 1, c.size, equations.size
        self._times = np.append(np.add.outer(steps.times[:-1], steps.h * equations.rule.nodes[:-1]), steps.times[-1])
        nodes = len(self._times)
        lower, upper = task.limits["velocities"]
        # Equal limits fix the mean rate, which leaves the velocity no freedom.
        self._limited = (np.isfinite(lower) | np.isfinite(upper)) & (lower < upper)
        #: The nodes between steps that have a velocity.
        self._inner = self._stages * np.arange(1, steps.total if self._limited.any() else 1)
        inner = len(self._inner)
        size, (self._changes, self._multipliers, self._efforts, self._velocity, self._velocities, self._impulses) = (
            _numbered((nodes, n), (nodes, m), (steps.periods, len(task.actuated)), (n,), (inner, n), (inner, m))
        )
        count, (self._balances, self._closures, self._slips, self._increments, self._momenta, self._inner_slips) = (
            _numbered((nodes, n), (nodes, m), (m,), (nodes - 1, n), (steps.total, n if inner else 0), (inner, m))
        )
        self._unknowns, self._constraints = _blank(size, -np.inf, np.inf), _blank(count, -np.inf, np.inf)
        self.elements = [self._step(), self._end(), *([self._between()] if inner else [])]
        self._manifold = Manifold(equations, self._times)
        self._manifold.require_inertia()

        #: The first iterate.
        self.start = np.zeros(size)
        fixed, fixed_velocity = self._guess(guess)
        self._rows = [self._manifold.rows(x, t) for x, t in zip(self.start[self._changes], self._times, strict=True)]
        self._bound_unknowns(fixed, fixed_velocity)
        self._impose(fixed, fixed_velocity)
        self._scale()
        if not guess or guess.efforts is None:
            # A symmetric guess may be a stationary point that is no minimum, and IPOPT would stay there.
            noise = np.random.default_rng(0).normal(size=self._efforts.shape)
            self.start[self._efforts] = 1e-3 * noise * self._unknowns.scale[self._efforts]
        self.program = NonlinearProgram(self.elements, self._unknowns, self._constraints, self._cost_scale())

    # The elements.

    def _cost(self, cost: ca.Function, theta: SX, u: SX, t: SX, *efforts: SX) -> SX:
        return cost(ca.vertcat(theta, u, self._equations.readings(theta, u, t), *efforts))

    def _step(self) -> Element:
        equations, task, steps, s = self._equations, self.task, self.steps, self._stages
        changes = [ca.SX.sym("change", self.coordinates.size) for _ in range(s + 1)]
        multipliers = [ca.SX.sym("multipliers", equations.size) for _ in range(s)]
        used, t = ca.SX.sym("efforts", len(task.actuated)), ca.SX.sym("t")
        efforts = placed(used, task.actuated, len(self.coordinates.effort_labels))
        increments = (b - a for a, b in pairwise(changes))
        balances, closures = equations.step(changes, multipliers, efforts, t, steps.h)
        momentum = [balances[-self.coordinates.size :]] if self._momenta.size else []
        values = ca.vertcat(balances, closures, *increments, *momentum)
        cost = sum(w * self._cost(task.cost, *at, efforts) for w, *at in equations.path(changes, t, steps.h))

        own = s * np.arange(steps.total)[:, None] + np.arange(s + 1)
        held = self._efforts[np.arange(steps.total) // steps.hold]
        columns, rows = (
            np.hstack([x.reshape(steps.total, -1) for x in parts])
            for parts in (
                (self._changes[own], self._multipliers[own[:, :-1]], held),
                (self._balances[own], self._closures[own[:, 1:]], self._increments[own[:, :-1]], self._momenta),
            )
        )
        z = ca.vertcat(*changes, *multipliers, used)
        return Element(z, t, ca.cse(cost), ca.cse(values), columns, rows, steps.times[:-1])

    def _end(self) -> Element:
        c, final_cost, t = self.coordinates, self.task.final_cost, ca.SX.sym("t")
        change, u, multipliers = (ca.SX.sym("z", size) for size in (c.size, c.size, self._equations.size))
        cost = self._cost(final_cost, c.origin + change, u, t) if final_cost else ca.SX(0)
        values = ca.vertcat(*self._equations.end(change, u, multipliers, t))
        columns = np.concatenate([self._changes[-1], self._velocity, self._multipliers[-1]])
        rows, z = np.append(self._balances[-1], self._slips), ca.vertcat(change, u, multipliers)
        return Element(z, t, cost, ca.cse(values), columns[None], rows[None], self._times[-1:])

    def _between(self) -> Element:
        n, t = self.coordinates.size, ca.SX.sym("t")
        z = [ca.SX.sym("z", size) for size in (n, n, self._equations.size)]
        values = ca.cse(ca.vertcat(*self._equations.end(z[0], z[1], z[2], t)))
        columns = np.hstack([self._changes[self._inner], self._velocities, self._impulses])
        rows = np.hstack([self._momenta[:-1], self._inner_slips])
        return Element(ca.vertcat(*z), t, ca.SX(0), values, columns, rows, self._times[self._inner])

    # The first iterate.

    def _guess(self, guess: Guess | None) -> tuple[Mask, Mask]:
        """Gives the entries of the final position and velocity that are prescribed."""
        c, manifold, path = self.coordinates, self._manifold, np.zeros(self._changes.shape)
        if guess:
            given = np.linspace(self._times[0], self._times[-1], len(guess.positions))
            for k, values in enumerate(guess.positions.T):
                path[1:, k] = np.interp(self._times[1:], given, values) - c.origin[k]
            path = manifold.follow(path, np.arange(c.size) < c.shown)
        path, fixed = manifold.reach(path, self.task.target)
        self.start[self._changes] = path
        self.start[self._velocities] = np.gradient(path, self._times, axis=0)[self._inner]
        self.start[self._velocity], fixed_velocity = manifold.final_velocity(path[-1], self.task.target_velocity)
        if guess and guess.efforts is not None:
            nearest = (np.arange(self.steps.periods) + 0.5) / self.steps.periods * len(guess.efforts)
            self.start[self._efforts] = guess.efforts[nearest.astype(int)][:, self.task.actuated]
        return fixed, fixed_velocity

    def detour(self) -> Guess:
        """The first iterate, with a smooth random bulge. Along a straight line, some ways to steer may be missing."""
        c, share = self.coordinates, np.linspace(0, np.pi, self.steps.total + 1)
        bulge = np.sin(np.outer(share, [1, 2])) @ np.random.default_rng(1).uniform(0.3, 0.6, (2, c.size))
        signs = np.where(np.arange(c.size) % 2, -1, 1)
        return Guess((self.positions(self.start) + bulge * signs * self.sizes(self.start))[:, : c.shown], None)

    # Bounds.

    def _bound_unknowns(self, fixed: Mask, fixed_velocity: Mask) -> None:
        c, limits, unknowns = self.coordinates, self.task.limits, self._unknowns
        end, velocity = self.start[self._changes[-1]], self.start[self._velocity]
        determined = self._manifold.determined(end, fixed)
        target = np.where(fixed, self.task.target.values, np.where(determined, c.origin + end, np.nan))
        for when, kind, values in (
            ("starts at", "positions", c.origin),
            ("starts with the velocity", "velocities", c.velocity),
            ("is to end at", "positions", target),
            ("is to end with the velocity", "velocities", np.where(fixed_velocity, velocity, np.nan)),
        ):
            (lower, upper), slack = limits[kind], 1e-12 * np.abs(values).max(initial=0, where=~np.isnan(values))
            for k in np.flatnonzero((values < lower - slack) | (values > upper + slack)):
                raise ModelError(
                    f"The task is infeasible: {c.labels[k]} {when} {values[k]:.9g}, outside its limits "
                    f"({lower[k]:.9g}, {upper[k]:.9g}). Give others in limits[{kind!r}]."
                )
        _bound(unknowns, self._changes, *limits["positions"] - c.origin)
        _bound(unknowns, self._efforts, *limits["efforts"][:, self.task.actuated])
        _bound(unknowns, self._velocity, *limits["velocities"])
        _bound(unknowns, self._velocities[:, self._limited], *limits["velocities"][:, self._limited])
        _bound(unknowns, self._changes[0], 0, 0)
        # An equation that holds a coordinate on its bound, as in a closed gripper, would leave IPOPT no interior.
        _bound(unknowns, self._changes[-1, determined], -np.inf, np.inf)
        _bound(unknowns, self._changes[-1, fixed], end[fixed], end[fixed])
        _bound(unknowns, self._velocity[fixed_velocity], velocity[fixed_velocity], velocity[fixed_velocity])

    def _impose(self, fixed: Mask, fixed_velocity: Mask) -> None:
        c, equations, constraints, last = self.coordinates, self._equations, self._constraints, self._rows[-1]
        momentum = equations.momentum(0 * c.origin, c.velocity, self._times[0]).full().ravel()
        _bound(constraints, self._balances, 0, 0)
        _bound(constraints, self._balances[0], -momentum, -momentum)

        imposed = self._manifold.imposed(self._rows)
        _bound(self._unknowns, self._multipliers[~imposed], 0, 0)
        _bound(self._unknowns, self._impulses[~imposed[self._inner]], 0, 0)
        _bound(constraints, self._inner_slips[imposed[self._inner]], 0, 0)
        _bound(constraints, self._momenta[:-1], 0, 0)
        # The start keeps the constraints already, and the target keeps those that it leaves no freedom for.
        imposed[0], imposed[-1, : equations.holonomic] = False, False
        imposed[-1, independent(last.dg[:, ~fixed])] = True
        _bound(constraints, self._closures[imposed], 0, 0)
        _bound(constraints, self._slips[independent(last.G[:, ~fixed_velocity])], 0, 0)

        with np.errstate(divide="ignore"):
            self._fastest = LARGEST_TURN / (self.steps.h * c.turns)
        rates = np.clip(self.task.limits["velocities"], -self._fastest, self._fastest)
        _bound(constraints, self._increments, *np.diff(self._times)[:, None] * rates[:, None])

    # Scales.

    def _scale(self) -> None:
        """The impulse that the guess would need sets a typical kinetic energy, and that sets all the others."""
        c, span, roots = self.coordinates, np.ptp(self._times), 1 / self._manifold.units
        unforced = self.start.copy()
        unforced[self._efforts] = 0
        values = constraint_values(self.elements, unforced, len(self._constraints.scale))
        impulses = (values - self._constraints.lower)[self._balances] / roots
        if not np.isfinite(impulses).all():
            node, k = np.argwhere(~np.isfinite(impulses))[0]
            raise ModelError(
                f"Near t = {self._times[node]:g} the equation of {c.labels[k]} is not finite on the guess, which by "
                "default is a straight line to the target. Give a guess that stays where the model is defined."
            )
        if self._equations.size:
            motions = (null_space(rows.G) for rows in self._rows)
            impulses = np.array([Z @ (Z.T @ impulse) for Z, impulse in zip(motions, impulses, strict=True)])
        speed = np.abs(impulses).sum(axis=0).max()
        speed = max(speed, (np.ptp(self.start[self._changes], axis=0) * roots).max() / span)
        if not (self.start[self._changes].any() or self.start[self._velocity].any() or c.velocity.any()):
            speed = max(speed, roots.min() / span)  # a guess that stands still tells nothing of the motion

        units = np.minimum(speed * span / roots / 4, 2 * self.steps.h * self._fastest)
        momenta, lengths = speed * roots, np.array([rows.lengths for rows in self._rows])
        unknowns, constraints, length = self._unknowns.scale, self._constraints.scale, (units * roots).max()
        unknowns[self._changes], unknowns[self._velocity] = units, units / span
        unknowns[self._multipliers] = speed / lengths / self.steps.total
        constraints[self._balances], constraints[self._increments] = momenta, units / self.steps.total
        constraints[self._closures], constraints[self._slips] = lengths * length, lengths[-1] * length / span
        if self._inner.size:
            unknowns[self._velocities], unknowns[self._impulses] = (
                units / span,
                unknowns[self._multipliers[self._inner]],
            )
            constraints[self._momenta], constraints[self._inner_slips] = momenta, lengths[self._inner] * length / span

        # An effort's scale is the one that gives a typical momentum in the whole span.
        step = self.elements[0]
        by_efforts = ca.jacobian(step.values[: c.size * (self._stages + 1)], step.z[-len(self.task.actuated) :])
        shares = step.evaluate(by_efforts, self.start).reshape(self.steps.total, -1, self._stages + 1, c.size)
        response = np.abs(shares.sum(axis=2) / momenta).max(axis=2).sum(axis=0)
        unknowns[self._efforts] = 1 / np.where(response > 1e-12 * response.max(), response, response.max() or 1.0)

    def _cost_scale(self) -> float:
        """The cost's largest slope, a little off the guess, where it may have none."""
        scale = self._unknowns.scale
        slopes = [np.abs(gradient(self.elements, self.start + share * scale) * scale) for share in (0, 0.3)]
        if not np.isfinite(slopes[0]).all():
            raise ModelError(
                "The cost has no finite gradient on the guess. It must be smooth, also where the efforts are zero: "
                "write np.sqrt(u @ u + 1e-6) for a norm."
            )
        return float(np.nanmax([x.max() for x in slopes]) or 1.0)

    # Reading a solution.

    def positions(self, unknowns: Array) -> Array:
        """θ at the end of each step, and at the start."""
        return np.asarray(self.coordinates.origin + unknowns[self._changes[:: self._stages]])

    def final_velocity(self, unknowns: Array) -> Array:
        return unknowns[self._velocity]

    def sensitivity(self, solution: Solution) -> float:
        """The most that the least cost changes as a coordinate's target moves by the size of the motion."""
        return float(np.abs(solution.multipliers[self._changes[-1]] * self.sizes(solution.unknowns)).max())

    def efforts(self, unknowns: Array) -> Array:
        """A whole row for each period."""
        efforts = np.zeros((self.steps.periods, len(self.coordinates.effort_labels)))
        efforts[:, self.task.actuated] = unknowns[self._efforts]
        return efforts

    def sizes(self, unknowns: Array) -> Array:
        """For each coordinate, the size of the motion: its own range, or that of another with as much inertia."""
        ranges, units = np.ptp(unknowns[self._changes], axis=0), self._unknowns.scale[self._changes[0]]
        alike = np.minimum((ranges / self._manifold.units).max() * self._manifold.units, units)
        return np.asarray(np.maximum(ranges, alike) + 1e-3 * units + 1e-7 * np.abs(self.coordinates.origin))

    def too_fast(self, unknowns: Array) -> int | None:
        """A coordinate that turns by as much as a step allows, if there is one."""
        shares = np.abs(np.diff(unknowns[self._changes], axis=0) / np.diff(self._times)[:, None]).max(axis=0)
        shares /= self._fastest
        return int(shares.argmax()) if shares.max() > 1 - 1e-4 else None

    def active_limits(self, unknowns: Array) -> list[str]:
        """The user's bounds that are met."""
        c, found = self.coordinates, []
        rates = np.diff(unknowns[self._changes], axis=0) / np.diff(self._times)[:, None]
        for kind, noun, labels, values in (
            ("efforts", "effort", c.effort_labels, self.efforts(unknowns)),
            ("positions", "position", c.labels, c.origin + unknowns[self._changes[1:-1]]),
            ("velocities", "velocity", c.labels, np.vstack([rates, unknowns[self._velocities]])),
        ):
            lower, upper = self.task.limits[kind]
            room = np.minimum(values - lower, upper - values).min(axis=0, initial=np.inf)
            met = np.flatnonzero(room <= 1e-5 * np.abs(values).max(axis=0, initial=0))
            found += [f"the {noun} of {labels[k]}" for k in met if kind != "efforts" or k in self.task.actuated]
        return found

    def worst_violation(self, unknowns: Array) -> tuple[str, float]:
        """Which equation is furthest from holding and when, and by what share of its scale."""
        c, (lower, upper, scale) = self.coordinates, self._constraints
        values = constraint_values(self.elements, unknowns, len(scale))
        shares = np.nan_to_num(np.maximum(lower - values, values - upper) / scale, nan=np.inf, neginf=0)
        worst = shares.argmax()
        velocities = [f"the bound on the velocity of {label}" for label in c.labels]
        for rows, names, times in (
            (self._balances, [f"the equation of motion of {label}" for label in c.labels], self._times),
            (self._closures, self._equations.names, self._times),
            (self._increments, velocities, self._times),
            (self._momenta, velocities, self._times[self._inner]),
            (self._inner_slips, self._equations.names, self._times[self._inner]),
        ):
            for node, k in np.argwhere(rows == worst):
                return f"{names[k]} at t = {times[node]:.6g}", shares[worst]
        return f"{self._equations.names[worst - self._slips[0]]} at the end", shares[worst]
