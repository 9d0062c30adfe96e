"""What the schemes in position-momentum form share: each step solves for the increment u of q."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import casadi as ca
import numpy as np

from .._checks import Array, Indices
from .._compile.ir.memory import View
from .._compile.ir.program import Clear, Copy, If, Program, Root
from .._compile.tracing.symbol import SX, Operand
from .._compile.tracing.unfused import unfused
from .._dynamics.bound_model import BoundModel
from .._dynamics.formulation import add_vector
from .._dynamics.metric import Metric
from .._model.bound import BoundTerm
from .._model.model import Model
from .._solve.descent import second_attempt
from .._solve.elements import Element, Multipliers, Unknowns
from .._solve.newton import Newton, squared_norms
from .action import add_action
from .auxiliary import Collocation, GaussCollocation
from .independent_rows import IndependentRows
from .predictor import Predictor, StagedPredictor
from .roles import EVEN, ODD, Role
from .scheme import Scheme
from .symbols import Step

_FAR = 1e3


class Implicit(Scheme, ABC):
    """The `unknowns` of each block are a vector for each of the `stages`, of which the last is u = q₁ - q₀.

    Solving for u, not the new position, keeps the digits that (q₁ - q₀)/h would lose. Likewise p changes by a sum
    of impulses. A subclass writes its step in the `symbols` of each term with the `add_` methods, then calls `finish`.
    """

    consistent = starts_many = True
    # A step divides the constraints' rounding error by its length.
    finest = 1000
    #: The fractions of the step that the stages reach, after a zero for its start.
    nodes: Sequence[float] = (0.0, 1.0)
    #: The matrix K of the momentum balances, of which there is one for each of its rows. They are multiplied by
    #: -h K⁻¹, so that each meets Newton's method as the same system, near [[M, Gᵀ], [G, 0]].
    inertia: Array = np.ones((1, 1))
    #: How much of a constraint's impulse enters those balances.
    reaction_share = 1.0
    #: Whether the reactions of repeated holonomic rows stay dependent within a step, as gradients at a node do.
    reactions_repeat = True

    @property
    def further_vectors(self) -> int:
        """How many more vectors of unknowns each block has after its stages. They too are scaled to be lengths."""
        return 0

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.stages = len(self.nodes) - 1
        self._vectors = self.stages + self.further_vectors
        self.q, self.p = self.carry_sum("q", EVEN), self.carry_sum("p", ODD)
        self.unknowns = self.layout.coordinates(self._vectors)
        self._predictor = (
            StagedPredictor(self, self.unknowns, self.onward, self._vectors)
            if self.stages > 1
            else Predictor(self, self.unknowns, self.onward)
        )
        #: The last solution, and then differences of those before it.
        self.history = self._predictor.history
        # Along a motion that has neither mass nor constraint, an unknown stays as guessed. Extrapolating there would
        # sum the rounding errors three times over.
        self.undetermined = self.carry("undetermined", self.memory.field(), EVEN)
        self.metric = Metric(self.layout, self.q, lambda on: self.last_increment(on) / self.h.x, self.t.x)
        self.prepare.append(self.metric.prepare)
        self.after_step = lambda term, f: term.at(
            f, self.q[term.on].x, self.last_increment(term.on) / self.h.x, self.t.x
        )
        self._independent: IndependentRows | None = None
        if model.velocity_constraints:
            self._independent = IndependentRows(self, self.q, self.metric, holonomic=not self.reactions_repeat)
        #: The auxiliary states, once a subclass has added their rates.
        self.states: Collocation | None = None
        self._elements: list[Element] = []
        self._multipliers: list[Multipliers] = []
        self._impulses: list[Program] = []
        self._works: list[Program] = []
        self._dp, self._total = self.layout.coordinates(), self.memory.field()

    # The vocabulary.

    def symbols(self, term: BoundTerm) -> Step:
        x, q, p, W = (field[term.on] for field in (self.unknowns, self.q, self.p, self.metric.weight))
        step = Step(term, self.t.x, self.h.x, q.x, p.x, self.nodes, self.split(x.x), x, self.further(x.x), W.x)
        return replace(step, with_z=self.states.at_fraction) if self.states else step

    def add_rates(self, states: Collocation, at_stages: Callable[[Step], Sequence[SX]]) -> None:
        """Solve for the auxiliary states too. `at_stages` gives a rate at the q, v and t of each of their stages.

        This comes before any force is added, since those read the states.
        """
        for rate in states.rates:
            step = self.symbols(rate.term)
            velocity = self.last_increment(rate.term.on) / step.h
            states.add_rate(rate, step.slots, at_stages(step), partial(rate.term.at, q=step.q0, v=velocity, t=step.t0))
        self.states = states

    def add_rates_at_midpoint(self) -> None:
        if self.layout.model.rates:
            self.add_rates(GaussCollocation(self, 1), lambda step: [step.at_midpoint(step.term.value)])

    def add_initial_momentum(self) -> None:
        """Add p₀ to the first momentum balance."""
        self._elements.append(Element({self.unknowns: self._rows([-self.h.x * self.p.x])}))

    def add_weighted_unknowns(self) -> None:
        """Add to each equation its own unknown, times the weights of the `metric`."""
        weight = ca.repmat(self.metric.weight.x, self._vectors, 1)
        self._elements.append(Element({self.unknowns: weight * self.unknowns.x}))

    def add_to_balances(self, step: Step, momenta: Sequence[SX], *, rough: bool = False) -> None:
        """Add one vector to each momentum balance. If `rough`, a derivative that is not finite counts as zero."""
        self.add_residuals(step, [-step.h * momentum for momentum in momenta], rough=rough)

    def add_residuals(self, step: Step, residuals: Sequence[SX], *, rough: bool = False) -> None:
        """Add to the first equations of the term's blocks. A residual is a mass times a length."""
        reads = self.states.reads(step.term) if self.states else {}
        self._elements.append(Element({step.slots: self._rows(residuals)} | reads, step.term.name, rough))

    def add_impulse(self, step: Step, impulse: SX, value: Operand = 0) -> None:
        """Add to p₁ - p₀. The step fails unless the impulse is finite, and the term's `value` too."""
        self._impulses += self.memory.assign(
            add={self._dp[step.term.on]: impulse, self._total: value + ca.sum1(impulse)}, name=step.term.name
        )

    def add_constraint(
        self, step: Step, reaction: Callable[[int, SX], SX], values: Sequence[SX], *, augment: bool = True
    ) -> None:
        """Make the `values` vanish, by the impulse -reaction(k, λₖ) in the balance k, which is linear in λₖ."""
        scaled, reactions = self.add_equations(
            step, lambda multipliers: [reaction(k, y) for k, y in enumerate(multipliers)], values, augment=augment
        )
        self.add_impulse(step, sum(reactions) * (-1 / self.reaction_share / step.h))
        if step.term in self.work:
            self.add_work(step, self.constraint_work(step, scaled, reactions))

    def add_equations(
        self, step: Step, residuals: Callable[[list[SX]], list[SX]], values: Sequence[SX], *, augment: bool = True
    ) -> tuple[list[SX], list[SX]]:
        """Make the `values` vanish, by new multipliers and what they add to each balance. Gives both of those."""
        term, count = step.term, len(self.inertia)
        group = self.layout.multipliers(term, count, augmented=augment and self.metric.needs_augmenting(term))
        # The solver's multipliers y are scaled as the balances are, so that K y = reaction_share h λ.
        scaled = ca.horzsplit(group.x.x.reshape((-1, count)) @ ca.DM(self.inertia.T))
        if self._independent:
            kept = self._independent.kept(term)
            scaled, values = [kept * y for y in scaled], [kept * value for value in values]
        added = residuals(scaled)
        self._multipliers.append(group)
        self._elements.append(Element({step.slots: self._rows(added), group.x: ca.vertcat(*values)}, term.name))
        return scaled, added

    def add_work(self, step: Step, work: SX) -> None:
        """Count what a term does in a step, if its work is reported."""
        if step.term in self.work:
            self._works += self.memory.assign(add={self.work[step.term]: work})

    def add_action(self, value: SX) -> None:
        """Add a term's share of the discrete Lagrangian, which is summed only for the modified energy."""
        self._works.append(add_action(self, value))

    def add_midpoint_work(self, step: Step) -> None:
        if step.term in self.work:
            self.add_work(step, step.h * step.at_midpoint(self.layout.powers[step.term]))

    @abstractmethod
    def constraint_work(self, step: Step, multipliers: Sequence[SX], reactions: Sequence[SX]) -> SX:
        """A moving constraint's work, from its multipliers and their reactions, both times `reaction_share` h."""

    # What lies underneath.

    def split(self, x: SX) -> list[SX]:
        """Each stage's vector, from the unknowns of some blocks."""
        return self.layout.split(x, self._vectors)[: self.stages]

    def further(self, x: SX) -> list[SX]:
        return self.layout.split(x, self._vectors)[self.stages :]

    def _rows(self, equations: Sequence[SX]) -> SX:
        """The first equations of some blocks, scaled, and in the order of their unknowns."""
        padded = [*equations, *[ca.SX.zeros(equations[0].shape)] * (self._vectors - len(equations))]
        count = len(self.inertia)
        padded[:count] = ca.horzsplit(ca.horzcat(*padded[:count]) @ ca.DM(np.linalg.inv(self.inertia).T))
        return self.layout.join(padded)

    def _end(self, on: Indices) -> SX:
        return self.q[on].x + self.split(self.unknowns[on].x)[-1]

    def last_increment(self, on: Indices | None = None) -> SX:
        return self.split((self.history[0] if on is None else self.history[0][on]).x)[-1]

    def finish(
        self,
        also: Callable[[SX], dict[View, SX]] = lambda u: {},
        *,
        regularise: bool = True,
        first: Program = (),
        guess: Program = (),
        solver: Callable[[Unknowns, View], Newton] | None = None,
    ) -> None:
        """Build the programs. `also` gives more assignments to make with the new increment.

        `first` is executed before Newton's method, once the discrete states are up to date. `guess` then improves
        the unknowns that it starts from. A `solver` has the equations itself, and takes the unknowns and the reference.
        """
        memory, x, h = self.memory, self.unknowns, self.h
        unknowns = self.metric.unknowns(x) if regularise else replace(self.metric.unknowns(x), regularisation=None)
        self.locate: Program = [Copy(self.dynamics.q, self.q), Copy(self.dynamics.t, self.t)]
        reference, predictor = memory.field(1, 2), self._predictor
        states = self.states
        others = [*self._multipliers, states.unknowns] if states else self._multipliers
        elements = self._elements + (states.elements if states else [])
        self.newton = solver(unknowns, reference) if solver else Newton(memory, unknowns, others, elements, reference)
        weight = self.metric.weight.x
        # Where the Jacobian depends on the multipliers, the last step's make it nearly right at once.
        # Redundant ones still start from zero, so that they cannot wander.
        groups = self._multipliers if self.newton.jacobian.reads_multipliers else []
        role = Role(h_power=2, guess=True)  # saved runs know these previous multipliers as "pull"
        previous = {group.x: self.carry(f"pull_{k}", memory.like(group.x), role) for k, group in enumerate(groups)}
        warm = predictor.smooth.x * (1 - self.dynamics.redundant.x)
        rescue: Program = []
        if self.layout.model.switched:
            again: Program = [memory.assign({x: self.history[0].x}), guess]
            rescue = second_attempt(memory, self.newton, unknowns, others, again)
        # A mechanism's attitudes are of unit size wherever it is, so its distance must not loosen their tolerance.
        size = ca.fmin(ca.fabs(self.q.x), _FAR) if self.layout.model.weights else self.q.x
        self.solve: Program = [
            self.metric.update,
            [states.begin, states.recover(self.observer(self.last_increment() / h.x))] if states else [],
            Clear(reference),
            predictor.predict(add={reference: squared_norms(weight, size)}),
            guess,
            [memory.assign({y: ca.if_else(warm, old.x, 0)}) for y, old in previous.items()],
            self.safeguarded(self.newton.solve_from_guess if previous else self.newton.solve),
            rescue,
            self.newton.check,
        ]
        if self._independent:
            self.solve = self._independent.confirmed(self.solve, self._end, ca.sqrt(reference.x[0]))

        # Nor can any force undo the rounding errors in p along such a motion, so they are let go.
        leftover = self.split(self.newton.jacobian.residuals[x.start].x)[: len(self.inertia)]
        unbalanced = ca.horzcat(*leftover) @ ca.DM(self.inertia.sum(axis=0))
        drain = [self.newton.residual, memory.assign(add={self._dp: unbalanced / h.x})]

        u = self.split(x.x)[-1]
        sums = self.accumulate(self.q, u) | self.accumulate(self.p, self._dp.x)
        commit: Program = [
            predictor.commit(lambda x: ca.dot(weight, self.split(x)[-1] ** 2), sums | also(u)),
            [Copy(old, y) for y, old in previous.items()],
            states.commit if states else [],
        ]
        tally = memory.assign(predictor.judge(1 - self.undetermined.x), add={self.iterations: self.newton.iterations.x})
        finite = self.require_finite(self._total, self._impulses, "the momentum")
        self.step = [
            [self.layout.update(self.q), first, self.solve],
            [Clear(self._dp), self._impulses, If(self.undetermined, drain), finite],
            [self._works, commit, tally],
        ]
        self.initialise = self._initialiser()
        if rows := self._independent:
            self.chooses, self.step = rows.redundant, [rows.review, self.step]
            self.initialise = [self.initialise, rows.begin]
        self.observe = self.observer(self.last_increment() / h.x)

    def safeguarded(self, solve: Root) -> Root:
        """Newton's method, with whatever a subclass does when it goes astray."""
        return solve

    def _initialiser(self) -> Program:
        dynamics = self.dynamics
        # The first p is to have the bits of `System.at`.
        momenta = {term: unfused(p) for term, p in dynamics.formulation.momentum().items()}
        least_velocity: Program = [Clear(dynamics.v), dynamics.update, dynamics.project(self.p).checked]
        reach = [*self.nodes[1:], *[0.0] * self.further_vectors]
        return [
            [Copy(self.q, dynamics.q), Copy(dynamics.t, self.t), Clear(self.p), add_vector(self.p, momenta)],
            If(self.undetermined, least_velocity),
            self._predictor.start(ca.vertcat(*(node * self.h.x * dynamics.v.x for node in reach))),
        ]

    def observer(self, guess: SX, *, keep_slip: Operand = 0) -> Program:
        """The carried p is only first-order accurate off the hidden constraint, so output projects a copy."""
        dynamics, settle = self.dynamics, self.work_of_projection()
        return [
            self.locate,
            self.memory.assign({dynamics.v: guess}),
            dynamics.update,
            dynamics.project(self.p, keep_slip=keep_slip).checked,
            [settle, self.states.observe if self.states else []],
        ]

    def onward(self, x: SX) -> SX:
        """A block's unknowns in the next step, as well as those in this one can tell."""
        return x

    def start(self, w: Array, system: BoundModel, q: Array, v: Array) -> None:
        t = self.t.of(w)[0]
        self.undetermined.of(w)[:] = self.dynamics.is_singular(system.shared, q, v, t, constraints=False)
        if self._independent:
            self._independent.redundant.of(w)[:] = self.dynamics.is_singular(system.shared, q, v, t, constraints=True)
        super().start(w, system, q, v)
