"""`Splitting`: drifts and kicks by turns, with given weights."""

from __future__ import annotations

import math
from itertools import groupby

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from ... import _checks
from ..._compile.ir.memory import View
from ..._compile.ir.program import Clear, Copy, Program
from ..._compile.tracing.symbol import SX
from ..._dynamics.formulation import add_vector
from ..._dynamics.legendre import is_quadratic
from ..._errors import ModelError
from ..._model.layout import Layout
from ..._model.model import Model, momentum
from ..._warnings import warn
from ..hamiltonian.separable import KicksAndDrifts
from ..method import Method
from ..roles import ODD
from ..scheme import Scheme
from ..variational.verlet import is_natural
from .flows import Flows, Weighted, Weights
from .order import HIGHEST, order_of

_MOST_WEIGHTS = 200
_INSTEAD = "Use Composition('rattle', order=4) or 'galerkin4'."


class Splitting(Method):
    """The explicit symplectic method for L = T(v) - V(q, t), or H = T(p) + V(q, t). For each drift a and kick b,

        q ← q + a h v(p),    t ← t + a h,    p ← p - b h ∂V/∂q.

    `drifts` lists the weights a, and `kicks` the weights b. Each list sums to 1. `drifts` may have one weight more, and
    begins with 0 if a kick comes first. The method's order and symmetry are computed from the weights. An `order` that
    is given is checked. `name` is what runs and studies call the method.
    """

    def __init__(
        self, drifts: ArrayLike, kicks: ArrayLike, *, name: str = "splitting", order: int | None = None
    ) -> None:
        a, b = _weights("drifts", drifts), _weights("kicks", kicks)
        if len(a) - len(b) not in (0, 1):
            raise ModelError(
                f"A splitting takes drifts and kicks by turns, so {len(b)} kicks need {len(b)} or {len(b) + 1} drifts, "
                f"not {len(a)}. To start with a kick, begin the drifts with 0."
            )
        b += [0.0] * (len(a) - len(b))
        flows = [flow for pair in zip(a, b, strict=True) for flow in zip((False, True), pair, strict=True) if flow[1]]
        self._flows = [(kick, math.fsum(x for _, x in run)) for kick, run in groupby(flows, lambda flow: flow[0])]
        symmetric = np.allclose(self._flows, self._flows[::-1], rtol=0, atol=1e-14)
        preserves = ["symplectic", "momentum", "energy_bounded"] + ["symmetric", "reversible"] * symmetric
        super().__init__(name, order, preserves)
        reached, self._general_order = (order_of(a, b, quadratic=quadratic) for quadratic in (True, False))
        if self.order and reached < min(self.order, HIGHEST):
            warn(
                f"These drifts and kicks have order {reached}, not {self.order}, so {self.name!r} declares order "
                f"{reached}. Check the weights, give them to at least ten digits, and note that a drift comes first."
            )
            self.order = reached
        self.order = self.order or reached

    def _takes_hamiltonian(self, model: Model) -> bool:
        return True

    def _build(self, model: Model) -> Scheme:
        layout = Layout(model)
        _require_separable(layout, self.name)
        if model.hamiltonian:
            scheme: Flows = KicksAndDrifts(model, self._flows)
        elif all(is_natural(term) and term.mass.nnz() == ca.diag(term.mass).nnz() for term in layout.lagrangian):
            scheme = Weighted(model, self._flows)
        else:
            scheme = AnyKineticEnergy(model, self._flows)
        if self._general_order < min(self.order or 0, HIGHEST) and not is_quadratic(model):
            scheme.warning = (
                f"{self.name!r} has order {self.order} only where the kinetic energy is quadratic. This one is not, so "
                f"its order is {self._general_order}. Declare that order, or use Composition('verlet', order=...)."
            )
        return scheme


def _weights(name: str, given: ArrayLike) -> list[float]:
    weights = _checks.array(name, given)
    if weights.ndim != 1 or not 0 < len(weights) <= _MOST_WEIGHTS:
        raise ModelError(f"{name} must be a list of 1 to {_MOST_WEIGHTS} weights, but its shape is {weights.shape}.")
    if abs((total := math.fsum(weights)) - 1) > 1e-12:
        raise ModelError(
            f"The {name} must sum to 1, but their sum is {total}. If they were rounded, compute one from the others."
        )
    return list(weights.tolist())


def _require_separable(layout: Layout, name: str) -> None:
    if layout.model.mechanism or layout.constraints:
        what = "a mechanism's attitudes and joints" if layout.model.mechanism else "constraints"
        raise ModelError(f"{name!r} is a splitting, whose drifts cannot keep {what}. {_INSTEAD}")
    form, what = ("H = T(p) + V(q, t)", "velocity") if layout.model.hamiltonian else ("L = T(v) - V(q, t)", "momentum")
    for term in layout.lagrangian:
        for variable, x in (("q", term.q), ("t", term.t)):
            if ca.depends_on(term.derive(momentum), x):
                raise ModelError(
                    f"{name!r} is a splitting, which needs {form}. But {term.name(0)} does not separate: "
                    f"its {what} depends on {variable}, as with a varying mass or a magnetic field. {_INSTEAD}"
                )
    for term in layout.forces:
        if ca.depends_on(term.value, term.v):
            raise ModelError(
                f"{name!r} is a splitting, whose kicks need forces of q and t alone. But {term.name(0)} depends on "
                "the velocity. Use 'galerkin4' or 'verlet'."
            )


class AnyKineticEnergy(Weighted):
    """Solves ∂T/∂v = p for each drift's velocity, from the last drift's as the guess."""

    def __init__(self, model: Model, flows: Weights) -> None:
        super().__init__(model, flows)
        dynamics = self.dynamics
        guess = self.carry("guess", self.layout.coordinates(), ODD)
        recall, keep = Copy(dynamics.v, guess), Copy(guess, dynamics.v)
        self.initialise, self.step = [self.initialise, keep], [recall, self.step, keep]
        self.observe = [recall, self.observe]
        if dynamics.formulation.quadratic:  # the mass matrix is constant, so it is factored only here
            self.prepare.append(dynamics.project(self.p).program)

    def legendre_transform(self) -> Program:
        return [Clear(self.p), add_vector(self.p, self.dynamics.formulation.momentum())]

    def velocity(self, p: View) -> tuple[Program, SX]:
        return [self.dynamics.update, self.dynamics.project(p, again=True).checked], self.dynamics.v.x


def _palindrome(half: list[float], *, middle: bool) -> list[float]:
    """The weights that begin so and sum to 1, with one more in the `middle` or else two."""
    rest = 1 - 2 * math.fsum(half)
    return [*half, *([rest] if middle else [rest / 2] * 2), *half[::-1]]


_JUMP = 1 / (2 - 2 ** (1 / 3))
#: Yoshida's triple jump of drift-kick-drift steps, and Blanes and Moan's S₆, as the Fortran library SELAH tabulates it.
#: Both have order 4 for any T.
SPLITTINGS = [
    Splitting(_palindrome([_JUMP / 2], middle=False), _palindrome([_JUMP], middle=True), name="yoshida4"),
    Splitting(
        _palindrome([0.0792036964311957, 0.353172906049774, -0.0420650803577195], middle=True),
        _palindrome([0.209515106613362, -0.143851773179818], middle=False),
        name="blanes-moan4",
    ),
]
