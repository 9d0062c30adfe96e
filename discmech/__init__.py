"""Variational and symplectic integration of constrained mechanical systems."""

from importlib import import_module
from typing import TYPE_CHECKING

#: Where each public name lives. It is imported on first use, so a program pays only for what it needs.
_HOMES = {
    "Auxiliary": "._problem.auxiliary",
    "Body": "._multibody.body",
    "Controller": "._problem.control",
    "Event": "._problem.events",
    "Mechanism": "._multibody.mechanism",
    "ModelError": "._errors",
    "ModelWarning": "._errors",
    "OptimalControlError": "._derivatives.control.result",
    "Problem": "._problem.problem",
    "StepError": "._errors",
    "System": "._problem.system",
    "Term": "._model.terms",
    "Trajectory": "._results.trajectory",
    "WorkspaceController": "._control.workspace",
    "audit": "._studies.audit.report",
    "compare": "._studies.comparison",
    "constraints": ".constraints",
    "convergence": "._studies.convergence",
    "ensemble": "._run.ensemble.interface",
    "equilibrium": "._statics.equilibria",
    "flow": "._derivatives.flow",
    "forces": ".forces",
    "integrate": "._run.driver",
    "joints": ".joints",
    "linear_stability": "._studies.stability",
    "load": "._results.trajectory",
    "load_urdf": "._multibody.urdf.robot",
    "lyapunov": "._derivatives.lyapunov",
    "methods": ".methods",
    "models": ".models",
    "modified_energy": "._studies.modified_energy",
    "normal_modes": "._statics.equilibria",
    "optimal_control": "._derivatives.control.interface",
    "periodic_orbit": "._derivatives.periodic_orbits",
    "results": ".results",
    "shapes": ".shapes",
    "spline": "._model.spline",
    "work_precision": "._studies.work_precision",
}

if TYPE_CHECKING:
    from . import constraints as constraints
    from . import forces as forces
    from . import joints as joints
    from . import methods as methods
    from . import models as models
    from . import results as results
    from . import shapes as shapes
    from ._control.workspace import WorkspaceController as WorkspaceController
    from ._derivatives.control.interface import optimal_control as optimal_control
    from ._derivatives.control.result import OptimalControlError as OptimalControlError
    from ._derivatives.flow import flow as flow
    from ._derivatives.lyapunov import lyapunov as lyapunov
    from ._derivatives.periodic_orbits import periodic_orbit as periodic_orbit
    from ._errors import ModelError as ModelError
    from ._errors import ModelWarning as ModelWarning
    from ._errors import StepError as StepError
    from ._model.spline import spline as spline
    from ._model.terms import Term as Term
    from ._multibody.body import Body as Body
    from ._multibody.mechanism import Mechanism as Mechanism
    from ._multibody.urdf.robot import load_urdf as load_urdf
    from ._problem.auxiliary import Auxiliary as Auxiliary
    from ._problem.control import Controller as Controller
    from ._problem.events import Event as Event
    from ._problem.problem import Problem as Problem
    from ._problem.system import System as System
    from ._results.trajectory import Trajectory as Trajectory
    from ._results.trajectory import load as load
    from ._run.driver import integrate as integrate
    from ._run.ensemble.interface import ensemble as ensemble
    from ._statics.equilibria import equilibrium as equilibrium
    from ._statics.equilibria import normal_modes as normal_modes
    from ._studies.audit.report import audit as audit
    from ._studies.comparison import compare as compare
    from ._studies.convergence import convergence as convergence
    from ._studies.modified_energy import modified_energy as modified_energy
    from ._studies.stability import linear_stability as linear_stability
    from ._studies.work_precision import work_precision as work_precision
else:
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = import_module(_HOMES[name], __name__)
        globals()[name] = home if _HOMES[name] == f".{name}" else getattr(home, name)
        return globals()[name]

    def __dir__():
        return [*__all__, *(name for name in globals() if name.startswith("__"))]
