"""Variational and symplectic integration of constrained mechanical systems."""

from . import methods, models
from ._errors import ModelError, StepError
from ._model.problem import Problem
from ._model.system import System
from ._model.terms import Term
from ._run.driver import integrate
from ._run.trajectory import Trajectory, load

__all__ = [
    "ModelError",
    "Problem",
    "StepError",
    "System",
    "Term",
    "Trajectory",
    "integrate",
    "load",
    "methods",
    "models",
]
