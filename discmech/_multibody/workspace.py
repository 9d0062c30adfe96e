"""The recursive workspace controller of Wendlandt (1997, section 4.2).

Twists (v, ω) and wrenches (force, torque) are about the central body's centre of mass, in world axes. With one
frame for all links, the thesis's recursions need no adjoint maps.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._compile.graph import evaluate
from .._compile.native import compiling
from .._compile.symbol import SX, column, symbols
from .._compile.trace import trace
from .._errors import ModelError
from .._model.control import Controller
from .._model.model import Model
from .._model.terms import parameter_symbols
from . import rotations
from .forces import Signal, sample
from .joints import Prismatic, Revolute, Weld
from .mechanism import Mechanism
from .parts import Parts

#: The feet count as fixed by having this many times the central body's inertia.
_BIG_BASE = 1e6
_USER = "the workspace controller"


class WorkspaceController(Controller):
    """Steers a floating `body` to a pose, through legs of six hinges or sliders that end in the `feet`.

    `position` (of the centre of mass) and `quaternion` are the set point. Either may be a traceable function of
    `t` and the mechanism's parameters, which is then tracked. `stiffness` and `damping` are the gains of the error
    dynamics, in 1/s² and 1/s: for position and then for orientation, along each world axis, or two 3x3 matrices.
    The defaults are those of Wendlandt (1997, section 4.3).

    The feet are taken to be fixed, and other limbs to be limp. The memory holds the desired `force` and `torque`
    on the body, in its own axes.
    """

    _names: tuple[Any, ...]

    def __init__(
        self,
        mechanism: Mechanism,
        body: str,
        *,
        feet: Sequence[str],
        position: Signal,
        quaternion: Signal = rotations.IDENTITY,
        stiffness: ArrayLike = (50.0, 50.0, 200.0, 50.0, 50.0, 50.0),
        damping: ArrayLike = (7.07, 7.07, 14.142, 7.07, 7.07, 7.07),
        period: float = 0.002,
    ) -> None:
        if not isinstance(mechanism, Mechanism):
            raise ModelError(f"A WorkspaceController needs a dm.Mechanism, but it was given {mechanism!r:.60}.")
        system = mechanism._system
        limbs = _Limbs(mechanism._parts, body, _checks.items("feet", feet, str, "their names"))
        gains = _gains("stiffness", stiffness), _gains("damping", damping)
        with compiling():
            n = 7 * system._model.blocks
            q, v, t = ca.SX.sym("q", n), ca.SX.sym("v", n), ca.SX.sym("t")
            shared, named = parameter_symbols(system.parameters)
            named["t"] = symbols(t, ())
            links = {k: _Link(limbs, k, q, v) for k in limbs.order}
            target = _set_point("position", position, 3, named), _set_point("quaternion", quaternion, 4, named)
            inertia, bias = _workspace_dynamics(limbs, links, np.array(system._model.notes["gravity"]))
            central = links[limbs.root]
            wrench = inertia @ _acceleration(central, *target, t, *gains) + bias
            result = ca.vertcat(_efforts(limbs, links, wrench), ca.vec(central.rotation.T @ wrench.reshape((3, 2))))
            function = ca.Function("law", [q, v, t, shared], [ca.cse(ca.densify(result))])
        super().__init__(_Law(function), period=period, memory={"force": np.zeros(3), "torque": np.zeros(3)})
        self.__dict__["_names"] = _names(system._model)

    def _require_suited(self, model: Model) -> None:
        if "bodies" not in model.notes or _names(model) != self._names:
            raise ModelError(
                "This WorkspaceController was made for a mechanism with other bodies, joints or parameters."
            )
        super()._require_suited(model)


def _names(model: Model) -> tuple[Any, ...]:
    """What the law's arrays are laid out by. Masses and lengths may differ, as they would on a real robot."""
    return model.notes["bodies"]["names"], model.notes["joints"]["names"], model.notes["joints"]["sizes"], model.shared


class _Law:
    def __init__(self, function: Any) -> None:
        self._function = function

    def __call__(self, state: Any) -> Array:
        shared = np.concatenate([np.zeros(0), *(value.ravel() for value in state.parameters.values())])
        result: Array = evaluate(self._function, state.q[None], state.v, np.array([state.t]), shared)[0]
        if not np.isfinite(result).all():
            raise ModelError(
                f"At t = {state.t:.9g}, {_USER} has no finite efforts. A leg may be singular, as a straight one is."
            )
        state.memory["force"], state.memory["torque"] = result[-6:-3], result[-3:]
        return result[:-6]


def _gains(name: str, value: ArrayLike) -> Any:
    gains = _checks.array(f"The controller's {name}", value)
    if gains.shape == (2, 3, 3):
        return ca.diagcat(*map(ca.DM, gains))
    if gains.shape not in ((), (6,)):
        raise ModelError(f"The controller's {name} must be one number, six, or two 3x3 matrices, not {gains.shape}.")
    return ca.diag(ca.DM(np.broadcast_to(gains, 6).tolist()))


def _set_point(name: str, given: Signal, size: int, named: Mapping[str, Any]) -> SX:
    label = f"the set point's {name}"
    if not callable(given):
        return column(rotations.unit(label, given, 4) if size == 4 else _checks.array(label, given, (size,)))
    value, _ = trace(sample, label, given, named)
    if value.numel() != size:
        raise ModelError(f"The function for {label} must return {size} numbers, not {value.numel()}.")
    return value / ca.norm_2(value) if size == 4 else value


class _Limbs:
    """The tree of bodies that hangs from the `root`, as far as the `feet`. `legs` lists the bodies of each leg."""

    def __init__(self, parts: Parts, body: str, feet: Sequence[str]) -> None:
        self.parts, self.root = parts, parts.body(body, _USER)
        self.feet = [parts.body(foot, _USER) for foot in feet]
        if not feet or len({-1, self.root, *self.feet}) < len(feet) + 2:
            raise ModelError(f"In {_USER}: the body and its feet must all be different bodies, and not the ground.")
        #: Each body comes after the one `above` it, to which its `inboard` joint joins it.
        self.order, self.above, self.inboard = [self.root], dict[int, int](), dict[int, int]()
        names = list(parts.joint_names)
        for k in (k for k in self.order if k not in self.feet):
            for joint in np.flatnonzero((parts.ends == k).any(axis=1)).tolist():
                other = int(parts.ends[joint].sum()) - k
                if joint == self.inboard.get(k):
                    continue
                if other < 0 or other in self.order:
                    raise ModelError(
                        f"In {_USER}: joint {names[joint]!r} closes a loop, or fixes a body that must float."
                    )
                if not isinstance(parts.joints[joint], Revolute | Prismatic | Weld):
                    raise ModelError(f"In {_USER}: joint {names[joint]!r} must be a Revolute, a Prismatic or a Weld.")
                self.order.append(other)
                self.above[other], self.inboard[other] = k, joint
        self.legs = [self._leg(foot, name) for foot, name in zip(self.feet, feet, strict=True)]
        if len({k for leg in self.legs for k in leg}) < 6 * len(feet):
            raise ModelError(f"In {_USER}: two legs share a joint.")

    def _leg(self, k: int, name: str) -> list[int]:
        leg = []
        while k in self.above:
            leg += [k] * self.parts.joints[self.inboard[k]]._size
            k = self.above[k]
        if len(leg) != 6:
            raise ModelError(f"In {_USER}: the leg to {name!r} must have six moving joints, but it has {len(leg)}.")
        return leg


def _shift(r: SX) -> SX:
    """Takes a wrench about the point r to the origin. Its transpose takes a twist the other way."""
    return ca.blockcat(ca.SX.eye(3), ca.SX(3, 3), ca.skew(r), ca.SX.eye(3))


def _cross(twist: SX) -> SX:
    """The rate of a twist that moves with this one. For a wrench it is minus the transpose."""
    return ca.blockcat(ca.skew(twist[3:]), ca.skew(twist[:3]), ca.SX(3, 3), ca.skew(twist[3:]))


def _quaternion(function: Any, *arguments: SX) -> SX:
    return column(function(*(symbols(x, (-1,)) for x in arguments)))


class _Link:
    """A body's pose and twist, and the twist `axis` of its inboard joint for each unit of its rate (Algorithm 4.2)."""

    def __init__(self, limbs: _Limbs, k: int, q: SX, v: SX) -> None:
        parts, own = limbs.parts, slice(7 * k, 7 * k + 7)
        (self.position, turn), (self.velocity, rate) = (ca.vertsplit(x[own], [0, 3, 7]) for x in (q, v))
        self.quaternion = turn / ca.norm_2(turn)
        self.rotation = _quaternion(rotations.matrix, self.quaternion).reshape((3, 3)).T
        self.spin = _quaternion(rotations.angular_velocity, turn, rate)
        self.offset = self.position - q[7 * limbs.root : 7 * limbs.root + 3]
        self.twist = _shift(-self.offset).T @ ca.vertcat(self.velocity, self.spin)
        self.axis: SX | None = None
        if k != limbs.root and parts.joints[joint := limbs.inboard[k]]._size:
            end = int(parts.ends[joint, 1] == k)
            z = self.rotation @ ca.DM(parts.bases[joint, end, :, 2] * (1 if end else -1))
            at = self.offset + self.rotation @ ca.DM(parts.anchors[joint, end])
            slides = isinstance(parts.joints[joint], Prismatic)
            self.axis = ca.vertcat(z, ca.SX(3, 1)) if slides else ca.vertcat(ca.cross(at, z), z)

    def inertia(self, mass: float, moments: Array) -> SX:
        own = ca.diagcat(mass * ca.SX.eye(3), self.rotation @ ca.sparsify(ca.DM(moments)) @ self.rotation.T)
        return _shift(self.offset) @ own @ _shift(self.offset).T


def _twists(limbs: _Limbs, links: Mapping[int, _Link]) -> dict[int, SX]:
    """The links' twists, with the legs' joints at the rates that the central body's twist needs of fixed feet.

    The thesis takes the measured rates, which are the same while the feet are fixed. But from a foot in the air
    they feed its own spin back into its ankle, through the Coriolis terms, and that loop can be unstable.
    """
    twists, rates = {limbs.root: links[limbs.root].twist}, dict[int, SX]()
    for leg in limbs.legs:
        solution = ca.solve(ca.horzcat(*(links[k].axis for k in leg)), -twists[limbs.root])
        rates |= dict(zip(leg, ca.vertsplit(solution), strict=True))
    for k in limbs.order[1:]:
        above = limbs.above[k]
        twists[k] = twists[above] + (links[k].axis * rates[k] if k in rates else links[k].twist - links[above].twist)
    return twists


def _workspace_dynamics(limbs: _Limbs, links: Mapping[int, _Link], gravity: Array) -> tuple[SX, SX]:
    """P and z in F = P V̇ + z for the central body, with the feet fixed (Algorithm 4.3)."""
    parts, twists, P, z = limbs.parts, _twists(limbs, links), {}, {}
    for k, link in links.items():
        if k in limbs.feet:
            mass = parts.masses[limbs.root]
            P[k], z[k] = _BIG_BASE * link.inertia(mass, parts.inertias[limbs.root]), ca.SX(6, 1)
        else:
            P[k] = link.inertia(parts.masses[k], parts.inertias[k])
            z[k] = -_cross(twists[k]).T @ (P[k] @ twists[k]) - P[k][:, :3] @ ca.DM(gravity)
    for k in limbs.order[:0:-1]:
        link, above, inertia, bias = links[k], limbs.above[k], P[k], z[k]
        if link.axis is not None:
            PH = inertia @ link.axis
            share = PH / ca.dot(link.axis, PH)
            inertia = inertia - share @ PH.T
            bias = bias - share * ca.dot(link.axis, bias) + inertia @ (_cross(twists[above]) @ twists[k])
        P[above], z[above] = P[above] + inertia, z[above] + bias
    return P[limbs.root], z[limbs.root]


def _acceleration(body: _Link, position: SX, quaternion: SX, t: SX, stiffness: Any, damping: Any) -> SX:
    """The rate of the body's twist that gives its errors linear dynamics (Algorithm 4.4)."""
    velocity = ca.jacobian(position, t)
    spin = _quaternion(rotations.angular_velocity, quaternion, ca.jacobian(quaternion, t))
    error = _quaternion(lambda a, b: rotations.product(a, rotations.conjugate(b)), body.quaternion, quaternion)
    turn = _quaternion(rotations.matrix, error).reshape((3, 3)).T
    errors = ca.vertcat(body.position - position, ca.if_else(error[0] < 0, -1, 1) * error[1:])
    rates = ca.vertcat(body.velocity - velocity, body.spin - turn @ spin)
    ahead = ca.vertcat(
        ca.jacobian(velocity, t) - ca.cross(body.spin, body.velocity),
        turn @ ca.jacobian(spin, t) + ca.cross(body.spin, turn @ spin),
    )
    return ahead - stiffness @ errors - damping @ rates


def _efforts(limbs: _Limbs, links: Mapping[int, _Link], wrench: SX) -> SX:
    """The efforts that put that wrench on the body, with the least wrenches at the feet (Algorithms 4.5 and 4.6)."""
    shares = [_shift(links[foot].offset) @ _shift(links[foot].offset).T for foot in limbs.feet]
    common = ca.ldl_solve(wrench, *ca.ldl(sum(shares), False))
    efforts = ca.SX(int(limbs.parts.first_coordinate[-1]), 1)
    for leg, share in zip(limbs.legs, shares, strict=True):
        for k in leg:
            efforts[int(limbs.parts.first_coordinate[limbs.inboard[k]])] = -ca.dot(links[k].axis, share @ common)
    return efforts
