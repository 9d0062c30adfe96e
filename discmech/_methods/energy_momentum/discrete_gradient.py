"""The energy-momentum scheme, from discrete gradients (written with a bar) of the traced terms:

    q₁ - q₀ = h ∂̄H/∂p,    p₁ - p₀ = -h (∂̄H/∂q - F) - Ḡᵀλ,    g(q₁) = 0.

On the double spherical pendulum this is the scheme of Wendlandt (1997, section 2.4.2). Time, and the
arguments of F, are taken at the middle of the step.
"""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.tracing.discrete_gradient import discrete_jacobian
from ..._compile.tracing.graph import held, holds_any
from ..._compile.tracing.symbol import SX, Operand, elements
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._model.bound import BoundTerm
from ..._model.model import Model, momentum
from ..._warnings import warn
from ..hamiltonian.canonical import Canonical
from ..implicit import Implicit
from ..roles import ODD
from ..symbols import Step
from .invariance import spoiled_momenta

#: The most coordinates that a varying mass matrix may couple, since it is inverted symbolically.
_INVERSE_LIMIT = 24
INSTEAD = "Use 'del', which keeps momentum exactly and energy nearly."


class DiscreteGradient(Implicit):
    """The momentum equation, times h/2, is the first of each block's equations."""

    consistent = reactions_repeat = False
    reaction_share = 1 / 2

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        #: Each function whose discrete gradient is taken. In these, `v` stands for the momentum.
        self.functions: list[tuple[BoundTerm, SX]] = []
        #: The momenta that are lost, by which parameters are zero, since a zero can switch a term off.
        self._spoiled: dict[bytes, list[str]] = {}
        self.add_rates_at_midpoint()

    def _add_forces(self, potentials: Sequence[BoundTerm], *, augment: bool) -> None:
        """p₁ - p₀ gains h (F - ∂̄V/∂q) - Ḡᵀλ, and g(q₁) = 0."""
        for step in map(self.symbols, potentials):
            minus_V = _at_rest(step.term, step.term.value)
            self._add_force(step, self._discrete_jacobian(step, minus_V).T, step.at_end(minus_V))
        for step in map(self.symbols, self.layout.forces):
            self._add_force(step, self._at_midpoint(step, step.term.value), rough=True)
        for step in map(self.symbols, self.layout.constraints):
            self._add_constraint(step, augment=augment)

    def _at_midpoint(self, step: Step, f: SX) -> SX:
        return step.at_midpoint(f)

    def _add_force(self, step: Step, force: SX, value: Operand = 0, *, rough: bool = False) -> None:
        self.add_residuals(step, [-(step.h**2) / 2 * force], rough=rough)
        self.add_impulse(step, step.h * force, value)
        self.add_midpoint_work(step)

    def _add_constraint(self, step: Step, *, augment: bool) -> None:
        g = step.term.value
        G = self._discrete_jacobian(step, g)
        self.add_constraint(step, lambda _, multiplier: G.T @ multiplier, [step.at_end(g)], augment=augment)

    def constraint_work(self, step: Step, multipliers: Sequence[SX], reactions: Sequence[SX]) -> SX:
        return ca.dot(reactions[0], step.u) * (-2 / step.h**2)

    def _discrete_jacobian(self, step: Step, f: SX) -> SX:
        """∂̄f/∂q, for which f(q₁) - f(q₀) = ∂̄f/∂q (q₁ - q₀) at the middle time."""
        term = step.term
        self.functions.append((term, f))
        slopes = discrete_jacobian(term.at(f, term.q, None, step.t_mid), term.q, step.q0, step.q1)
        if not self.layout.model.discrete_states or not holds_any(f):
            return slopes
        # The slopes of a search, such as a custom joint's, would take minutes to differentiate again. Newton's
        # method does without their derivative, at the cost of some iterations.
        self.differentiable = False
        return held(slopes)

    def validate(self, system: BoundModel, q: Array, v: Array, t: float) -> None:
        shared = system.shared
        if q.ndim == 3:  # one member speaks for an ensemble
            shared, q = shared[:, 0], q[..., 0]
        if (zeros := (shared[: self.layout.model.shared] == 0).tobytes()) not in self._spoiled:
            self._spoiled[zeros] = spoiled_momenta(self.layout, self.functions, shared, q, t)
        for complaint in self._spoiled[zeros]:
            warn(
                f"'energy-momentum' will keep the energy but not {complaint}. Write it through distances "
                "and dot products: scale or normalise vectors after a dot product, not before, and avoid "
                "triple products."
            )


class ConstantMass(DiscreteGradient):
    """For L = ½ vᵀMv - V, where the two equations give M u - h p₀ - h (p₁ - p₀)/2 = 0. M may be singular."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.add_initial_momentum()
        for step in map(self.symbols, self.layout.lagrangian):
            if (M := step.term.mass).nnz():
                self.add_residuals(step, [M @ step.u])
        self._add_forces(self.layout.lagrangian, augment=True)
        # Projecting onto the hidden constraint would spoil the energy. So the scheme's own velocity is
        # carried, and the output keeps its slip.
        self.v = self.carry("v", self.layout.coordinates(), ODD)
        self.finish(lambda u: {self.v: 2 * u / self.h.x - self.v.x})
        self.observe = self.observer(self.v.x, keep_slip=1)
        self.initialise = [self.initialise, self.memory.assign({self.v: self.last_increment() / self.h.x})]


class InPhaseSpace(DiscreteGradient):
    """The unknowns are u and z = h (p₁ - p₀)/2W, which the weights W make a length too.

    The equations are W z - h (p₁ - p₀)/2 = 0, with p₁ - p₀ as the sum of the impulses, and W (u - h ∂̄H/∂p) = 0.
    """

    nodes = (0.0, 0.0, 1.0)  # z takes the place of a stage, and is first guessed to be zero

    def _add_hamiltonian(self, step: Step, H: SX) -> None:
        """The term's symbol v stands for the momentum in H."""
        term, W = step.term, self.metric.weight[step.term.on].x
        q, p, h, (z, _) = term.q, term.v, step.h, step.increments
        self.functions.append((term, H))
        p1 = step.p0 + 2 * W * z / h
        start, end = ca.vertcat(step.q0, step.p0), ca.vertcat(step.q1, p1)
        slopes = discrete_jacobian(term.at(H, q, p, step.t_mid), ca.vertcat(q, p), start, end)
        dH_dq, dH_dp = ca.vertsplit(slopes.T, q.numel())
        self.add_residuals(step, [h**2 / 2 * dH_dq, -h * W * dH_dp])
        self.add_impulse(step, -h * dH_dq, term.at(H, step.q1, p1, step.t1))


class AnyHamiltonian(InPhaseSpace, Canonical):
    """For a system that is given by its Hamiltonian."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.add_weighted_unknowns()  # W z and W u
        for step in map(self.symbols, self.layout.lagrangian):
            self._add_hamiltonian(step, -step.term.value)
        self._add_forces([], augment=False)
        self.conclude()

    def _at_midpoint(self, step: Step, f: SX) -> SX:
        if not step.term.of_momentum:
            return step.at_midpoint(f)
        return step.term.at(f, step.q0 + step.u / 2, self.momentum(step, step.increments[0]), step.t_mid)


class VaryingMass(InPhaseSpace):
    """For L = ½ vᵀM(q)v + A(q)·v - V, with H = ½ (p - A)ᵀM⁻¹(p - A) + V."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.kinetic = T = self._kinetic()
        p, dynamics = T.v, self.dynamics  # from here on the term's v stands for the momentum
        H = _half_inverse_form(T.mass, p - _at_rest(T, T.derive(momentum))) - _at_rest(T, T.value)
        self._mass = self.memory.evaluator(dynamics.at(T, T.mass))

        step = self.symbols(T)
        self.add_weighted_unknowns()  # W z and W u
        self._add_hamiltonian(step, H)
        self._add_forces([V for V in self.layout.lagrangian if not ca.depends_on(V.value, V.v)], augment=False)
        self.finish(regularise=False)
        velocity = T.at(ca.gradient(H, p), step.q0, step.p0, step.t0)
        self.observe = [self.locate, self.memory.assign({dynamics.v[T.on]: velocity}), dynamics.update]
        self.observe += [self.states.observe] if self.states else []

    def _kinetic(self) -> BoundTerm:
        """The terms that depend on v as one term, whose instances share no block."""
        model = self.layout.model
        terms = [term for term in self.layout.lagrangian if ca.depends_on(term.value, term.v)]
        on = terms[0].on
        if all(np.array_equal(term.on, on) for term in terms) and np.unique(on).size == on.size == model.blocks:
            total = BoundTerm(model.size, on, terms[0].name)
            total.value = sum((term.at(term.value, total.q, total.v, total.t) for term in terms), ca.SX(0))
            return total
        return self.layout.merge(terms, "the kinetic energy")

    def validate(self, system: BoundModel, q: Array, v: Array, t: float) -> None:
        term = self.kinetic
        point = self.dynamics.workspace(system.shared, q, v, t)
        n = term.q.numel()
        mass = self._mass(point).reshape(-1, n, n)
        scale = np.sqrt(np.abs(np.einsum("kii->ki", mass)))
        if np.isfinite(mass).all() and (
            not scale.all() or np.linalg.cond(mass / scale[:, None] / scale[:, :, None]).max() > 1e13
        ):
            raise _singular()
        super().validate(system, q, v, t)


def _at_rest(term: BoundTerm, f: SX) -> SX:
    return term.at(f, term.q, None, term.t)


def _singular() -> ModelError:
    return ModelError(
        "'energy-momentum' needs a mass matrix that is constant or can be inverted, and this one is neither, "
        "as a quaternion's is. Describe rigid bodies with dm.Mechanism, or use 'del'."
    )


def _half_inverse_form(M: SX, p: SX) -> SX:
    """½ pᵀM⁻¹p. A diagonal entry divides after the squares are summed, which keeps rotational symmetry."""
    if ca.diag(M).nnz() < M.size1():
        raise _singular()
    if M.sparsity().is_diag():
        squares: dict[int, tuple[SX, Operand]] = {}
        for mass, entry in zip(elements(ca.cse(ca.diag(M))), elements(p), strict=True):
            squares[mass.element_hash()] = mass, squares.get(mass.element_hash(), (0, 0))[1] + entry**2
        return sum((total / mass for mass, total in squares.values()), ca.SX(0)) / 2
    if M.nnz() > _INVERSE_LIMIT**2:
        raise ModelError(
            f"'energy-momentum' inverts a varying mass matrix symbolically, and the limit for that is "
            f"{_INVERSE_LIMIT**2} entries; this one has {M.nnz()}. {INSTEAD}"
        )
    return ca.dot(p, ca.ldl_solve(p, *ca.ldl(M))) / 2
