"""`Term`, and the tracing of a user's functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from types import MappingProxyType
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array, Indices
from .._compile.tracing.agreement import Tracing
from .._compile.tracing.symbol import SX, stacked, symbols
from .._compile.tracing.trace import call, capital, is_built_in, named_arguments, require_equations
from .._errors import ModelError
from .._portable import Portable
from .auxiliary import AuxiliaryStates
from .model import TracedTerm
from .originals import Original, UsersTerm

Function = Callable[..., Any]
_NONE = AuxiliaryStates()


def checked_parameters(given: Mapping[str, ArrayLike] | None) -> Mapping[str, Array]:
    if given is not None and not isinstance(given, Mapping):
        raise ModelError(f"parameters must be a dict of names and values, but it is {given!r:.60}.")
    values = {}
    for name, value in (given or {}).items():
        if not isinstance(name, str) or not name.isidentifier() or name in ("q", "v", "t"):
            raise ModelError(f"A parameter needs a Python name other than q, v and t, so {name!r} will not do.")
        values[name] = _checks.array(f"The parameter {name}", value)
    return MappingProxyType(values)


@dataclass(frozen=True, init=False, eq=False)
class Term(Portable):
    """Many instances of one small function, each on a few blocks of a large system.

    Each row of `on` lists the blocks that one instance touches, counted from 0, and `function` gets q and v shaped
    (len(row), size). Each of the `parameters` holds one value for each instance, or one number for all. `name` appears
    in error messages, and names a part of the Lagrangian.

    The function returns what the system's own would, for those blocks alone: a number for a Lagrangian, a list for
    constraints, and an array shaped like its q for a force. It takes `t`, its `parameters` and the system's by name.
    """

    function: Function
    on: Indices
    parameters: Mapping[str, Array]
    name: str | None

    def __init__(
        self,
        function: Function,
        on: ArrayLike,
        *,
        parameters: Mapping[str, ArrayLike] | None = None,
        name: str | None = None,
    ) -> None:
        label = f"the term {name!r}" if name else "a term"
        rows = _checks.array(f"`on` of {label}", on)
        if rows.shape == (0,):
            rows = rows.reshape(0, 1)
        if rows.ndim != 2 or not rows.shape[1] or (rows % 1).any():
            raise ModelError(
                f"`on` of {label} must have a row of block numbers for each instance, such as "
                f"[[0], [1]] or [[0, 1], [1, 2]], but it is {on!r:.60}."
            )
        blocks = np.clip(rows, -(2.0**62), 2.0**62).astype(np.int64)
        blocks.flags.writeable = False
        repeats = (np.diff(np.sort(blocks, axis=1), axis=1) == 0).any(axis=1)
        if repeats.any():
            raise ModelError(f"A row of `on` of {label} lists a block twice: {blocks[repeats][0].tolist()}.")
        values = {}
        for key, value in checked_parameters(parameters).items():
            if value.ndim and len(value) != len(blocks):
                raise ModelError(f"The parameter {key} of {label} has {len(value)} values for {len(blocks)} instances.")
            values[key] = value if value.ndim else np.broadcast_to(value, len(blocks))
        self.__dict__.update(function=function, on=blocks, parameters=MappingProxyType(values), name=name)


#: What a system takes for its Lagrangian, constraints, forces or a symmetry.
Functions = Function | Term | Sequence[Term]


@dataclass(frozen=True)
class Role:
    """What a function is for: its name as a whole and as a term, its arguments, and its result."""

    whole: str
    term: str
    arguments: tuple[str, ...]
    result: str  # "number", "list", "vector" (shaped like q) or "vectors" (one or more of those)
    #: Whether its system was given by a Hamiltonian, where a second argument named p gets the momentum.
    canonical: bool = False
    #: The auxiliary state that it is the rate of.
    drives: str | None = None


LAGRANGIAN = Role("the Lagrangian", "Lagrangian term", ("q", "v"), "number")
HAMILTONIAN = Role("the Hamiltonian", "Hamiltonian term", ("q", "p"), "number", canonical=True)
CONSTRAINTS = Role("the constraint function", "constraint term", ("q",), "list")
VELOCITY_CONSTRAINTS = Role("the velocity constraint function", "velocity constraint term", ("q", "v"), "list")
FORCES = Role("the force function", "force term", ("q", "v"), "vector")
EVENT = Role("the event function", "event term", ("q", "v"), "list")
_EQUATIONS = (CONSTRAINTS, VELOCITY_CONSTRAINTS)


def symmetry(name: str) -> Role:
    return Role(f"the symmetry {name!r}", f"{name!r} symmetry term", ("q",), "vectors")


def leading_names(function: Function) -> list[str]:
    """What a function calls its first two arguments, as far as that can be told."""
    try:
        return list(inspect.signature(function).parameters)[:2]
    except (TypeError, ValueError):
        return []


def state_arguments(function: Function, name: str, default: tuple[str, ...] = ("q", "v")) -> tuple[str, ...]:
    """What a function of a Hamiltonian system's state takes: (q, p) if it calls its second argument p."""
    names = leading_names(function)
    if names[:1] == ["p"] or (names[1:] == ["v"] and "p" in default):
        raise ModelError(f"{capital(name)} must take (q, p) first, but it takes ({', '.join(names)}).")
    return ("q", "p") if names[1:] == ["p"] else default


def parameter_symbols(values: Mapping[str, Array], leading: int = 0) -> tuple[SX, dict[str, Any]]:
    """One column of symbols for all the values, and each value's share of it in that value's shape."""
    shapes = {name: value.shape[leading:] for name, value in values.items()}
    columns = {name: ca.SX.sym(name, int(np.prod(shape))) for name, shape in shapes.items()}
    named = {name: symbols(column, shapes[name]) for name, column in columns.items()}
    return stacked(list(columns.values())), named


def named_symbols(column: SX, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """The arrays of those shapes that lie one after another at the start of a column."""
    ends = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in shapes.values())]).tolist()
    return {name: symbols(column[a:b, :], shapes[name]) for name, (a, b) in zip(shapes, pairwise(ends), strict=True)}


def traced(
    function: Function,
    name: str,
    arguments: Sequence[str],
    shape: tuple[int, ...],
    shared: Mapping[str, Array],
    own: Mapping[str, Array],
    compare: Callable[[Tracing], None] | None = None,
) -> tuple[ca.Function, tuple[int, ...] | None]:
    """The function as a `TracedTerm` holds it, and the shape of its result. `compare` is given its tracing."""
    q, v, t = ca.SX.sym("q", int(np.prod(shape))), ca.SX.sym("v", int(np.prod(shape))), ca.SX.sym("t")
    shared_column, named = parameter_symbols(shared)
    own_column, own_named = parameter_symbols(own, leading=1)
    named |= own_named | {"t": symbols(t, ())}
    wanted = {key: named[key] for key in named_arguments(function, name, arguments, named)}
    positional = [symbols(x, shape) for x in (q, v)[: len(arguments)]]
    result, result_shape = call(function, name, positional, wanted)
    inputs = [q, v, t, shared_column, own_column]
    if compare:
        compare(Tracing(function, positional, wanted, ca.vertcat(*inputs), result))
    return ca.Function("term", inputs, [result]), result_shape


def trace_parts(
    given: Functions | Mapping[str, Functions] | None,
    role: Role,
    shape: tuple[int, ...],
    shared: Mapping[str, Array],
    states: AuxiliaryStates = _NONE,
) -> list[TracedTerm]:
    """As `trace_terms`, or for a dict of named parts that add up."""
    if not isinstance(given, Mapping):
        return trace_terms(given, role, shape, shared, states)
    result = []
    for key, functions in given.items():
        part = _checks.name(f"The name of a part of {role.whole}", key)
        named = replace(role, whole=f"the part {part!r} of {role.whole}", term=f"{part!r} {role.term}")
        if functions is None:
            raise ModelError(f"{capital(named.whole)} must be a function or a list of dm.Term, but it is None.")
        result += [replace(term, part=part) for term in trace_terms(functions, named, shape, shared, states)]
    return result


def trace_terms(
    given: Functions | None,
    role: Role,
    shape: tuple[int, ...],
    shared: Mapping[str, Array],
    states: AuxiliaryStates = _NONE,
) -> list[TracedTerm]:
    """Trace a function of the whole system, or a list of terms."""
    blocks, size = shape if len(shape) == 2 else (1, shape[0])
    if given is None:
        return []
    if not isinstance(given, Term | list | tuple):

        def whole(instance: int, row: int | None = None) -> str:
            return f"{role.term.removesuffix(' term')} {row}" if row is not None and role in _EQUATIONS else role.whole

        traced_term = term_of(given, role.whole, role, shape, shared, {}, np.arange(blocks)[None], whole, states)
        return [traced_term] if traced_term.width else []

    result = []
    for index, term in enumerate([given] if isinstance(given, Term) else given):
        if not isinstance(term, Term):
            raise ModelError(
                f"{capital(role.whole)} must be one function or a list of dm.Term, but the list holds {term!r:.60}."
            )
        name = f"{role.term} {term.name!r}" if term.name else f"{role.term} {index}"
        if len(shape) != 2:
            raise ModelError(f"{capital(name)} needs a system of blocks: give dim=(blocks, size).")
        outside = term.on[(term.on < 0) | (term.on >= blocks)]
        if outside.size:
            raise ModelError(f"{capital(name)} is on block {outside[0]}, but the blocks are 0 to {blocks - 1}.")
        if len(term.on):
            touched, describe = (term.on.shape[1], size), _namer(name, term.on)
            traced_term = term_of(
                term.function, name, role, touched, shared, term.parameters, term.on, describe, states, each=True
            )
            result.append(replace(traced_term, part=term.name))
    return [traced_term for traced_term in result if traced_term.width]


def own_values(parameters: Mapping[str, Array], instances: int) -> Array:
    return np.hstack([np.zeros((instances, 0)), *(x.reshape(instances, -1) for x in parameters.values())])


def _namer(name: str, on: Indices) -> Callable[..., str]:
    def describe(instance: int, row: int | None = None) -> str:
        blocks = on[instance].tolist()
        place = f"block {blocks[0]}" if len(blocks) == 1 else f"blocks {blocks}"
        return f"{name} (instance {instance}, on {place}{'' if row is None else f', row {row}'})"

    return describe


def term_of(
    given: Any,
    name: str,
    role: Role,
    shape: tuple[int, ...],
    shared: Mapping[str, Array],
    own: Mapping[str, Array],
    on: Indices,
    describe: Callable[..., str],
    states: AuxiliaryStates = _NONE,
    *,
    each: bool = False,
) -> TracedTerm:
    """Trace a function, and check its result against its role. If `each`, it is a term's and not the whole system's."""
    tracings: list[Tracing] = []
    arguments = state_arguments(given, name, role.arguments) if role.canonical else role.arguments
    if "p" in arguments and "p" in {*shared, *own}:
        raise ModelError(f"{capital(name)} takes the momentum p, so a parameter cannot have that name too.")
    read: dict[str, Any] = {}
    if states:
        if clash := own.keys() & states.places.keys():
            raise ModelError(f"In {name}, {min(clash)!r} names both a parameter and an auxiliary state.")
        wanted = {role.drives, *named_arguments(given, name, arguments, {"t", *shared, *own, *states.places})}
        read = {key: states.read_by(key, name, len(on) if each else None) for key in states.places if key in wanted}
    function, result = traced(given, name, arguments, shape, shared, {**own, **read}, tracings.append)
    length, n = function.numel_out(0), int(np.prod(shape))
    found = f"shape {result}" if result is not None else f"{length} numbers"
    if role.result == "number" and length != 1:
        raise ModelError(f"{capital(name)} must return one number, but it returns {found}.")
    if role in _EQUATIONS:
        require_equations(function(*function.sx_in()), name)
    if role.result in ("vector", "vectors"):
        like_q = length == n and (result is None or len(result) < 2 or result == shape)
        several = role.result == "vectors" and result is not None and result[1:] == shape and length > 0
        if not (like_q or several):
            raise ModelError(f"{capital(name)} must return the shape of q, {shape}, but it returns {found}.")
    values = own_values(own, len(on))
    z = own_values(read, len(on)).astype(np.int64) if read else None
    taps = None if z is None else states.first + z
    original = None if is_built_in(given) else Original(tracings[0], name, on, values, taps)
    return UsersTerm(function, on, values, describe, taps, of_momentum="p" in arguments, auxiliary=z, original=original)
