"""The forces of a `Mechanism`. `Potential` and `Force` make your own."""

from ._multibody.elements import Force, Potential
from ._multibody.forces import Actuator, Damper, JointDamper, JointSpring, Spring, Wrench

__all__ = ["Actuator", "Damper", "Force", "JointDamper", "JointSpring", "Potential", "Spring", "Wrench"]
