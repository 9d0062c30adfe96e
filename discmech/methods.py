"""Integration methods. `get` finds one by name, and the classes make your own."""

from ._methods.adaptive.method import Adaptive
from ._methods.composition import Composition
from ._methods.generalized_alpha import GeneralizedAlpha
from ._methods.joint_space.method import InJointSpace
from ._methods.method import Method
from ._methods.nonsmooth.impulses import SequentialImpulse
from ._methods.registry import get
from ._methods.runge_kutta.dop853 import Dop853
from ._methods.runge_kutta.method import RungeKutta
from ._methods.runge_kutta.projected import Projected
from ._methods.splitting.method import Splitting
from ._methods.stepper import Stepper, fixed_point
from ._methods.variational.euler_lagrange import Variational
from ._methods.variational.galerkin import Galerkin

__all__ = [
    "Adaptive",
    "Composition",
    "Dop853",
    "Galerkin",
    "GeneralizedAlpha",
    "InJointSpace",
    "Method",
    "Projected",
    "RungeKutta",
    "SequentialImpulse",
    "Splitting",
    "Stepper",
    "Variational",
    "fixed_point",
    "get",
]
