"""`Controller`: a sampled law, and the model on which its held efforts act."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._compile.tracing.trace import named_arguments
from .._dynamics.bound_model import BoundModel
from .._errors import ModelError
from .._model.model import DirectorModel, Model, TracedTerm
from .._portable import Portable

#: The name that its work is reported under.
CONTROLLER = "controller"


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Controller(Portable):
    """Calls `law(state)` once in each `period`, from the start of a run, and holds its result in between.

    The law runs as plain Python. If `traced`, it is called on symbols and compiled into the step, as a Lagrangian is,
    and must then choose with `np.where`. `period` is in the problem's unit of time.

    `state` has `t`, `q`, `v`, `parameters`, `auxiliary` and `memory`. On a mechanism it also has `joint_names`, the
    flat `joint_positions` and `joint_velocities`, `joint(name)` and `body(name)`, and the law returns the joints'
    efforts: as one flat array, or as a dict by name. On a system it returns a force shaped like q.

    `memory` holds the first values of the named numbers and arrays in the dict `state.memory`. The law may
    change them. They are saved with the run, and go on when it is resumed.
    """

    law: Callable[[Any], Any]
    period: float
    memory: Mapping[str, Array]
    traced: bool = False

    def __init__(
        self,
        law: Callable[[Any], Any],
        *,
        period: float,
        memory: Mapping[str, ArrayLike] | None = None,
        traced: bool = False,
    ) -> None:
        named_arguments(law, "a controller's law", ["state"], ())
        if memory is not None and not isinstance(memory, Mapping):
            raise ModelError(f"A controller's memory must be a dict of names and values, but it is {memory!r:.60}.")
        values = {
            _checks.name("A name in a controller's memory", name): _checks.array(f"The memory {name!r}", value)
            for name, value in (memory or {}).items()
        }
        period = _checks.positive("A controller's period", period)
        if traced not in (True, False):
            raise ModelError(f"traced must be True or False, but it is {traced!r:.60}.")
        self.__dict__.update(law=law, period=period, memory=MappingProxyType(values), traced=bool(traced))

    def _require_suited(self, model: Model) -> None:
        if model.mechanism and not any(model.mechanism.joints.values()):
            raise ModelError("A controller acts in a mechanism's joints, and this one has no joint with a coordinate.")
        if CONTROLLER in model.work:
            raise ModelError(f"The name {CONTROLLER!r} is taken by the controller's work. Give that force another.")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with period {self.period:g}>"


def controlled(system: BoundModel, controller: Controller) -> BoundModel:
    """The system with more discrete states: the held efforts, which act on it, and then the controller's memory."""
    memory = np.concatenate([np.zeros(0), *(value.ravel() for value in controller.memory.values())])
    model = system.model.memo((Controller, memory.size), partial(_driven, system.model, memory.size))
    efforts = np.zeros(model.readouts["control", "efforts"].shape).ravel()
    return BoundModel(model, system.parameters, np.concatenate([system.discrete_states, efforts, memory]))


def _driven(model: Model, memory: int) -> Model:
    record = model.mechanism
    if record and record.directors:
        record = replace(record, directors=partial(_driven_directors, model, record.directors, memory))
    terms, count = (record.actuators if record else partial(_on_each_block, model))(model.discrete_states)
    efforts = model.discrete_states + np.arange(count)
    driven = model.with_forces([(term, [CONTROLLER] * len(term.on)) for term in terms])
    return replace(
        driven,
        discrete_states=model.discrete_states + count + memory,
        switched=True,
        mechanism=record,
        readouts={
            ("control", "efforts"): efforts if record else efforts.reshape(model.shape),
            ("control", "memory"): model.discrete_states + count + np.arange(memory),
        },
    )


def _driven_directors(model: Model, build: Callable[[], DirectorModel], memory: int) -> DirectorModel:
    directors = model.memo(DirectorModel, build)
    return replace(directors, model=_driven(directors.model, memory))


def _on_each_block(model: Model, first: int) -> tuple[list[TracedTerm], int]:
    arguments = [ca.SX.sym("x", n) for n in (model.size, model.size, 1, model.shared, model.size)]
    function = ca.Function("term", arguments, [arguments[-1]])
    taps = first + np.arange(model.blocks * model.size).reshape(model.blocks, -1)
    on, own = np.arange(model.blocks)[:, None], np.zeros((model.blocks, 0))
    return [TracedTerm(function, on, own, lambda instance, row=None: "the controller's force", taps)], taps.size
