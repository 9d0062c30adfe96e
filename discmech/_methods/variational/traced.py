"""Trace a discrete Lagrangian, or discrete forces, with a stand-in for L or F that records how it is called."""

from __future__ import annotations

import inspect
import math
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import casadi as ca
import numpy as np

from ..._checks import Array, Indices
from ..._compile.tracing.graph import evaluate
from ..._compile.tracing.symbol import SX, Symbol, Untraceable, column, stacked, symbols
from ..._compile.tracing.trace import capital, named_arguments, trace
from ..._errors import ModelError, unknown

Shape = tuple[int, ...]


def generic(count: int) -> Array:
    """Numbers of about unit size with nothing special about them."""
    return 0.6 + 0.3 * np.sin(np.arange(count))


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One call of L or F, or of one `part` of it, at the position `a` and the velocity `b`."""

    part: str | None
    a: SX
    b: SX
    #: The symbols that stand for what it gave.
    result: SX
    #: "q" or "v", if it asked for a gradient.
    by: str | None = None


@dataclass(frozen=True)
class Traced:
    """A rule's `value`, in the positions `q` at the `nodes`, `h`, the `setting`, and the results of its calls."""

    nodes: Sequence[float]
    q: Sequence[SX]
    h: SX
    #: The time at the step's start, and then the parameters that it takes, which are at these `places` in the model's.
    setting: SX
    places: Indices
    value: SX
    #: In the order in which they were made.
    evaluations: Sequence[Evaluation]

    @cached_property
    def calls(self) -> list[Evaluation]:
        return [call for call in self.evaluations if not call.by]

    @cached_property
    def gradients(self) -> list[Evaluation]:
        return [call for call in self.evaluations if call.by]

    @cached_property
    def results(self) -> SX:
        return stacked([call.result for call in self.calls])

    @cached_property
    def variables(self) -> SX:
        """All that it may depend on, apart from h and the setting."""
        return stacked([self.results, *self.q, *(call.result for call in self.gradients)])

    @cached_property
    def parts(self) -> set[str]:
        return {call.part for call in self.evaluations if call.part is not None}

    @cached_property
    def _outputs(self) -> SX:
        return stacked([ca.vec(self.value), *(x for call in self.evaluations for x in (call.a, call.b))])

    @cached_property
    def timed(self) -> bool:
        return ca.depends_on(self._outputs, self.setting[0])

    @cached_property
    def varies(self) -> bool:
        """Whether it depends on its setting, so that it can be checked only once a run gives the numbers."""
        return ca.depends_on(self._outputs, self.setting)

    def setting_in(self, t: SX, shared: SX) -> SX:
        return ca.vertcat(t, shared[self.places.tolist(), :])

    def setting_at(self, t: float, shared: Array) -> Array:
        return np.append(t, shared[self.places])

    def trial_settings(self) -> list[Array]:
        """There are two, since a function of a parameter may be undefined at one."""
        return [scale * generic(self.setting.numel()) for scale in (1, 30)[: 1 + self.varies]]

    def inlined(
        self, expressions: list[SX], calls: Sequence[Evaluation], value: Callable[[Evaluation], SX]
    ) -> list[SX]:
        """The expressions with the value of each of those calls in place of its result, also in later calls."""
        for call in reversed(calls):
            expressions = ca.substitute(expressions, [call.result], [ca.densify(value(call))])
        return expressions

    def samples(self) -> list[float]:
        """The value and the first entry of each argument of a call, at a fixed point, and which parts are called."""
        inputs = ca.vertcat(self.h, self.variables, self.setting)
        firsts = [*(call.a[0] for call in self.evaluations), *(call.b[0] for call in self.evaluations)]
        function = ca.Function("samples", [inputs], [ca.densify(ca.vertcat(ca.sum1(self.value).T, *firsts))])
        kinds = [zlib.crc32(ascii((call.part, call.by)).encode()) for call in self.evaluations if call.part or call.by]
        return [*evaluate(function, generic(inputs.numel())[None])[0], *kinds]


@dataclass(frozen=True)
class _StandIn:
    """Stands for the sum of the `chosen` parts, of which None is the whole."""

    _letter: str
    _shape: Shape
    _parts: Collection[str]
    _evaluations: list[Evaluation] = field(default_factory=list)
    _chosen: Sequence[str | None] = (None,)

    def __getitem__(self, names: str | tuple[str, ...]) -> Self:
        chosen = names if isinstance(names, tuple) and names else (names,)
        for name in chosen:
            if not self._parts:
                raise ModelError(f"Unknown part {name!r}: {self._letter} has no named parts. {_NAMING[self._letter]}")
            if not isinstance(name, str) or name not in self._parts:
                raise unknown(f"part of {self._letter}:", name, self._parts)
        return type(self)(self._letter, self._shape, chosen, self._evaluations, chosen)  # type: ignore[arg-type]

    def _evaluate(self, arguments: Sequence[Any], shape: Shape, by: str | None = None) -> Any:
        if len(arguments) != 2:
            raise Untraceable(f"{self._letter} takes (q, v), and supplies the time and the parameters by itself")
        a, b = map(column, arguments)
        if {a.numel(), b.numel()} != {math.prod(self._shape)}:
            raise Untraceable(f"both arguments of {self._letter} must have the shape of q, {self._shape}")
        calls = [Evaluation(part, a, b, ca.SX.sym(self._letter, math.prod(shape)), by) for part in self._chosen]
        self._evaluations.extend(calls)
        return symbols(sum((call.result for call in calls[1:]), calls[0].result), shape)


class _Lagrangian(_StandIn):
    def __call__(self, *point: Any) -> Any:
        return self._evaluate(point, ())

    def dq(self, *point: Any) -> Any:
        return self._evaluate(point, self._shape, "q")

    def dv(self, *point: Any) -> Any:
        return self._evaluate(point, self._shape, "v")


class _Force(_StandIn):
    def __call__(self, *point: Any) -> Any:
        return self._evaluate(point, self._shape)


_NAMING = {
    "L": "Give dm.System a dict, such as {'kinetic': T, 'slow': f}, or give each dm.Term a name.",
    "F": "Give each dm.Term of the forces a name.",
}


@dataclass(frozen=True)
class Formula:
    """A user's function of L or F, then a position at each of the `nodes`, then h, then what it takes by name."""

    function: Callable[..., Any]
    name: str
    nodes: Sequence[float]

    @property
    def _arguments(self) -> list[inspect.Parameter]:
        try:
            return list(inspect.signature(self.function).parameters.values())
        except (TypeError, ValueError):
            return []

    @property
    def _leading(self) -> set[str]:
        return {x.name for x in self._arguments[: len(self.nodes) + 2] if x.kind <= x.POSITIONAL_OR_KEYWORD}

    @property
    def defaults(self) -> dict[str, Any]:
        """These keep their values, even if a parameter has the same name."""
        return {x.name: x.default for x in self._arguments if x.default is not x.empty and x.name not in self._leading}

    @property
    def reads(self) -> set[str]:
        return {x.name for x in self._arguments} - self._leading - self.defaults.keys()

    def lagrangian(self, shape: Shape, parts: Collection[str], parameters: Mapping[str, Shape]) -> Traced:
        traced, _ = self._trace(_Lagrangian("L", shape, parts), "L", shape, parameters)
        if (count := traced.value.numel()) != 1:
            raise ModelError(f"The discrete Lagrangian must return one number, but {self.name} returns {count}.")
        return traced

    def forces(self, shape: Shape, parts: Collection[str], parameters: Mapping[str, Shape]) -> Traced:
        """Its value has a column for each node."""
        traced, found = self._trace(_Force("F", shape, parts), "F", shape, parameters)
        count, n = len(self.nodes), math.prod(shape)
        if traced.value.numel() != count * n or (found is not None and found[:1] != (count,)):
            raise ModelError(
                f"{capital(self.name)} must return {count} vectors of the shape of q, {shape}: the left force, "
                f"{'one for each stage, ' * (count > 2)}and the right force. It returns "
                f"{f'{traced.value.numel()} numbers' if found is None else f'shape {found}'}."
            )
        return replace(traced, value=traced.value.reshape((n, count)))

    def _trace(
        self, stand_in: _StandIn, letter: str, shape: Shape, parameters: Mapping[str, Shape]
    ) -> tuple[Traced, Shape | None]:
        q, h, t = [ca.SX.sym("q", math.prod(shape)) for _ in self.nodes], ca.SX.sym("h"), ca.SX.sym("t")
        positional = [letter, "q0", *(f"stage{k}" for k in range(1, len(q) - 1)), "q1", "h"]
        taken = self._leading | self.defaults.keys()
        wanted = named_arguments(
            self.function, self.name, positional, [x for x in ("t", *parameters) if x not in taken]
        )
        columns = {name: ca.SX.sym(name, math.prod(parameters[name])) for name in parameters if name in wanted}
        named = {name: symbols(x, parameters[name]) for name, x in columns.items()}
        named |= {"t": Symbol(t)} if "t" in wanted else {}
        places = np.flatnonzero(
            np.repeat([x in columns for x in parameters], [math.prod(x) for x in parameters.values()])
        )
        value, found = trace(self.function, self.name, stand_in, *(symbols(x, shape) for x in q), Symbol(h), **named)
        setting = stacked([t, *columns.values()])
        return Traced(self.nodes, q, h, setting, places, value, stand_in._evaluations), found
