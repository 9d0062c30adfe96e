"""Call a user's function once on symbols, and explain a failure in the user's terms."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import ModelError, unknown
from .graph import STEPS
from .symbol import SX, Untraceable, column

_LIBRARIES = (str(Path(__file__).parents[1]), str(Path(np.__file__).parent))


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


def trace(function: Callable[..., Any], name: str, *args: Any, **named: Any) -> tuple[SX, tuple[int, ...] | None]:
    """The function's result as a column of expressions, and its shape (None if it is ragged)."""
    try:
        result = function(*args, **named)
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


def require_equations(result: SX, name: str) -> None:
    if any(entry.op() in STEPS for entry in result.elements()):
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
