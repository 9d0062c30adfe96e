"""Show a controller the state from Python, and hold what it returns."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ..._checks import Array, Indices
from ..._compile.backend.executable import Executable
from ..._compile.ir.memory import slots_of
from ..._compile.ir.program import Program
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._methods.scheme import DISCRETE_STATES, Scheme
from ..._problem.control import Controller
from .sample import Law


def steps_in_period(controller: Controller, h: float) -> int:
    steps = round(min(controller.period / h, 2.0**62))
    if steps < 1 or (steps < 2**62 and abs(steps * h - controller.period) > 1e-12 * controller.period):
        fitting = controller.period / np.ceil(controller.period / h)
        raise ModelError(
            f"The controller's period, {controller.period:g}, must be a whole multiple of h = {h:g}. "
            f"The nearest smaller step that fits is h = {fitting:.15g}."
        )
    return steps


class Sensors:
    """After `program`, the `slots` hold a law's readings. `held` has those of its efforts and its memory."""

    def __init__(self, scheme: Scheme) -> None:
        layout, dynamics, model = scheme.layout, scheme.dynamics, scheme.layout.model
        self._observe = scheme.observe
        self._joints: dict[str, list[Program]] = {"position": [], "velocity": []}
        efforts, memory = (
            scheme.carried[DISCRETE_STATES].start + model.readouts["control", name].ravel()
            for name in ("efforts", "memory")
        )
        slots = [slots_of([scheme.t, dynamics.q, dynamics.v, *[dynamics.fibre] * model.hamiltonian])]
        for quantity, program in self._joints.items():
            reports = model.reports.get(("joints", quantity), ())
            slots.append(np.zeros(sum(report.columns.size for report in reports), dtype=np.int64))
            for report in reports:
                term, values = layout.bind(report.traced), scheme.memory.field(*report.columns.shape)
                program.append(scheme.memory.assign({values: dynamics.at(term, term.value)}))
                slots[-1][report.columns] = values.slots
        slots += [slots_of([layout.z]), layout.shared.start + np.arange(model.shared), memory]
        self.slots: Indices = np.concatenate(slots)
        self.held: Indices = np.concatenate([efforts, memory])

    def program(self, read: Collection[str]) -> Program:
        """What finds the readings with those names."""
        observe = self._observe if {*read} - {"t", "parameters", "memory"} else []
        return [observe, [program for quantity, program in self._joints.items() if quantity in read]]


def sensors_of(scheme: Scheme) -> Sensors:
    return scheme.cache.memo(Sensors, lambda: Sensors(scheme))


class Sampler:
    """Calling it on a workspace samples the controller at the time there. If the law fails, nothing is changed."""

    def __init__(self, controller: Controller, scheme: Scheme, system: BoundModel) -> None:
        self._law, self._sensors = Law(controller, system.model), sensors_of(scheme)
        self._sense = scheme.cache.memo(Sampler, lambda: Executable(self._sensors.program(self._law.parts)))

    def __call__(self, w: Array) -> None:
        self._sense(w)
        w[self._sensors.held] = self._law(w[self._sensors.slots])
