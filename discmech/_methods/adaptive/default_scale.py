"""The default time scale: the reciprocal of a bound on the model's frequencies, summed term by term.

Coordinates are scaled by the roots of their masses, and norms are Frobenius norms. With the stiffness K = L_qq, the
whole force f, and each constraint's Hessian H divided by the norm of its gradient,

    ω⁴ = |K|² + (|L_qv|² + |F_v|²)² + |F_q|² + |H v|⁴ + |H|² |f|².

A velocity constraint A v + b = 0 counts likewise, with A for the gradient and ∂A/∂q for H, and adds |∂b/∂q|⁴/|A|⁴.

1/ω has a sharp peak wherever all these pass through zero, as a pendulum's K does. So terms on few coordinates add
their rates as well, which keeps σ smooth over a time σ:

    σ⁻⁸ = (ω⁴ + |L_qv'|²)² + |K'|^(8/3) + |K''/2|².
"""

from __future__ import annotations

from contextlib import suppress

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.ir.failures import Failure
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear
from ..._compile.tracing.graph import is_finite
from ..._compile.tracing.symbol import SX, elements
from ..._dynamics.bound_model import BoundModel
from ..._dynamics.equations import Dynamics
from ..._dynamics.formulation import add_vector
from ..._errors import ModelError
from ..._model.bound import BoundTerm
from ..._model.layout import Layout
from ..._statics.linearisation import Linearisation
from ..._warnings import warn
from .scales import Scale

#: A Hessian in more coordinates than this seldom vanishes all at once, and its derivatives are costly.
_FEW = 4
#: The most coordinates for which the first step is compared with the vibrations of a dense model.
_MOST_JUDGED = 150


def _along(matrix: SX, x: SX, direction: SX) -> SX:
    return ca.jtimes(ca.vec(matrix), x, direction).reshape(matrix.shape)


def require_autonomous(layout: Layout) -> None:
    """The default scale would let a step pass over many periods of a drive, and nothing would show it."""
    if layout.model.rates:
        raise ModelError(
            f"The default scale cannot tell how fast {layout.model.auxiliary.name(0)} varies, or makes the system "
            "vibrate. Give Adaptive a `longest` step that resolves that, or a `scale` of your own."
        )
    for term in (*layout.lagrangian, *layout.forces, *layout.all_constraints):
        if ca.depends_on(term.value, term.t):
            raise ModelError(
                f"The default scale cannot tell how fast {term.name(0)} varies with t. Give Adaptive a `longest` step "
                "that resolves that, or a `scale` of your own."
            )


class DefaultScale(Scale):
    reads_fibre = True

    def __init__(self, dynamics: Dynamics) -> None:
        super().__init__(dynamics)
        layout, memory, assign = dynamics.layout, dynamics.memory, dynamics.memory.assign
        self._dynamics, self._force = dynamics, layout.coordinates()
        #: The sums that are a frequency to the second, fourth, sixth and eighth power, and those of |H|² and |f|².
        sums = [memory.field() for _ in range(6)]
        self._second, self._fourth, self._sixth, self._eighth, self._curvature, load = sums
        shares = [
            *map(self._of_energy, layout.lagrangian),
            *map(self._of_force, layout.forces),
            *map(self._of_constraint, layout.all_constraints),
        ]
        forces = dynamics.formulation.force() | {term: dynamics.at(term, term.value) for term in layout.forces}
        loaded = any(self._curvature in share or self._eighth in share for share in shares)
        omega_4 = self._second.x**2 + self._fourth.x + self._curvature.x * load.x
        total = omega_4**2 + self._sixth.x ** (4 / 3) + self._eighth.x
        self.program = [
            [dynamics.metric.update, dynamics.update if layout.model.hamiltonian else []],
            [Clear(field) for field in (*sums, self._force)],
            add_vector(self._force, forces) if loaded else [],
            assign(add={load: ca.dot(dynamics.metric.inverse.x, self._force.x**2)}),
            [assign(add=share) for share in shares],
            assign({self.value: 1 / ca.sqrt(ca.sqrt(ca.sqrt(total)))}),
        ]

    def _norm(self, term: BoundTerm, *matrices: SX, by_fibre: bool = False) -> SX:
        """The sum of the squared norms of a force's derivatives by q, or by the term's second argument."""
        metric = self._dynamics.metric
        rows = metric.inverse[term.on].x
        columns = metric.weight[term.on].x if by_fibre and term.of_momentum else rows
        return self._dynamics.at(term, ca.dot(rows, sum(x * x for x in matrices) @ columns))

    def _of_energy(self, term: BoundTerm) -> dict[View, SX]:
        K, force = ca.hessian(term.value, term.q)
        gyroscopic = ca.jacobian(force, term.v)
        share = {self._fourth: self._norm(term, K), self._second: self._norm(term, gyroscopic, by_fibre=True)}
        if term.q.numel() <= _FEW and not (K.is_constant() and gyroscopic.is_constant()):
            v, f = self._dynamics.v[term.on].x, self._force[term.on].x
            a = self._dynamics.metric.inverse[term.on].x * f

            def rates(matrix: SX) -> list[SX]:
                """The parts of a rate count apart, so that they cannot cancel."""
                return [_along(matrix, term.q, v), _along(matrix, term.v, f if term.of_momentum else a)]

            second = _along(rates(K)[0], term.q, v), _along(K, term.q, a)
            share[self._fourth] += self._norm(term, *rates(gyroscopic), by_fibre=True)
            share[self._sixth] = self._norm(term, *rates(K))
            share[self._eighth] = self._norm(term, *second) / 4
        return share

    def _of_force(self, term: BoundTerm) -> dict[View, SX]:
        by_q, by_v = (ca.jacobian(term.value, x) for x in (term.q, term.v))
        share = {self._fourth: self._norm(term, by_q), self._second: self._norm(term, by_v, by_fibre=True)}
        return {field: ca.if_else(is_finite(x), x, 0) for field, x in share.items()}  # drag has no slope at rest

    def _of_constraint(self, term: BoundTerm) -> dict[View, SX]:
        rows = [self._bending(term, g) for g in elements(term.value)]
        # One row of a joint can lose its lever arm as the bodies turn, and all its rows together cannot.
        groups = [sum(rows[1:], rows[0])] if self._dynamics.layout.model.mechanism else rows
        fourth, curvature = ca.SX(0), ca.SX(0)
        for sizes in groups:
            Hv, H, Tvv, T = ca.vertsplit(ca.if_else(sizes[0] > 0, sizes[1:] / sizes[0], 0))
            fourth, curvature = fourth + Hv**2 + Tvv, curvature + ca.sqrt(H**2 + T)
        if term.traced and term.traced.intrinsic:  # no force loads a quaternion's unit length
            return {self._fourth: fourth}
        return {self._fourth: fourth, self._curvature: curvature}

    def _bending(self, term: BoundTerm, g: SX) -> SX:
        """The squared norms of g's gradient, of H v and H, and of T v v and T. T = ∂H/∂q serves at an inflection."""
        inverse, v = self._dynamics.metric.inverse[term.on].x, self._dynamics.v[term.on].x
        G = ca.gradient(g, term.v if term.nonholonomic else term.q)
        H = ca.jacobian(G, term.q) if term.nonholonomic else ca.hessian(g, term.q)[0]
        b = term.at(g, term.q, None, term.t) if term.nonholonomic else ca.SX(0)
        Tvv = T = ca.SX(0)
        if term.q.numel() <= _FEW:
            Tvv = ca.dot(inverse, (_along(H, term.q, v) @ v) ** 2)
            T = ca.dot(ca.vec(inverse @ inverse.T), ca.jacobian(ca.vec(H), term.q) ** 2 @ inverse)
        G, Hv, H = ca.dot(inverse, G**2), ca.dot(inverse, (H @ v) ** 2), ca.dot(inverse, (H * H) @ inverse)
        Hv += ca.dot(inverse, ca.gradient(b, term.q) ** 2)
        return self._dynamics.at(term, ca.vertcat(G, Hv, H, Tvv, T))

    def judge_first_step(self, system: BoundModel, q: Array, t: float, h: float) -> None:
        """The scale takes the mass matrix for diagonal, so it misses a motion with far less inertia than that says."""
        masses = (term.mass for term in self._dynamics.layout.lagrangian)
        if system.model.hamiltonian or q.size > _MOST_JUDGED or all(ca.triu(M, False).is_zero() for M in masses):
            return
        with suppress(ModelError, np.linalg.LinAlgError):
            linear = Linearisation(system, q, t)
            inertias, motions = np.linalg.eigh(linear.M)
            stiffnesses, light = np.diag(motions.T @ linear.K @ motions), (inertias > 1e-10) & (inertias < 0.1)
            omega = np.sqrt((stiffnesses[light] / inertias[light]).max(initial=0))
            if omega * abs(h) > 1:
                warn(
                    f"The first step, of {abs(h):.3g}, does not resolve a vibration of period {2 * np.pi / omega:.3g}. "
                    "The default scale misses one that has far less inertia than its coordinates, as a thin rod's "
                    "twist has. Reduce h, or give Adaptive a `longest` step."
                )

    def explain(self, w: Array) -> Failure:
        if self.value.of(w)[0] == np.inf:
            return Failure(
                "the model has no frequency to take a scale from, as in free flight",
                advice="Give Adaptive a `longest` step, or a `scale` of your own.",
            )
        return Failure(
            "the model's higher derivatives, which give the default scale, are not finite",
            advice="Look there for a collision, or give Adaptive a `scale` of your own.",
        )

    def too_rough(self) -> Failure:
        return Failure(
            "the default scale is not smooth over the length of a step",
            advice="Reduce h, or give Adaptive a `longest` step. For a fast flyby, or a force that switches on, give "
            "it a smooth `scale` of your own.",
        )
