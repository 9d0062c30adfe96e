"""A scheme's auxiliary states z, with ż = f(q, v, z, t): carried beside q, and solved for with an implicit step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import factorial
from typing import NamedTuple

import casadi as ca
import numpy as np
from numpy.polynomial import legendre

from .._checks import Array
from .._compile.ir.memory import View
from .._compile.ir.program import Clear, Copy, If, Program
from .._compile.tracing.graph import round_off
from .._compile.tracing.symbol import SX, Operand
from .._compile.tracing.trace import capital
from .._model.bound import BoundTerm
from .._solve.elements import Element, SecondaryUnknowns
from .order_reduction import watch_order
from .roles import EVEN
from .runge_kutta.families import gauss, lagrange_basis
from .runge_kutta.tableau import Tableau
from .scheme import Scheme

#: A stiff state is warned of if other stiff states drive this share of its change.
_COUPLED = 0.01
#: A change below this share of a state's size is not judged.
_NOISE = 1e-10


class Rate(NamedTuple):
    """The `term` gives the rate of the entries `own` of z. It `decay`s each at λ = -∂f/∂z."""

    term: BoundTerm
    own: np.ndarray
    decay: SX


class Carried:
    """The carried `z`. Terms read the field `point`, which is to z as the q of `dynamics` is to the scheme's."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme, layout = scheme, scheme.layout
        self.point = layout.z
        self.z = scheme.carry_sum("auxiliary", EVEN, like=self.point)
        self.rates = list(self._rates())
        layout.initial_z.append(self.z)
        #: To execute once the scheme's position and velocity are in `dynamics`.
        self.observe: Program = Copy(self.point, self.z)

    def _rates(self) -> Iterator[Rate]:
        layout = self._scheme.layout
        for name, traced in layout.model.rates.items():
            term, own = layout.bind(traced), layout.model.auxiliary.places[name].reshape(len(traced.on), -1)
            assert term.z is not None
            columns = np.flatnonzero(np.isin(term.z.rows[0], own[0])).tolist()
            yield Rate(term, own, -ca.densify(ca.diag(ca.jacobian(term.value, term.z.x[columns, :]))))

    def evaluate(self, into: View, f: Callable[[BoundTerm], SX] = lambda term: term.value) -> Program:
        """Put ż, or another expression of each rate, at the point of `dynamics` into a field like z."""
        at, assign = self._scheme.dynamics.at, self._scheme.memory.assign
        return [assign({into[own]: at(term, f(term))}, name=term.name) for term, own, _ in self.rates]

    def find_rates(self, into: View) -> Program:
        """Put ż there, or stop if it is not finite."""
        rates, total = self.evaluate(into), self._scheme.memory.field()
        return [rates, self._scheme.memory.assign(add={total: into.x}), self._scheme.require_finite(total, rates)]

    def find_noise(self, into: View) -> Program:
        """Put the rounding error of ż there, in units of the machine epsilon."""
        return self.evaluate(into, lambda term: noise(term, ca.norm_inf(term.v)))

    def advance(self, increment: SX) -> Program:
        """Add the increment to z, or stop if that is not finite. So this goes before the rest of a step's sums."""
        scheme, assign = self._scheme, self._scheme.memory.assign
        total, names = scheme.memory.field(), scheme.layout.model.auxiliary.name
        test = assign(add={total: self.z.x + increment}, name=names)
        return [test, scheme.require_finite(total, test), assign(scheme.accumulate(self.z, increment))]


def carried_by(scheme: Scheme) -> Carried | None:
    """For an explicit scheme whose `observe` is complete otherwise, if its model has auxiliary states."""
    if not scheme.layout.model.rates:
        return None
    states = Carried(scheme)
    scheme.observe = [scheme.observe, states.observe]
    return states


def noise(term: BoundTerm, speed: SX) -> SX:
    """The rounding error of a rate, in units of the machine epsilon, if that of the velocities is `speed`."""
    return round_off(term.value) + ca.sum2(ca.fabs(ca.jacobian(term.value, term.v))) * speed


class Collocation(Carried):
    """Unknowns Kᵢ = h f(Qᵢ, Vᵢ, Zᵢ, tᵢ) for Newton's method, with Zᵢ = z₀ + Σ aᵢⱼKⱼ and z₁ = z₀ + Σ bⱼKⱼ.

    A scheme calls `add_rate` for each of the `rates`, and writes its forces with `at`. It executes `begin` and then
    `recover` before its solve, and `commit` after.
    """

    def __init__(self, scheme: Scheme, tableau: Tableau) -> None:
        super().__init__(scheme)
        memory, self._tableau, self.c = scheme.memory, tableau, tableau.c
        self._K, self._size = (memory.field(len(self.z), tableau.stages) for _ in range(2))
        #: hλ at the start of the step.
        self._stiffness = memory.like(self.z)
        #: z₀ less the carried z.
        self._offset = memory.like(self.z)
        self.unknowns = SecondaryUnknowns(self._K, size=self._size)
        self.elements: list[Element] = []
        self.begin: list[Program] = [Clear(self._K)]
        increment = ca.dot(ca.DM(tableau.b_p), self._K.x) + self._offset.x
        self.commit: list[Program] = [memory.assign(scheme.accumulate(self.z, increment)), Copy(self.point, self.z)]

    def recover(self, observe: Program) -> Program:
        """Find z₀ where it is not the carried z. `observe` is the scheme's, with that of these states."""
        return []

    def _increments(self, K: SX, stiffness: SX) -> SX:
        """Zᵢ - z₀, with a row for each stage and a column for each entry of z."""
        return ca.DM(self._tableau.a_p) @ K

    def at(self, term: BoundTerm, f: SX, weights: Sequence[Operand]) -> SX:
        """An expression of the term, with z = Σ wᵢZᵢ. The weights sum to 1."""
        if term.z is None:
            return f
        rows = term.z.rows
        increments = self._increments(self.slots(term).x.reshape((len(self.c), -1)), self._stiffness[rows].x.T)
        return ca.substitute(f, term.z.x, self.z[rows].x + (self._offset[rows].x + increments.T @ ca.vertcat(*weights)))

    def at_fraction(self, term: BoundTerm, f: SX, c: Operand) -> SX:
        """The same on the polynomial through the stages, at the fraction c of the step."""
        nodes = self.c.tolist()
        return self.at(term, f, [np.prod([(c - b) / (a - b) for b in nodes if b != a] or [1.0]) for a in nodes])

    def slots(self, term: BoundTerm) -> View:
        """The unknowns that the term reads. An element that holds it must list them."""
        assert term.z is not None
        return self._scheme.cache.memo((Collocation, term), lambda: self._K[term.z.rows])  # type: ignore[union-attr]

    def reads(self, term: BoundTerm) -> dict[View, SX]:
        """What a force's element must hold besides its residuals."""
        return {} if term.z is None else {self.slots(term): ca.SX(self.slots(term).x.numel(), 1)}

    def add_rate(self, rate: Rate, x: View, at_stages: Sequence[SX], at_start: Callable[[SX], SX]) -> None:
        """`at_stages` is the term's value at each (Qᵢ, Vᵢ, tᵢ), which depend on the unknowns x.

        `at_start` gives an expression of the term at about the first q, v and t of the step.
        """
        (term, own, decay), h, s = rate, self._scheme.h.x, len(self.c)
        assert term.z is not None
        K, columns = self.slots(term), np.flatnonzero(np.isin(term.z.rows[0], own[0])).tolist()
        slopes = ca.horzcat(*(self.at(term, f, unit) for f, unit in zip(at_stages, np.eye(s).tolist(), strict=True)))
        residuals = ca.SX(s, term.z.x.numel())
        residuals[:, columns] = K.x.reshape((s, -1))[:, columns] - h * slopes.T
        self.elements.append(Element({x: ca.SX(x.x.numel(), 1), K: ca.vec(residuals)}, term.name, rough=True))

        # An increment of q is known only as well as q is rounded.
        error = ca.fabs(h) * noise(term, ca.norm_inf(term.q) / ca.fabs(h))
        found = ca.substitute(at_start(ca.horzcat(h * decay, error)), term.z.x, self.z[term.z.rows].x)
        stiffness, error = ca.horzsplit(ca.if_else(ca.fabs(found) < np.inf, found, 0))
        size = ca.fabs(self.z[own].x) + error / ca.fmax(1, stiffness)
        self.begin += self._scheme.memory.assign(
            {self._stiffness[own]: stiffness, self._size[own]: ca.vec(ca.repmat(size.T, s, 1))}
        )


class GaussCollocation(Collocation):
    """Gauss's method with s stages, which has order 2s and is symmetric, for every state that the step resolves.

    It would let a stiff state oscillate about its slow value. So where hλ exceeds s(s + 1), the tableau moves by the
    share α = 1 - s(s + 1)/hλ towards that of the discontinuous Galerkin method, which is L-stable. That keeps the order
    at the stages, where forces read z, but not in z₁. The output mends that. It feeds back only into a step that
    is too short to damp the error, such as a side step.
    """

    def __init__(self, scheme: Scheme, stages: int) -> None:
        super().__init__(scheme, gauss(stages))
        top = legendre.Legendre.basis(stages - 1)(2 * self.c - 1)
        self._jump = ca.DM(np.outer(top, self._tableau.b * top) / 2)
        self._correct_output()
        self._watch_growth()
        self._watch_coupling()
        if stages > 1:
            x, increment = self._stiffness.x, ca.dot(ca.DM(self._tableau.b), self._K.x)
            self.commit.append(watch_order(scheme, stages, increment, x, self._damping(x), self._size.x[0]))

    def _correct_output(self) -> None:
        """Report P(t₁) for the polynomial with P + Ṗ/λ = g at the stages, and Ṗ = f at the end.

        The quasi-steady value g = z + f/λ is accurate even where z is not, and P = g - ġ/λ + g̈/λ² - ...
        """
        scheme, s, K, x = self._scheme, len(self.c), self._K.x, self._stiffness.x
        memory, assign = scheme.memory, scheme.memory.assign
        basis = np.linalg.inv(np.vander(np.append(self.c, 1) - 1, increasing=True))
        # hλ times the weights of g in g - P at the end, for the stages and then for the end itself.
        weights = sum(ca.DM(factorial(k) * basis[k]) * (-1 / x) ** (k - 1) for k in range(1, s + 1))
        at_stages, at_end = ca.vertsplit(weights, [0, s, s + 1])
        g = self._increments(K, x) + K / x - ca.dot(ca.DM(self._tableau.b), K)
        # Then P - z₁ = known + delay Ṗ, which one step of Newton's method solves.
        self._lag = lag = scheme.carry("auxiliary_lag", memory.field(len(self.z), 2), EVEN)
        shares = ca.vertcat(-ca.dot(at_stages, g), scheme.h.x * (1 - at_end / x)) / at_end
        self.commit += assign({lag: ca.if_else(x > s * (s + 1), shares, 0)})
        (known, delay), f, decay = ca.vertsplit(lag.x), memory.like(self.z), memory.like(self.z)
        decays = {rate.term: rate.decay for rate in self.rates}
        shift = (known + delay * f.x) / (1 + delay * decay.x)
        usable = (delay * decay.x > 0) * (ca.fabs(shift) < np.inf)
        self.observe = [
            [self.observe, self.evaluate(f), self.evaluate(decay, decays.__getitem__)],
            assign({self.point: self.z.x + ca.if_else(usable, shift, 0)}),
        ]

    def recover(self, observe: Program) -> Program:
        assign, any_due = self._scheme.memory.assign, self._scheme.memory.field()
        due = (self._lag.x[1] != 0) * (self._damping(self._stiffness.x) == 0)
        correct = assign({self._offset: ca.if_else(due, self.point.x - self.z.x, 0)})
        return [Clear(self._offset), Clear(any_due), assign(add={any_due: due}), If(any_due, [observe, correct])]

    def _damping(self, stiffness: SX) -> SX:
        """In a step backwards, the tableaux change places between their poles, so that neither pole is met."""
        s = len(self.c)
        return ca.if_else(stiffness < -1.4 * s, 1, 1 - s * (s + 1) / ca.fmax(stiffness, s * (s + 1)))

    def _increments(self, K: SX, stiffness: SX) -> SX:
        return super()._increments(K, stiffness) + self._jump @ K @ ca.diag(self._damping(stiffness))

    def _watch_growth(self) -> None:
        """A very short step is taken as one too far and one back. Those back do no harm, and cover little time."""
        layout, h = self._scheme.layout, self._scheme.h.x
        peaks, spans = layout.memory.field(len(self.z), 2), layout.memory.field(1, 2)
        direction = ca.vertcat(h > 0, h < 0)
        self.commit += layout.memory.assign({peaks: ca.fmax(peaks.x, -self._stiffness.x * direction)})
        self.commit += layout.memory.assign(add={spans: ca.fabs(h) * direction})
        states, limit = layout.model.auxiliary, len(self.c)

        def describe(w: Array) -> str | None:
            peak = (peaks.of(w).reshape(-1, 2) * (spans.of(w) > spans.of(w).sum() / 100)).max(axis=1)
            worst = int(peak.argmax())
            if not peak[worst] > limit:
                return None
            return (
                f"{capital(states.name(worst))} grows by a factor of e^{peak[worst]:.3g} within one step, which "
                "the method cannot follow. A state that decays does so in a step backwards, as compositions take. "
                "Reduce h, or for a stiff state use 'del', a Galerkin method or 'radau5'."
            )

        layout.monitors["auxiliary"] = describe
        layout.monitored += [peaks, spans]

    def _watch_coupling(self) -> None:
        """Each entry is damped by its own λ, which is right only if the fast modes are single entries."""
        scheme, s = self._scheme, len(self.c)
        layout, memory, h = scheme.layout, scheme.memory, scheme.h.x
        couplings = {rate.term: (rate.own, J) for rate in self.rates if not (J := _coupling(rate)).is_zero()}
        if not couplings:
            return
        # ż at the start of this step, and at the end of the last. Where z rings, they are opposite.
        slope, last = memory.like(self.z), memory.like(self.z)
        start, end = ca.vertsplit(ca.DM(_interpolation(self.c, np.array([0.0, 1.0]))) @ self._K.x / h)
        # Each entry's whole change, the part that other stiff entries drive, and the part that rings.
        sums = [memory.like(self.z) for _ in range(3)]
        self.commit += memory.assign({slope: start * (ca.fabs(h * start) > _NOISE * self._size.x[0])})
        for term, (own, J) in couplings.items():
            assert term.z is not None and scheme.after_step is not None
            rows, x, rate = term.z.rows, self._stiffness[own].x, slope[own].x
            drive, size = h * scheme.after_step(term, J), ca.fabs(rate)
            driven = self._damping(x) * ca.fabs(drive @ (self._damping(self._stiffness[rows].x) * slope[rows].x) / x)
            rings = (rate * last[own].x < 0) * (ca.fabs(drive @ slope[rows].x) > s * (s + 1) * size)
            shares = size, ca.if_else(self._damping(x) > 0, driven, 0), rings * (self._damping(x) == 0) * size
            self.commit += memory.assign(add={field[own]: y for field, y in zip(sums, shares, strict=True)})
        self.commit += memory.assign({last: end})
        states = layout.model.auxiliary

        def describe(w: Array) -> str | None:
            whole, driven, ringing = (field.of(w) for field in sums)
            if (found := driven > _COUPLED * whole).any():
                effect = "is stiff and follows another stiff state, so the method loses order"
            elif (found := ringing > whole / 2).any():
                effect = "oscillates with another state faster than the steps, and the method does not damp that"
            else:
                return None
            return f"{capital(states.name(int(found.argmax())))} {effect}. Use 'radau5', or reduce h."

        layout.monitors["coupled auxiliary states"] = describe
        layout.monitored += [last, *sums]


def _coupling(rate: Rate) -> SX:
    """∂f/∂z without each entry's slope by itself."""
    term, own, _ = rate
    assert term.z is not None
    others = ca.sparsify(ca.DM((own[0][:, None] != term.z.rows[0]).astype(float)))
    return ca.jacobian(term.value, term.z.x) * others


class OnTableau:
    """The `states` for an implicit tableau. Lobatto's are not stiffly stable, so Gauss's of that order stands in."""

    def __init__(self, scheme: Scheme, tableau: Tableau) -> None:
        s, self._there = tableau.stages, np.eye(tableau.stages)
        self._back = self._there
        self.states: Collocation
        if tableau.lobatto:
            self.states = GaussCollocation(scheme, s - 1)
            self._there, self._back = _interpolation(tableau.c, self.states.c), _interpolation(self.states.c, tableau.c)
        elif not tableau.partitioned and np.allclose(tableau.a, gauss(s).a, rtol=0, atol=1e-12):
            self.states = GaussCollocation(scheme, s)
        else:
            self.states = Collocation(scheme, tableau)

    def at_own_stages(self, values: Sequence[SX]) -> list[SX]:
        """From values at the tableau's stages, those at the stages of z."""
        return list(ca.horzsplit(ca.horzcat(*values) @ ca.sparsify(ca.DM(self._there.T))))

    def with_z(self, term: BoundTerm, values: Sequence[SX]) -> list[SX]:
        """Put its z into an expression of the term at each of the tableau's stages."""
        return [self.states.at(term, f, row) for f, row in zip(values, self._back.tolist(), strict=True)]


def _interpolation(nodes: Array, points: Array) -> Array:
    return np.asarray(legendre.legvander(2 * points - 1, len(nodes) - 1) @ lagrange_basis(nodes))
