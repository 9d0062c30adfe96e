"""The true motion that errors are measured from, and the errors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from .. import _checks
from .._checks import EPSILON, Array
from .._errors import ModelError, StepError
from .._methods.composition import Composition
from .._methods.method import Method
from .._methods.registry import METHODS
from .._problem.problem import model_of
from .._results.fingerprint import Source
from .._results.trajectory import Trajectory
from .conservation import first_state, most_steps
from .inputs import MOST_STEPS
from .remarks import warned
from .sampling import QUANTITIES, Samples, Sampling, rows_at, samples

#: A run, or a function of the time that returns q or (q, v).
Given = Trajectory | Callable[[float], Any] | None

_ACCURATE = Composition("del", order=8)
_MOST_HALVINGS = 9


def _halvings(h: Array, substeps: int) -> Array:
    # Its substeps must lie as close as the study's finest steps, or two runs could miss a wall that those meet.
    first = max(0, math.ceil(math.log2(h.max() / h.min() / substeps)))
    halvings: Array = h.max() / 2.0 ** np.arange(first, max(_MOST_HALVINGS, first + 1) + 1)
    return halvings


def _refinements(sampling: Sampling, steps: Mapping[Method, Array]) -> Iterator[Iterable[tuple[Method, float]]]:
    """Series of ever finer runs to try for a reference. A motion that needs adaptive steps in a study does so here."""
    # A composition's backward steps would amplify a stiff auxiliary state.
    accurate, substeps = (METHODS["galerkin8"], 4) if model_of(sampling.problem).rates else (_ACCURATE, 16)
    for method, rates in steps.items():
        if method._adaptive:
            yield [(method._around(accurate, h / rates.max()), h) for h in _halvings(rates, substeps).tolist()]
    span = abs(sampling.t_end - sampling.problem.t0)
    if fixed := [h for method, h in steps.items() if not method._adaptive]:
        sizes = _halvings(np.concatenate(fixed), substeps)
        sizes = sizes[: max(2, np.count_nonzero(span / sizes <= MOST_STEPS))]
    else:  # nothing tells what step the motion needs
        sizes = span / 2.0 ** np.arange(8, math.log2(most_steps(sampling.problem) / 8))
    yield [(accurate, h) for h in sizes.tolist()]


class Reference:
    """`floors` has, for each quantity, the error below which nothing can be told. `description` says what it is."""

    def __init__(
        self,
        sampling: Sampling,
        given: Given,
        methods: Mapping[str, Method],
        steps: Mapping[Method, Array],
        *,
        only_q: bool = False,
    ) -> None:
        """`steps` has the values of h of those `methods` whose error follows from it."""
        self.sampling, self._steps = sampling, steps
        #: A note for each warning of the run that is the reference.
        self.warned: list[str] = []
        self._doubts: Mapping[str, float] = dict.fromkeys(QUANTITIES, 0.0)
        if isinstance(given, Trajectory):
            self.description, self._values = f"the given {given.method!r} run", self._of_run(given)
            self.warned = warned("The reference", {given.h: given.warnings})
            self._doubt(given, {**METHODS, **methods}.get(given.method))
        elif given is None:
            self._compute()
        elif callable(given):
            self._of_function(given, only_q=only_q)
            self.description = "the given solution"
        else:
            raise ModelError(
                f"reference must be a run, or a function of t that returns q or (q, v), not {given!r:.60}."
            )

    @cached_property
    def scales(self) -> dict[str, float]:
        return self._scales(self._values)

    @cached_property
    def floors(self) -> dict[str, float]:
        return {name: max(3 * self._doubts[name], 50 * EPSILON * self.scales[name]) for name in QUANTITIES}

    def notes(self) -> list[str]:
        return [f"The reference is {self.description}.", *self.warned]

    def errors(self, run: Trajectory) -> dict[str, float]:
        return self.sampling.differences(samples(run, self.sampling.times), self._values)

    def global_error(self, run: Trajectory) -> Array:
        """The error in q at each of the run's times, which is NaN at those that are not sampled."""
        rows = rows_at(self.sampling.times, run.t)
        gaps = self.sampling.gaps({"q": run.q.reshape(len(rows), -1)}, {"q": self._values["q"][rows]})
        return np.where(rows < 0, np.nan, gaps["q"])

    def _scales(self, values: Samples) -> dict[str, float]:
        problem = self.sampling.problem
        scales = {name: float(np.abs(x).max(initial=0)) for name, x in values.items()}
        start = first_state(problem)
        scales["energy"] += abs(np.vdot(start.p, problem.v0)) + np.abs(start.dL_dq * problem.q0).sum()
        # All of that vanishes for a start at rest on the potential's zero level, so the motion itself has a say.
        moves = np.diff(values["q"], axis=0, prepend=problem.q0.reshape(1, -1))
        spans = np.abs(np.diff(self.sampling.times, prepend=problem.t0))
        kinetic = np.abs(values["p"] * moves).sum(axis=1)[spans > 0] / spans[spans > 0]
        scales["energy"] = float(kinetic.max(initial=scales["energy"]))
        return scales

    def _of_run(self, run: Trajectory) -> Samples:
        problem, times = self.sampling.problem, self.sampling.times
        saved = run._checkpoint
        if run.q is None or not Source(problem, guards=()).has_system(saved.fingerprint, saved.grid.t0):
            raise ModelError("The reference run must be of the same system and parameters, with its states saved.")
        if rows_at(run.t, times).min() < 0:
            raise ModelError(f"The reference run has no saved state at t_end = {self.sampling.t_end:g}.")
        (row,) = rows_at(run.t, np.array([problem.t0]))
        fibres = (problem.p0, run.p[row]) if model_of(problem).hamiltonian else (problem.v0, run.v[row])
        for ours, theirs in ((problem.q0, run.q[row]), fibres) if row >= 0 else ():
            if np.abs(abs(ours) - abs(theirs)).max() > 1e-6 * np.abs(theirs).max():  # whatever a quaternion's sign
                raise ModelError(f"The reference run is not in the problem's initial state at t0 = {problem.t0:g}.")
        return samples(run, times)

    def _doubt(self, run: Trajectory, method: Method | None) -> None:
        """Estimate a given run's own error by Richardson's rule, from one more run at twice its step."""
        problem, t_end = self.sampling.problem, self.sampling.t_end
        if not method or not method.order or method._error_controlled or model_of(problem).rigid:
            return
        end = Sampling(problem, t_end, np.array([t_end]))
        with suppress(StepError, ModelError):
            gaps = end.differences(samples(end.run(method, 2 * run.h), end.times), samples(run, end.times))
            errors = {name: gap / (2**method.order - 1) for name, gap in gaps.items()}
            self._doubts = {name: 3 * error for name, error in errors.items()}
            self.description += f", whose q is off by about {errors['q']:.0e}"

    def _of_function(self, solution: Callable[[float], Any], *, only_q: bool) -> None:
        system, times = self.sampling.problem.system, self.sampling.times
        n = self.sampling.problem.q0.size
        states = _checks.array("The reference's value", [solution(float(t)) for t in times]).reshape(len(times), -1)
        if states.shape[1] not in (n, 2 * n):
            raise ModelError(f"The reference must return q or (q, v): {n} or {2 * n} numbers, not {states.shape[1]}.")
        if only_q:
            self._values = {}
        elif states.shape[1] == 2 * n:
            at = [system.at(state[:n], state[n:], t) for state, t in zip(states, times, strict=True)]
            self._values = {name: np.array([np.ravel(getattr(x, name)) for x in at]) for name in QUANTITIES[1:]}
        else:
            self._compute()
            self._doubts = {**self._doubts, "q": 0.0}
        self._values["q"] = states[:, :n]

    def _compute(self) -> None:
        self._doubts = {}
        for runs in _refinements(self.sampling, self._steps):
            failure = self._refine(runs)
            if self._doubts:
                return
        if isinstance(failure, StepError):
            raise ModelError(f"No reference could be computed: {failure} Shorten t_end, or pass reference=.")
        if model_of(self.sampling.problem).rigid:
            raise ModelError("No exact method takes this mechanism, so pass a finer run as reference=.") from failure
        raise failure or ModelError("No reference could be computed. Shorten t_end, or pass reference=.")

    def _refine(self, runs: Iterable[tuple[Method, float]]) -> StepError | ModelError | None:
        """Go on until two runs agree to round-off, or no longer agree better. This returns the last failure."""
        sampling = self.sampling
        before, gap, failure = None, np.inf, None
        for method, step in runs:
            try:
                run = sampling.run(method, step)
            except StepError as error:
                before, failure = None, error
                continue
            except ModelError as error:
                return error
            values = samples(run, sampling.times)
            if before is not None:
                self.warned = warned("The reference", {step: run.warnings})
                self._values, self._doubts, scales = values, sampling.differences(values, before), self._scales(values)
                last, gap = gap, max(self._doubts[name] / (scales[name] or 1) for name in ("q", "p"))
                self.description = (
                    f"{method.name!r} at h = {step:.3g}, whose q is within {self._doubts['q']:.0e} of that at 2h"
                )
                if gap < 1e-14 or last / 4 < gap < 1e-8:
                    break
            before = values
        return failure
