"""Composition: one step is several steps of another method, with weighted sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._compile.backend.executable import Executable
from .._compile.ir.program import Clear, Copy, Program
from .._dynamics.bound_model import BoundModel
from .._errors import ModelError
from .._model.model import Model
from .._warnings import warn
from . import registry
from .method import Method
from .scheme import PythonStep, Scheme
from .substeps import order_reached, retraces, watch_damping

#: For each order, the weights from the first to the middle one. Order 4 is the five-fold fractal in closed
#: form. The others are as OrdinaryDiffEq.jl tabulates them, under KahanLi6, KahanLi8 and SofSpa10.
_HALVES = {
    4: [1 / (4 - 4 ** (1 / 3))] * 2 + [1 - 4 / (4 - 4 ** (1 / 3))],
    6: [0.3921614440073141, 0.33259913678935943, -0.7062461725576393, 0.0822135962935508, 0.79854399093483],
    8: [0.13020248308889007, 0.5611629817751084, -0.38947496264484727, 0.1588419065551556, -0.39590389413323757,
        0.1845396409783157, 0.25837438768632204, 0.2950117236093103, -0.6055085338300346],
    10: [0.07879572252168641, 0.3130961034151085, 0.027918383235078066, -0.22959284159390708, 0.13096206107716488,
         -0.2697334056545107, 0.07497334315589144, 0.1119934239998102, 0.36613344954622673, -0.3991056301360359,
         0.10308739852747108, 0.41143087395589023, -0.0048663605831352616, -0.3920333537086399, 0.05194250296244965,
         0.050665090759924494, 0.049674370639729876, 0.049317735759594535],
}  # fmt: skip
#: The traits that a method around another has from its base.
INHERITED = (
    "_runs_python", "_prefers_directors", "_staged", "_exempt", "_error_controlled", "_flips_velocity", "_user_defined",
    "_reads", "_drifts", "_nonholonomic",
)  # fmt: skip


class Composition(Method):
    """Steps of the method `base`, a name or an object, with the sizes w₁h, w₂h and so on.

    `order` (4, 6, 8 or 10) picks weights that raise a symmetric method of order 2 to it. `weights` gives your own, and
    then `order` declares what they achieve, which is checked. `name` is what runs and studies call the method.

    Weights can be checked only if the base declares its order. If they fall short, the method declares the order that
    they reach. A base that is known not to be symmetric is refused, even inside another composition. With a base of
    your own, each run starts with four trial steps, of h and -h by turns, and warns if they do not retrace each other.
    That can miss the fault in free flight.

    A run warns if a backward step is longer than the time in which the forces damp the velocity by a factor e. It
    cannot tell if the base is an untraced `Stepper`.
    """

    def __init__(
        self, base: str | Method, *, order: int | None = None, weights: ArrayLike | None = None, name: str | None = None
    ) -> None:
        self._base = method = registry.get(base)
        for trait in INHERITED:
            setattr(self, trait, getattr(method, trait))
        self._degenerate = method._degenerate
        if method._adaptive:
            raise ModelError("Compose first and adapt afterwards, as in Adaptive(Composition('del', order=4)).")
        if method._interpolates or not method._composable:
            raise ModelError(f"{method.name!r} has no step from (q, p) to (q, p) to compose. Use 'rattle' or 'del'.")
        name = name or f"{method.name}-composed{order or ''}"
        symmetric, tabulated = method._may_be_symmetric, weights is None
        if weights is None:
            if order not in list(_HALVES):
                raise ModelError(f"Give weights, or an order of 4, 6, 8 or 10. The order given is {order!r}.")
            if not symmetric:
                raise ModelError(f"Only a symmetric method gains order from these weights, and {method.name!r} is not.")
            weights, order = _HALVES[order] + _HALVES[order][-2::-1], max(order, method.order or 0)
        self._weights = _checks.array("weights", weights).ravel().tolist()
        if not all(self._weights) or abs(math.fsum(self._weights) - 1) > 1e-12:
            raise ModelError(f"The weights must be nonzero and sum to 1, but their sum is {math.fsum(self._weights)}.")
        self._palindromic = np.allclose(self._weights, self._weights[::-1], rtol=1e-14, atol=0)
        super().__init__(name, order, method.preserves - (set() if self._palindromic else {"symmetric", "reversible"}))
        if not tabulated and self.order and method.order:
            reached = order_reached(self._weights, method.order, self.order, symmetric=symmetric)
            if reached < self.order:
                warn(
                    f"These weights give {method.name!r} order {reached}, not {self.order}, so {self.name!r} declares "
                    f"order {reached}. Check the weights, and give them to at least eight digits."
                )
                self.order = reached
        #: Whether the order rests on the symmetry of a user's method, which each run then tests.
        self._trusts = symmetric and method._user_defined and (self.order or 0) > (method.order or 2)

    @property
    def _may_be_symmetric(self) -> bool:
        return self._palindromic and self._base._may_be_symmetric

    def _preserved(self, model: Model) -> frozenset[str]:
        return super()._preserved(model) & self._base._preserved(model)

    def _takes_hamiltonian(self, model: Model) -> bool:
        return self._base._takes_hamiltonian(model)

    def _build(self, model: Model) -> Scheme:
        if self._flips_velocity and model.constraints and not model.velocity_constraints and (self.order or 0) > 2:
            raise ModelError(
                "With constraints, composing 'energy-momentum' does not raise its order, because its velocity "
                "flips across them at every step. Compose 'rattle' or 'del'."
            )
        unproven = (
            f"{self._base.name!r} is not symmetric: a step of -h does not undo one of h. So {self.name!r} does not "
            f"have order {self.order}. Compose a symmetric method, and solve any equations in its step to round-off."
        )
        return Composed(self._base._build(model), self._weights, unproven if self._trusts else None)


class Composed(Scheme):
    """Carries a copy of the inner scheme's state, so that a failed stage changes nothing.

    Each stage keeps guesses of its own, since it resembles itself a step before more than its neighbours.
    """

    def __init__(self, inner: Scheme, weights: Sequence[float], if_asymmetric: str | None) -> None:
        super().__init__(inner.layout.model, inner.dynamics)
        self._inner, self._weights, self._if_asymmetric = inner, weights, if_asymmetric
        self.adopt(inner)
        self.consistent, self.prepare = inner.consistent, inner.prepare
        self.settings, self.after_step = [*inner.settings, *weights], inner.after_step
        self.substeps = [weight * share for weight in weights for share in inner.substeps]
        memory = self.memory
        self.t = memory.field()
        guesses = [name for name, role in inner.roles.items() if role.guess]
        if len(inner.substeps) == 1:
            guesses.sort(key=lambda name: inner.roles[name].h_power > 0)  # the order in which saved runs hold them
        state = {
            field: self.carry(name, memory.like(field), inner.roles[name])
            for name, field in inner.carried.items()
            if name not in guesses
        }
        self._stages = [
            {
                inner.carried[name]: self.carry(f"{name}_{k}", memory.like(inner.carried[name]), inner.roles[name])
                for name in guesses
            }
            for k in range(len(weights))
        ]
        fetch: Program = [Copy(field, kept) for field, kept in state.items()]
        keep: Program = [Copy(kept, field) for field, kept in state.items()]
        self._offsets = [math.fsum(weights[:k]) for k in range(len(weights) + 1)]

        def enter(k: int, offset: float) -> Program:
            numbers = memory.constant(np.array([[weights[k], offset]])).x
            clock = memory.assign({inner.h: numbers[0] * self.h.x, inner.t: self.t.x + numbers[1] * self.h.x})
            return [clock, [Copy(field, kept) for field, kept in self._stages[k].items()]]

        stages: list[Program] = []
        commit: list[Program] = []
        for k, stage in enumerate(self._stages):
            drafts = {field: memory.like(field) for field in stage}
            stages += [enter(k, self._offsets[k]), inner.step, [Copy(drafts[field], field) for field in stage]]
            commit += [Copy(kept, drafts[field]) for field, kept in stage.items()]
        if inner.chooses:
            self.chooses = state[inner.chooses]
            stages = [stages[:3], Clear(inner.chooses), stages[3:], Copy(inner.chooses, self.chooses)]
        self.step = [fetch, stages, keep, commit]
        self.observe = [fetch, enter(-1, 0.0), inner.observe]
        if min(self.substeps) < 0:
            self.step = [self.step, watch_damping(self, -min(self.substeps))]
        self.locate = None if inner.locate is None else [fetch, enter(-1, 0.0), inner.locate]
        self._copies = fetch, keep

        #: Takes the inner scheme's started state, and its guesses at the size of each stage.
        self._distribute: list[Program] = []
        for weight, stage in zip(weights, self._stages, strict=True):
            size = memory.assign({inner.next_h: memory.constant(np.array([[weight]])).x * self.h.x})
            self._distribute += [size, inner.resizing, [Copy(kept, field) for field, kept in stage.items()]]
        self._distribute.append(keep)
        if inner.initialise:
            self.initialise = [Copy(inner.t, self.t), Copy(inner.h, self.h), inner.initialise, self._distribute]

    def validate(self, system: BoundModel, q: Array, v: Array, t: float) -> None:
        self._inner.validate(system, q, v, t)

    def start(self, w: Array, system: BoundModel, q: Array, v: Array) -> None:
        self.restart(w, w, system, q, v)
        if self._if_asymmetric and not self.layout.model.switched:
            first = (w if w.ndim == 1 else w[:, 0]).copy()  # one member speaks for an ensemble
            if not retraces(self._inner, first, system, self._weights[0] * self.h.of(first)[0]):
                warn(self._if_asymmetric)

    def restart(self, w: Array, observed: Array, system: BoundModel, q: Array, v: Array) -> None:
        inner = self._inner
        inner.t.of(w)[:], inner.h.of(w)[:] = self.t.of(w), self.h.of(w)
        inner.start(w, system, q, v)
        self.cache.memo("distribute", lambda: Executable(self._distribute, unoptimised=True))(w)

    def python_step(self, w: Array, system: BoundModel) -> PythonStep | None:
        inner_step = self._inner.python_step(w, system)
        if inner_step is None:
            return None
        fetch, keep = self.cache.memo("copies", lambda: [Executable(copies) for copies in self._copies])

        def step(t: float, h: float) -> None:
            fetch(w)
            for weight, offset in zip(self._weights, self._offsets, strict=False):
                inner_step(t + offset * h, weight * h)
            keep(w)

        return step
