"""Execute a program of the recursions on each state of a batch."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, cast

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from ... import _checks
from ..._checks import Array, Indices
from ..._compile.backend import loops
from ..._compile.backend.executable import Executable
from ..._compile.ir.memory import Memory, View, slots_of
from ..._compile.ir.program import Program
from ..._compile.lock import compiling
from ..._compile.passes.symbolic import as_function
from ..._compile.tracing.symbol import SymbolArray, Untraceable, column, symbolic, symbols
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._model.layout import Layout
from ..parts import record_of
from .loops import Loops
from .recursions import Recursions
from .regularisation import spanning_tree
from .rows import Bodies
from .tree import tree_of
from .turns import set_turns

#: The most numbers in one dense result, which is 8 GB.
_RESULT_LIMIT = 10**9
_FLOAT = np.dtype(float)
_NOT_TRACED = (
    "in joint space, what factors a matrix or closes a loop takes only numbers; inverse_dynamics, mass_matrix, the "
    "kinematics and a tree's forward_dynamics take symbols too"
)
#: A program, the fields that take the arguments after q, and the slots of the result, or -1 where it is zero.
Plan = tuple[Program, Sequence[View], Indices]


class Fields:
    """The fields of one function. Only a `regular` one has the regularisation."""

    def __init__(self, system: BoundModel, *, constrained: bool, regular: bool) -> None:
        model = system.model
        self.layout = Layout(model) if constrained else None
        self.memory = self.layout.memory if self.layout else Memory()
        tree = tree_of(model)
        extra = spanning_tree(model)[1] if regular else np.zeros(tree.size)
        self.recursions = recursions = Recursions(tree, self.memory, record_of(model).gravity, extra)
        self.q, self.t = self.memory.like(recursions.u), self.memory.field()
        #: A point on a body, from its centre of mass and in its own axes.
        self.arm = self.memory.field(1, 3)
        self.place: Program = [recursions.configure(self.q), recursions.place]

    @cached_property
    def loops(self) -> tuple[Loops, Bodies, Program]:
        """The constraints, and a program to execute after `place` that locates their bodies."""
        layout, recursions = self.layout, self.recursions
        assert layout
        bodies = Bodies(recursions, layout, layout.coordinates(), layout.coordinates(), self.t)
        return Loops(bodies), bodies, [set_turns(recursions.tree, layout, self.q), recursions.locate(bodies.q)]


class _Linked:
    """A function's program, with a workspace to copy, and the slots of its arguments and its result."""

    _function: ca.Function | None

    def __init__(self, system: BoundModel, order: Indices, f: Fields, plan: Plan, *, arm: bool) -> None:
        self._program, fields, self._slots = plan
        vectors = (np.take(field.slots, order) for field in (f.q, *fields))
        self.execute = Executable(self._program)
        self.inputs = np.concatenate([*vectors, slots_of([*[f.arm] * arm, f.t])])
        self._read(self._slots)
        self.w = f.layout.workspace(system.shared) if f.layout else f.memory.workspace()
        self._vector, self._zero = (len(order),), np.zeros(len(order))

    def _read(self, slots: Indices) -> None:
        self.shape, self.width, self._function = slots.shape, slots.size, None
        self.outputs = np.column_stack([slots[slots >= 0], np.flatnonzero(slots >= 0)])

    def row(self, k: int) -> _Linked:
        """The function that gives only that row of the result."""
        part = copy.copy(self)
        part._read(self._slots[k])
        return part

    def one(self, arguments: Iterable[Any], arm: Array | None, t: Any) -> Array | None:
        """The result, if each argument is a finite vector of floats, or zero. Checking more would cost more than it."""
        vectors = []
        for x in arguments:
            if type(x) is np.ndarray and x.shape == self._vector and x.dtype is _FLOAT:
                vectors.append(x)
            elif type(x) in (int, float) and not x:
                vectors.append(self._zero)
            else:
                return None
        if arm is not None:
            vectors.append(arm)
        given, found = np.concatenate(vectors) if len(vectors) > 1 else vectors[0].copy(), np.zeros(self.shape)
        if isinstance(t, float) and loops.once(self.execute.code, self.w, given, t, self.inputs, found, self.outputs):
            return found
        return None

    def many(self, arrays: Sequence[Array], batch: tuple[int, ...]) -> Array:
        """The `arrays` end with any arm, and the time."""
        states = math.prod(batch)
        require_room(states * self.width)
        given, found, first = np.empty((*batch, len(self.inputs))), np.zeros((states, self.width)), 0
        for x in arrays:
            given[..., first : (first := first + x.shape[-1])] = x
        loops.each(self.execute.code, self.w.copy(), given.reshape(states, first), self.inputs, found, self.outputs)
        return found.reshape((*batch, *self.shape))

    def traced(self, arrays: Sequence[Any]) -> Any:
        """The result for one state, of which some numbers are symbols."""
        if self._function is None:
            try:
                self._function = as_function(self._program, self.w, self.inputs, self.outputs[:, 0])
            except Untraceable:
                raise Untraceable(_NOT_TRACED) from None
        found = ca.SX.zeros(self.width)
        found[self.outputs[:, 1].tolist()] = self._function(column(arrays))
        return symbols(found, self.shape)


class Batches:
    """Each function is linked when it is first run."""

    def __init__(self, system: BoundModel) -> None:
        tree = tree_of(system.model)
        self._system, self._order, self.size = system, tree.listed_freedoms, tree.size
        self._linked: dict[Hashable, _Linked] = {}

    def slots(self, field: View) -> Indices:
        return np.take(field.slots, self._order)

    def run(
        self,
        key: Hashable,
        build: Callable[[Fields], Plan],
        arguments: dict[str, ArrayLike],
        t: ArrayLike = 0.0,
        *,
        constrained: bool = False,
        regular: bool = False,
        arm: Array | None = None,
        row: int | None = None,
    ) -> Array:
        """The function that `build` makes, which is known by the `key`. `row` chooses one of its result's rows."""
        linked = self._linked.get(key if row is None else (key, row))
        found = linked.one(arguments.values(), arm, t) if linked else None
        if found is None:
            arrays = [self.checked(name, value) for name, value in arguments.items()]
            arrays += [*([] if arm is None else [arm]), _numbers_or_symbols("t", t)[..., None]]
            try:
                batch = np.broadcast_shapes(*(x.shape[:-1] for x in arrays))
            except ValueError:
                shapes = ", ".join(f"{name} {x.shape}" for name, x in zip(arguments, arrays, strict=False))
                raise ModelError(f"The arguments' leading axes do not match: {shapes}, t {np.shape(t)}.") from None
            if key not in self._linked:
                with compiling():
                    f = Fields(self._system, constrained=constrained, regular=regular)
                    self._linked[key] = _Linked(self._system, self._order, f, build(f), arm=arm is not None)
            if not linked:
                linked = self._linked[key]
                linked = linked if row is None else self._linked.setdefault((key, row), linked.row(row))
            if any(isinstance(x, SymbolArray) for x in arrays):
                if batch:
                    raise Untraceable("on symbols, joint space takes one state at a time")
                return cast(Array, linked.traced(arrays))
            found = linked.many(arrays, batch)
        if constrained and not np.isfinite(found).all():
            raise ModelError("A constraint, or a joint that closes a loop, is not finite at this state.")
        return found

    def checked(self, name: str, value: ArrayLike) -> Array:
        array = _numbers_or_symbols(name, value)
        if not array.ndim:
            return array.repeat(self.size)
        if array.shape[-1] != self.size:
            raise ModelError(
                f"The last axis of {name} must have an entry for each of the {self.size} joint coordinates, "
                f"but its shape is {array.shape}."
            )
        return array


def _numbers_or_symbols(name: str, value: Any) -> Array:
    try:
        return _checks.array(name, value)
    except ModelError:
        with suppress(TypeError, ValueError):
            if not column(value).is_constant():
                return cast(Array, symbolic(value))
        raise


def require_room(numbers: int) -> None:
    if numbers > _RESULT_LIMIT:
        raise ModelError(f"The result would have {numbers:,} numbers, and the limit is {_RESULT_LIMIT:,}.")
