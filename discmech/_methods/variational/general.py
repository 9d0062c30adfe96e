"""Any discrete Lagrangian, applied to L as one function of all the coordinates."""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca
import numpy as np

from ..._checks import Array
from ..._compile.tracing.symbol import SX, elements, stacked
from ..._errors import ModelError
from ..._model.bound import BoundTerm
from ..._model.layout import Layout
from ..._model.model import pull_back
from ..symbols import Step
from .parts import calls_of, kinetic_term, part_of
from .rules import SMALL, Derivatives, Rule, determines_stages, fractions, inertia_of
from .traced import Evaluation, Traced


def _dependence(rule: Traced, vectors: Sequence[SX]) -> SX:
    """The mean dependence of each vector on each position."""
    rows = [ca.horzcat(*(ca.trace(ca.jacobian(a, x)) / x.numel() for x in rule.q)) for a in vectors]
    return ca.vertcat(ca.SX(0, len(rule.q)), *rows)


def _on_a_short_path(rule: Traced, expression: SX, speed: float = 0.0) -> SX:
    """The expression for a `SMALL` step, with 1 for all that the calls give. Only the setting is left in it."""
    results, point = stacked([call.result for call in rule.evaluations]), np.linspace(0.5, 0.9, rule.q[0].numel())
    function = ca.Function("summary", [*rule.q, rule.h, results, rule.setting], [expression])
    path, ones = [point + speed * SMALL * node for node in rule.nodes], np.ones(results.numel())
    return function.call([*map(ca.SX, path), ca.SX(SMALL), ca.SX(ones), rule.setting])[0]


def _typical(rule: Traced, expression: SX, speed: float = 0.0) -> Array:
    function = ca.Function("typical", [rule.setting], [_on_a_short_path(rule, expression, speed)])
    found = [function(setting).full().reshape(expression.shape) for setting in rule.trial_settings()]
    return np.asarray(next((x for x in found if np.isfinite(x).all()), found[0]))


class Whole:
    """A rule whose calls are of functions of all the coordinates: one for each part that it names, and the `whole`."""

    def __init__(self, rule: Traced, layout: Layout, terms: Sequence[BoundTerm], name: str, *, vector: bool) -> None:
        self._rule, self._shared = rule, layout.shared.x
        self.whole: BoundTerm = layout.merge(terms, name, vector=vector)
        whole = self.whole
        #: In the symbols of the whole.
        self.values: dict[str | None, SX] = {None: whole.value}
        for part in rule.parts:
            term = layout.merge([term for term in terms if part_of(term) == part], name, vector=vector)
            self.values[part] = term.at(term.value, whole.q, whole.v, whole.t)
        A = _on_a_short_path(rule, _dependence(rule, [call.a for call in rule.evaluations]))
        B = _on_a_short_path(rule, _dependence(rule, [call.b for call in rule.evaluations]))
        self._fractions = dict(zip(rule.evaluations, elements(fractions(A, B, rule.nodes)), strict=True))

    def time(self, call: Evaluation) -> SX:
        return self._rule.setting[0] + self._fractions[call] * self._rule.h

    def result(self, call: Evaluation) -> SX:
        whole, value = self.whole, self.values[call.part]
        if call.by:
            value = ca.gradient(value, whole.q if call.by == "q" else whole.v)
        return whole.at(value, call.a, call.b, self.time(call))

    def on_path(self, expressions: list[SX], q: SX, u: Sequence[SX], t: SX, h: SX) -> list[SX]:
        rule = self._rule
        path = [q, *(q + x for x in u), h, rule.setting_in(t, self._shared)]
        return ca.substitute(expressions, [*rule.q, rule.h, rule.setting], path)


class General(Rule):
    """The forces act where the kinetic energy is called."""

    def __init__(self, rule: Traced, layout: Layout) -> None:
        arguments = [x for call in rule.evaluations for x in (call.a, call.b)]
        if ca.depends_on(stacked(arguments), rule.results):
            raise ModelError("A discrete Lagrangian cannot use one value of L in the arguments of another.")
        self.nodes, self._rule = rule.nodes, rule
        self._functions = functions = Whole(rule, layout, layout.lagrangian, "the Lagrangian", vector=False)
        self.lagrangian = functions.whole
        self.kinetic = calls_of(rule, kinetic_term(layout.lagrangian))
        # With the gradients written out, the rule is a function of the positions and of values of L.
        given = [rule.value, *(x for call in rule.calls for x in (call.a, call.b))]
        self._value, *arguments = rule.inlined(given, rule.gradients, functions.result)
        self._a, self._b = arguments[::2], arguments[1::2]

    @property
    def inertia(self) -> Array:
        rule = self._rule
        w = _typical(rule, ca.gradient(rule.value, rule.results))[self.kinetic]
        B = _typical(rule, _dependence(rule, [rule.calls[j].b for j in self.kinetic]))
        hessian = B.T * w.ravel() @ B
        if not determines_stages(hessian):
            # The kinetic energy may be written out, with a mass that is not known here. Newton's method needs the
            # inertia only roughly, so that of straight lines between the nodes will do.
            own = _typical(rule, _dependence(rule, [ca.gradient(rule.value, x) for x in rule.q]), speed=1.0)
            unit = [x / (np.abs(x).max() or 1.0) for x in (hessian, own)]
            if determines_stages(unit[0] + unit[1]):
                lengths, differences = SMALL * np.diff(rule.nodes), np.diff(np.eye(len(rule.q)), axis=0)
                hessian = differences.T / lengths @ differences
        return inertia_of(hessian)

    def _at_call(self, j: int, term: BoundTerm, expression: SX) -> SX:
        return term.at(expression, self._a[j], self._b[j], self._functions.time(self._rule.calls[j]))

    def _on_path(self, expressions: list[SX], q: SX, u: Sequence[SX], t: SX, h: SX) -> list[SX]:
        rule, functions = self._rule, self._functions
        values = [self._at_call(j, self.lagrangian, functions.values[call.part]) for j, call in enumerate(rule.calls)]
        return functions.on_path(ca.substitute(expressions, [rule.results], [stacked(values)]), q, u, t, h)

    def derivatives(self, step: Step, dq: SX, dv: SX, power: SX) -> Derivatives:
        rule, term, positions = self._rule, step.term, ca.vertcat(*self._rule.q)
        is_lagrangian, work = term is self.lagrangian, ca.SX(0)
        derivative = ca.gradient(self._value, positions) * float(is_lagrangian)
        weights = ca.gradient(self._value, rule.results)
        for j in range(len(rule.calls)) if is_lagrangian else self.kinetic:
            covector = ca.vertcat(dq, dv)
            if is_lagrangian and (part := rule.calls[j].part):
                covector = ca.gradient(self._functions.values[part], ca.vertcat(term.q, term.v))
            arguments = ca.vertcat(self._a[j], self._b[j])
            derivative += weights[j] * pull_back(arguments, positions, self._at_call(j, term, covector))
            work += weights[j] * self._at_call(j, term, power)
        derivative, value, work = self._on_path(
            [derivative, self._value, work], step.q0, step.increments, step.t0, step.h
        )
        each = derivative.reshape((step.q0.numel(), -1))
        return Derivatives(ca.horzsplit(each), ca.sum2(each), value, work, value)

    def shares(self, path: Sequence[SX], direction: SX, t: SX, h: SX) -> SX:
        """L_d on a path, and the virtual work along a direction of two forces: that direction itself, and v."""
        positions, moves = ca.vertcat(*self._rule.q), ca.repmat(direction, len(path))
        weights, works = ca.gradient(self._value, self._rule.results), ca.SX.zeros(2)
        for j in self.kinetic:
            works += weights[j] * ca.horzcat(direction, self._b[j]).T @ ca.jtimes(self._a[j], positions, moves)
        return self._on_path([ca.vertcat(self._value, works)], path[0], [x - path[0] for x in path[1:]], t, h)[0]
