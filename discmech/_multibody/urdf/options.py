"""What a caller of `load_urdf` asks for: where the robot stands, its names, and the forces in its joints."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..._errors import ModelError
from ..elements import Force, Potential
from ..forces import JointDamper, Signal
from ..friction import JointFriction
from ..joint import Joint
from ..stops import JointLimit
from .document import Tag
from .links import Pose


@dataclass(frozen=True)
class Options:
    floating_base: bool
    pose: Pose
    prefix: str
    #: The threshold of the joints' friction, or None if it is left out.
    friction: float | None
    #: The stiffness and the damping of the stops at the joints' limits, or None if there are to be none.
    stops: tuple[Signal, Signal] | None

    def forces(self, tag: Tag, joint: Joint) -> Iterator[Force | Potential]:
        """Those in a joint that moves. It is told of its damper and its friction, for a run to say what is missing."""
        name, dynamics = self.prefix + tag.text("name"), tag.find("dynamics")
        if damping := dynamics.number("damping", 0):
            joint._damper = f"{name} damping"
            yield JointDamper(name, damping=damping, name=joint._damper)
        try:
            joint._friction = dynamics.number("friction", 0)
        except ModelError:
            if self.friction:
                raise
            joint._friction = np.nan  # it is not applied, so it is no reason to refuse a robot
        if self.friction and joint._friction < 0:
            dynamics.refuse(f"the friction of joint {tag.text('name')!r} is negative: {joint._friction}.")
        if self.friction and joint._friction:
            yield JointFriction(name, effort=joint._friction, threshold=self.friction, name=f"{name} friction")
        if self.stops and joint.limits and np.isfinite(joint.limits[:2]).any():
            yield JointLimit(name, stiffness=self.stops[0], damping=self.stops[1], name=f"{name} limit")
