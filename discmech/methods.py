"""Integration methods. `get` finds one by name, and the classes make your own."""

from ._methods.adaptive import Dop853
from ._methods.method import Method
from ._methods.registry import get
from ._methods.stepper import Stepper
from ._methods.variational import Variational

__all__ = ["Dop853", "Method", "Stepper", "Variational", "get"]
