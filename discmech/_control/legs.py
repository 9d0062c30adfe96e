"""The algorithms of the workspace controller of Wendlandt (1997, section 4.2), on symbols.

Twists (v, ω) and wrenches (force, torque) are about the central body's centre of mass, in world axes. With one
frame for all links, the thesis's recursions need no adjoint maps.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np

from .._checks import Array
from .._compile.tracing.linear import solve
from .._compile.tracing.symbol import SX, column, elements, symbols
from .._errors import ModelError
from .._multibody import rotations
from .._multibody.joints import Free, Prismatic, Revolute, Weld
from .._multibody.parts import Parts

#: The feet count as fixed by having this many times the central body's inertia.
_BIG_BASE = 1e6
USER = "the workspace controller"


class Limbs:
    """The tree of bodies that hangs from the `root`, as far as the `feet`. `legs` lists the bodies of each leg."""

    def __init__(self, parts: Parts, body: str, feet: Sequence[str]) -> None:
        self.parts, self.root = parts, parts.body(body, USER)
        self.feet = [parts.body(foot, USER) for foot in feet]
        if not feet or len({-1, self.root, *self.feet}) < len(feet) + 2:
            raise ModelError(f"In {USER}: the body and its feet must all be different bodies, and not the ground.")
        #: Each body comes after the one `above` it, to which its `inboard` joint joins it.
        self.order, self.above, self.inboard = [self.root], dict[int, int](), dict[int, int]()
        names = list(parts.joint_names)
        for k in (k for k in self.order if k not in self.feet):
            for joint in np.flatnonzero((parts.ends == k).any(axis=1)).tolist():
                other = int(parts.ends[joint].sum()) - k
                if joint == self.inboard.get(k) or isinstance(parts.joints[joint], Free):
                    continue
                if other < 0 or other in self.order:
                    raise ModelError(
                        f"In {USER}: joint {names[joint]!r} closes a loop, or fixes a body that must float."
                    )
                if not isinstance(parts.joints[joint], Revolute | Prismatic | Weld):
                    raise ModelError(f"In {USER}: joint {names[joint]!r} must be a Revolute, a Prismatic or a Weld.")
                self.order.append(other)
                self.above[other], self.inboard[other] = k, joint
        self.legs = [self._leg(foot, name) for foot, name in zip(self.feet, feet, strict=True)]
        if len({k for leg in self.legs for k in leg}) < 6 * len(feet):
            raise ModelError(f"In {USER}: two legs share a joint.")

    def _leg(self, k: int, name: str) -> list[int]:
        leg = []
        while k in self.above:
            leg += [k] * self.parts.joints[self.inboard[k]]._size
            k = self.above[k]
        if len(leg) != 6:
            raise ModelError(f"In {USER}: the leg to {name!r} must have six moving joints, but it has {len(leg)}.")
        return leg


def _shift(r: SX) -> SX:
    """Takes a wrench about the point r to the origin. Its transpose takes a twist the other way."""
    return ca.blockcat(ca.SX.eye(3), ca.SX(3, 3), ca.skew(r), ca.SX.eye(3))


def _cross(twist: SX) -> SX:
    """The rate of a twist that moves with this one. For a wrench it is minus the transpose."""
    return ca.blockcat(ca.skew(twist[3:]), ca.skew(twist[:3]), ca.SX(3, 3), ca.skew(twist[3:]))


def _quaternion(function: Any, *arguments: SX) -> SX:
    return column(function(*(symbols(x, (-1,)) for x in arguments)))


class Link:
    """A body's pose and twist, and the twist `axis` of its inboard joint for each unit of its rate (Algorithm 4.2)."""

    def __init__(self, limbs: Limbs, k: int, q: SX, v: SX) -> None:
        parts, own = limbs.parts, slice(7 * k, 7 * k + 7)
        (self.position, turn), (self.velocity, rate) = (ca.vertsplit(x[own], [0, 3, 7]) for x in (q, v))
        self.quaternion = turn / ca.norm_2(turn)
        self.rotation = _quaternion(rotations.matrix, self.quaternion).reshape((3, 3)).T
        self.spin = _quaternion(rotations.angular_velocity, turn, rate)
        self.offset = self.position - q[7 * limbs.root : 7 * limbs.root + 3]
        self.twist = _shift(-self.offset).T @ ca.vertcat(self.velocity, self.spin)
        self.axis = ca.SX(6, 0)  # as for the root, or a weld
        if k != limbs.root and parts.joints[joint := limbs.inboard[k]]._size:
            end = int(parts.ends[joint, 1] == k)
            z = self.rotation @ ca.DM(parts.bases[joint, end, :, 2] * (1 if end else -1))
            at = self.offset + self.rotation @ ca.DM(parts.anchors[joint, end])
            slides = isinstance(parts.joints[joint], Prismatic)
            self.axis = ca.vertcat(z, ca.SX(3, 1)) if slides else ca.vertcat(ca.cross(at, z), z)

    def inertia(self, mass: float, moments: Array) -> SX:
        own = ca.diagcat(mass * ca.SX.eye(3), self.rotation @ ca.sparsify(ca.DM(moments)) @ self.rotation.T)
        return _shift(self.offset) @ own @ _shift(self.offset).T


def _jacobian(leg: Sequence[int], links: Mapping[int, Link]) -> SX:
    return ca.horzcat(*(links[k].axis for k in leg))


def regularity(leg: Sequence[int], links: Mapping[int, Link]) -> SX:
    """The ratio of the least pivot of the leg's Jacobian to the greatest, which is zero where it is singular."""
    pivots = ca.fabs(ca.diag(ca.qr(_jacobian(leg, links))[1]))
    return ca.mmin(pivots) / ca.mmax(pivots)


def _twists(limbs: Limbs, links: Mapping[int, Link]) -> dict[int, SX]:
    """The links' twists, with the legs' joints at the rates that the central body's twist needs of fixed feet.

    The thesis takes the measured rates, which are the same while the feet are fixed. But from a foot in the air
    they feed its own spin back into its ankle, through the Coriolis terms, and that loop can be unstable.
    """
    twists, rates = {limbs.root: links[limbs.root].twist}, dict[int, SX]()
    for leg in limbs.legs:
        solution = solve(_jacobian(leg, links), -twists[limbs.root])
        rates |= dict(zip(leg, elements(solution), strict=True))
    for k in limbs.order[1:]:
        above = limbs.above[k]
        twists[k] = twists[above] + (links[k].axis * rates[k] if k in rates else links[k].twist - links[above].twist)
    return twists


def workspace_dynamics(limbs: Limbs, links: Mapping[int, Link], gravity: Array) -> tuple[SX, SX]:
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
        if link.axis.numel():
            PH = inertia @ link.axis
            share = PH / (ca.dot(link.axis, PH) + parts.joints[limbs.inboard[k]]._armature)
            inertia = inertia - share @ PH.T
            bias = bias - share * ca.dot(link.axis, bias) + inertia @ (_cross(twists[above]) @ twists[k])
        P[above], z[above] = P[above] + inertia, z[above] + bias
    return P[limbs.root], z[limbs.root]


def desired_acceleration(body: Link, position: SX, quaternion: SX, t: SX, stiffness: ca.DM, damping: ca.DM) -> SX:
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


def joint_efforts(limbs: Limbs, links: Mapping[int, Link], wrench: SX) -> SX:
    """The efforts that put that wrench on the body, with the least wrenches at the feet (Algorithms 4.5 and 4.6)."""
    shares = [_shift(links[foot].offset) @ _shift(links[foot].offset).T for foot in limbs.feet]
    common = ca.ldl_solve(wrench, *ca.ldl(sum(shares), False))
    efforts = ca.SX(int(limbs.parts.first_coordinate[-1]), 1)
    for leg, share in zip(limbs.legs, shares, strict=True):
        for k in leg:
            efforts[int(limbs.parts.first_coordinate[limbs.inboard[k]])] = -ca.dot(links[k].axis, share @ common)
    return efforts
