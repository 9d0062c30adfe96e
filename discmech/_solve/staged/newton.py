"""Newton's method for equations in stages, after a quasi-Newton iteration that takes each stage on its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.backend.executable import Executable
from ..._compile.ir.memory import Call, View
from ..._compile.ir.program import Clear, If, Program, Root, While, instructions
from ..._compile.tracing.symbol import SX
from ..elements import Assignment, Multipliers, Unknowns
from ..jacobian import Jacobian
from ..newton import Newton, StoppingTest
from .equations import StagedEquations
from .jacobian import StagedJacobian

#: The quasi-Newton iteration gives up unless every two corrections shrink by this ratio.
_CONTRACTION = 1 / 16
# Corrections, in units of the increments' share of the tolerance, after which its matrix is factored again, and below
# which it has come near enough for Newton's method to go on from there.
_FAR, _NEAR = 1e13, 1e7
#: The error that the iteration leaves is alike from step to step, and would make the energy drift. So it goes on past
#: the test, until that error is estimated at this share of the tolerance.
_LEFT = 1e-4
#: The tolerance grows with the positions, as of a rotor that has turned for long, though the equations may not depend
#: on them. So that share falls with the increments' share of the tolerance, between these bounds.
_SHORT, _SHORTEST = 1e-2, 1e-9


class StagedNewton(Newton):
    """The `unknowns` and `multipliers` are ordinary fields, whose rows hold one stage after another.

    Where the equations are `regular`, a solve begins with the matrix that couples no stages, and the same test accepts
    x. If those corrections shrink slowly, Newton's method starts as it would have without them. `guess` sets the
    replicated multipliers from the ordinary ones, for that first attempt at `solve_from_guess`.
    """

    def __init__(
        self,
        unknowns: Unknowns,
        multipliers: Sequence[Multipliers],
        equations: StagedEquations,
        reference: View,
        *,
        regular: SX,
        guess: Program,
    ) -> None:
        self._equations, memory, replicas = equations, reference.memory, equations.replicas
        self._wholes = [unknowns.x, *(group.x for group in multipliers)]
        single = replace(unknowns, x=equations.x)
        with replicas.fields():
            self._diagonal = Jacobian(memory, single, equations.multipliers, equations.diagonal)
            self._single_test = StoppingTest(single, equations.fields[1:], self._diagonal, reference, equations.x)
        self._single_residuals = equations.program(equations.residuals_into(self._diagonal.residuals))
        self._evaluation: Program = [equations.scatter(equations.fields, self._wholes), equations.evaluation]
        super().__init__(memory, unknowns, multipliers, [], reference)

        start, quickly = equations.scatter([equations.x], [unknowns.x]), self._quasi_newton_by_stage(regular)
        zeros = replicas([Clear(y) for y in equations.fields[1:]])
        self.solve = self._after([start, zeros, quickly], self.solve)
        self.solve_from_guess = self._after([start, guess, quickly], self.solve_from_guess)

    def _linearise(self, multipliers: Sequence[Multipliers]) -> Jacobian:
        jacobian = StagedJacobian(self.unknowns, multipliers, self._equations, self._diagonal)
        jacobian.assemble = [self._evaluation, jacobian.derivatives, jacobian.assemble]
        jacobian.factor = [jacobian.assemble, jacobian.plan.factor]
        return jacobian

    def _residual(self) -> tuple[Program, Program]:
        gather = self._equations.gather(self.jacobian.residuals.values(), self._diagonal.residuals.values())
        return [], [self._evaluation, self._single_residuals, gather]

    def _bound_rounding(self, noise: Mapping[int, View]) -> Program:
        equations = self._equations
        single = {x.start: equations.replicas.field(len(x), x.width) for x in equations.fields}
        return [equations.bound_rounding(single), equations.gather(noise.values(), single.values())]

    def _after(self, attempt: Program, solve: Root) -> Root:
        assign, spent = self._memory.assign, self._memory.field()
        exactly = [assign({spent: self.iterations.x}), solve.body, assign(add={self.iterations: spent.x})]
        return replace(solve, body=[attempt, If(self.failed, exactly)])

    def _quasi_newton_by_stage(self, allowed: SX) -> Program:
        """Iterates on the replicas, and changes the unknowns only if it has come near the solution.

        Unlike `quasi_newton`, it may factor again, and goes on past the test.
        """
        equations, test, diagonal = self._equations, self._single_test, self._diagonal
        memory, replicas = self._memory, equations.replicas
        totals, near = {field: ca.sum2(replicas.columns(field)) for field in test.reset}, memory.field()
        begin, progress = self._progress()
        verdict = {
            self.failed: test.unsolved,
            self.iterations: self.iterations.x + 1,
            self._factor: test.unsolved * (test.error > (_FAR * test.own_share) ** 2),
            near: ca.logic_or(1 - test.unsolved, test.finite * (test.error < (_NEAR * test.own_share) ** 2)),
        }
        update = [memory.assign({x: x.x - diagonal.residuals[x.start].x}) for x in equations.fields]
        iteration: Program = [
            If(self._factor, [equations.program([equations.place]), replicas(diagonal.factor)]),
            [equations.evaluation, self._single_residuals],
            replicas([diagonal.substitute, [Clear(field) for field in totals], test.measure, update]),
            [memory.assign(totals), memory.assign(verdict | progress)],
        ]
        initial = {self._going: allowed, self._factor: 1, self.failed: 1, self.iterations: 0, near: 0}
        return [
            memory.assign(initial | begin),
            While(self._going, iteration),
            If(near, equations.gather(self._wholes, equations.fields)),
        ]

    def _progress(self) -> tuple[dict[View, float], dict[View, SX]]:
        """What to put before the first iteration and after each, to say whether to go on. All sizes are squares."""
        test, count = self._single_test, self.iterations.x
        before_last, rate, left = (self._memory.field() for _ in range(3))
        # The first correction shows no rate. One that passes is partly rounding error, so the earlier ones know better.
        shown = ca.if_else(count, test.error / test.last.x, _CONTRACTION)
        afresh = ca.logic_or(test.unsolved, count < 2)
        new_rate = ca.fmin(ca.if_else(afresh, _CONTRACTION, rate.x), shown)
        new_left = new_rate * ca.if_else(afresh, test.error, ca.fmin(test.error, left.x))
        enough = _LEFT / _SHORT * ca.fmin(ca.fmax(test.own_share, _SHORTEST), _SHORT)
        shrinks = test.error < _CONTRACTION**2 * before_last.x
        return {before_last: np.inf, test.last: np.inf}, {
            self._going: test.finite * shrinks * ca.logic_or(test.unsolved, new_left > enough**2),
            before_last: test.last.x,
            test.last: test.error,
            rate: new_rate,
            left: new_left,
        }

    def _furthest_from_solved(self, w: Array) -> str | None:
        equations, x, w = self._equations, self.unknowns.x, w.copy()
        Executable(self.residual, unoptimised=True)(w)
        scaling = {x.start: 1e-12 * np.tile(w[self.unknowns.inverse.slots], equations.replicas.count)}
        scaling |= {start: 1 / w[field.slots] for start, field in self.jacobian.scales.items()}
        errors = [
            np.nan_to_num(w[r.slots] ** 2 * scaling[start], nan=np.inf).max(axis=1)
            for start, r in self.jacobian.residuals.items()
        ]
        # An unmet constraint also unbalances its blocks, so it is the better one to name.
        worst = max(range(len(errors)), key=lambda k: errors[k].max())
        row = int(errors[worst].argmax())
        if name := equations.residuals[worst].name:
            return name(row)
        best, culprit = -1.0, None
        for step in equations.evaluate:
            if isinstance(step, Assignment) and step.name:
                on_row = (next(iter(step.values)).rows == row).any(axis=1)
                for call in instructions(equations.program([step])):
                    assert isinstance(call, Call)
                    sizes = np.where(on_row, np.abs(call.inspect(w)[1]).reshape(len(on_row), -1).max(axis=1), -1.0)
                    if sizes.max() > best:
                        best, culprit = sizes.max(), step.name(int(sizes.argmax()))
        return culprit
