"""The discrete Euler-Lagrange equations of a step, as expressions that an optimiser can differentiate.

A rule interpolates the coordinates y: the bodies' own, or in joint space the configuration x. With the nodes
y₀ … yₛ of a step, and Dₖ = ∂L_d/∂yₖ plus the discrete forces, the balance at a node is

    Σ Φᵀ Dₖ - Gᵀλ = 0,    Φ = ∂ẏ/∂u,

summed over the steps that share it. Φᵀ annuls the reactions of a tree's joints, so the motion is that of the method
in maximal coordinates, without its multipliers. G has the rows of the remaining constraints.
"""

from __future__ import annotations

from typing import NamedTuple

import casadi as ca
import numpy as np

from ..._checks import Array, Indices
from ..._compile.tracing.symbol import SX, stacked
from ..._methods.variational.traced import Traced
from ..._model.model import Model, pull_back
from .coordinates import Coordinates, Point


class Quadrature(NamedTuple):
    """L_d = h Σ wⱼ L(Σ Aⱼₖ yₖ, Σ Bⱼₖ yₖ / h), where yₖ is at the fraction `nodes[k]` of the step."""

    nodes: Array
    weights: Array
    A: Array
    B: Array

    @classmethod
    def of(cls, rule: Traced) -> Quadrature:
        """From a rule of that form, traced on one coordinate."""
        a, b = (ca.vertcat(*(getattr(call, x) for call in rule.calls)) for x in "ab")
        slopes = [ca.jacobian(rule.value, rule.results), *(ca.jacobian(x, ca.vertcat(*rule.q)) for x in (a, b))]
        weights, A, B = (ca.evalf(x).full() for x in ca.substitute(slopes, [rule.h], [ca.SX(1)]))
        return cls(np.array(rule.nodes), weights.ravel(), A, B)


def _function(inputs: list[SX], outputs: list[SX]) -> ca.Function:
    return ca.Function("f", inputs, [ca.densify(x) for x in outputs], {"cse": True})


class Equations:
    """Of the `driven` model, whose last discrete states are the efforts. A position is given as θ - θ₀.

    The `size` constraints are rows of the form G u + b = 0, of which the first `holonomic` are the rates of g = 0.
    """

    def __init__(self, coordinates: Coordinates, driven: Model, rule: Quadrature, *, in_joints: bool) -> None:
        self.coordinates, self.rule = coordinates, rule
        c, (change, u), t = coordinates, (ca.SX.sym(x, coordinates.size) for x in "zu"), ca.SX.sym("t")
        theta = c.origin + change
        x = ca.SX.sym("x", c.configuration(theta).numel())
        rate = ca.SX.sym("rate", x.numel())
        self._bodies = _function([x, rate], [q := c.position(x), ca.jtimes(q, x, rate)])
        self._in_joints = in_joints

        configuration = c.configuration(theta)
        motion = [configuration, c.rate(configuration, u)]
        at = self._at(motion[0], motion[1], t, c.discrete_states(theta))
        y, y_rate = motion if in_joints else at[:2]
        covector = ca.SX.sym("D", y.numel())
        self._place = _function([change], [y])
        self._pull_back = _function([change, covector], [ca.substitute(pull_back(y_rate, u, covector), u, 0 * u)])

        self._forces = self._derivatives(driven, y.numel())
        momentum = ca.gradient(c.total(driven.lagrangian, at), u)
        #: Each takes the position, u and t.
        self.momentum, self.mass = (_function([change, u, t], [f]) for f in (momentum, ca.jacobian(momentum, u)))
        self._constrain(change, u, at)

    def _at(self, x: SX, rate: SX, t: SX, discrete_states: SX) -> Point:
        q, v = self._bodies(x, rate)
        return Point(q, v, t, discrete_states)

    def _point(self, y: SX, rate: SX, t: SX, discrete_states: SX) -> Point:
        return (self._at if self._in_joints else Point)(y, rate, t, discrete_states)

    def _derivatives(self, driven: Model, size: int) -> ca.Function:
        """From y, ẏ, t and the discrete states to ∂L/∂y + F and ∂L/∂ẏ."""
        y, rate = ca.SX.sym("y", size), ca.SX.sym("rate", size)
        at = self._point(y, rate, ca.SX.sym("t"), ca.SX.sym("states", driven.discrete_states))
        L, F = self.coordinates.total(driven.lagrangian, at), ca.SX.zeros(at.q.shape)
        for term in driven.forces:
            for entries, value in self.coordinates.instances(term, at):
                F[entries] += value
        by_y, by_rate = ca.vertsplit(ca.gradient(L, ca.vertcat(y, rate)), size)
        return ca.Function("f", [y, rate, *at[2:]], [by_y + pull_back(at.v, rate, F), by_rate])

    def _rows(self, at: Point, *, nonholonomic: bool) -> list[tuple[SX, str]]:
        terms = [term for term in self.coordinates.constraints if term.nonholonomic == nonholonomic]
        return [
            (entry, term.name(k, row))
            for term in terms
            for k, (_, value) in enumerate(self.coordinates.instances(term, at))
            for row, entry in enumerate(ca.vertsplit(ca.densify(value)))
        ]

    def _constrain(self, change: SX, u: SX, at: Point) -> None:
        c = self.coordinates
        theta, rates = ca.SX.sym("theta", c.size), ca.SX.sym("u", c.size)
        free = Point(*(ca.SX.sym("x", part.numel()) for part in at))
        ties = [(entry, name) for value, name in c.ties(theta, free) for entry in ca.vertsplit(value)]
        rows = [[*self._rows(free, nonholonomic=False), *ties], self._rows(free, nonholonomic=True)]
        g, f = (stacked([entry for entry, _ in kind]) for kind in rows)
        self.names = [name for kind in rows for _, name in kind]
        self.size, self.holonomic = len(self.names), g.numel()

        # A rotation vector in a tie stands still, so there the rate of θ may be taken as u.
        slips = ca.vertcat(ca.jtimes(g, ca.vertcat(free.q, theta, free.t), ca.vertcat(free.v, rates, 1)), f)
        normals = ca.jacobian(slips, ca.vertcat(free.v, rates))
        lengths = ca.sqrt(normals**2 @ ca.DM(1 / np.append(c.own_weights, c.weights)))
        g, slips, lengths = _function([*free, theta, rates], [g, slips, lengths])(*at, c.origin + change, u)
        G, b, lengths = ca.substitute([ca.jacobian(slips, u), slips, lengths], [u], [ca.SX.zeros(u.shape)])
        self._on_path = _function(list(free), [f])
        multipliers = ca.SX.sym("multipliers", self.size)
        reaction = ca.substitute(pull_back(slips, u, multipliers), u, ca.SX.zeros(u.shape))
        self._reaction = _function([change, at.t, multipliers], [reaction])
        self._slips, self._g = _function([change, u, at.t], [slips]), _function([change, at.t], [g])
        #: From the position and t to g, ∂g/∂θ, G, b, and the length of each row of G if nothing else held the bodies.
        self.constraints = _function([change, at.t], [g, ca.jacobian(g, change), G, b, lengths])

    def step(self, changes: list[SX], multipliers: list[SX], efforts: SX, t: SX, h: float) -> tuple[SX, SX]:
        """Its share in the balance at each node, and the constraints that determine each node after the first."""
        c, (nodes, weights, A, B) = self.coordinates, self.rule
        states = c.discrete_states(c.origin + changes[0])
        first = self._place(changes[0])
        own = first.numel() == c.size and ca.is_equal(first, c.origin + changes[0], 2)
        increments = ca.horzcat(*(x - changes[0] if own else self._place(x) - first for x in changes))
        D, slips = ca.SX.zeros(increments.shape), []
        for w, a, b in zip(weights, A, B, strict=True):
            point = first + increments @ ca.DM(a), increments @ ca.DM(b / h), t + h * float(a @ nodes)
            by_y, by_rate = self._forces(*point, ca.vertcat(states, efforts))
            D += by_y @ ca.DM(h * w * a).T + by_rate @ ca.DM(w * b).T
            slips.append(h * self._on_path(*self._point(*point, states)))
        times = [t + h * node for node in nodes.tolist()]
        balances = list(map(self._pull_back, changes, ca.horzsplit(D)))
        for k, multiplier in enumerate(multipliers):
            balances[k] -= self._reaction(changes[k], times[k], multiplier)
        return ca.vertcat(*balances), ca.vertcat(*map(ca.vertcat, map(self._g, changes[1:], times[1:]), slips))

    def end(self, change: SX, u: SX, multipliers: SX, t: SX) -> tuple[SX, SX]:
        """The last balance makes the momentum that of the velocity u, up to a reaction. And u keeps the constraints."""
        return -self.momentum(change, u, t) - self._reaction(change, t, multipliers), self._slips(change, u, t)

    def path(self, changes: list[SX], t: SX, h: float) -> list[tuple[float, SX, SX, SX]]:
        """At each point of the rule: its weight, and θ, u and t on the polynomial through the nodes' θ."""
        c, (nodes, weights, A, B) = self.coordinates, self.rule
        theta, rate, found = ca.SX.sym("theta", c.size), ca.SX.sym("rate", c.size), []
        x = c.configuration(theta)
        velocities = _function([theta, rate], [c.velocities(x, ca.jtimes(x, theta, rate))])
        for w, a, b in zip(weights.tolist(), A, B, strict=True):
            there = c.origin + ca.horzcat(*changes) @ ca.DM(a)
            found.append(
                (h * w, there, velocities(there, ca.horzcat(*changes) @ ca.DM(b / h)), t + h * float(a @ nodes))
            )
        return found

    def readings(self, theta: SX, u: SX, t: SX) -> SX:
        """What a controller's law would be given there."""
        c = self.coordinates
        x = c.configuration(theta)
        at = self._at(x, c.rate(x, u), t, c.discrete_states(theta))
        return ca.vertcat(t, at.q, at.v, c.joints(theta, u, at), c.system.parameter_vector)


def placed(values: SX, entries: Indices, size: int) -> SX:
    """A column of zeros with the values at those entries."""
    result = ca.SX.zeros(size)
    result[entries.tolist()] = values
    return result
