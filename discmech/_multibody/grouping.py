"""Trace functions of bodies and joints into terms: one term for all the uses that look alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import casadi as ca
import numpy as np

from .._checks import Array, Indices
from .._compile.tracing.agreement import Tracing
from .._compile.tracing.graph import read_by
from .._compile.tracing.symbol import SX, column, symbols
from .._compile.tracing.trace import call, is_built_in, named_arguments
from .._model.model import TracedTerm
from .._model.originals import Original
from .._model.terms import own_values, parameter_symbols
from .frames import BodyFrame, Frame, JointFrames
from .joint_functions import MechanismTerm, in_coordinates
from .parametrisations import QUATERNIONS, Parametrisation
from .parts import Parts, Use
from .topology import Topology

#: By label, the functions as they were first traced. The model in directors traces them again when a method needs it.
#: A topology stands for its mechanism, with whatever masses.
_originals: WeakKeyDictionary[Topology, WeakValueDictionary[str, Original]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Traced:
    """A use's function on symbols: its arguments, its `result`, and the coordinates that they depend on."""

    use: Use
    bodies: Sequence[BodyFrame]
    joints: Sequence[JointFrames]
    result: SX
    q: SX
    v: SX
    t: SX


def originals_of(parts: Parts) -> list[Original]:
    return list(_originals.get(parts.topology, {}).values())


def _touched(parts: Parts, use: Use) -> list[int]:
    return [*use.bodies, *(end for joint in use.joints for end in parts.ends[joint].tolist())]


def blocks_of(parts: Parts, use: Use) -> list[int]:
    """The moving bodies that it is a function of, in the order of its term's coordinates."""
    # A term needs a block, though a rate may read none.
    return list(dict.fromkeys(body for body in _touched(parts, use) if body >= 0)) or [0]


def grouped(
    parts: Parts,
    parametrisation: Parametrisation,
    shared: Mapping[str, Array],
    uses: Iterable[Use],
    finish: Callable[[Traced], SX] = lambda traced: traced.result,
    *,
    on_constraints: bool = False,
) -> Iterator[tuple[TracedTerm, Indices]]:
    """Each term, and the numbers of the uses that are its instances. `finish` makes the term's value."""
    groups: dict[Hashable, list[tuple[Use, list[int]]]] = defaultdict(list)
    for use in uses:
        blocks = blocks_of(parts, use)
        places = tuple(blocks.index(body) if body >= 0 else -1 for body in _touched(parts, use))
        kinds = tuple(parts.joints[joint]._kind for joint in use.joints)
        shapes = tuple(sorted((name, value.shape) for name, value in use.parameters.items()))
        groups[places, kinds, shapes, id(use.function)].append((use, blocks))
    for key, members in groups.items():
        alike, on = [use for use, _ in members], np.array([blocks for _, blocks in members])
        term = _term(parts, parametrisation, shared, alike, on, key[0], finish, on_constraints)  # type: ignore[index]
        yield term, np.array([use.number for use in alike])


def _term(
    parts: Parts,
    parametrisation: Parametrisation,
    shared: Mapping[str, Array],
    uses: Sequence[Use],
    on: Indices,
    places: Sequence[int],
    finish: Callable[[Traced], SX],
    on_constraints: bool,
) -> TracedTerm:
    use = uses[0]
    bodies, joints = (np.array([getattr(u, kind) for u in uses], dtype=np.int64) for kind in ("bodies", "joints"))
    given = {name: np.array([u.parameters[name] for u in uses]) for name in sorted(use.parameters)}
    geometry = {
        "centres": parts.centres[bodies],
        "rotations": parts.rotations[bodies],
        "anchors": parts.anchors[joints],
        "bases": parts.bases[joints],
        "constants": parts.constants[joints],
    }
    counts = [int(parts.first_discrete_state[joint + 1] - parts.first_discrete_state[joint]) for joint in use.joints]
    taps = np.hstack(
        [
            on[:, :0],
            *(parts.first_discrete_state[j, None] + np.arange(n) for j, n in zip(joints.T, counts, strict=True)),
            np.array([u.taps for u in uses], dtype=np.int64),
        ]
    )

    q, v, t = (
        ca.SX.sym("q", on.shape[1] * parametrisation.size),
        ca.SX.sym("v", on.shape[1] * parametrisation.size),
        ca.SX.sym("t"),
    )
    shared_column, named = parameter_symbols(shared)
    given_column, given_named = parameter_symbols(given, leading=1)
    geometry_column, data = parameter_symbols(geometry, leading=1)
    turns = ca.SX.sym("turns", sum(counts))
    discrete_states = ca.SX.sym("states", len(use.taps))

    def rate(x: Any) -> Any:
        return symbols(ca.jtimes(column(x), q, v), np.shape(x))

    def frame(x: Any, dx: Any) -> Frame:
        rotation = parametrisation.rotation(x[3:], on_constraints=on_constraints)
        return Frame(x[:3], rotation, lambda: parametrisation.spin(x[3:], dx[3:]), rate)

    origin, axes = symbols(ca.SX.zeros(3), (3,)), symbols(ca.vec(ca.SX.eye(3)), (3, 3))
    frames = [
        *map(frame, *(symbols(x, (-1, parametrisation.size)) for x in (q, v))),
        Frame(origin, axes, origin.copy, rate),
    ]
    place = iter(places)
    body_frames = [
        BodyFrame(frames[next(place)], data["centres"][k], data["rotations"][k]) for k in range(len(use.bodies))
    ]
    joint_frames = []
    for k, share in zip(range(len(counts)), np.split(symbols(turns, (-1,)), np.cumsum(counts)), strict=False):
        parent, child = (frames[next(place)]._fixed(data["anchors"][k, end], data["bases"][k, end]) for end in (0, 1))
        joint_frames.append(parts.joints[use.joints[k]]._frames(parent, child, data["constants"][k], share))

    z = ca.SX.sym("z", len(parts.auxiliary))
    named |= (
        {name: symbols(z[k.ravel().tolist(), :], k.shape) for name, k in parts.auxiliary.places.items()}
        | given_named
        | {"t": symbols(t, ())}
        | ({"_discrete_states": symbols(discrete_states, (-1,))} if use.taps else {})
    )
    wanted = named_arguments(use.function, use.label, ["body"] * len(use.bodies) + ["joint"] * len(counts), named)
    arguments = [*body_frames, *joint_frames], {key: named[key] for key in wanted}
    result, _ = call(use.function, use.label, *arguments)
    value = finish(Traced(use, body_frames, joint_frames, result, q, v, t))

    # Of all the geometry, an instance keeps only what its function reads.
    own, values = (
        ca.vertcat(given_column, geometry_column),
        np.hstack([own_values(x, len(uses)) for x in (given, geometry)]),
    )
    used = read_by(value, own)
    # A force's `at` and a centre are points in the world, which may be anywhere.
    free = {"centres": True, "anchors": parts.incidental[0][joints], "bases": parts.incidental[1][joints]}
    masks = (
        {name: np.full(x.shape, name == "at") for name, x in given.items()},
        {name: np.full(x.shape, free.get(name, False)) for name, x in geometry.items()},
    )
    incidental = np.hstack([own_values(x, len(uses)) for x in masks])[:, used] != 0
    read = sorted({*read_by(value, z), *(parts.auxiliary.places[use.drives].ravel().tolist() if use.drives else ())})
    states = np.tile(np.array(read, dtype=np.int64), (len(uses), 1))
    inputs = [q, v, t, shared_column, ca.vertcat(own[used, :], turns, discrete_states, z[read, :])]
    function, taps = ca.Function("term", inputs, [ca.densify(value)]), np.hstack([taps, parts.auxiliary.first + states])
    original, known = None, _originals.setdefault(parts.topology, WeakValueDictionary())
    if parametrisation is QUATERNIONS and not is_built_in(use.function):
        everything = ca.vertcat(q, v, t, shared_column, own, turns, discrete_states, z)
        all_of_z = np.tile(parts.auxiliary.first + np.arange(z.numel()), (len(uses), 1))
        tracing, held = Tracing(use.function, *arguments, everything, result), taps[:, : taps.shape[1] - len(read)]
        original = known[use.label] = Original(tracing, use.label, on, values, np.hstack([held, all_of_z]))
    elif use.label in known:
        known[use.label].before_tracing_again(
            "This method traces it again, and so moves the mechanism by the new value."
        )
    labels = [u.label for u in uses]
    fields = function, on, values[:, used], lambda k, row=None: labels[k], taps
    # A force's value is on the bodies, so its result is taken, which is the joints' efforts.
    kinds, of_joints = [parts.joints[k] for k in use.joints], value if value.numel() == result.numel() else result
    return MechanismTerm(
        *fields,
        incidental=incidental,
        continuous=is_built_in(use.function),
        auxiliary=states if read else None,
        original=original,
        in_coordinates=in_coordinates(of_joints, kinds, joint_frames, inputs) if kinds and not use.bodies else None,
        arguments=joints,
    )
