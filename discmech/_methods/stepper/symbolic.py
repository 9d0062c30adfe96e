"""What a traced step gets in place of a `System` and its `State`. Each quantity is still found term by term."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import casadi as ca
import numpy as np

from ..._checks import Indices
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Copy, If, Program
from ..._compile.tracing.symbol import SX, Symbol, SymbolArray, Untraceable, symbols
from ..._dynamics.equations import Dynamics
from ..._dynamics.formulation import Hamiltonian, Shares, add_scalar, add_vector
from ..._model.bound import BoundTerm
from ..._model.model import jacobian, velocity
from ..._model.terms import named_symbols
from ..._solve.elements import Element, Unknowns
from ..._solve.newton import Newton, squared_norms
from .recording import Recording, shaped
from .scheme import StepperScheme

#: The most entries of a dense matrix, and the most quantities that one step may read.
_MOST_ENTRIES, _MOST_READS = 300**2, 1000


class System:
    def __init__(self, scheme: StepperScheme, recording: Recording) -> None:
        self._scheme, self._recording, self._reads = scheme, recording, 0
        model, numbers = scheme.layout.model, recording.schedule.read(scheme.layout.shared)
        self.dim = model.shape[0] if len(model.shape) == 1 else model.shape
        self.parameters = MappingProxyType(named_symbols(numbers, model.parameters))
        #: The state that is in `dynamics`, and the program that last read it.
        self._loaded: tuple[object, object] = None, None

    def at(self, q: Any, v: Any = None, t: Any = 0.0, *, p: Any = None) -> State:
        if (v is None) == (p is None):
            raise Untraceable("a state needs either v or p, and not both")
        dynamics, model = self._scheme.dynamics, self._scheme.layout.model
        if p is not None and model.mechanism:
            raise Untraceable("a mechanism's mass matrix is singular, so p does not determine a state; give v")
        given = shaped("v", v, model.shape) if p is None else shaped("p", p, model.shape)
        field, solve = self._legendre_transform if (p is None) == model.hamiltonian else (dynamics.fibre, [])
        point = {dynamics.q: shaped("q", q, model.shape), field: given, dynamics.t: shaped("t", t, ())}
        return State(dynamics, partial(self._find, point, solve))

    @cached_property
    def _legendre_transform(self) -> tuple[View, Program]:
        """A field for a Lagrangian's p or a Hamiltonian's v, and the program that finds the other from it."""
        scheme, dynamics = self._scheme, self._scheme.dynamics
        given, memory, metric = scheme.layout.coordinates(), scheme.memory, dynamics.metric
        if not scheme.layout.model.hamiltonian:
            return given, [Copy(dynamics.v, scheme.guess), dynamics.update, scheme.free.project(given).checked]
        p, reference = scheme.layout.coordinates(), memory.field(1, 2)
        elements = [Element({p: -given.x})]
        for term in (term for term in scheme.layout.lagrangian if term.mass.nnz()):
            x = p[term.on]
            v = term.at(term.derive(velocity), dynamics.q[term.on].x, x.x, dynamics.t.x)
            elements.append(Element({x: v}, term.name))
        newton = Newton(memory, Unknowns(p, metric.inverse, metric.weight), [], elements, reference)
        size = memory.assign(add={reference: squared_norms(metric.inverse.x, p.x)})
        start: Program = [Copy(p, scheme.p), Copy(dynamics.fibre, p), metric.update, Clear(reference), size]
        return given, [start, newton.solve, newton.check, Copy(dynamics.fibre, p)]

    def _find(self, point: dict[View, SX], solve: Program, program: Program, field: View) -> SX:
        """Record the program at that point, and give the symbols of the field that it fills."""
        recording, self._reads = self._recording, self._reads + 1
        if self._reads > _MOST_READS:
            raise Untraceable(f"it reads system.at more than {_MOST_READS:,} times, which is the limit")
        last = recording.program[-1] if recording.program else None
        if self._loaded[0] is not point or self._loaded[1] is not last:
            for target, value in point.items():
                recording.assign(target, value)
            recording.program.append(solve)
        recording.program.append(program)
        self._loaded = point, program
        return recording.schedule.read(field)


class State:
    """Has the attributes of the `State` that `System.at` returns, as arrays of symbols."""

    def __init__(self, dynamics: Dynamics, find: Callable[[Program, View], SX]) -> None:
        self._dynamics, self._find = dynamics, find
        self._layout, self._memory, self._model = dynamics.layout, dynamics.memory, dynamics.layout.model
        self._find_velocity = dynamics.update if self._model.hamiltonian else []

    @cached_property
    def energy(self) -> Any:
        total = self._memory.field()
        return symbols(self._find([Clear(total), add_scalar(total, self._dynamics.formulation.energy())], total), ())

    @cached_property
    def p(self) -> Any:
        return self._vector(self._dynamics.formulation.momentum())

    @cached_property
    def v(self) -> Any:
        return self._copied(self._find_velocity, [self._dynamics.v]).reshape(self._model.shape)

    @cached_property
    def dL_dq(self) -> Any:
        return self._vector(self._shares(self._layout.lagrangian, lambda term: ca.gradient(term.value, term.q)))

    @cached_property
    def forces(self) -> Any:
        return self._vector(self._shares(self._layout.forces, lambda term: term.value), self._find_velocity)

    @cached_property
    def mass_matrix(self) -> Any:
        shares, size = self._shares(self._layout.lagrangian, lambda term: term.mass), math.prod(self._model.shape)
        hessian = self._matrix("mass_matrix", size, shares, {term: self._coordinates(term) for term in shares})
        return np.linalg.inv(-hessian) if self._model.hamiltonian else hessian

    @cached_property
    def constraints(self) -> Any:
        shares = self._shares(self._layout.constraints, lambda term: term.value)
        return np.concatenate([np.zeros(0), *(self._instances(term, g).ravel() for term, g in shares.items())])

    @cached_property
    def constraint_jacobian(self) -> Any:
        shares = self._shares(self._layout.constraints, lambda term: ca.sparsify(term.derive(jacobian)))
        rows, count = {}, 0
        for term, G in shares.items():
            rows[term] = count + np.arange(len(term.on) * G.size1()).reshape(len(term.on), -1)
            count += rows[term].size
        return self._matrix("constraint_jacobian", count, shares, rows)

    @cached_property
    def acceleration(self) -> Any:
        formulation, x = self._dynamics.formulation, self._dynamics.x
        if not isinstance(formulation, Hamiltonian):
            return self._copied(self._accelerate(), [x]).reshape(self._model.shape)
        coasting, response = formulation.coasting(), formulation.response(lambda on: x[on].x)
        return self._vector({term: a + response.get(term, 0) for term, a in coasting.items()}, self._accelerate())

    @cached_property
    def multipliers(self) -> Any:
        dynamics = self._dynamics
        if not dynamics.y:
            return np.zeros(0)
        return self._copied([self._accelerate(), If(dynamics.redundant, dynamics.least_norm.checked)], dynamics.y)

    def _accelerate(self) -> Program:
        return [self._dynamics.update, self._dynamics.accelerate().checked]

    def _copied(self, program: Program, sources: list[View]) -> Any:
        field = self._memory.field(sum(source.size for source in sources))
        starts = field.start + np.cumsum([0] + [source.size for source in sources])
        parts = (self._memory.span(int(a), x.size) for a, x in zip(starts, sources, strict=False))
        return symbols(self._find([program, list(map(Copy, parts, sources))], field), (field.size,))

    def _shares(self, terms: list[BoundTerm], expression: Callable[[BoundTerm], SX]) -> Shares:
        return {term: self._dynamics.at(term, expression(term)) for term in terms}

    def _coordinates(self, term: BoundTerm) -> Indices:
        assert term.traced
        return term.traced.coordinates(self._model.size)

    def _vector(self, shares: Shares, first: Program = ()) -> Any:
        if not shares:
            return symbols(ca.SX.zeros(math.prod(self._model.shape)), self._model.shape)
        total = self._layout.coordinates()
        return symbols(self._find([first, Clear(total), add_vector(total, shares)], total), self._model.shape)

    def _instances(self, term: BoundTerm, value: SX) -> Any:
        """A row of the value's entries for each instance."""
        if value.is_constant():
            return np.tile(symbols(value, (1, value.numel())), (len(term.on), 1))
        field = self._memory.field(len(term.on), value.numel())
        return symbols(self._find(self._memory.assign({field: value}, name=term.name), field), field.slots.shape)

    def _matrix(self, name: str, height: int, shares: Shares, rows: dict[BoundTerm, Indices]) -> Any:
        """Entries that are always zero are plain zeros, so they cost nothing in a product or a solve."""
        shape = height, math.prod(self._model.shape)
        if math.prod(shape) > _MOST_ENTRIES:
            raise Untraceable(
                f"{name} would have {math.prod(shape):,} entries, and the limit is {_MOST_ENTRIES:,}; `acceleration`, "
                "`multipliers` and the other vectors are found term by term"
            )
        matrix = np.full(shape, Symbol(ca.SX(0)), dtype=object).view(SymbolArray)
        for term, share in shares.items():
            i, j = share.sparsity().get_triplet()
            if i:
                entries = self._instances(term, ca.sparsity_cast(share, ca.Sparsity.dense(share.nnz())))
                np.add.at(matrix, (rows[term][:, i], self._coordinates(term)[:, j]), entries)
        return matrix
