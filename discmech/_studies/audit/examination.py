"""The measurements behind the audit.

One small step proves nothing: RK4's symplectic defect can be below round-off there. So every exact property
is also probed at the largest step for which the method's own local error is still small. A property that
the method lacks shows there at about the size of that error, and one that it has stays at round-off.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ... import _checks
from ..._checks import Array
from ..._compile.ir.failures import Failure
from ..._errors import ModelError, StepError
from ..._methods import registry
from ..._methods.adaptive.method import Adaptive
from ..._methods.method import Method
from ..._problem import initial
from ..._problem.problem import Problem, left_alone, model_of
from ..._problem.system import bound
from ..._results.trajectory import Trajectory
from ..._run.driver import integrate
from ..._run.motion import Motion
from ..._warnings import recording
from ..conservation import Conservation, most_steps, telling_states
from ..inputs import ending
from . import adaptive
from .finding import Finding as Finding
from .probe import Ladder, Probe, steps_by_error
from .trend import is_steady, trend
from .true_motion import true_motion

#: The share of the energy in play that one step may change in the long run.
_JOLT = 1e-4
#: A method's defect changes smoothly with the step, by less than this share when that is nudged. Noise does not.
_STEADY = 0.1
#: How many steps of one ladder may be tried before a state is given up.
_TRIES = 8
#: Of an adaptive method: the steps in which its shortest is looked for, and the share of one that it may miss by when
#: it retraces them. Its control takes a central difference over 2⁻¹² of a step, whose square this allows for.
_PILOT, _RETRACED = 10_000, 1e-7

#: A property's defect, at a probe's state and a step.
Measure = Callable[[Probe, float], float]


class LongRun(NamedTuple):
    """It took `steps` of the `wanted` ones, up to the time `end`."""

    h: float
    wanted: int
    steps: int
    end: float
    energy: Array


def examine(
    problem: Problem, method: str | Method, h: float, t_end: float | None, names: Sequence[str]
) -> dict[str, Any]:
    """The findings with these names, or the "warnings". What the probing runs warn of is dropped."""
    with recording(quiet=True), np.errstate(all="ignore"):
        kind = AdaptiveExamination if registry.get(method)._adaptive else Examination
        examination = kind(problem, method, h, t_end)
        return {name: getattr(examination, name)() for name in names}


def _smooth(problem: Problem) -> Problem:
    """The problem without the events that only watch it. Anything else that breaks its steps is refused."""
    if problem.controller or any(event.handler or event.stop for event in problem.events):
        raise ModelError(
            "An audit measures single steps, so it cannot honour a controller, or an event that stops a run or "
            "changes its state. Audit problem.replace(events=(), controller=None)."
        )
    if model_of(problem).rigid:
        raise ModelError(
            "An audit measures smooth steps, so it cannot honour solid shapes or motors. Audit without them."
        )
    return left_alone(problem)


def _confirmed(measure: Measure, probe: Probe, h: float, tolerance: float) -> float | None:
    """The measure, or NaN if what it has above the tolerance is noise, or None if its steps cannot be taken."""
    with suppress(Failure, ModelError):
        defect = measure(probe, h)
        nudged = (measure(probe, h * (1 - k * 1e-4)) for k in (1, 2, 3))
        steady = defect <= tolerance or all(abs(other - defect) < _STEADY * defect for other in nudged)
        return defect if steady else math.nan
    return None


class Examination:
    """Each property is a method that returns its finding."""

    def __init__(self, problem: Problem, method: str | Method, h: float, t_end: float | None = None) -> None:
        self._t_end, self.method, self.h = ending(problem, t_end), registry.get(method), _checks.positive("h", h)
        smooth = _smooth(problem)
        integrate(smooth, self.method, h=self.h, t_end=problem.t0 + self.h, save_states=False)
        self._true = true_motion(problem, self.h, self._t_end)
        self._problem, self._longest, self._resting = self._true.problem, self._true.longest, self._true.resting
        self._first = Probe(self._problem, self.method)
        #: The fewest and the most steps of a long run.
        self._lengths = (20_000, most_steps(problem)) if self._first.compiled else (4000, 20_000)

    @cached_property
    def _probes(self) -> list[tuple[Probe, Ladder]]:
        probes = [self._first, *(Probe(state, self.method) for state in self._true.states[1:5])]
        return list(map(self._with_ladder, probes))

    def _with_ladder(self, probe: Probe) -> tuple[Probe, Ladder]:
        # An error-controlled method's error stays small at any h, so its ladder would climb far beyond the span.
        longest = 8 * self._true.resolving_step(probe.problem) if self.method._error_controlled else self._longest
        return probe, steps_by_error(probe, self.h, longest)

    def _exact(
        self,
        measure: Measure,
        tolerance: float,
        also: Iterable[Probe] = (),
        *,
        share: float = 1.0,
        retraces: bool = False,
    ) -> Finding:
        """The worst of a measure over the states and `also`, at h and at the largest step that works there.

        A missing property would show as about `share` times the local error. A very long step can have several
        solutions, so where the measure `retraces` one, a defect must show at the next two shorter steps as well.
        """
        if model_of(self._problem).switched:
            return Finding(None, note="a contact's mode is held through each step, so the step is not smooth")
        if self.method._interpolates or self._resting:
            return _RESTING if self._resting else Finding(None, note="an error-controlled method has no fixed step")
        if not self._first.is_repeatable(self.h):
            return Finding(None, note="the same step gives different results, so it has a memory or is random")

        def telling(step: float, error: float) -> bool:
            return share * error > 100 * tolerance or (2 * step > self._longest and not error)

        results, doubted = [], False
        for probe, ladder in [*self._probes, *map(self._with_ladder, also)]:
            found: list[tuple[float, float, float]] = []
            noisy = False
            for step, error in ladder[::-1][:_TRIES]:
                if found and (not retraces or len(found) == 3 or found[-1][0] <= tolerance or not telling(step, error)):
                    break
                defect = _confirmed(measure, probe, step, tolerance)
                if defect is not None and not math.isnan(defect):
                    found.append((defect, step, error))
                noisy |= defect is not None
            results += found[-1:]
            doubted |= noisy and not found and probe.problem in self._true.states
        # Differences see nothing in a step far below the top of the ladder.
        measurable = self._first.compiled or len(self._probes[0][1]) <= _TRIES
        defect = _confirmed(measure, self._first, self.h, tolerance) if measurable else None
        if defect is not None and not math.isnan(defect):
            results.append((defect, self.h, 1e-300))
        defect, step, _ = max(results, default=(math.nan, 0, 0))
        if defect > tolerance:
            return Finding(False, defect, tolerance, f"at h = {step:.3g}")
        if doubted or not results:
            return Finding(None, note="the steps that it needs could not be taken, or gave only noise")
        if not any(telling(step, error) for _, step, error in results):
            return Finding(None, defect, tolerance, "no step has an error that would stand out from round-off")
        return Finding(True, defect, tolerance, f"up to h = {max(step for _, step, _ in results):.3g}")

    def symplectic(self) -> Finding:
        def changes(probe: Probe, h: float, reach: float) -> Array:
            a, b = (probe.tangents(h, 3, seed, reach) for seed in (0, 1))
            terms = np.hstack([probe.part(a, "q") * probe.part(b, "p"), -probe.part(b, "q") * probe.part(a, "p")])
            # Tangents can grow so fast that the size of the last terms would hide a change in the first.
            form, sizes = terms.sum(axis=1), np.maximum.accumulate(np.abs(terms).sum(axis=1))
            return np.asarray((form - form[0]) / sizes)

        def change(probe: Probe, h: float) -> float:
            found = changes(probe, h, 3e-3)
            # The error of differences depends on how far they reach, and a method's defect does not.
            for reach in (5e-4, 1e-4):
                if probe.compiled or np.ptp(found) <= tolerance:
                    break
                wider, found = found, changes(probe, h, reach)
                if np.ptp(found - wider) < _STEADY * np.ptp(found):
                    break
            else:
                return float(np.ptp(found)) if np.ptp(found) <= tolerance else math.nan
            return float(np.ptp(found))

        if self._true.around.forced:
            return Finding(None, note="the system has forces without a potential")
        if self._first.compiled and not self._resting:
            with suppress(Failure, ModelError):
                self._first.tangents(self.h, 1, 0)  # finds out whether they can be exact
        tolerance = 1e-10 if self._first.compiled else 1e-8
        return self._exact(change, tolerance)

    def symmetric(self) -> Finding:
        def gap(probe: Probe, h: float) -> float:
            rows = probe.rows(h, -h)
            return probe.gap(rows, rows[0], probe.problem.t0, h)

        return self._exact(gap, 1e-11, retraces=True)

    def reversible(self) -> Finding:
        def gap(probe: Probe, h: float) -> float:
            rows = probe.rows(h, None, h, None)
            return probe.gap(rows, rows[0], probe.problem.t0, h)

        if self._true.conservation.timed:
            return Finding(None, note="the system depends on the time")
        if model_of(self._problem).degenerate:
            return Finding(None, note="the position determines the velocity, so there is none to reverse")
        if model_of(self._problem).forces_read_auxiliary:
            return Finding(None, note="its forces read auxiliary states, whose reversal is not known")
        if self._true.conservation.driven:
            return Finding(None, note="a velocity constraint drives the system, so its motion is not reversible")
        finding = self._exact(gap, 1e-11, retraces=True)
        if finding.holds is False:
            with suppress(Failure, ModelError):
                # `del` is reversible wherever the true motion is.
                if any(
                    gap(Probe(x, registry.get("del")), self._true.resolving_step(x)) > 1e-8
                    for x in self._true.states[:3]
                ):
                    return replace(finding, note=f"{finding.note}; nor is the true motion")
        return finding

    def momentum(self) -> Finding:
        def change(probe: Probe, h: float) -> float:
            errors = self._true.around.momentum_error(probe.momenta(probe.rows(h, h, h)), 3 * h)
            return math.nan if errors is None else float(errors.max())

        if np.isnan(self._true.around.momentum_scales).all():
            return Finding(None, note="the system conserves no declared momentum")
        return self._exact(change, 1e-12, (Probe(state, self.method) for state in self._true.aside))

    def energy(self) -> Finding:
        def change(probe: Probe, h: float) -> float:
            return float(np.ptp(probe.part(probe.rows(h, h, h), "energy")) / self._true.conservation.energy_scale)

        if not self._conservative():
            return _NOT_CONSERVATIVE
        return self._exact(change, 1e-13, share=self._true.conservation.energy_share)

    def constraints(self) -> Finding:
        def violation(probe: Probe, h: float) -> float:
            system, t = bound(probe.problem.system), probe.problem.t0 + h
            row = probe.rows(h)[-1]
            q, v = (system.blocks(name, probe.part(row, name)) for name in "qv")
            return max(initial.position_error(system, q, t), initial.slip_error(system, q, v, t))

        if not model_of(self._problem).all_constraints:
            return Finding(None, note="the system has no constraints")
        return self._exact(violation, 1e-13)

    def _conservative(self) -> bool:
        return not (self._true.conservation.forced or self._true.conservation.timed or self._true.conservation.driven)

    def _run(self, method: Method, h: float, t_end: float, every: int) -> Trajectory:
        """As much of the run as can be had."""
        try:
            run = integrate(self._problem, method, h=h, t_end=t_end, save_every=every, save_states=False)
        except StepError as error:
            run = error.trajectory
        return run

    def warnings(self) -> Sequence[str]:
        """What a run with the step h warns of, over as much of the problem's span as a long run covers."""
        t0 = self._problem.t0
        steps = min(abs(self._t_end - t0) / self.h, self._lengths[1] / 4)
        return self._run(
            self.method, self.h, t0 + math.copysign(steps * self.h, self._t_end - t0), 1 + int(steps // 20_000)
        ).warnings

    def energy_bounded(self) -> Finding:
        """The defect is the shift of the mean energy over a long run, in units of its usual swing."""
        if self._resting or not self._conservative():
            return _RESTING if self._resting else _NOT_CONSERVATIVE
        run = self._long_run(self._lengths[0])
        finding = self._judged(run)
        # A weak damping hides in the energy's swing, so such a trend is followed until it has outgrown that.
        if finding.holds is not False and finding.defect > 0 and is_steady(self._errors(run)) and not self.symplectic():
            if (enough := 2 * run.steps / finding.defect) <= self._lengths[1] / 4:
                run = self._long_run(int(enough))
                finding = self._judged(run)
            if finding and is_steady(self._errors(run)):
                return replace(finding, holds=None, note=f"a steady trend, but a slow one: {finding.note}")
        # Under velocity constraints, symmetry does not keep the energy from wandering.
        symmetry = [] if model_of(self._problem).velocity_constraints else [self.symmetric]
        if finding and finding.defect and all(x().holds is False for x in (*symmetry, self.symplectic, self.energy)):
            return replace(finding, holds=None, note=f"no trend yet, but no structure to prevent one: {finding.note}")
        return finding

    def _judged(self, run: LongRun) -> Finding:
        errors, note, whole = self._errors(run), f"{run.wanted:,} steps of h = {run.h:.3g}", run.steps == run.wanted
        note = note if whole else f"it failed after {run.steps:,} of {note}"
        if np.abs(errors).max() < 1e-12 and whole:
            if self.method._error_controlled:
                return Finding(None, note="an error-controlled method may drift too slowly to show beside round-off")
            if self._true.conservation.energy_share < 1e-3:
                return Finding(None, note="the energy in play is too small beside a constant in it")
            return Finding(True, 0.0, 1.0, f"at round-off for {note}")
        finding = trend(errors, note, whole=whole)
        if finding.holds is False and (excuse := self._excuse(run.h, run.end)) is not None:
            return excuse
        return finding

    def _errors(self, run: LongRun) -> Array:
        return np.asarray((run.energy - run.energy[0]) / self._true.conservation.energy_scale)

    def _long_run(self, least: int) -> LongRun:
        """The step is raised for a drift to show, and lowered again if single steps then jolt the energy."""
        t0, most = self._problem.t0, self._lengths[1]
        h = max(self.h, min(map(self._true.resolving_step, self._true.states)) / 4)
        while True:
            steps = int(min(max(abs(self._t_end - t0) / h, least), most))
            every = 1 + steps // 50_000
            found = self._run(self.method, h, t0 + steps * h, every)
            run = LongRun(h, steps, found.stats.steps, found.t[-1], found.energy)
            jolt = np.abs(np.diff(self._errors(run)[:4000])).max(initial=0) / every
            if h == self.h or (jolt <= _JOLT * self._true.conservation.energy_share and len(run.energy) > 100):
                return run
            h = max(self.h, h / 4)

    def _excuse(self, h: float, end: float) -> Finding | None:
        """What the true motion meets in a long run, beyond the states that were judged, that no method can help."""
        h = min(h, *(self._true.resolving_step(state) / 4 for state in self._true.states))
        later = Conservation([self._problem, *telling_states(self._problem, h, end)])
        if later.forced or later.driven:
            return _NOT_CONSERVATIVE
        if later.energy_scale > 100 * self._true.conservation.energy_scale:
            return Finding(None, note="the motion itself runs away, or comes near a singularity")
        return None


class AdaptiveExamination(Examination):
    """Probes the base from the shortest step that the method takes. What holds of every step holds of any sequence.

    Symmetry, reversibility and the energy's trend also depend on how the steps are chosen, so they take real runs.
    """

    def __init__(self, problem: Problem, method: str | Method, h: float, t_end: float | None = None) -> None:
        chosen, end = registry.get(method), ending(problem, t_end)
        assert isinstance(chosen, Adaptive)
        self._whole, self._rate, problem = chosen, _checks.positive("h", h), _smooth(problem)
        pilot = adaptive.started(problem, chosen, self._rate, end)
        first = abs(pilot.grid.h)
        times, _ = adaptive.march(pilot, _PILOT if pilot.compiled else _PILOT // 10, until=end)
        super().__init__(problem, chosen._base, float(np.abs(np.diff(times)).min(initial=first)), t_end)

    def _exact(self, *args: Any, **options: Any) -> Finding:
        finding = super()._exact(*args, **options)
        return finding if finding.holds is None else replace(finding, note=f"{finding.note} in its base")

    def symplectic(self) -> Finding:
        if (finding := super().symplectic()).holds is not True:
            return finding
        return Finding(None, note="its base is, but steps whose sizes follow the state in general are not")

    def symmetric(self) -> Finding:
        return self._retraced(super().symmetric(), adaptive.reverse_time)

    def reversible(self) -> Finding:
        return self._retraced(super().reversible(), adaptive.reverse_momenta)

    def _retraced(self, base: Finding, turn: Callable[[Motion], None]) -> Finding:
        """The base's finding, unless that holds and the choice of the steps spoils it."""
        if not base:
            return base
        misses = [math.nan]
        for probe, _ in self._probes:
            with suppress(Failure, ModelError):
                misses.append(adaptive.miss(probe, self._whole, self._rate, turn))
        defect = float(np.fmax.reduce(misses))
        if math.isnan(defect):
            return Finding(None, note="its own steps could not be taken")
        if defect > _RETRACED:
            return Finding(False, defect, _RETRACED, "its base is, but not its choice of steps")
        return replace(base, defect=max(defect, base.defect), tolerance=_RETRACED)

    def _march(self, steps: int, every: int, until: float | None) -> tuple[Motion, Array]:
        motion = adaptive.started(self._problem, self._whole, self._rate, math.inf if until is None else until)
        return motion, adaptive.march(motion, steps, every, until)[1]

    def warnings(self) -> Sequence[str]:
        motion, _ = self._march(self._lengths[1] // 4, 2**60, self._t_end)
        return self._run(self._whole, self._rate, motion.grid.time(motion.k), 1 + motion.k // 20_000).warnings

    def _long_run(self, least: int) -> LongRun:
        steps = max(least, self._march(self._lengths[1], 2**60, self._t_end)[0].k)
        motion, rows = self._march(steps, 1 + steps // 50_000, None)
        return LongRun(self._rate, steps, motion.k, motion.grid.time(motion.k), self._first.part(rows, "energy")[:, 0])

    def _excuse(self, h: float, end: float) -> Finding | None:
        return super()._excuse(self.h, end)


_NOT_CONSERVATIVE = Finding(None, note="the system does not conserve energy")
_RESTING = Finding(None, note="the problem starts at rest in equilibrium, so nothing moves")
