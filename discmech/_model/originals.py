"""Terms that keep the user's function which they were traced from, to compare the two at a problem's initial data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np

from .._checks import Array, Indices
from .._compile.lock import locked
from .._compile.tracing.agreement import Cause, Tracing
from .._compile.tracing.trace import capital, refusal, require_agreement
from .._warnings import warn
from .model import TracedTerm

#: Only so many problems of a system are compared, and in each only so many instances of a function.
_PROBLEMS, _INSTANCES = 8, 4
_MOVES = "This method traces it again, and so moves the mechanism by the new value."
#: For the code of each function, the original that was last made from it.
_latest: WeakKeyDictionary[Any, ref[Original]] = WeakKeyDictionary()


class Original:
    """A function's tracing, whose inputs are laid out as a term's, and a few of its instances."""

    def __init__(self, tracing: Tracing, name: str, on: Indices, own: Array, taps: Indices | None = None) -> None:
        require_agreement(tracing, name)
        some = np.unique(np.linspace(0, len(on) - 1, _INSTANCES).astype(int))
        self._tracing, self._name, self._left = tracing, name, _PROBLEMS
        self._on, self._own, self._taps = on[some], own[some], on[some, :0] if taps is None else taps[some]
        self._code = getattr(tracing.function, "__code__", type(tracing.function))
        _latest[self._code] = ref(self)

    def compare(self, q: Array, v: Array, t: float, parameters: Array, discrete_states: Array) -> None:
        if self._left <= 0:
            return
        rows = zip(self._on, self._own, self._taps, strict=True)
        points = [np.hstack([*q[on], *v[on], t, parameters, own, discrete_states[taps]]) for on, own, taps in rows]
        with locked():
            # The probe shows a change in a term that vanishes at the start, as damping does at rest.
            found = next(filter(None, map(self._tracing.compare, [*points, *self._tracing.probes(1)])), None)
        if found and found.cause is not Cause.CHANGED:
            raise refusal(found, self._name, "At the initial data")
        self._left = 0 if found else self._left - 1
        # A loop that makes a system for each value of a variable leaves all but the last one behind, as it should.
        if found and _latest.get(self._code) in (None, ref(self)):
            self._warn("The model keeps the old value.")

    @property
    def functions(self) -> tuple[int, ...]:
        """The identities of the user's functions in it. A built-in element wraps its own anew for each mechanism."""
        function = self._tracing.function
        return tuple(map(id, function._signals.values() if hasattr(function, "_signals") else [function]))

    def before_tracing_again(self, consequence: str = _MOVES) -> None:
        if self._tracing.has_changed(self._tracing.probes(1)[0]):
            self._warn(consequence)

    def _warn(self, consequence: str) -> None:
        warn(
            f"{capital(self._name)} reads a value from outside, such as a global, that has changed since it was "
            f"traced. {consequence} Make the value a parameter, or bind it with a default argument such as k=k."
        )


class Coefficients:
    """The originals of functions that read only the time and the parameters. They stay out of a pickle too."""

    def __init__(self) -> None:
        self.originals: list[Original] = []

    def keep(self, tracing: Tracing, name: str) -> None:
        self.originals.append(Original(tracing, name, np.zeros((1, 0), dtype=np.int64), np.zeros((1, 0))))

    def compare(self, parameters: Array, t: float) -> None:
        nothing = np.zeros((0, 0))
        for original in self.originals:
            original.compare(nothing, nothing, t, parameters, np.zeros(0))

    def __getstate__(self) -> dict[str, Any]:
        return {"originals": []}


@dataclass(frozen=True, eq=False)
class UsersTerm(TracedTerm):
    """A term with its original. That stays out of a pickle, which so depends on the traced expressions alone."""

    original: Original | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"original": None}


def compare_originals(terms: Iterable[TracedTerm | None], q: Array, v: Array, t: float, shared: Array) -> None:
    """Raise if a function on these numbers disagrees with its term, and warn if it has only changed since."""
    for term in terms:
        if isinstance(term, UsersTerm) and term.original:
            term.original.compare(q, v, t, *np.split(shared, [term.function.numel_in(3)]))
