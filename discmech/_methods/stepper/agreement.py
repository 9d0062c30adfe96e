"""Hold a compiled step to what the user's function gives on plain numbers."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from ..._checks import Array
from ..._compile.backend.executable import Executable
from ..._compile.ir.failures import Failure
from ..._compile.lock import compiling
from ..._compile.tracing.agreement import Cause, Disagreement
from ..._compile.tracing.symbol import Untraceable
from ..._compile.tracing.trace import capital, refusal
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._warnings import warn
from .scheme import CLOSE, NUDGE, Step, StepperScheme, call_plainly

#: Only so many starts are compared.
_STARTS = 8


class Agreement:
    """A state is the array [q, p]. `retrace` builds the scheme anew."""

    def __init__(self, step: Step, name: str, retrace: Callable[[], StepperScheme]) -> None:
        self._step, self._name, self._retrace, self._left = step, name, retrace, _STARTS

    def require(self, scheme: StepperScheme, w: Array, system: BoundModel) -> None:
        """Raise if the two disagree at the started state in `w` or beside it, and warn if the function has changed."""
        if self._left <= 0:
            return
        start, random = np.array([scheme.q.of(w), scheme.p.of(w)]), np.random.default_rng(0)
        # A start may hide a term, as one at rest hides damping.
        size = np.nan_to_num(np.abs([start, compiled_step(scheme, w, start)])).max(axis=(0, 2))[:, None]
        beside = start + 0.01 * size * random.normal(size=start.shape)
        for where, state in (("At the initial data", start), ("At a trial point", beside)):
            if found := self._compare(scheme, w, system, state):
                if found.cause is not Cause.CHANGED:
                    raise refusal(found, self._name, where)
                warn(
                    f"{capital(self._name)} reads a value from outside, such as a global, that has changed since it "
                    "was traced. The method keeps the old value. Make the value a parameter, or make a new Stepper."
                )
                self._left = 0
                return
        self._left -= 1

    @np.errstate(all="ignore")
    def _compare(self, scheme: StepperScheme, w: Array, system: BoundModel, state: Array) -> Disagreement | None:
        """What rounding or a switch may explain is no disagreement, and nor is a step that fails."""
        compiled, plainly = partial(compiled_step, scheme, w), partial(self._plain, scheme, w, system)
        traced, plain = compiled(state), plainly(state)
        slack = CLOSE * np.abs(traced - state) + NUDGE * np.abs(traced)
        if not (np.abs(traced - plain) > slack).any():
            return None
        size = np.abs([state, traced]).max(axis=(0, 2))[:, None]
        nudges = NUDGE * size * np.random.default_rng(0).normal(size=(4, *state.shape))
        slack += 4 * np.abs([compiled(state + nudge) - traced for nudge in (*nudges, *-nudges)]).max(axis=0)
        if not (apart := np.abs(traced - plain) > slack).any():
            return None
        cause = Cause.DIFFERS
        if any((np.abs(plainly(state) - plain) > slack / 4).any() for _ in range(4)):
            cause = Cause.VARIES
        else:
            with suppress(ModelError), compiling():
                again = self._retrace()
                fresh = again.layout.workspace(system.shared)
                for name in ("t", "h"):
                    getattr(again, name).of(fresh)[:] = getattr(scheme, name).of(w)
                for name, field in again.carried.items():
                    field.of(fresh)[:] = scheme.carried[name].of(w)
                Executable(again.prepare, unoptimised=True)(fresh)
                if (np.abs(compiled_step(again, fresh, state) - plain) <= slack).all():
                    cause = Cause.CHANGED
        k = int(apart.argmax())
        return Disagreement(cause, k, float(traced.flat[k]), float(plain.flat[k]))

    def _plain(self, scheme: StepperScheme, w: Array, system: BoundModel, state: Array) -> Array:
        w = _placed(scheme, w, state)
        scheme.cache.memo((Agreement, "update"), lambda: Executable(scheme.update, unoptimised=True))(w)
        present = system.with_discrete_states(scheme.layout.discrete_states.of(w))
        try:
            return np.array(call_plainly(self._step, present, scheme.t.of(w)[0], state[0], state[1], scheme.h.of(w)[0]))
        except Failure as failure:
            if isinstance(failure.__cause__, Untraceable):  # it has met the symbols of its tracing
                raise ModelError(
                    f"{capital(self._name)} remembers an earlier call, and a traced step cannot. Leave out "
                    "traced=True, or make what it remembers further coordinates of the system."
                ) from None
        return np.full_like(state, np.nan)


def _placed(scheme: StepperScheme, w: Array, state: Array) -> Array:
    w = w.copy()
    scheme.q.of(w)[:], scheme.p.of(w)[:] = state
    return w


def compiled_step(scheme: StepperScheme, w: Array, state: Array) -> Array:
    w = _placed(scheme, w, state)
    with suppress(Failure):
        scheme.cache.memo(Agreement, lambda: Executable(scheme.step, unoptimised=True))(w)
        return np.array([scheme.q.of(w), scheme.p.of(w)])
    return np.full_like(state, np.nan)
