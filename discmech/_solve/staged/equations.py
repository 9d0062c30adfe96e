"""What a caller tells the solver of equations in stages. Each stage is a replica."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import casadi as ca

from ..._checks import Array, Indices
from ..._compile.ir.memory import Namer, View
from ..._compile.ir.program import Clear, Program
from ..._compile.ir.replicas import Replicas
from ..._compile.tracing.graph import free_symbols, round_off
from ..._compile.tracing.symbol import SX, elements, stacked
from ..elements import Assignment, Element, Multipliers
from ..newton import rarely

#: Weights C and a matrix H in replicated symbols, for the matrix whose block (k, l) is Σⱼ C[k, l, j] H at the stage j.
Coupling = tuple[Array, SX]


@dataclass(frozen=True)
class Slopes:
    """A share of the exact Jacobian, on the blocks `on` of each instance."""

    on: Indices
    name: Namer
    #: The derivative of the blocks' equations by their unknowns is the sum of these.
    by_unknowns: Sequence[Coupling]


@dataclass(frozen=True)
class ConstraintSlopes(Slopes):
    """That of the `group` of multipliers with this index. Its equations at a stage involve that stage alone."""

    group: int
    by_multipliers: Coupling
    normals: SX


@dataclass(frozen=True)
class StagedEquations:
    """The unknowns `x` and the `multipliers` are replicated fields, and so are the `intermediates`."""

    replicas: Replicas
    x: View
    multipliers: Sequence[Multipliers]
    intermediates: Sequence[View]
    #: Finds the intermediates in turn.
    evaluate: Sequence[Assignment | Clear]
    #: The residuals, of x and then of each group of multipliers, keyed by those fields.
    residuals: Sequence[Assignment]
    slopes: Sequence[Slopes]
    #: Linear elements, for a matrix that couples no two stages and is near the Jacobian while the step is short.
    diagonal: Sequence[Element]
    #: Finds the intermediates that those read.
    place: Assignment

    @property
    def fields(self) -> list[View]:
        return [self.x, *(group.x for group in self.multipliers)]

    def program(self, steps: Iterable[Assignment | Clear]) -> Program:
        return self.replicas([x if isinstance(x, Clear) else x.calls for x in steps])

    @cached_property
    def evaluation(self) -> Program:
        return self.program(self.evaluate)

    def residuals_into(self, fields: Mapping[int, View]) -> list[Assignment]:
        """`fields` are replicated, and keyed by the starts of the unknowns."""
        return [Assignment({fields[x.start]: r for x, r in one.values.items()}, one.name) for one in self.residuals]

    def scatter(self, targets: Iterable[View], sources: Iterable[View]) -> Program:
        """Fill replicated fields from ordinary ones, whose rows hold one stage after another."""
        across, pairs = self.replicas.across, zip(targets, sources, strict=True)
        return [x.memory.assign({across(x): whole.x.reshape((x.width, -1)).T}) for x, whole in pairs]

    def gather(self, targets: Iterable[View], sources: Iterable[View]) -> Program:
        """The inverse of `scatter`."""
        return [x.memory.assign({whole: self.replicas.columns(x)}) for whole, x in zip(targets, sources, strict=True)]

    def bound_rounding(self, noise: Mapping[int, View]) -> Program:
        """Follow `round_off` through the intermediates to the residuals, and leave it in these replicated fields."""
        replicas, memory = self.replicas, self.replicas.memory
        shifts = {x.start: noise[x.start].start - x.start for x in self.fields}
        inheriting = set()
        for field in self.intermediates:
            errors = replicas.field(len(field), field.width)
            for x, y in ((field, errors), (replicas.across(field), replicas.across(errors))):
                shifts[x.start] = y.start - x.start
                inheriting.add(x.start)
        views: dict[View, View] = {}

        def errors_of(x: View) -> View:
            return views.setdefault(x, View(memory, x.start + shifts[x.start], x.width, x.offsets + shifts[x.start]))

        def bound(value: SX) -> SX:
            places = [memory.symbols[symbol.element_hash()] for symbol in elements(free_symbols(value))]
            found = [(view.x[i], errors_of(view).x[i]) for view, i in places if view.start in inheriting]
            return round_off_after(value, *(stacked([pair[k] for pair in found]) for k in (0, 1)))

        program: list[Program] = []
        for step in (*self.evaluate, *self.residuals):
            if isinstance(step, Clear):
                program.append(Clear(errors_of(step.target)))
            else:
                bounds = {errors_of(x): bound(ca.vec(value)) for x, value in step.values.items()}
                program.append(rarely(Assignment(bounds, adds=step.adds).calls))
        return replicas(program)


def round_off_after(expression: SX, inputs: SX, errors: SX) -> SX:
    """`round_off`, where some of the inputs come with greater bounds than their own sizes."""
    # A difference of two equal numbers adds nothing to an input, and their sizes to its bound.
    a, b = (ca.SX.sym(name, inputs.numel()) for name in "ab")
    bound = round_off(ca.substitute(expression, inputs, inputs + (a - b)))
    half = ca.fmax(errors - ca.fabs(inputs), 0) / 2
    return ca.substitute([bound], [a, b], [half, half])[0]
