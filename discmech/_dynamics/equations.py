"""The continuous equations, solved from Python at one state."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._checks import Array
from .._compile.backend.executable import Executable
from .._compile.ir.failures import Failure, NoInertia, NotConverged
from .._compile.ir.program import Clear, Copy, Program
from .._model.layout import Layout
from .._model.model import Memo, Model
from .first_order import FirstOrderEquations
from .hamiltons_equations import HamiltonsEquations
from .programs import EquationPrograms

_MASSLESS = "the mass matrix is singular, and a load acts on a motion that has no inertia"


def dynamics_of(model: Model) -> Dynamics:
    """The model's equations in a workspace of their own, for use from Python."""
    return model.memo(Dynamics, lambda: Dynamics(Layout(model)))


class Diagnosis(NamedTuple):
    """Of one state, or for each of many: what is singular there, and whether it has no acceleration."""

    redundant: NDArray[np.bool_]
    massless: NDArray[np.bool_]
    unsolvable: NDArray[np.bool_]


class Dynamics(EquationPrograms):
    """Executes its programs on a new workspace at each call.

    The calls that a scheme's start needs also take many members of an ensemble, along a last axis of `shared`, q and v.
    Each v here is the state's fibre, and so is p for a Hamiltonian, whose acceleration is then the rate of p.
    """

    def __new__(cls, layout: Layout, *, free_of: Dynamics | None = None) -> Dynamics:
        if layout.model.degenerate:
            return super().__new__(_FirstOrderDynamics)
        return super().__new__(_HamiltonianDynamics if layout.model.hamiltonian else cls)

    def __init__(self, layout: Layout, *, free_of: Dynamics | None = None) -> None:
        super().__init__(layout, free_of=free_of)
        self._cache = Memo()
        self._latest: dict[Hashable, Diagnosis] = {}
        # No field may be added once a run has its workspace, so the diagnosis gets its own now.
        random, sides = np.random.default_rng(0), (self.b, *self.c)
        self._noise = [self.memory.constant(random.normal(size=(len(side), side.width))) for side in sides]
        self._failed = [self.memory.field() for _ in Diagnosis._fields]

    def _execute(self, key: str, build: Callable[[], Program]) -> Executable:
        return self._cache.memo(key, lambda: Executable([self.prepare, self.update, build()], unoptimised=True))

    def workspace(self, shared: Array, q: Array, v: Array, t: float) -> Array:
        w = self.layout.workspace(shared)
        self.q.fill(w, q)
        self.fibre.fill(w, v)
        self.t.of(w)[:] = t
        return w

    def _multipliers(self, w: Array) -> Array:
        return np.concatenate([w[:0], *(y.of(w) for y in self.y)])

    def solve_saddle(self, shared: Array, q: Array, v: Array, t: float, b: Array, c: Array) -> tuple[Array, Any]:
        """The x with M x + Gᵀy = b and G x = c, and whether it exists. If not, x is a least-squares fit.

        If c has only the rows of the holonomic constraints, so has G.
        """
        execute = self._execute("saddle", lambda: self._linear_solve([]).program)
        w, holonomic = self.workspace(shared, q, v, t), len(c) < sum(field.size for field in self.c)
        self.b.of(w).T[:], self.holonomic.of(w)[:] = b.ravel(), holonomic
        for field in self.c[: len(self.layout.constraints) if holonomic else None]:
            field.of(w).T[:], c = c[: field.size], c[field.size :]
        execute(w)
        return self.displacement.of(w).reshape(q.shape).copy(), self._linear.failed.of(w)[0] == 0

    def _diagnose(self) -> Program:
        """Three solves that share their factors, and whose failures are the `Diagnosis`.

        The first has a random right side in the constraints' rows, the second in the others, and the last accelerates.
        """
        b, *c = self._noise
        solves = [
            self._linear_solve([*map(Copy, self.c, c)]),
            self._linear_solve([Clear(self.x), Copy(self.b, b), *map(Clear, self.c)], again=True),
            self._linear_solve(self._bias, again=True),
        ]
        return [[x.program, Copy(failed, x.check.flag)] for x, failed in zip(solves, self._failed, strict=True)]

    def _diagnosed(self, shared: Array, q: Array, v: Array, t: float) -> tuple[Diagnosis, Array]:
        """The diagnosis, and the workspace that holds the acceleration."""
        execute, w = self._execute("diagnose", self._diagnose), self.workspace(shared, q, v, t)
        execute(w)
        return Diagnosis(*(w[failed.start] != 0 for failed in self._failed)), w

    def _diagnosis(self, shared: Array, q: Array, v: Array, t: float) -> Diagnosis:
        """The latest is kept, since the checks that start a run all ask about one state."""
        key = q.shape, shared.tobytes(), q.tobytes(), v.tobytes(), np.asarray(t).tobytes()
        found = self._latest.get(key) or self._diagnosed(shared, q, v, t)[0]
        self._latest = {key: found}
        return found

    def is_singular(self, shared: Array, q: Array, v: Array, t: float, *, constraints: bool) -> Any:
        """Whether the constraints are redundant, or else whether some motion has no inertia."""
        found = self._diagnosis(shared, q, v, t)
        singular = found.redundant if constraints else found.massless
        return singular if singular.ndim else bool(singular)

    def are_regular(self, shared: Array, q: Array, v: Array, t: float) -> NDArray[np.bool_]:
        """Of many members: which have an acceleration, and inertia in every motion."""
        found = self._diagnosis(shared, q, v, t)
        return ~(found.unsolvable | found.massless)

    def _accelerated(self, shared: Array, q: Array, v: Array, t: float, *, redundant: bool) -> Array:
        execute = self._execute(
            f"accelerate {redundant}",
            lambda: [self.accelerate().checked, self.least_norm.checked if redundant else []],
        )
        w = self.workspace(shared, q, v, t)
        try:
            execute(w)
        except NotConverged as failure:
            # Only the Jacobian's regularisation resists a force along a massless motion, so the response is huge.
            root = np.sqrt(self.metric.weight.of(w))
            response = np.nan_to_num(np.abs(self.x.of(w)) * root, nan=np.inf)
            if response.max() > 1e4 * np.abs(self.b.of(w) / root).max() > 0:
                worst = response.argmax()
                name = self.layout.model.coordinate(*divmod(int(worst), q.shape[1]))
                raise NoInertia(f"nothing determines the acceleration of {name}: {_MASSLESS}") from None
            if not self._constraints:
                name = self.layout.model.coordinate(*divmod(int(response.argmax()), q.shape[1]))
                raise Failure(
                    f"the mass matrix is too nearly singular to give the acceleration of {name}, or is neither "
                    "definite nor diagonal. Look for coordinates that are singular or redundant there"
                ) from None
            raise Failure(
                f"no acceleration was found that keeps the constraints: {failure}. They may contradict each "
                "other, be at a singular position, join masses that differ by more than 1e12, or leave a "
                "loaded motion without inertia"
            ) from None
        return w

    def require_solvable(self, shared: Array, q: Array, v: Array, t: float) -> bool:
        """Raise `Failure` unless the acceleration exists, and say whether the constraints are redundant."""
        found = self._diagnosis(shared, q, v, t)
        if found.unsolvable:
            self._accelerated(shared, q, v, t, redundant=False)  # which says why
        return bool(found.redundant)

    def solve_acceleration(self, shared: Array, q: Array, v: Array, t: float) -> tuple[Array, Array]:
        found, w = self._diagnosed(shared, q, v, t)
        if found.redundant or found.unsolvable:
            w = self._accelerated(shared, q, v, t, redundant=bool(found.redundant))
        return self.x.of(w).copy(), self._multipliers(w)

    def solve_velocity(self, shared: Array, q: Array, guess: Array, t: float, p: Array) -> tuple[Array, Array]:
        """The velocity on the hidden constraint with ∂L/∂v = p - Gᵀy, and that y."""
        execute = self._execute("project", lambda: self.project(self.b).checked)
        w = self.workspace(shared, q, guess, t)
        self.b.fill(w, p)
        execute(w)
        return self.fibre.of(w).reshape(q.shape).copy(), self._multipliers(w)

    def weights(self, shared: Array, q: Array, v: Array, t: float) -> Array:
        """Those of the metric: about the mass of each coordinate, and positive."""
        execute, w = self._execute("weights", lambda: self.metric.update), self.workspace(shared, q, v, t)
        execute(w)
        return self.metric.weight.of(w).reshape(q.shape).copy()


class _HamiltonianDynamics(Dynamics, HamiltonsEquations):
    pass


class _FirstOrderDynamics(Dynamics, FirstOrderEquations):
    def solve_acceleration(self, shared: Array, q: Array, v: Array, t: float) -> tuple[Array, Array]:
        w = self.workspace(shared, q, v, t)
        self._execute("acceleration", lambda: [self.check, self._linear_solve(self._bias).checked])(w)
        return self.x.of(w).copy(), self._multipliers(w)
