"""Newton's method to round-off, as a program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np

from .._checks import EPSILON, Array
from .._compile.ir.failures import Failure, NotConverged, NotFinite
from .._compile.ir.memory import Call, Memory, View
from .._compile.ir.program import Clear, Copy, If, Program, Root, Stop, While, not_finite
from .._compile.lock import compiling
from .._compile.tracing.graph import is_finite, uncached_round_off
from .._compile.tracing.symbol import SX, Operand
from .elements import Element, Multipliers, Unknowns
from .jacobian import Jacobian, along

_TINY = float(np.finfo(float).tiny)
#: The tolerances of a correction in the weighted norm and in the plain one.
_TOLERANCES = ca.DM([4 * EPSILON, 64 * EPSILON])
_ITERATIONS, _PATIENCE = 60, 15
# The ratios of one correction to the last above which the Jacobian is factored again, round-off is
# suspected, and a correction from an old Jacobian is thrown away.
_REFACTOR, _STALL, _DISTRUST = 1 / 100, 1 / 4, 0.7


def squared_norms(weight: SX, x: SX) -> SX:
    return ca.vertcat(ca.dot(weight, x * x), ca.sumsqr(x))


def rarely(calls: list[Call]) -> list[Call]:
    for call in calls:
        call.kernel.rare = True
    return calls


class StoppingTest:
    """Measures the correction Δx, which `substitute` leaves in the residuals, against its tolerance.

    `measure` sums over the blocks. The expressions then hold until the assignments `reset` are made.
    """

    def __init__(
        self, unknowns: Unknowns, multipliers: Sequence[View], jacobian: Jacobian, reference: View, previous: View
    ) -> None:
        x, weight, memory = unknowns.x, along(unknowns.weight, unknowns.x), reference.memory
        dx = jacobian.residuals[x.start].x
        change, size = memory.field(1, 2), memory.field(1, 2)
        slack, reversal = memory.field(), memory.field()
        self.reset = dict.fromkeys((reversal, slack, change, size), 0)
        self.measure = memory.assign(
            add={
                change: squared_norms(weight, dx),
                size: squared_norms(weight, x.x - dx),
                reversal: ca.dot(weight * dx, x.x - previous.x),
            }
        )
        for field in multipliers:
            if field in [group.x for group in jacobian.secondary]:
                continue
            # What a regularised equation leaves unsolved counts as a distance, or one that contradicts
            # the others would pass.
            left = jacobian.dual_regularisation(field) * jacobian.residuals[field.start].x
            self.measure += memory.assign(add={slack: ca.dot(jacobian.scales[field.start].x, left**2)})

        tolerances = _TOLERANCES * (ca.sqrt(reference.x) + ca.sqrt(size.x))
        #: The share of the tolerance that is due to x, and not to what x is added to.
        self.own_share = ca.mmin(_TOLERANCES * ca.sqrt(size.x) / (tolerances + _TINY))
        #: The squared correction in units of its tolerance, and the same of the last one that was taken.
        self.error = ca.mmax((change.x + ca.vertcat(slack.x, 0)) / (tolerances**2 + _TINY))
        self.last = memory.field()
        self.finite = is_finite(ca.sum1(change.x + size.x) + slack.x)
        for group in jacobian.secondary:
            dz, share = jacobian.residuals[group.x.start].x, memory.field()
            reach = group.size.x + ca.norm_inf(group.x.x) + ca.norm_inf(group.x.x - dz) + _TINY
            self.measure += memory.assign(add={share: ca.sumsqr(dz / reach) / _TOLERANCES[1] ** 2})
            self.reset[share] = 0
            self.error, self.finite = ca.fmax(self.error, share.x), self.finite * is_finite(share.x)
        self.unsolved = 1 - self.finite * (self.error <= 1)
        self.turns_back = reversal.x > 0
        self.equations_disagree = slack.x > (100 * tolerances[0]) ** 2

    def slower_than(self, ratio: float) -> SX:
        """Whether the test fails, with a correction that is more than this share of the last."""
        return self.unsolved * (self.error > ratio**2 * self.last.x)


class _Safeguards(NamedTuple):
    """What an iteration does in place of taking its whole correction. The defaults do for a linear system."""

    #: The share of the correction to take, and whether that is all of it with nothing else to do.
    share: SX
    idle: SX
    #: Whether to go on though the correction is not finite, and whether to factor the Jacobian again.
    retries: Operand = 0
    refactors: Operand = 0
    #: Assignments to make before the first iteration and with each verdict, and the program that acts on them.
    initial: Mapping[View, Operand] = {}
    findings: Mapping[View, SX] = {}
    program: Program = ()


class Newton:
    """`solve` improves the guess in x until the correction meets ‖Δx‖ ≤ 4ε(‖r‖ + ‖x‖) in the weighted norm.

    The field `reference` holds the `squared_norms` of r, which is whatever x is added to. A looser test
    in the plain norm keeps heavy unknowns from hiding light ones. If the corrections stop shrinking first,
    x is accepted only where the residual is within its own rounding error. Multipliers start from zero,
    so redundant ones cannot wander from solve to solve. In `solve_from_guess` they start as they are.

    Afterwards `failed` is set unless x was accepted, and `iterations` holds their number. The
    instruction `check` stops a program on failure. A `linear` system is factored only once, and
    `solve_again` uses the factors of the solve before. `leniency` replaces ε in the rounding error of the
    multipliers' equations, for where a least-squares fit to nearly dependent ones is good enough.
    """

    def __init__(
        self,
        memory: Memory,
        unknowns: Unknowns,
        multipliers: Sequence[Multipliers],
        elements: Sequence[Element],
        reference: View,
        *,
        linear: bool = False,
        leniency: float = EPSILON,
    ) -> None:
        self._memory, self.unknowns, self._elements = memory, unknowns, elements
        self._multipliers = [group.x for group in multipliers]
        self.jacobian = jacobian = self._linearise(multipliers)
        self.failed, self.iterations, self._going, self._factor = (memory.field() for _ in range(4))
        self._previous = memory.like(unknowns.x)
        constant, varying = self._residual()
        self.residual: Program = [constant, varying]

        self._test = test = StoppingTest(unknowns, self._multipliers, jacobian, reference, self._previous)
        safeguards = _Safeguards(share=test.finite, idle=test.finite) if linear else self._safeguards(test)
        self._at_round_off = self._accept_round_off(leniency, linear=linear)
        iteration: Program = [
            [If(self._factor, jacobian.factor), varying, jacobian.substitute, test.measure],
            self._correct(test, safeguards, self._at_round_off),
        ]

        def solve(*, fresh: bool, cleared: Sequence[View] = self._multipliers) -> Root:
            initial = {self._going: 1, self._factor: float(fresh), self.iterations: 0, test.last: np.inf}
            body: Program = [
                [Clear(field) for field in (self._previous, *cleared)],
                [constant, memory.assign({**initial, **safeguards.initial}), While(self._going, iteration)],
            ]
            roots, residuals = [unknowns.x, *self._multipliers], list(jacobian.residuals.values())
            return Root(body, roots, residuals, self.residual, jacobian.factor, jacobian.substitute, jacobian.exact)

        self.solve, self.solve_again = solve(fresh=True), solve(fresh=False)
        self.solve_from_guess = solve(fresh=True, cleared=())
        self.check = Stop(self.failed, self.explain)

    def _linearise(self, multipliers: Sequence[Multipliers]) -> Jacobian:
        return Jacobian(self._memory, self.unknowns, multipliers, self._elements)

    def quasi_newton(self, factor: Program, substitute: Program) -> Program:
        """A quasi-Newton iteration from the guess, with programs for a matrix that is only near the Jacobian.

        `factor` is executed once, after the first residual. The same tests accept x, but this gives up and sets
        `failed` once the corrections shrink by less than about eightfold in two iterations.
        """
        test = self._test
        # They often shrink by much and by little in turn, so a large one is remembered, at half its size each time.
        remembered = ca.if_else(test.last.x < np.inf, ca.fmax(test.error, test.last.x / 4), test.error / _STALL**2)
        safeguards = _Safeguards(test.finite, test.finite, findings={test.last: remembered})
        iteration: Program = [
            [self.residual, If(self._factor, factor), substitute, test.measure],
            self._correct(test, safeguards, [self._at_round_off, Clear(self._going)]),
        ]
        initial = {self._going: 1, self._factor: 1, self.iterations: 0, test.last: np.inf}
        return [self._memory.assign(initial), While(self._going, iteration)]

    def _correct(self, test: StoppingTest, safeguards: _Safeguards, accept_round_off: Program) -> Program:
        """Judge the correction, in one kernel, and take as much of it as is safe."""
        share, stalled, usual, unusual = (self._memory.field() for _ in range(4))
        count, stalls = self.iterations.x + 1, test.finite * test.slower_than(_STALL)
        plain = safeguards.idle * (1 - stalls)
        verdict = {
            self.failed: test.unsolved,
            self.iterations: count,
            self._going: test.unsolved * (test.finite + safeguards.retries) * (count < _ITERATIONS),
            self._factor: safeguards.refactors,
            test.last: ca.if_else(safeguards.share, safeguards.share**2 * test.error, test.last.x),
            share: safeguards.share,
            stalled: stalls,
            usual: plain,
            unusual: 1 - plain,
        }
        return [
            self._memory.assign({**verdict, **safeguards.findings, **test.reset}),
            # The usual update does not read the verdict, so the processor can go on before that is known.
            If(usual, self._update(1)),
            If(unusual, [If(share, rarely(self._update(share.x))), safeguards.program, If(stalled, accept_round_off)]),
        ]

    def _update(self, share: Operand) -> list[Call]:
        assign, x, corrections = self._memory.assign, self.unknowns.x, self.jacobian.residuals
        calls = assign({x: x.x - share * corrections[x.start].x, self._previous: x.x})
        for y in self._multipliers:
            calls += assign({y: y.x - share * corrections[y.start].x})
        return calls

    def _safeguards(self, test: StoppingTest) -> _Safeguards:
        """Those of a nonlinear system, whose guess may be far from the solution."""
        memory, x, count = self._memory, self.unknowns.x, self.iterations.x + 1
        radius, retreating, dropping = (memory.field() for _ in range(3))
        # Around a kink the iteration can cycle. So once patience runs out, a correction that turns back
        # goes at most half as far as the last, and that limit then widens only slowly.
        limit = ca.if_else(test.turns_back * (count > _PATIENCE), test.last.x / 4, 2 * radius.x)
        too_long = test.unsolved * (test.error > limit)
        trusted = test.finite * ca.logic_or(self._factor.x, 1 - test.slower_than(_DISTRUST))
        share = ca.if_else(trusted, ca.if_else(too_long, ca.sqrt(limit / test.error), 1), 0)
        # A guess that has left the residual's domain goes half the way back, for a while.
        retreats = (1 - test.finite) * (count < _ITERATIONS / 2)
        # Far from the solution, redundant equations disagree, and their multipliers grow huge to no
        # effect but rounding error. Those are dropped, and found again by the next correction.
        drops = test.equations_disagree * (count < 10)
        return _Safeguards(
            share=share,
            idle=trusted * (1 - too_long) * (1 - drops),
            retries=retreats,
            refactors=ca.logic_or(test.slower_than(_REFACTOR), retreats),
            initial={radius: np.inf},
            findings={radius: ca.if_else(share, limit, radius.x), retreating: retreats, dropping: drops},
            program=[
                If(dropping, [Clear(y) for y in self._multipliers]),
                If(retreating, rarely(memory.assign({x: (x.x + self._previous.x) / 2}))),
            ],
        )

    def _residual(self) -> tuple[Program, Program]:
        """The programs that sum the elements without unknowns, once a solve, and then all of them."""
        memory, x, residuals = self._memory, self.unknowns.x, self.jacobian.residuals
        known = memory.like(x)
        constant: list[Program] = [Clear(known)]
        varying: list[Program] = [Copy(residuals[x.start], known)]
        varying += [Clear(residuals[field.start]) for field in self._multipliers]
        for element in self._elements:
            (view, r), *others = element.residuals.items()
            if view.start == x.start and not others and not ca.depends_on(r, view.x):
                constant.append(memory.assign(add={known[view.rows]: r}, name=element.name))
            else:
                shares = {residuals[view.start][view.rows]: r for view, r in element.residuals.items()}
                varying.append(memory.assign(add=shares, name=element.name))
        return constant, varying

    def _bound_rounding(self, noise: Mapping[int, View]) -> Program:
        """Add to the cleared `noise` the rounding error of each residual, in units of the machine epsilon."""
        shares = ({noise[x.start][x.rows]: r for x, r in e.residuals.items()} for e in self._elements)
        return [rarely(self._memory.assign(add=share, derive=uncached_round_off)) for share in shares]

    def _accept_round_off(self, leniency: float, *, linear: bool) -> Program:
        """End the iteration, with success, if the residual is no larger than its rounding error."""
        memory, jacobian, x = self._memory, self.jacobian, self.unknowns.x
        noise = {start: memory.like(field) for start, field in jacobian.residuals.items()}
        # The two kinds of equation are judged apart, so that large multipliers cannot hide an unmet one.
        excess, dual_excess, nearly = memory.field(1, 2), memory.field(), memory.field()
        bound = self._bound_rounding(noise)

        def above_noise(field: View, share: float = EPSILON) -> SX:
            return jacobian.residuals[field.start].x ** 2 - (share * noise[field.start].x) ** 2

        inverse = along(self.unknowns.inverse, x)
        compare = memory.assign(add={excess: ca.horzcat(inverse, inverse**2).T @ above_noise(x)})
        for field in self._multipliers:
            compare += memory.assign(
                add={dual_excess: ca.sum1(above_noise(field, leniency) / jacobian.scales[field.start].x)}
            )
        excesses = ca.vertcat(excess.x, dual_excess.x)
        unsolved = 1 - (ca.mmax(excesses) <= 0) * is_finite(ca.sum1(excesses))
        findings = {self.failed: unsolved, nearly: unsolved * (dual_excess.x <= 0), excess: 0, dual_excess: 0}
        verdict = memory.assign(findings | {self._going: self._going.x * unsolved})
        test: Program = [self.residual, [Clear(field) for field in noise.values()], bound, rarely(compare), verdict]
        if linear or not self._multipliers:
            return test
        # At a double root of the multipliers' equations, each correction chases their rounding errors and upsets
        # the other equations anew. So one that leaves them alone is tried, and kept only if it passes.
        kept = {field: memory.like(field) for field in (x, *self._multipliers)}
        trial: Program = [
            [Clear(jacobian.residuals[field.start]) for field in self._multipliers],
            jacobian.substitute,
            [Copy(copy, field) for field, copy in kept.items()],
            [rarely(memory.assign({field: field.x - jacobian.residuals[field.start].x})) for field in kept],
            test,
            If(self.failed, [Copy(field, copy) for field, copy in kept.items()]),
        ]
        return [test, If(nearly, trial)]

    def explain(self, w: Array) -> Failure:
        """Why the solve on this workspace failed, naming the element most at fault."""
        if name := not_finite(self.residual, w):
            return NotFinite(name)
        if name := not_finite(self.jacobian.assemble, w):
            return NotFinite(f"the derivative of {name}")
        with compiling(), np.errstate(all="ignore"):
            name = self._furthest_from_solved(w)
        return NotConverged("Newton's method did not converge" + (f", least of all for {name}" if name else ""))

    def _furthest_from_solved(self, w: Array) -> str | None:
        x, inverse = self.unknowns.x, self.unknowns.inverse
        scaling = {x.start: np.tile(w[inverse.slots], x.width // inverse.width)}
        scaling |= {start: 1 / w[field.slots] for start, field in self.jacobian.scales.items()}
        totals = {start: np.zeros_like(values) for start, values in scaling.items()}
        shares = []
        for element in self._elements:
            for view, residual in element.residuals.items():
                for call in self._memory.assign({view: residual}):
                    share = call.inspect(w)[1].reshape(*view.rows.shape, -1) * np.sqrt(scaling[view.start][view.rows])
                    np.add.at(totals[view.start], view.rows, share)
                    shares.append((element.name, view, np.abs(share).max(axis=2)))
        errors = {start: np.nan_to_num(np.abs(total).max(axis=1), nan=np.inf) for start, total in totals.items()}
        # An unmet constraint also unbalances its blocks, so it is the better one to name.
        start = max(errors, key=lambda s: errors[s].max() * (1e-6 if s == x.start else 1))
        best, culprit = -1.0, None
        for name, view, share in shares:
            if name and view.start == start:
                sizes = np.where(view.rows == errors[start].argmax(), share, -1.0).max(axis=1)
                if sizes.max() > best:
                    best, culprit = sizes.max(), name(int(sizes.argmax()))
        return culprit
