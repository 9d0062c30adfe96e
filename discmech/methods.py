"""Integration methods. `get` finds one by name, and the classes make your own."""

from ._methods.adaptive import Dop853
from ._methods.composition import Composition
from ._methods.galerkin import Galerkin
from ._methods.impulses import SequentialImpulse
from ._methods.joint_space import InJointSpace
from ._methods.method import Method
from ._methods.projected import Projected
from ._methods.registry import get
from ._methods.stepper import Stepper
from ._methods.variational import Variational

__all__ = [
    "Composition",
    "Dop853",
    "Galerkin",
    "InJointSpace",
    "Method",
    "Projected",
    "SequentialImpulse",
    "Stepper",
    "Variational",
    "get",
]
