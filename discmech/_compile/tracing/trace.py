"""Call a user's function once on symbols, and explain a failure in the user's terms."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..._errors import ModelError, unknown
from .agreement import Cause, Disagreement, Tracing, rebuilt
from .graph import STEPS, free_symbols
from .symbol import SX, Symbol, SymbolArray, Untraceable, column, elements

_LIBRARIES = (str(Path(__file__).parents[2]), str(Path(np.__file__).parent))
_PROBES = 4


def named_arguments(
    function: Callable[..., Any], name: str, positional: Sequence[str], available: Collection[str]
) -> list[str]:
    """Which of the `available` names the function asks for, after its `positional` arguments."""
    usage = f"({', '.join(positional)})"
    if not callable(function):
        raise ModelError(f"{capital(name)} must be a function of {usage}, but it is {function!r:.60}.")
    try:
        arguments = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []
    if isinstance(inner := inspect.unwrap(function), partial):
        arguments = [a for a in arguments if a.name not in inner.keywords]
        available = [key for key in available if key not in inner.keywords]
    if any(a.kind is a.VAR_POSITIONAL for a in arguments):
        rest = [a for a in arguments if a.kind > a.VAR_POSITIONAL]
    else:
        leading, rest = arguments[: len(positional)], arguments[len(positional) :]
        by_position = [a.name for a in leading if a.kind <= a.POSITIONAL_OR_KEYWORD]
        misplaced = [
            a
            for a, role in zip(by_position, positional, strict=False)
            if a != role and (a in available or {a, role} == {"q", "v"})
        ]
        if len(by_position) < len(positional) or misplaced:
            takes = ", ".join(a.name for a in arguments)
            raise ModelError(f"{capital(name)} must take {usage} first, but it takes ({takes}).")
    for argument in rest:
        if argument.name in available or argument.default is not argument.empty:
            continue
        if argument.kind is argument.VAR_KEYWORD:
            return list(available)
        reason = unknown("argument", argument.name, available)
        raise ModelError(f"{capital(name)} takes {usage}, then `t` and parameters by name. {reason}")
    return [a.name for a in rest if a.name in available]


def trace(function: Callable[..., Any], name: str, /, *args: Any, **named: Any) -> tuple[SX, tuple[int, ...] | None]:
    """As `call`, and refuse a function that gives other values on numbers."""
    result, shape = call(function, name, args, named)
    # What the package hands in to be called, such as a discrete Lagrangian's L, takes only symbols.
    if not any(callable(x) and is_built_in(x) for x in args):
        given = [x for part in (*args, named) for x in (part.values() if isinstance(part, Mapping) else [part])]
        inputs = free_symbols(column([x for x in given if isinstance(x, Symbol | SymbolArray)]))
        require_agreement(Tracing(function, args, named, inputs, result), name)
    return result, shape


def call(
    function: Callable[..., Any], name: str, args: Sequence[Any], named: Mapping[str, Any]
) -> tuple[SX, tuple[int, ...] | None]:
    """The function's result as a column of expressions, and its shape (None if it is ragged)."""
    try:
        result = function(*map(rebuilt, args), **rebuilt(named))
        if result is None:
            raise Untraceable("it returns None; is a `return` missing?")
        entries = column(result)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"{capital(name)} cannot be traced{_place(error)}: {_reason(error)}.") from error
    try:
        shape = np.array(result, dtype=object).shape
    except ValueError:
        return entries, None
    return entries, shape if np.prod(shape) == entries.numel() else None


def is_built_in(function: Callable[..., Any]) -> bool:
    """Whether it is the package's own code throughout. One that calls a user's functions of time has `_signals`."""
    home = getattr(function, "__module__", None) or ""
    return home.partition(".")[0] == __name__.partition(".")[0] and not hasattr(function, "_signals")


def require_agreement(tracing: Tracing, name: str) -> None:
    for point in tracing.probes(_PROBES):
        if found := tracing.compare(point):
            raise refusal(found, name, "At a trial point")


def refusal(found: Disagreement, name: str, where: str) -> ModelError:
    figures = f"{where}, entry {found.entry} of its result is {found.traced:.9g} as traced and {found.plain:.9g}"
    if found.cause is Cause.DIFFERS:
        return ModelError(
            f"{capital(name)} does not give on symbols what it gives on numbers. {figures} in NumPy. Look for a test "
            "of an argument's type, a caught exception, np.matrix, or arithmetic on booleans or integers, and write "
            "that part with arrays of floats and np.where."
        )
    return ModelError(
        f"{capital(name)} gives different results for the same arguments. {figures} in a later call. It is traced "
        "once, so a random number or a memory of earlier calls would be frozen. Pass such values as parameters, as in "
        "np.interp(t, times, noise), or compute them in a dm.Controller, whose law is called as the run goes."
    )


def require_equations(result: SX, name: str) -> None:
    if any(entry.op() in STEPS for entry in elements(result)):
        raise ModelError(
            f"{capital(name)} returns a comparison. Return what must be zero, such as q @ q - 1 for q @ q == 1. "
            "A constraint cannot be an inequality."
        )


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _place(error: Exception) -> str:
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [f" ({Path(file).name}, line {line})" for file, line in places if not file.startswith(_LIBRARIES)]
    return own[-1] if own else ""


def _reason(error: BaseException) -> str:
    for link in (error, error.__cause__):
        if isinstance(link, Untraceable):
            return str(link)
    reason = f"{type(error).__name__}: {error}".rstrip(".")
    if "ufunc" in reason or "dtype('O')" in reason:
        reason += (
            ". Not every NumPy function works on symbols. If its argument came from np.array([...]), "
            "build it with np.stack or np.hstack instead"
        )
    return reason
