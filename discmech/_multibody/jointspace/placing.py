"""Assemble a mechanism from a whole q or v of its joint space."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import _checks
from ..._checks import Array
from ..._dynamics.bound_model import BoundModel
from ..._errors import ModelError
from ..._warnings import listed
from ..assembly import Assembly, Targets
from .batches import Fields, Plan
from .interface import JointSpace


def checked_vector(space: JointSpace, argument: str, given: Any) -> Array:
    try:
        vector = np.atleast_1d(_checks.array(argument, given))
    except ModelError:
        if np.asarray(given, dtype=object).ndim:
            raise
        vector = None
    if vector is None or vector.shape != (space.size,):
        found = f"it is {given!r:.60}" if vector is None else f"its shape is {vector.shape}"
        raise ModelError(
            f"{argument} must be a dict of joint names and values, or the {space.size} coordinates of joint_space(), "
            f"which are those of {listed(list(map(repr, space.joint_names)))}. But {found}."
        )
    return vector


def by_joint(space: JointSpace | None, given: Targets | Array) -> Targets:
    """The values of the mechanism's own joints, without those of the free joints that joint space adds."""
    if not isinstance(given, np.ndarray):
        return given
    assert space
    numbers = space._tree.parts.joint_names
    return {numbers[name]: given[part] for name, part in space.slices.items() if name in numbers}


def assemble(
    assembly: Assembly,
    space: JointSpace | None,
    system: BoundModel,
    positions: Targets | Array,
    velocities: Targets | Array,
    *,
    project: bool,
) -> None:
    """Either may also be values for some joints, and if both are, no `space` is needed."""
    poses = space.forward_kinematics(positions) if space and isinstance(positions, np.ndarray) else None
    if not isinstance(velocities, np.ndarray):
        return assembly.move(by_joint(space, positions), velocities, project=project, poses=poses)
    assert space
    assembly.stop()
    assembly.move(by_joint(space, positions), {}, project=project, poses=poses)
    wound = system.with_discrete_states(assembly.discrete_states)
    q = space._tree.state(wound, assembly.q, assembly.v, 0.0)[0][space._order]
    assembly.set_twists(space._batches.run(_twists, _twists, {"q": q, "v": velocities}), project=project)


def _twists(f: Fields) -> Plan:
    """Each body's velocity and angular velocity."""
    r = f.recursions
    twists = f.memory.field(len(r.tree.parts.bodies), 6)
    return [f.place, r.move, f.memory.assign({twists: r.at_bodies(r.velocities)})], [r.u], twists.slots
