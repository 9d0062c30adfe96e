"""`flow`: a run as a pure function of its initial state, its parameters and its efforts, with exact derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks, _reprs
from .._checks import Array
from .._errors import ModelError, unknown
from .._methods.method import Method
from .._problem.control import Controller
from .._problem.problem import Problem, altered
from .._problem.system import as_system, bound
from .._results.grid import Grid
from .._run.control.sampler import steps_in_period
from .._run.room import require_room
from .._run.settings import Settings
from .._run.unread import warn_of_unread
from .._warnings import warn
from .engine import Engine
from .masses import serves
from .refusals import refuse_beforehand
from .sweeps import Evaluation
from .switches import thresholds
from .timetable import Span

Parameters = Mapping[str, ArrayLike] | None
#: Arrays under the keys "x0" and "efforts", and under "parameters" a dict of them.
Derivatives = dict[str, Any]
#: The key of an input, and for a parameter its name.
_Key = tuple[str, str]


def flow(
    problem: Problem, method: str | Method = "del", *, h: float, save_every: int = 1, period: float | None = None
) -> Flow:
    """The run of a `problem` by a `method` in steps of size `h`, as a function that can be differentiated.

    It gives the first and last states, and every `save_every`-th. With a `period`, a whole multiple of h, it also
    takes efforts, and holds each row of them for that long. The derivatives are those of the discrete run, exact
    to round-off.

    Returns a `Flow`. A call of it gives the states, and its `jacobian`, `jvp` and `vjp` give their derivatives too.
    """
    if not isinstance(problem, Problem):
        raise ModelError(f"flow needs a dm.Problem, but it was given {problem!r:.60}.")
    settings = Settings.checked(method, h, None, save_every, True, None)
    period = None if period is None else _checks.positive("period", period)
    return Flow(problem, settings.method, settings.h, settings.save_every, period)


class Flow:
    """What `dm.flow` returns. `t` holds the saved times, and `x0` the problem's own start.

    A state is the positions, then the velocities, and then any auxiliary states. For a system those are q and v,
    flattened. A Hamiltonian has p in place of v, and a degenerate Lagrangian has q alone. For a mechanism they are the
    arrays of its `joint_space()`, with angles in radians.

    A call and each kind of derivative take the same three arguments. `x0` is the initial state, which is first moved
    onto any constraints. `parameters` replaces some of the problem's. `efforts` has a row for each period, and is zero
    by default. A row holds a system's forces, or those of a mechanism's joints in the order of their coordinates. A
    leading axis on `x0` or on `efforts` makes a batch, and every result then has it too.
    """

    def __init__(self, problem: Problem, method: Method, h: float, save_every: int, period: float | None) -> None:
        self._arguments = problem, method, h, save_every, period
        refuse_beforehand(problem, method, held=period is not None)
        controller = problem.controller or (Controller(np.zeros_like, period=period) if period else None)
        grid = Grid(problem.t0, math.copysign(h, problem.t_end - problem.t0))
        self._span = span = Span(
            grid, problem.t_end, save_every, steps_in_period(controller, h) if controller else None
        )
        require_room("The saved states", 8 * span.rows * problem.q0.size, "Raise save_every.")
        self._engines = [Engine(problem, method, span, period)]
        self._system, programs = bound(problem.system), self._engines[0].programs
        self.x0, self.t = _checks.frozen(self._engines[0].x0), _checks.frozen(span.times)
        self._shapes: dict[_Key, tuple[int, ...]] = {("x0", ""): self.x0.shape}
        self._shapes |= {("parameters", name): value.shape for name, value in self._system.parameters.items()}
        self._shapes |= {("efforts", ""): (span.periods, programs.efforts)} if period else {}
        ends = np.cumsum([0, *map(math.prod, self._shapes.values())]).tolist()
        self._places = dict(zip(self._shapes, map(slice, ends, ends[1:]), strict=True))
        self._size: int = ends[-1]

    def __call__(
        self, x0: ArrayLike | None = None, parameters: Parameters = None, efforts: ArrayLike | None = None
    ) -> Array:
        """The states, with a row for each of the times `t`."""
        engine, inputs, batch = self._inputs(x0, parameters, efforts)
        outputs = engine.evaluate(inputs, lambda evaluation, _: evaluation.evaluate(), differentiated=False)[0]
        return self._states(outputs, batch)

    def jacobian(
        self,
        x0: ArrayLike | None = None,
        parameters: Parameters = None,
        efforts: ArrayLike | None = None,
        *,
        wrt: str | Sequence[str] | None = None,
    ) -> tuple[Array, Derivatives]:
        """The states X, and their derivatives `J["x0"]`, `J["parameters"][name]` and, with a period, `J["efforts"]`.

        `x0`, `parameters` and `efforts` are as for a call. Each derivative has the shape of X followed by that of its
        input. In a batch, a member's derivatives are by its own inputs. `wrt` chooses some of "x0", "parameters",
        "efforts" and the names of single parameters.
        """
        engine, inputs, batch = self._inputs(x0, parameters, efforts)
        places, outputs = {key: self._places[key] for key in self._chosen(wrt)}, len(self.t) * len(self.x0)
        columns = np.r_[0:0, *places.values()]
        backwards = self._is_cheaper_backwards(places)
        seeded, size = (np.arange(outputs), outputs) if backwards else (columns, self._size)
        room = len(inputs) * outputs * (self._size if backwards else len(columns)) + len(seeded) * size
        require_room("The Jacobian", 16 * room, "Raise save_every, choose with wrt, or use vjp.")
        seeds = np.zeros((1, len(seeded), size))
        seeds[0, np.arange(len(seeded)), seeded] = 1
        blocks = {key: np.empty((len(inputs), outputs, place.stop - place.start)) for key, place in places.items()}

        def sweep(evaluation: Evaluation, members: slice) -> None:
            found, first = evaluation.sweep(seeds, backwards=backwards), 0
            for key, block in blocks.items():
                rows = slice(first, first := first + block.shape[2])
                block[members] = found[..., places[key]] if backwards else found[:, rows].swapaxes(1, 2)

        X = self._states(engine.evaluate(inputs, sweep, differentiated=True)[0], batch)
        return X, self._nested({key: x.reshape(*X.shape, *self._shapes[key]) for key, x in blocks.items()}, wrt)

    def _is_cheaper_backwards(self, places: Mapping[_Key, slice]) -> bool:
        """A direction costs nothing until it is seeded, so each mode's cost is the number of steps that it sweeps."""
        span, sizes = self._span, {key: place.stop - place.start for key, place in places.items()}
        efforts = sizes.pop(("efforts", ""), 0) * (1 + 1 / max(span.periods, 1)) / 2
        inputs = sum(sizes.values()) + efforts
        return bool(not inputs or len(self.x0) * span.saved_steps.sum() < span.steps * inputs)

    def jvp(
        self, x0: ArrayLike | None = None, parameters: Parameters = None, efforts: ArrayLike | None = None
    ) -> tuple[Array, Callable[[Derivatives], Array]]:
        """The states X, and a function from changes of the inputs to the change of X, by forward mode.

        That takes a dict with the keys of a Jacobian, where a change that is left out is zero. `x0`, `parameters` and
        `efforts` are as for a call.
        """
        X, batch, sweep = self._linearised(x0, parameters, efforts)

        def forward(changes: Derivatives) -> Array:
            given = self._flattened(changes)
            self._warn_of_thresholds(given)
            seeds = np.zeros((math.prod(batch), 1, self._size))
            for key, change in given.items():
                label, shape = f"The change of {key[1] or key[0]}", self._shapes[key]
                seeds[:, 0, self._places[key]] = _rows(label, change, shape, batch if key[0] != "parameters" else ())
            return _finite(sweep(seeds, False).reshape(X.shape), "the states")

        return X, forward

    def vjp(
        self,
        x0: ArrayLike | None = None,
        parameters: Parameters = None,
        efforts: ArrayLike | None = None,
        *,
        wrt: str | Sequence[str] | None = None,
    ) -> tuple[Array, Callable[[ArrayLike], Derivatives]]:
        """The states X, and a function from a cost's gradient by X to its gradient by the inputs, by reverse mode.

        That gives a dict with the keys of a Jacobian, and arrays shaped like the inputs. So what a batch shares gets
        the sum over its members. `wrt` chooses, as it does for `jacobian`. `x0`, `parameters` and `efforts` are as for
        a call.
        """
        keys = self._chosen(wrt)
        X, batch, sweep = self._linearised(x0, parameters, efforts)
        own = {("x0", ""): np.ndim(x0) > 1, ("efforts", ""): np.ndim(efforts) > 2}  # type: ignore[arg-type]

        def back(gradient: ArrayLike) -> Derivatives:
            seeds = _checks.array("The gradient by the states", gradient, X.shape).reshape(math.prod(batch), 1, -1)
            found = sweep(seeds, True)[:, 0]
            blocks = {key: found[:, self._places[key]].reshape(len(found), *self._shapes[key]) for key in keys}
            return self._nested({key: x if own.get(key) else x.sum(axis=0) for key, x in blocks.items()}, wrt)

        return X, back

    def basis(self, x0: ArrayLike | None = None) -> Array:
        """Orthonormal columns that span the changes of the state `x0` that the constraints allow."""
        engine, inputs, batch = self._inputs(x0, None, None)
        if batch:
            raise ModelError("basis takes one state, not a batch.")
        projector = engine.first_tangents(inputs, np.eye(len(self.x0), self._size)[None])[0].T
        vectors, values, _ = np.linalg.svd(_finite(projector, "the initial state"))
        rank = int((values > 0.5 / len(values)).sum())
        return np.eye(rank) if rank == len(values) else np.asarray(vectors[:, :rank], dtype=float)

    def __reduce__(self) -> Any:
        return Flow, self._arguments

    def __repr__(self) -> str:
        problem, method, h, _, period = self._arguments
        states, times = _reprs.counted(len(self.x0), "number"), _reprs.counted(len(self.t), "saved time")
        efforts = f"efforts of shape {self._shapes['efforts', '']}" if period else ""
        span = f"t from {problem.t0:g} to {problem.t_end:g}"
        return _reprs.line("Flow", f"{method.name!r} with h = {h:g}", span, f"a state of {states}", times, efforts)

    def _engine(self, parameters: Parameters) -> tuple[Engine, Mapping[str, Array]]:
        """One that serves for the masses that those parameters give, and the values of all parameters."""
        problem, method, _, _, period = self._arguments
        system = self._system.with_parameters(parameters)
        if system is not self._system:
            for check in system.model.checks:
                check(system.parameter_vector, problem.t0)
            warn_of_unread([altered(problem, system=as_system(system))], method, {})
        if not any(serves(engine.model, system.model) for engine in self._engines):
            self._engines.append(Engine(altered(problem, system=as_system(system)), method, self._span, period))
        return next(engine for engine in self._engines if serves(engine.model, system.model)), system.parameters

    def _inputs(
        self, x0: ArrayLike | None, parameters: Parameters, efforts: ArrayLike | None
    ) -> tuple[Engine, Array, tuple[int, ...]]:
        """The engine, a row of its inputs for each member, and the leading axes of the results."""
        engine, values = self._engine(parameters)
        given = {("x0", ""): self.x0 if x0 is None else _checks.array("x0", x0)}
        if efforts is not None:
            given[self._effort_key()] = _checks.array("efforts", efforts)
        batch = next((x.shape[:1] for key, x in given.items() if x.ndim == len(self._shapes[key]) + 1), ())
        if batch == (0,):
            raise ModelError("A batch needs at least one member.")
        require_room("The saved states", 8 * math.prod(batch) * len(self.t) * len(self.x0), "Raise save_every.")
        inputs = np.zeros((math.prod(batch), self._size))
        for key, x in given.items():
            inputs[:, self._places[key]] = _rows(key[0], x, self._shapes[key], batch)
        for name, value in values.items():
            inputs[:, self._places["parameters", name]] = value.ravel()
        return engine, inputs, batch

    def _effort_key(self) -> _Key:
        if ("efforts", "") not in self._shapes:
            raise ModelError("This flow takes no efforts. Give dm.flow the period for which each row is held.")
        return "efforts", ""

    def _states(self, outputs: Array, batch: tuple[int, ...]) -> Array:
        return outputs.reshape(*batch, len(self.t), len(self.x0))

    def _linearised(
        self, x0: ArrayLike | None, parameters: Parameters, efforts: ArrayLike | None
    ) -> tuple[Array, tuple[int, ...], Callable[[Array, bool], Array]]:
        engine, inputs, batch = self._inputs(x0, parameters, efforts)

        def keep(evaluation: Evaluation, members: slice) -> tuple[Evaluation, slice]:
            evaluation.evaluate(keep=(members.stop - members.start) / len(inputs))
            return evaluation, members

        outputs, groups = engine.evaluate(inputs, keep, differentiated=True)

        def sweep(seeds: Array, backwards: bool) -> Array:
            return np.concatenate([engine.sweep(x, seeds[members], backwards=backwards) for x, members in groups])

        return self._states(outputs, batch), batch, sweep

    def _chosen(self, wrt: str | Sequence[str] | None) -> list[_Key]:
        names = ["x0", "parameters", "efforts", *self._system.parameters]
        wanted = names if wrt is None else _checks.items("wrt", wrt, str, "names")
        for name in wanted if wrt is not None else ():
            if name not in names:
                raise unknown("input", name, names)
            if name == "efforts" and name not in self._system.parameters:
                self._effort_key()
        return [key for key in self._shapes if key[0] in wanted or key[1] in wanted]

    def _nested(self, blocks: Mapping[_Key, Array], wrt: str | Sequence[str] | None) -> Derivatives:
        self._warn_of_thresholds(blocks)
        found: Derivatives = {}
        for (kind, name), block in blocks.items():
            _finite(block, "the states", f" by {name or kind}")
            (found.setdefault(kind, {}) if name else found)[name or kind] = block
        if wrt is None or "parameters" in _checks.items("wrt", wrt, str, "names"):
            found.setdefault("parameters", {})
        return found

    def _warn_of_thresholds(self, keys: Iterable[_Key]) -> None:
        model = self._system.model
        for name in (name for _, name in keys if name):
            if message := model.memo(thresholds, lambda: thresholds(model)).get(name):
                warn(message)

    def _flattened(self, changes: Derivatives) -> dict[_Key, ArrayLike]:
        if not isinstance(changes, Mapping) or not isinstance(changes.get("parameters", {}), Mapping):
            example = {"x0": [1, 0], "parameters": {"k": 1}}
            raise ModelError(f"The changes must be a dict such as {example}, but they are {changes!r:.60}.")
        for key in changes.keys() - {"x0", "parameters", "efforts"}:
            raise unknown("input", key, ["x0", "parameters", "efforts"])
        for name in changes.get("parameters", {}).keys() - self._system.parameters.keys():
            raise unknown("parameter", name, self._system.parameters)
        found = {("parameters", name): x for name, x in changes.get("parameters", {}).items()}
        found |= {self._effort_key(): changes["efforts"]} if "efforts" in changes else {}
        return found | ({("x0", ""): changes["x0"]} if "x0" in changes else {})


def _rows(name: str, value: ArrayLike, shape: tuple[int, ...], batch: tuple[int, ...]) -> Array:
    """One flat row, or one for each member of the batch."""
    given = _checks.array(name, value)
    own = batch if given.ndim > len(shape) else ()
    return _checks.array(name, given, (*own, *shape)).reshape(math.prod(own), -1)


def _finite(derivative: Array, of: str, by: str = "") -> Array:
    if not np.isfinite(derivative).all():
        raise ModelError(
            f"The derivative of {of}{by} is not finite. The run may pass where the model has an infinite slope, as a "
            "square root has at zero, or graze an event. Or it is so sensitive that the derivative overflows."
        )
    return derivative
