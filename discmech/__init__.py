"""Variational and symplectic integration of constrained mechanical systems."""

from . import constraints, forces, joints, methods, models, shapes
from ._errors import ModelError, StepError
from ._model.control import Controller
from ._model.events import Event
from ._model.problem import Problem
from ._model.spline import spline
from ._model.statics import equilibrium, normal_modes
from ._model.system import System
from ._model.terms import Term
from ._multibody.body import Body
from ._multibody.mechanism import Mechanism
from ._multibody.urdf.robot import load_urdf
from ._multibody.workspace import WorkspaceController
from ._run.driver import integrate
from ._run.trajectory import Trajectory, load
from ._studies.audit import audit
from ._studies.comparison import compare
from ._studies.convergence import convergence
from ._studies.work_precision import work_precision

__all__ = [
    "Body",
    "Controller",
    "Event",
    "Mechanism",
    "ModelError",
    "Problem",
    "StepError",
    "System",
    "Term",
    "Trajectory",
    "WorkspaceController",
    "audit",
    "compare",
    "constraints",
    "convergence",
    "equilibrium",
    "forces",
    "integrate",
    "joints",
    "load",
    "load_urdf",
    "methods",
    "models",
    "normal_modes",
    "shapes",
    "spline",
    "work_precision",
]
