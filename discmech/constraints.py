"""The constraints of a `Mechanism` beyond its joints. `Constraint` makes your own."""

from ._multibody.couplings import Gear, Motor, Prescribed
from ._multibody.elements import Constraint

__all__ = ["Constraint", "Gear", "Motor", "Prescribed"]
