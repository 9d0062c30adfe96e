"""The forces of a `Mechanism`. `Potential` and `Force` make your own."""

from ._multibody.contact.compliant.contacts import HertzContact, PointContact
from ._multibody.elements import Force, Potential
from ._multibody.forces import Actuator, Damper, JointDamper, JointSpring, Spring, Wrench
from ._multibody.friction import JointFriction
from ._multibody.stops import JointLimit

__all__ = [
    "Actuator",
    "Damper",
    "Force",
    "HertzContact",
    "JointDamper",
    "JointFriction",
    "JointLimit",
    "JointSpring",
    "PointContact",
    "Potential",
    "Spring",
    "Wrench",
]
