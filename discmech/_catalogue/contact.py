"""The examples with contact of Wendlandt (1997): the box of section 5.3, and the biped of chapter 4."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._control.workspace import WorkspaceController
from .._errors import ModelError
from .._multibody import rotations
from .._multibody.body import Body
from .._multibody.contact.compliant.contacts import PointContact
from .._multibody.joints import Revolute
from .._multibody.mechanism import Mechanism
from .._multibody.shapes import Box, Capsule, Plane, Sphere
from .._problem.problem import Problem

#: The floor of section 5.3, which is loosely of rubber.
_RUBBER: dict[str, Any] = {"stiffness": 75000.0, "damping": 2000.0}
#: The outline of a sole, from the point below the ankle. The thesis does not give it.
_TOE, _HEEL, _WIDTH = -0.19, 0.06, 0.1
_X, _Y, _Z = np.eye(3)


def _uniform_box(name: str, mass: float, size: list[float], **state: Any) -> Body:
    squares = np.square(size)
    return Body(name, mass, mass / 12 * (squares.sum() - squares), shapes=[Box(size)], **state)


def tumbling_box() -> Problem:
    """A box of 70 kg, thrown along a floor, that turns over and comes to rest within 1.5 s. Use h = 0.001.

    Its contact is "floor". The thesis gives no inertia and no friction. A uniform box has its outcome with the
    parameter `friction` at 0.4, which is both the static and the sliding coefficient.

    Returns a mechanism's `Problem`.
    """
    state = {"position": [0, 0, 0.3], "quaternion": [0.9239, 0.2706, 0.2706, 0], "velocity": [5, 0, -0.04]}
    box = _uniform_box("box", 70.0, [0.3, 0.4, 0.2], **state)
    floor = PointContact("box", friction=lambda t, friction: friction, name="floor", **_RUBBER)
    return Mechanism([box], forces=[floor], ground=[Plane()], parameters={"friction": 0.4}).problem(t_end=1.5)


def biped(experiment: int = 1) -> Problem:
    """A biped of 13 bodies that balances under the workspace controller at 500 Hz, for 3 s. Use h = 0.001.

    In `experiment` 1 its "torso" rises and leans to a set point. In `experiment` 2 a "block" of 1.8 kg is also thrown
    at its back. It faces -x. The joints are in the thesis's order, from 2 to 13.

    Returns a mechanism's `Problem`.
    """
    if experiment not in (1, 2):
        raise ModelError(f"The biped's experiment is 1 or 2, not {experiment!r}.")
    lean = rotations.from_rotation_vector(np.radians(-5) * _Y)
    turn = rotations.matrix(lean)

    def placed(point: Any) -> Any:
        """From the thesis's home configuration to the torso's initial pose."""
        return (np.asarray(point) - 1.23 * _Z) @ turn.T + 1.035 * _Z

    # The thesis gives no outlines. The torso's is the uniform box with its inertia.
    bodies = [
        Body("torso", 45, [1.67, 1.58, 0.581], placed(1.23 * _Z), quaternion=lean, shapes=[Box([0.256, 0.299, 0.597])])
    ]
    joints, contacts, angles = [], [], {}
    pitch, foot_centre = (
        rotations.matrix(rotations.from_rotation_vector(np.radians(-8.547) * _Y)),
        [-0.05325, 0, 0.03473],
    )
    foot = 1.455, pitch @ np.diag([0.00189, 0.00608, 0.00662]) @ pitch.T
    shoe = Box([_HEEL - _TOE, _WIDTH, 0.05], position=np.array([(_HEEL + _TOE) / 2, 0, 0.025]) - foot_centre)
    knuckle = 0.343, [0.00028] * 3
    # For each link: its joint's name, height, axis and first angle, then its name, mass, inertia, centre and shape.
    leg: list[tuple[Any, ...]] = [
        ("hip yaw", 0.96, _Z, 0, "outer hip", *knuckle, 0.96 * _Z, Sphere(0.043)),
        ("hip pitch", 0.96, _Y, 40, "inner hip", *knuckle, 0.96 * _Z, Sphere(0.043)),
        ("hip roll", 0.96, _X, 0, "thigh", 7.5, [0.163, 0.171, 0.0198], 0.73 * _Z, Capsule(0.07, 0.32)),
        ("knee", 0.5, _Y, -77.4595, "shank", 4.79, [0.0961, 0.0959, 0.00784], 0.28 * _Z, Capsule(0.055, 0.33)),
        ("ankle roll", 0.06, _X, 0, "ankle", *knuckle, 0.06 * _Z, Sphere(0.043)),
        ("ankle pitch", 0.06, _Y, 42.4595, "foot", *foot, foot_centre, shoe),
    ]
    for side, y in (("left", -0.15 * _Y), ("right", 0.15 * _Y)):
        parent = "torso"
        for joint, height, axis, angle, link, mass, inertia, centre, shape in leg:
            joint, link = f"{side} {joint}", f"{side} {link}"
            bodies.append(Body(link, mass, inertia, placed(centre + y), quaternion=lean, shapes=[shape]))
            joints.append(Revolute(parent, link, at=placed(height * _Z + y), axis=turn @ axis, name=joint))
            parent, angles[joint] = link, np.radians(angle)
        sole = placed(y + [[x, edge, 0] for x in (_TOE, _HEEL) for edge in (-_WIDTH / 2, _WIDTH / 2)])
        contacts.append(PointContact(parent, points=sole, friction=0.3, name=f"{side} sole", **_RUBBER))
    if experiment == 2:
        bodies.append(_uniform_box("block", 1.8, [0.09] * 3, position=[0.5, 0.1, 1.2], velocity=[-4.5, 0, 0.2]))
        # On four corners, this spring and damper give about the thesis's restitution of 0.2.
        for other, name in (("torso", "blow"), ("ground", "fall")):
            contacts.append(PointContact("block", other, stiffness=2e4, damping=130, friction=0.3, name=name))

    mechanism = Mechanism(bodies, joints, forces=contacts, ground=[Plane()])
    controller = WorkspaceController(
        mechanism,
        "torso",
        feet=["left foot", "right foot"],
        position=[-0.01, 0, 1.10 if experiment == 1 else 1.14],
        quaternion=[0.99144486, -0.13052619, 0, 0],
    )
    return mechanism.problem(t_end=3.0, joint_positions=angles, controller=controller)
