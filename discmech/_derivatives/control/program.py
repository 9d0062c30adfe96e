"""A nonlinear program that is a sum of small elements, and its solution by IPOPT. It knows no mechanics.

CasADi differentiates each kind of element once. The Jacobian and the Hessian are then assembled from the instances,
so the cost of setting up does not grow with their number.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from scipy import sparse

from ..._checks import Array, Indices
from ..._compile.tracing.graph import evaluate
from ..._compile.tracing.symbol import SX

_OPTIONS = {
    "tol": 1e-10,
    "constr_viol_tol": 1e-11,
    # Where round-off stands in the way of those, this much is enough.
    "acceptable_tol": 1e-7,
    "acceptable_constr_viol_tol": 1e-9,
    "acceptable_iter": 4,
    "bound_relax_factor": 0.0,  # by default, bounds may be passed by 1e-8
    "option_file_name": "",  # by default, a file ipopt.opt in the working directory overrides all this
    "print_level": 0,
    "sb": "yes",
}
SOLVED = ("Solve_Succeeded", "Solved_To_Acceptable_Level", "Feasible_Point_Found")
INFEASIBLE = ("Infeasible_Problem_Detected", "Restoration_Failed", "Not_Enough_Degrees_Of_Freedom")


@dataclass(frozen=True, eq=False)
class Element:
    """A `cost` and `values` in the symbols z and t. Instance i takes z from `columns[i]` and t from `times[i]`.

    It adds its values to the constraints `rows[i]`.
    """

    z: SX
    t: SX
    cost: SX
    values: SX
    columns: Indices
    rows: Indices
    times: Array

    def function(self, result: SX, *others: SX) -> ca.Function:
        nonzeros = ca.vec(result.nz[:]) if result.nnz() else ca.SX(0, 1)
        return ca.Function("element", [self.z, self.t, *others], [nonzeros])

    def evaluate(self, result: SX, unknowns: Array) -> Array:
        """A row for each instance."""
        return evaluate(self.function(ca.densify(result)), unknowns[self.columns], self.times)


class Bounded(NamedTuple):
    """Of each unknown or constraint: its bounds, and a typical size. A constraint without bounds is left out."""

    lower: Array
    upper: Array
    scale: Array


class Solution(NamedTuple):
    unknowns: Array
    #: By how much the least cost falls as a bound that holds each unknown rises.
    multipliers: Array
    status: str
    iterations: int


def total_cost(elements: Sequence[Element], unknowns: Array) -> float:
    return float(sum(element.evaluate(element.cost, unknowns).sum() for element in elements))


def gradient(elements: Sequence[Element], unknowns: Array) -> Array:
    result = np.zeros(len(unknowns))
    for element in elements:
        np.add.at(result, element.columns, element.evaluate(ca.gradient(element.cost, element.z), unknowns))
    return result


def constraint_values(elements: Sequence[Element], unknowns: Array, count: int) -> Array:
    result = np.zeros(count)
    for element in elements:
        np.add.at(result, element.rows, element.evaluate(element.values, unknowns))
    return result


def _assembled(parts: Sequence[tuple[Any, Indices, Indices, Array]], shape: tuple[int, int]) -> Any:
    """The sparse sum of the parts' values, times their factors, at their rows and columns. A row of -1 is dropped."""
    rows, columns, factors = (np.concatenate([part[k].ravel() for part in parts]) for k in (1, 2, 3))
    kept = np.flatnonzero(rows >= 0)
    entries, place = np.unique(columns[kept] * shape[0] + rows[kept], return_inverse=True)
    summing = ca.DM(sparse.csc_matrix((factors[kept], (place, kept)), shape=(len(entries), len(rows))))
    pattern = ca.Sparsity.triplet(*shape, (entries % shape[0]).tolist(), (entries // shape[0]).tolist())
    return ca.MX(pattern, ca.densify(summing @ ca.vertcat(*(ca.vec(part[0]) for part in parts))))


class _Observer(ca.Callback):
    """IPOPT calls it after each iteration, and stops if `report` returns True."""

    def __init__(self, unknowns: int, constraints: int, report: Callable[[float, Array], bool]) -> None:
        super().__init__()
        self._sizes, self._report = {"f": 1, "g": constraints, "x": unknowns}, report
        self.construct("observer", {})

    def get_n_in(self) -> int:
        return int(ca.nlpsol_n_out())

    def get_sparsity_in(self, k: int) -> ca.Sparsity:
        size = self._sizes.get(ca.nlpsol_out(k))
        return ca.Sparsity.dense(size) if size else ca.Sparsity(0, 0)

    def eval(self, arguments: Sequence[ca.DM]) -> list[Any]:
        found = dict(zip(ca.nlpsol_out(), arguments, strict=True))
        return [int(self._report(float(found["f"]), found["g"].full().ravel()))]


class NonlinearProgram:
    """Minimise the elements' total cost, which is about `cost_scale` for each unit of a scaled unknown."""

    def __init__(self, elements: Sequence[Element], unknowns: Bounded, constraints: Bounded, cost_scale: float) -> None:
        self._elements, self._unknowns, self.cost_scale = elements, unknowns, cost_scale
        kept = np.isfinite(constraints.lower) | np.isfinite(constraints.upper)
        self._constraints = Bounded(*(x[kept] for x in constraints))
        self._numbers, self._factors = np.where(kept, np.cumsum(kept) - 1, -1), 1 / constraints.scale
        self._x = ca.MX.sym("x", len(unknowns.scale))
        self._derived = self._functions()

    def _mapped(self, element: Element, result: SX, *others: tuple[SX, Any]) -> Any:
        z = (self._x * self._unknowns.scale)[element.columns.ravel().tolist()].reshape(element.columns.shape[::-1])
        function = element.function(result, *(symbol for symbol, _ in others)).map(len(element.times))
        return function(z, element.times[None], *(value for _, value in others))

    def _functions(self) -> tuple[dict[str, Any], dict[str, ca.Function]]:
        x, scale, m, n = self._x, self._unknowns.scale, len(self._constraints.scale), self._x.numel()
        none, of_cost, of_constraints = ca.MX.sym("p", 0), ca.MX.sym("sigma"), ca.MX.sym("lambda", m)
        multipliers = ca.vertcat(of_constraints, 0)[(self._numbers % (m + 1)).tolist()] * self._factors
        cost, values, jacobians, hessians = ca.MX(0), [], [], []
        for e in self._elements:
            rows, factors = self._numbers[e.rows], self._factors[e.rows]
            cost += ca.sum2(self._mapped(e, ca.densify(e.cost))) / self.cost_scale
            values.append((self._mapped(e, ca.densify(e.values)), rows, 0 * rows, factors))

            J = ca.jacobian(e.values, e.z)
            i, j = np.array(J.sparsity().get_triplet(), dtype=np.int64)
            jacobians.append((self._mapped(e, J), rows[:, i], e.columns[:, j], factors[:, i] * scale[e.columns[:, j]]))

            sigma, y = ca.SX.sym("sigma"), ca.SX.sym("y", e.values.numel())
            H = ca.triu(ca.hessian(sigma * e.cost + ca.dot(y, e.values), e.z)[0])
            i, j = (e.columns[:, k] for k in H.sparsity().get_triplet())
            own = multipliers[e.rows.ravel().tolist()].reshape(e.rows.shape[::-1])
            entries = self._mapped(e, H, (sigma, of_cost / self.cost_scale), (y, own))
            hessians.append((entries, np.minimum(i, j), np.maximum(i, j), scale[i] * scale[j]))
        g = ca.densify(_assembled(values, (m, 1)))
        return {"x": x, "f": cost, "g": g}, {
            "jac_g": ca.Function("nlp_jac_g", [x, none], [g, _assembled(jacobians, (m, n))]),
            "hess_lag": ca.Function("nlp_hess_l", [x, none, of_cost, of_constraints], [_assembled(hessians, (n, n))]),
        }

    def solve(self, guess: Array, most_iterations: int, report: Callable[[float, float], bool]) -> Solution:
        """`report` is given the cost and the largest scaled violation at each iteration, and returns True to stop."""
        (problem, derivatives), unknowns, constraints = self._derived, self._unknowns, self._constraints
        lower, upper = constraints.lower / constraints.scale, constraints.upper / constraints.scale

        def observe(cost: float, g: Array) -> bool:
            return report(cost * self.cost_scale, float(np.maximum(lower - g, g - upper).max()))

        observer = _Observer(len(guess), len(lower), observe)
        options: dict[str, Any] = {
            "ipopt": _OPTIONS | {"max_iter": most_iterations},
            "iteration_callback": observer,
            **dict.fromkeys(["print_time", "show_eval_warnings", "calc_lam_p", "inputs_check", "error_on_fail"], False),
            "no_nlp_grad": True,
        }
        solver = ca.nlpsol("solver", "ipopt", problem, options | derivatives)
        x0, lbx, ubx = (x / unknowns.scale for x in (guess, unknowns.lower, unknowns.upper))
        found, stats = solver(x0=x0, lbx=lbx, ubx=ubx, lbg=lower, ubg=upper), solver.stats()
        x = np.clip(found["x"].full().ravel() * unknowns.scale, unknowns.lower, unknowns.upper)
        multipliers = found["lam_x"].full().ravel() * self.cost_scale / unknowns.scale
        return Solution(x, multipliers, stats["return_status"], stats["iter_count"])
