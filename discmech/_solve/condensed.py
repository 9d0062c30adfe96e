"""Newton's method on residuals that are found by sweeps, through intermediate results.

The Jacobian of such residuals is dense. But with each intermediate y as a further unknown, whose equation is
y - f = 0, the matrix is as sparse as the sweeps are, and that Jacobian is its Schur complement. So the same sparse
elimination gives the exact Newton direction, and on a tree it takes linear time.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import casadi as ca
import numpy as np

from .._checks import Array, Indices
from .._compile.ir.memory import Call, Memory, Namer, View
from .._compile.ir.program import Clear, Program
from .._compile.tracing.graph import round_off
from .._compile.tracing.symbol import SX, stacked
from .elements import Assignment, Element, Multipliers, Unknowns
from .jacobian import Jacobian, slopes
from .newton import Newton, rarely


@dataclass(frozen=True, kw_only=True)
class SweepAssignment(Assignment):
    """A key of `values` is a view of intermediates, or of unknowns for their residuals.

    The values depend on no unknown or intermediate but those in `reads`, and the views in `cached`, which hold
    those expressions of them. If `rough`, a derivative that is not finite counts as zero.
    """

    reads: Sequence[View]
    cached: Mapping[View, SX] = field(default_factory=dict)
    #: Within a sweep, instances are executed in the order of these numbers.
    turns: Indices | None = None
    rough: bool = False
    #: For the equations of multipliers: the response of each to its own unit multiplier, roughly.
    scale: SX | None = None

    def expanded(self) -> list[SX]:
        """The values in terms of `reads` alone."""
        values = [ca.SX(value) for value in self.values.values()]
        return ca.substitute(values, [view.x for view in self.cached], [ca.densify(x) for x in self.cached.values()])


#: Assignments whose instances may read what those before them wrote.
Sweep = Sequence[SweepAssignment]


def in_turn(calls: Sequence[Call], turns: Sequence[Indices]) -> list[Call]:
    """The instances of all the calls, in the order of their turns."""
    kinds = np.repeat(np.arange(len(calls)), [len(x) for x in turns])
    instances = np.concatenate([np.arange(len(x)) for x in turns])
    order = np.argsort(np.concatenate(turns), kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1)
    return [Call(calls[kinds[run[0]]].kernel, calls[kinds[run[0]]].offsets[instances[run]]) for run in runs]


def _execute(sweep: Sweep, values: Sequence[Mapping[View, SX]]) -> list[Call]:
    """The sweep's calls, with other values in place of each assignment's."""
    calls = [Assignment(own, x.name, x.adds).calls for x, own in zip(sweep, values, strict=True)]
    ordered = [(call[0], x.turns) for call, x in zip(calls, sweep, strict=True) if call and x.turns is not None]
    return in_turn(*zip(*ordered, strict=True)) if ordered else [call for some in calls for call in some]


def execute(sweep: Sweep) -> list[Call]:
    """The calls of a sweep that sets intermediates only."""
    return _execute(sweep, [x.values for x in sweep])


@dataclass(frozen=True)
class Recurrence:
    """Residuals in two parts: the program `evaluate` executes the `sweeps`, and the `equations` read their results.

    `places` has every field of unknowns and of intermediates, and a number for each of its rows. Rows are eliminated
    in the order of those numbers, and then of the fields. An unknown must follow all that its pivot comes through.
    """

    evaluate: Program
    sweeps: Sequence[Sweep]
    equations: Sweep
    places: Mapping[View, Indices]
    #: The most instances of a sweep that a result passes through.
    depth: int


@dataclass(frozen=True)
class _Lifted(Element):
    scale: SX | None = None


class _CondensedJacobian(Jacobian):
    """Its `residuals` are those of the unknowns alone. The intermediates' are zero, since they have just been found."""

    def __init__(self, unknowns: Unknowns, multipliers: Sequence[Multipliers], recurrence: Recurrence) -> None:
        memory, self._places = unknowns.x.memory, recurrence.places
        known = {unknowns.x.start, *(group.x.start for group in multipliers)}
        self.intermediates = {y.start: y for y in recurrence.places if y.start not in known}
        exact = [Multipliers(y, np.ones(len(y), dtype=bool)) for y in self.intermediates.values()]
        super().__init__(memory, unknowns, [*multipliers, *exact], self._elements(recurrence))
        hidden = [self.residuals.pop(start) for start in self.intermediates]
        self.scales = {group.x.start: self.scales[group.x.start] for group in multipliers}
        self.factor = [recurrence.evaluate, self.factor]
        self.substitute = [[Clear(field) for field in hidden], self.substitute]

    def _elements(self, recurrence: Recurrence) -> Iterator[Element]:
        for y in self.intermediates.values():
            yield Element({y: y.x})
        for x in (x for sweep in (*recurrence.sweeps, recurrence.equations) for x in sweep):
            signs = (-1 if view.start in self.intermediates else 1 for view in x.values)
            rows = {view: sign * value for view, sign, value in zip(x.values, signs, x.expanded(), strict=True)}
            columns = {view: ca.SX(view.x.shape[0], 1) for view in x.reads if view not in rows}
            yield _Lifted(rows | columns, x.name, x.rough, x.scale)

    def _differentiate(self, element: Element) -> tuple[SX, dict[View, SX]]:
        views = list(element.residuals)
        matrix = slopes(list(element.residuals.values()), views, rough=element.rough)
        if not isinstance(element, _Lifted) or element.scale is None:
            return matrix, {}
        y, n = views[0], element.scale.numel()
        scale = ca.if_else(element.scale > 0, ca.densify(element.scale), 1)
        matrix[:n, :n] = ca.diag(-self.dual_regularisation(y) * scale)
        return matrix, {self.scales[y.start][y.rows]: scale}

    def _order(self) -> Sequence[int]:
        nodes = [self._nodes[field.start] for field in self._places]
        places = [np.repeat(place, x.shape[1]) for place, x in zip(self._places.values(), nodes, strict=True)]
        order: list[int] = np.concatenate(nodes, axis=None)[np.argsort(np.concatenate(places), kind="stable")].tolist()
        return order


class CondensedNewton(Newton):
    """`name` says what a row of the unknowns x is."""

    jacobian: _CondensedJacobian

    def __init__(
        self,
        memory: Memory,
        unknowns: Unknowns,
        multipliers: Sequence[Multipliers],
        recurrence: Recurrence,
        reference: View,
        name: Namer,
    ) -> None:
        self._recurrence, self._name = recurrence, name
        super().__init__(memory, unknowns, multipliers, [], reference)

    def _linearise(self, multipliers: Sequence[Multipliers]) -> Jacobian:
        return _CondensedJacobian(self.unknowns, multipliers, self._recurrence)

    def _residual(self) -> tuple[Program, Program]:
        residuals, equations = self.jacobian.residuals, self._recurrence.equations
        values = [{residuals[y.start][y.rows]: r for y, r in x.values.items()} for x in equations]
        return [], [self._recurrence.evaluate, _execute(equations, values)]

    def _bound_rounding(self, noise: Mapping[int, View]) -> Program:
        """A strict bound would grow by a factor with every rotation in a sweep. So errors add as if independent.

        Those that are not, in two sums over n instances, make at most n times as much.
        """
        memory, intermediates = self._memory, self.jacobian.intermediates
        squares = {**noise, **{start: memory.like(y) for start, y in intermediates.items()}}

        def propagated(x: SweepAssignment) -> dict[View, SX]:
            inputs = [y for y in x.reads if y.start in intermediates]
            inherited = stacked([squares[y.start][y.rows].x for y in inputs])
            total = slopes(x.expanded(), inputs, rough=x.rough) ** 2 @ inherited
            total += round_off(ca.vertcat(*x.values.values())) ** 2
            ends = np.cumsum([0, *(value.numel() for value in x.values.values())]).tolist()
            return {squares[y.start][y.rows]: part for y, part in zip(x.values, ca.vertsplit(total, ends), strict=True)}

        depth = memory.constant(np.array([[self._recurrence.depth]]))
        sweeps = (*self._recurrence.sweeps, self._recurrence.equations)
        return [
            [Clear(squares[start]) for start in intermediates],
            [rarely(_execute(sweep, [propagated(x) for x in sweep])) for sweep in sweeps],
            [rarely(memory.assign({field: depth.x * ca.sqrt(field.x)})) for field in noise.values()],
        ]

    def _furthest_from_solved(self, w: Array) -> str | None:
        x, scales = self.unknowns.x, self.jacobian.scales
        found: list[tuple[float, str]] = []
        for equation in self._recurrence.equations:
            [(y, residual)] = equation.values.items()
            values = self._memory.evaluator(residual)(w).reshape(*y.rows.shape, -1)
            # An unmet constraint also unbalances the rest, so it is the better one to name.
            weights = 1e-12 * w[self.unknowns.inverse.slots] if y.start == x.start else 1 / w[scales[y.start].slots]
            errors = np.nan_to_num(values**2 * weights[y.rows], nan=np.inf).max(axis=2)
            instance, row = np.unravel_index(errors.argmax(), errors.shape)
            name = equation.name(int(instance)) if equation.name else self._name(int(y.rows[instance, row]))
            found.append((errors.max(), name))
        return max(found)[1]
