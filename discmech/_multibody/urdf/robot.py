"""`load_urdf`: a URDF's tree of links and joints, as a mechanism."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ... import _checks
from ..._errors import ModelError, printable, unknown
from ..._warnings import listed, warn
from .. import rotations
from ..body import GROUND
from ..couplings import Gear, Prescribed
from ..elements import Constraint
from ..forces import Signal, not_negative
from ..friction import THRESHOLD
from ..joint import Joint
from ..joints import Free, Planar, Prismatic, Revolute, Weld
from ..mechanism import Mechanism
from ..parts import unique_names
from . import document, links
from .document import Tag
from .links import HOME, Pose
from .options import Options
from .slips import slips
from .visuals import Visuals, placed

_TYPES = ("revolute", "continuous", "prismatic", "fixed", "floating", "planar")
_FLOATING_BASE = "floating_base"


def load_urdf(
    path: str | os.PathLike[str],
    *,
    floating_base: bool = False,
    position: ArrayLike = (0, 0, 0),
    quaternion: ArrayLike = rotations.IDENTITY,
    prefix: str = "",
    friction: bool = False,
    friction_threshold: float = THRESHOLD,
    limit_stiffness: Signal | None = None,
    limit_damping: Signal = 0.0,
) -> Mechanism:
    """The `Mechanism` in the URDF file at `path`, assembled with every joint at zero.

    Each link is a body, and each fixed joint a weld. The root link's frame is at `position`, in world axes, and is
    turned by the `quaternion` (w, x, y, z). It is welded to the ground there, or with `floating_base` it is on a free
    joint of that name. `prefix` goes before every name, so that `first + second` can put two robots in one scene.

    With `friction`, each joint that has some in the file gets a `JointFriction`, whose threshold is
    `friction_threshold`. With a `limit_stiffness`, each joint that has a range gets a `JointLimit` of that stiffness
    and of `limit_damping`. Lengths and masses are the file's, which URDF gives in m and kg.

    Unphysical links load as they are. One warning names those with no mass on a moving joint, mass but no inertia, a
    negative principal moment, or moments that break the triangle inequality. Another gives the lines of tags and
    attributes that are misspelt, misplaced, repeated or empty, where that would change the dynamics. It also names any
    loops, springs and armatures in other programs' extensions to the format, which are not loaded. The rest of such
    extensions is ignored. A `version` other than 1.x loads with a warning.

    The file may be in UTF-8, UTF-16 or the encoding that it declares. It may have any line ends, text after the root
    tag, and commas between numbers. It is refused if it is SDF or MJCF, still needs xacro, is not a tree, or mimics an
    undefined joint. So is one that has a DOCTYPE that can define entities, is over 16 MiB, or nests tags more than 100
    deep.
    """
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"load_urdf needs the path of a file, but it was given {path!r:.60}.")
    if not isinstance(prefix, str):
        raise ModelError(f"prefix must be some text, but it is {prefix!r:.60}.")
    if not isinstance(friction, bool | np.bool_):
        raise ModelError(f"friction is True or False, since the file gives its values, but it is {friction!r:.60}.")
    pose = Pose(_checks.array("position", position, (3,)), rotations.unit("quaternion", quaternion, 4))
    threshold, damping = (
        _checks.positive("friction_threshold", friction_threshold),
        not_negative("limit_damping", limit_damping),
    )
    if limit_stiffness is None and (callable(damping) or np.any(damping)):
        raise ModelError("limit_damping needs a limit_stiffness, without which the joints get no stops.")
    if threshold != THRESHOLD and not friction:
        raise ModelError("friction_threshold needs friction=True, without which the joints get no friction.")
    stops = None if limit_stiffness is None else (not_negative("limit_stiffness", limit_stiffness), damping)
    options = Options(bool(floating_base), pose, prefix, threshold if friction else None, stops)
    try:
        robot = document.read(Path(path).expanduser())
        mechanism, faults = _mechanism(robot, Visuals(robot, Path(path).expanduser()), options)
    except ModelError as error:
        raise ModelError(f"In {printable(os.fspath(path))}, {error}") from None
    file = Path(path).name
    if faults:
        warn(f"{file} has links with {faults}.")
    if found := [f"line {line}: {slip}" for line, slip in slips(robot)]:
        warn(f"In {file}, some entries were passed over, and defaults taken. Check {listed(found)}.")
    if not re.fullmatch(r"1(\.\d+)?", version := robot.attributes.get("version", "").strip() or "1"):
        warn(f"{file} has the URDF version {version!r:.40}, and was read as version 1. Check that it means the same.")
    base = mechanism.joints[0] if floating_base else None
    if base and (base.name or "").removeprefix(prefix) not in (_FLOATING_BASE, *_named(robot, "joint")):
        warn(f"{file} has its own joint {_FLOATING_BASE!r}, so use the name {base.name!r} for the free joint.")
    return mechanism


def _named(robot: Tag, kind: str) -> dict[str, Tag]:
    tags: dict[str, Tag] = {}
    for tag in robot.all(kind):
        if tags.setdefault(tag.text("name"), tag) is not tag:
            tag.refuse(f"two {kind}s have the name {tag.text('name')!r}.")
    return tags


def _end(joint: Tag, which: str, known: Mapping[str, Tag]) -> str:
    name = joint.find(which).text("link")
    if name not in known:
        joint.refuse(f"the {which} of joint {joint.text('name')!r} is not defined. {unknown('link', name, known)}")
    return name


def _type(joint: Tag) -> str:
    kind = joint.text("type").lower()
    if kind not in _TYPES:
        joint.refuse(f"in joint {joint.text('name')!r}: {unknown('type', kind, _TYPES)}")
    return kind


def _mechanism(robot: Tag, visuals: Visuals, options: Options) -> tuple[Mechanism, str]:
    floating_base, home, prefix = options.floating_base, options.pose, options.prefix
    link_tags, joint_tags = _named(robot, "link"), _named(robot, "joint")
    if not link_tags:
        robot.refuse("the robot has no links.")

    inboard: dict[str, Tag] = {}
    children = defaultdict(list)
    for tag in joint_tags.values():
        child = _end(tag, "child", link_tags)
        if inboard.setdefault(child, tag) is not tag:
            tag.refuse(f"link {child!r} is the child of two joints, but a URDF is a tree.")
        children[_end(tag, "parent", link_tags)].append(child)
    roots = [name for name in link_tags if name not in inboard]
    if len(roots) > 1:
        link_tags[roots[1]].refuse(f"no joint connects link {roots[1]!r} to link {roots[0]!r}.")
    # A root called world whose children float has a floating base already.
    floats = any(_type(inboard[child]) == "floating" for root in roots for child in children[root])
    grounded = bool({"world", GROUND} & {*roots}) and (floats or not floating_base) and len(link_tags) > 1
    spare = next(name for n in range(len(link_tags) + 1) if (name := f"{GROUND} link" + "'" * n) not in link_tags)
    names = {name: prefix + name for name in link_tags} | {GROUND: prefix + spare}
    names |= dict.fromkeys(roots, GROUND) if grounded else {}

    poses, reached = dict.fromkeys(roots, home), list(roots)
    leaders = {names[root]: names[root] if floating_base and not grounded else None for root in roots}
    for parent in reached:
        for child in children[parent]:
            poses[child] = poses[parent].then(links.origin(inboard[child]))
            leaders[names[child]] = leaders[names[parent]] if _type(inboard[child]) == "fixed" else names[child]
            reached.append(child)
    for name in (name for name in link_tags if name not in poses):
        inboard[name].refuse(f"link {name!r} is on or beyond a loop of joints, but a URDF is a tree.")

    moving = {name: tag for name, tag in link_tags.items() if names[name] != GROUND}
    drawn = {name: list(visuals.of(tag, links.centre_of_mass(tag))) for name, tag in moving.items()}
    ground = [shape._moved(*home) for shape in links.shapes(link_tags[roots[0]], HOME.position)] if grounded else []
    if grounded:
        # The ground is no body, so the first link keeps its visuals for it, and notes which shapes they stand for.
        mark = {"ground": True, "replaces": [shape._notes for shape in ground]}
        drawn[reached[1]] += [placed(visual, home) | mark for visual in visuals.of(link_tags[roots[0]], HOME.position)]
    bodies = [links.body(tag, names[name], poses[name], drawn[name]) for name, tag in moving.items()]
    joints = [
        _joint(tag, names[_end(tag, "parent", link_tags)], names[c], poses[c], prefix) for c, tag in inboard.items()
    ]
    if floating_base and not grounded:
        base = (
            _FLOATING_BASE if _FLOATING_BASE not in joint_tags else f"{GROUND}-{names[roots[0]].removeprefix(prefix)}"
        )
        *_, base = unique_names("joints", [*joint_tags, None], [*joint_tags, base])
        joints.insert(0, Free(GROUND, names[roots[0]], at=home.position, name=prefix + base))
    elif not grounded:
        joints.insert(0, Weld(GROUND, names[roots[0]], at=home.position))
    by_name = {joint.name: joint for joint in joints}
    moves = [(tag, by_name[prefix + name]) for name, tag in joint_tags.items() if _type(tag) != "fixed"]
    forces = [force for tag, joint in moves for force in options.forces(tag, joint)]
    mechanism = Mechanism(bodies, joints, forces=forces, constraints=list(_mimics(joint_tags, prefix)), ground=ground)
    return mechanism, links.faults(bodies, leaders)


def _joint(tag: Tag, parent: str, child: str, pose: Pose, prefix: str) -> Joint:
    name, kind, R = prefix + tag.text("name"), _type(tag), rotations.matrix(pose.quaternion)
    if kind == "fixed":
        return Weld(parent, child, at=pose.position, name=name)
    if kind == "floating":
        joint: Joint = Free(parent, child, at=pose.position, name=name)
        joint._axes = R
        return joint
    axis = tag.find("axis").numbers("xyz", [1, 0, 0])
    if not axis.any():
        tag.refuse(f"the axis of joint {name!r} is zero.")
    if kind == "planar":
        joint = Planar(parent, child, at=pose.position, axis=R @ axis, name=name)
        joint._axes = R @ rotations.axes_about(rotations.unit("An axis", axis))
        return joint
    limit = tag.find("limit")
    lower, upper = (limit.number(key, 0, finite=False) for key in ("lower", "upper"))
    odd = "" if kind == "continuous" else _odd_range(limit, lower, upper)
    # The format's default of zero for both would lock the joint, which no file means by it.
    if kind == "continuous" or lower > upper or lower == upper == 0:
        lower, upper = -np.inf, np.inf
    most = [abs(limit.number(key, 0, finite=False)) or np.inf for key in ("effort", "velocity")]
    limits = [lower, upper, *most] if tag.all("limit") else None
    joint = (Prismatic if kind == "prismatic" else Revolute)(
        parent, child, at=pose.position, axis=R @ axis, limits=limits, name=name
    )
    joint._odd_range = odd
    return joint


def _odd_range(limit: Tag, lower: float, upper: float) -> str:
    """What a <limit> gives and how that was read, if the two may differ."""
    given, reading = limit.attributes.keys() & {"lower", "upper"}, "which counts as no limit"
    if len(given) == 1:
        reading = "so the other is zero" if lower < upper else reading
        return f"only the {given.pop()} end of a range, {reading}"
    if lower > upper:
        return f"a reversed range, {reading}"
    return f"a range of 0 to 0, {reading}" if given and lower == upper == 0 else ""


def _mimics(joints: Mapping[str, Tag], prefix: str) -> Iterator[Constraint]:
    for name, tag in joints.items():
        for mimic in tag.all("mimic")[: _type(tag) != "fixed"]:
            driver, offset = mimic.text("joint"), mimic.number("offset", 0)
            if driver not in joints:
                mimic.refuse(f"joint {name!r} mimics one that is not defined. {unknown('joint', driver, joints)}")
            if driver == name or {"floating", "planar"} & {_type(tag), _type(joints[driver])}:
                mimic.refuse(f"joint {name!r} cannot mimic {driver!r}: that takes two joints of one coordinate each.")
            follower, label = prefix + name, f"{prefix}{name} mimic"
            if _type(joints[driver]) == "fixed":
                yield Prescribed(follower, offset, name=label)
            else:
                yield Gear(prefix + driver, follower, ratio=mimic.number("multiplier", 1), offset=offset, name=label)
