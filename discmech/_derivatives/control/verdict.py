"""Whether an optimiser's answer can be trusted, and if not, why."""

from __future__ import annotations

import numpy as np

from ..._results.trajectory import Trajectory
from ..._warnings import listed, warn
from .program import INFEASIBLE, SOLVED, Solution, total_cost
from .result import OptimalControl, OptimalControlError
from .transcription import LARGEST_TURN, Transcription

#: How far a replay may be from the optimiser's motion, as a share of that motion's size.
_MISS = 1e-6
_KEPT = "The last iterate is in this error's `iterate`."
_TIED = (
    "Where velocity constraints tie coordinates together, as a wheel's angle to its path, give one of them the "
    "target None. "
)
_REASONS = {
    "Maximum_Iterations_Exceeded": "it reached max_iterations",
    "Diverging_Iterates": "its iterates grew without bound, so the cost may have no minimum",
    "Invalid_Number_Detected": "the cost or the model has no finite derivative there",
    # IPOPT also reports this at a feasible point, where its line search fails and there is nothing to restore.
    "Restoration_Failed": "it found no step that lowers the cost",
}


def _long_steps(transcription: Transcription, solution: Solution) -> str:
    c, k = transcription.coordinates, transcription.too_fast(solution.unknowns)
    if k is None:
        return ""
    turns = np.linalg.norm(transcription.positions(solution.unknowns)[:, c.balls], axis=2)
    if turns.max(initial=0) > 1.75 * np.pi:
        name = c.labels[c.balls[turns.max(axis=0).argmax(), 0]].rpartition("[")[0]
        return (
            f"The motion takes {name} near a whole turn from how it was assembled, which its coordinates cannot pass. "
        )
    return f"A step of {c.labels[k]} makes a turn of {LARGEST_TURN} rad, which is the most allowed. Shorten h. "


def require_solved(transcription: Transcription, solution: Solution, iterate: OptimalControl) -> None:
    if solution.status in SOLVED:
        return
    unknowns, steps = solution.unknowns, _long_steps(transcription, solution)
    worst, violation = transcription.worst_violation(unknowns)
    feasible = violation <= 1e-8
    state = "The equations of motion hold. " if feasible else f"Furthest from holding is {worst}. "
    if active := transcription.active_limits(unknowns):
        state += f"Limits are met by {listed(active)}. "
    state += _TIED * bool(transcription.coordinates.model.velocity_constraints)
    if solution.status in INFEASIBLE and not feasible:
        raise OptimalControlError(
            f"The task seems infeasible: no motion near the guess reaches the target. {state}{steps}Allow more time, "
            f"wider limits or more actuated coordinates, or give another guess. {_KEPT}",
            iterate,
        )
    reason = _REASONS.get(solution.status, f"IPOPT reports {solution.status}")
    raise OptimalControlError(
        f"The optimiser did not converge in {solution.iterations} iterations: {reason}. {state}{steps}Check that the "
        f"cost and the forces are smooth, or give a better guess. {_KEPT}",
        iterate,
    )


def require_replayed(
    transcription: Transcription, solution: Solution, iterate: OptimalControl, run: Trajectory
) -> None:
    c, planned = transcription.coordinates, transcription.positions(solution.unknowns)
    (positions, velocities), sizes = c.of_run(run), transcription.sizes(solution.unknowns)
    errors = np.abs(c.difference(positions, planned))
    # The last row is how far the error in the final velocity would take it in one more step.
    drift = np.abs(velocities[-1] - transcription.final_velocity(solution.unknowns)) * transcription.steps.h
    errors = np.vstack([errors, drift])
    shares = (errors / sizes).max(axis=1)
    if shares.max() <= _MISS:
        return
    row, k = int(shares.argmax()), int((errors / sizes)[shares.argmax()].argmax())
    first = int((shares > _MISS).argmax())
    if shares[first] > 1e3 * shares[:first].max():
        cause = (
            "They part within one step, which so has several roots, and the optimiser chose a false one. Shorten h, "
            "or bound the velocities."
        )
    else:
        cause = (
            "They part gradually, so the motion is unstable, and rounding errors grow along it. Shorten the span, or "
            "follow the iterate's positions with feedback."
        )
    raise OptimalControlError(
        "The optimiser converged, but the replay of its efforts misses its motion, from "
        f"t = {run.t[min(first, len(run.t) - 1)]:.6g} on, and by up to {errors[row, k]:.2g} in {c.labels[k]}. "
        f"{cause} {_KEPT}",
        iterate,
    )


def warn_of_long_steps(transcription: Transcription, solution: Solution) -> None:
    if said := _long_steps(transcription, solution):
        warn(f"A bound on the steps holds the optimum back. {said.strip()}")


def warn_of_exploited_error(coarse: Transcription, solution: Solution, fine: Transcription, again: Solution) -> None:
    """Compare with the solve at half the step.

    The steps keep an integrable velocity constraint only to the method's order. A target that relies on that error
    may have a cost that converges, but its multipliers grow as h⁻² or faster.
    """
    cost, finer = total_cost(coarse.elements, solution.unknowns), total_cost(fine.elements, again.unknowns)
    size = abs(cost) + 1e-5 * coarse.program.cost_scale
    if again.status not in SOLVED:
        found = "the optimiser finds no answer"
    elif abs(finer - cost) > 0.1 * size:
        found = f"the cost goes from {cost:.4g} to {finer:.4g}"
    elif fine.sensitivity(again) > max(2.5 * coarse.sensitivity(solution), 20 * size):
        found = "the cost is several times more sensitive to the target"
    else:
        return
    warn(f"This optimum depends on the method's error: with half the step, {found}. {_TIED}Otherwise shorten h.")
