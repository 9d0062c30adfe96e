"""Hold a traced function to what it gives on plain numbers."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from ..._checks import EPSILON, Array
from ..lock import locked
from .graph import evaluate, round_off
from .symbol import SX, Symbol, SymbolArray, column

#: A relative difference that counts as none. A function may round to single precision on its way.
_CLOSE = 1e-6
_NEIGHBOURS = 8

#: Gives the value of a symbol, or of an array of them.
Valuation = Callable[[Any], Any]


class Cause(enum.Enum):
    VARIES = "two calls on the same numbers differ"
    CHANGED = "tracing it again gives what NumPy does, so it reads something that has changed"
    DIFFERS = "it does something else on symbols than on numbers"


class Disagreement(NamedTuple):
    cause: Cause
    entry: int
    traced: float
    plain: float


class HasSymbols:
    """An argument whose attributes and methods give symbols. A plain call gets one that gives their values."""


class _Valued:
    def __init__(self, subject: Any, value: Valuation) -> None:
        self.__dict__["_of"] = subject, value

    def __getattr__(self, name: str) -> Any:
        subject, value = self._of
        found = getattr(subject, name)
        return (lambda *args, **named: value(found(*args, **named))) if callable(found) else value(found)


def rebuilt(argument: Any, value: Valuation | None = None) -> Any:
    """A copy that a function may write to, with its values in place of its symbols if those are given."""
    if isinstance(argument, Mapping):
        return {name: rebuilt(entry, value) for name, entry in argument.items()}
    if value is None:
        return argument.copy() if isinstance(argument, SymbolArray) else argument
    if isinstance(argument, HasSymbols):
        return _Valued(argument, value)
    return value(argument) if isinstance(argument, Symbol | SymbolArray) else argument


class Tracing:
    """A call of a function on arguments that are made of the symbols `inputs`, and the column that it gave."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], named: Mapping[str, Any], inputs: SX, result: SX
    ) -> None:
        self.function, self._args, self._named, self._inputs, self._result = function, args, named, inputs, result
        self._traced = self._compiled(result)

    def probes(self, count: int) -> Array:
        """Values of the inputs at which no term is likely to vanish. The first are positive, as most domains allow."""
        random = np.random.default_rng(0)
        points = random.uniform(0.2, 1.8, (count, self._inputs.numel()))
        points[1:] *= random.choice([-1, 1], points[1:].shape)
        return points

    @np.errstate(all="ignore")
    def compare(self, point: Array) -> Disagreement | None:
        """What rounding or a switch may explain is no disagreement, and nor is a call that fails or is not finite.

        The cheap explanations are tried first.
        """
        traced, plain = evaluate(self._traced, point[None])[0], self._plain(point)
        slack = _CLOSE * np.abs(traced)
        if not _apart(traced, plain, slack).any():
            return None
        shifts = np.random.default_rng(0).uniform(-_CLOSE, _CLOSE, (_NEIGHBOURS // 2, len(point)))
        near = point + np.vstack([shifts, -shifts]) * np.maximum(np.abs(point), 1)
        around = evaluate(self._traced, near)
        slack = slack + 4 * np.abs(around - traced).max(axis=0)
        if not _apart(traced, plain, slack).any():
            return None
        slack = slack + 64 * EPSILON * evaluate(self._round_off, point[None])[0]
        apart = _apart(traced, plain, slack)

        def found(cause: Cause, entries: Any) -> Disagreement:
            k = int(entries.argmax())
            return Disagreement(cause, k, float(traced[k]), float(plain[k]))

        varies = apart & np.any([_apart(plain, self._plain(point), slack / 4) for _ in near], axis=0)
        if varies.any():
            return found(Cause.VARIES, varies)
        for place, there in zip(near, around, strict=True):
            apart &= _apart(there, self._plain(place), slack)
        # Python's booleans count, unlike NumPy's.
        apart &= ~(np.abs(self._plain(point, float) - traced) <= slack + np.abs(plain - traced) / 100)
        if not apart.any():
            return None
        if self.has_changed(point):
            return found(Cause.CHANGED, apart)
        places = np.vstack([point, near])
        lost = np.abs(evaluate(self._as_written(), places) - evaluate(self._traced, places))
        apart &= _apart(traced, plain, slack + 4 * np.fmax.reduce(lost, initial=0))
        return found(Cause.DIFFERS, apart) if apart.any() else None

    def has_changed(self, point: Array) -> bool:
        """Whether tracing the function again would give other values there."""
        try:
            again = self._compiled(column(self._call(None)))
        except Exception:
            return True
        return not np.array_equal(evaluate(self._traced, point[None]), evaluate(again, point[None]), equal_nan=True)

    def _as_written(self) -> Any:
        """A trace that rounds as the function does. CasADi would turn (x + 1e12) - 1e12 into x."""
        with locked():
            simplifying = ca.GlobalOptions.getSimplificationOnTheFly()
            ca.GlobalOptions.setSimplificationOnTheFly(False)
            try:
                return self._compiled(column(self._call(None)))
            except Exception:
                return self._traced
            finally:
                ca.GlobalOptions.setSimplificationOnTheFly(simplifying)

    @cached_property
    def _round_off(self) -> Any:
        return self._compiled(round_off(self._result))

    def _compiled(self, result: SX) -> Any:
        return ca.Function("values", [self._inputs], [ca.densify(result)])

    def _call(self, value: Valuation | None) -> Any:
        return self.function(*(rebuilt(x, value) for x in self._args), **rebuilt(self._named, value))

    def _plain(self, point: Array, number: Any = np.float64) -> Array:
        """The function's result on numbers of that type, or NaN if it only runs on symbols."""

        def values(x: Any) -> Array:
            return evaluate(self._compiled(column(x)), point[None]).ravel()

        def value(x: Any) -> Any:
            return values(x).reshape(np.shape(x)).astype(number) if np.ndim(x) else number(values(x)[0])

        try:
            # A function with a memory may still hold symbols from its tracing.
            return values(self._call(value)).reshape(self._result.numel())
        except Exception:
            return np.full(self._result.numel(), np.nan)


def _apart(a: Array, b: Array, slack: Array) -> Any:
    return np.isfinite(a - b) & (np.abs(a - b) > slack)
