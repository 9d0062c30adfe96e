"""`Scene`: what there is to see in each frame of a run, for a film or a page."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array, Indices
from .._errors import ModelError
from .._multibody import rotations
from . import meshes
from .meshes import Mesh
from .solids import GROUND, as_filed, colour, solids

#: The most saved times that trails pass through, and the most points in all of them.
_TRAIL_TIMES, _TRAIL_POINTS = 20_000, 200_000
#: Beyond this many particles, trails would hide the motion, so there are none by default.
_MOST_TRAILS = 100
#: The camera follows a mechanism that is tied to nothing, if it travels this many times its size.
_FAR = 4


@dataclass(frozen=True)
class Trails:
    """`points` has a row for each time and a column for each trail. A frame shows the rows from `first` to `last`."""

    points: Array
    first: Indices
    last: Indices


@dataclass(frozen=True)
class Scene:
    """Arrays have a row for each frame. `centres`, `names` and `colours` are those of the bodies or the particles.

    Bodies have `solids`, in their own axes, and `turns`. The ground is then the last of them. `ties` holds the two ends
    of each joint whose ends part. The rows of `camera` are right, up, and towards the viewer, and `up` is the world's.
    `hull` holds the outermost points of the whole motion. A file may paint a solid, but never its trail.
    """

    captions: list[str]
    names: list[str]
    colours: Array
    centres: Array
    trails: Trails | None
    camera: Array
    up: Array
    hull: Array
    unit: str = ""
    following: bool = False
    solids: Sequence[Mesh] = ()
    turns: Array = field(default_factory=lambda: np.empty((0, 0, 3, 3)))
    ties: Array = field(default_factory=lambda: np.empty((0, 0, 2, 3)))
    floors: Sequence[Mesh] = ()
    #: The bodies that a legend could not point out, as they do not show their `colours`.
    unlisted: Set[int] = frozenset()


def frame_rows(t: Array, count: int) -> Indices:
    """The saved times that are nearest to `count` evenly spaced ones."""
    elapsed = np.abs(t - t[0])
    return np.rint(np.interp(np.linspace(0, elapsed[-1], count), elapsed, np.arange(len(t)))).astype(int)


def of_particles(
    t: Array,
    q: Array,
    rows: Indices,
    view: ArrayLike | None,
    trail: float | None,
    positions: Callable[[Array], ArrayLike] | None,
    blocks: Sequence[str] | None,
) -> Scene:
    """`blocks` are the names that the system gives to its blocks, or to the coordinates of a flat q."""
    if positions is None and q.shape[2:] == (1,) and q.shape[1] > 1:
        # A lattice's displacements are drawn across it.
        across = np.linspace(0, 2 * np.ptp(q) or 1, q.shape[1])[:, None]
        q = np.concatenate(np.broadcast_arrays(across, q), axis=2)
    count = _points(q[:1], positions)[0].shape[1]
    trail = (abs(t[-1] - t[0]) / 4 if count <= _MOST_TRAILS else 0) if trail is None else trail
    centres, names = _points(q[rows], positions)
    names = list(blocks) if blocks and q.ndim == 3 and positions is None else names
    trails = _trails(t, rows, trail, count, lambda kept: _points(q[kept], positions)[0])
    points, up = (trails.points if trails else centres).reshape(-1, 3), np.eye(3)[2]
    if not points[:, 2].any():
        up, view = np.eye(3)[1], up if view is None else view
    camera = _camera(points, up, view)
    return Scene(
        _clock(t[rows], ""), names, colour(np.arange(count)), centres, trails, camera, up, _hull(points, camera)
    )


def _points(q: Array, positions: Callable[[Array], ArrayLike] | None) -> tuple[Array, list[str]]:
    """The particles' places in space at each time, and their names."""
    if positions is not None:
        if not callable(positions):
            raise ModelError(f"positions must be a function of q, but it is {positions!r:.60}.")
        given = _checks.array("What positions returns", [positions(row.copy()) for row in q])
        points = given[:, None] if given.ndim == 2 else given
        if points.ndim != 3 or points.shape[2] not in (2, 3) or not points.size:
            raise ModelError(f"positions must return a row of 2 or 3 numbers for each particle, not {given.shape[1:]}.")
        names = [f"positions[{k}]" for k in range(points.shape[1])]
    elif q.ndim == 3 and q.shape[2] <= 3:
        points, names = q, [f"q[{k}]" for k in range(q.shape[1])]
    elif q.ndim == 2 and (q.shape[1] < 3 or q.shape[1] % 3 == 0):
        size = min(q.shape[1], 3)
        points, names = q.reshape(len(q), -1, size), [f"q[{k}:{k + size}]" for k in range(0, q.shape[1], size)]
    else:
        raise ModelError(
            f"A q of shape {q.shape[1:]} does not say where the particles are. In Python, give the run's animate the "
            "argument positions=, a function of q that returns a row of 2 or 3 numbers for each. From the command "
            "line, write a plot of q as .png, or the run as .npz for dm.load."
        )
    return np.pad(points, [(0, 0), (0, 0), (0, 3 - points.shape[2])]), names


def of_mechanism(
    t: Array,
    q: Array,
    rows: Indices,
    view: ArrayLike | None,
    trail: float | None,
    notes: Mapping[str, Any],
    visuals: Mapping[int, list[Mesh]],
) -> Scene:
    q = q.reshape(len(q), -1, 7)
    # The ground is the last body, as its index -1 expects.
    poses = np.concatenate([q[rows], np.tile([0, 0, 0, *rotations.IDENTITY], (len(rows), 1, 1))], axis=1)
    quaternions = poses[..., 3:] / np.linalg.norm(poses[..., 3:], axis=2, keepdims=True)
    centres, turns = poses[..., :3], np.moveaxis(rotations.matrix(np.moveaxis(quaternions, -1, 0)), (0, 1), (2, 3))
    ends = np.array(notes["joints"]["bodies"], dtype=int).reshape(-1, 2)
    anchors = np.array(notes["joints"]["anchors"]).reshape(-1, 2, 3)
    pins = centres[:, ends] + np.einsum("fjeik,jek->fjei", turns[:, ends], anchors)

    gaps, freedoms = (
        np.linalg.norm(pins[:, :, 1] - pins[:, :, 0], axis=2).max(axis=0),
        np.array(notes["joints"]["sizes"]),
    )
    extent = np.ptp(np.vstack([centres[0, :-1], *pins[0]]), axis=0).max()
    # A free or a planar joint holds its child to no point, so it is not drawn.
    holds = (freedoms < 3) | ((freedoms < 6) & (gaps <= 0.01 * extent))
    skeleton = np.concatenate([centres[:, :-1], pins[:, holds].reshape(len(rows), -1, 3)], axis=1)
    size = np.ptp(skeleton[0], axis=0).max() or np.ptp(skeleton, axis=(0, 1)).max() or 1.0
    shapes = solids(notes, visuals, ends[holds], anchors[holds], size, gaps[holds].max(initial=0))

    captions, ties, middle = (
        _clock(t[rows], " s"),
        pins[:, holds & (gaps > 1e-6 * extent)],
        centres[:, :-1].mean(axis=1),
    )
    adrift = holds.any() and GROUND not in ends[holds] and not notes["ground"] and GROUND not in visuals
    following = bool(adrift and not trail and np.ptp(middle, axis=0).max() > _FAR * np.ptp(skeleton, axis=1).max())
    if following:
        centres, skeleton, ties = centres - middle[:, None], skeleton - middle[:, None], ties - middle[:, None, None]
        places = (", ".join(f"{x:z.{_digits(size / 0.1)}f}" for x in point) for point in middle)
        captions = [f"{text}, following ({place}) m" for text, place in zip(captions, places, strict=True)]

    gravity = np.array(notes["gravity"])
    up = -gravity / np.linalg.norm(gravity) if gravity.any() else np.eye(3)[2]
    # A robot's joints may lie in a plane, but it is best known from an angle.
    camera = _camera(skeleton.reshape(-1, 3), up, view, face_on=not any(notes.get("visuals", ())))
    trails = _trails(t, rows, trail or 0, q.shape[1], lambda kept: q[kept, :, :3])
    outlines = [
        (centres[:, k, None] + _outline(mesh.vertices) @ turns[:, k].mT).reshape(-1, 3)
        for k, mesh in enumerate(shapes)
        if len(mesh.vertices)
    ]
    paths = [skeleton, *([trails.points] if trails else [])]
    hull = _hull(np.vstack([_hull(points.reshape(-1, 3), camera) for points in (*outlines, *paths)]), camera)
    floors = [meshes.floor(shape, hull) for shape in notes["ground"] if shape["kind"] == "plane"]
    names, colours = list(notes["bodies"]["names"]), colour(np.arange(q.shape[1]))
    hidden = {k for k, mesh in enumerate(shapes) if not len(mesh.triangles)}
    unlisted = set() if trails else hidden | visuals.keys() | as_filed(notes, visuals)
    bodies = (shapes, turns, ties, floors, unlisted)
    return Scene(captions, names, colours, centres, trails, camera, up, hull, " m", following, *bodies)


def _clock(t: Array, unit: str) -> list[str]:
    digits = _digits(100 * abs(t[-1] - t[0]) / max(100, len(t)))
    return [f"t = {time:z.{digits}f}{unit}" for time in t]


def _digits(span: float) -> int:
    """The decimals that show a hundredth of it."""
    return int(np.clip(2 - np.floor(np.log10(span or 1)), 0, 20))


def _trails(t: Array, rows: Indices, span: float, count: int, points: Callable[[Indices], Array]) -> Trails | None:
    """They pass through the saved times between frames too, so a fast orbit stays round."""
    if not span:
        return None
    kept = np.union1d(rows, frame_rows(t, min(len(t), _TRAIL_TIMES, max(2, _TRAIL_POINTS // count))))
    elapsed, last = np.abs(t[kept] - t[0]), np.searchsorted(kept, rows)
    return Trails(points(kept), np.searchsorted(elapsed, elapsed[last] - span), last)


def _outline(points: Array) -> Array:
    """The outermost points along the axes of a cube, and across its edges and corners."""
    directions = np.indices((3, 3, 3)).reshape(3, -1) - 1
    outermost: Indices = np.unique((points @ directions).argmax(axis=0))
    return points[outermost]


def _hull(points: Array, camera: Array) -> Array:
    """The outermost points along the axes of the world and of the camera."""
    along = points @ np.vstack([np.eye(3), camera]).T
    return points[[*along.argmin(axis=0), *along.argmax(axis=0)]]


def _camera(points: Array, up: Array, view: ArrayLike | None, *, face_on: bool = True) -> Array:
    """With `face_on`, a flat motion is by default seen so."""
    x, y, _ = rotations.axes_about(up).T
    towards = (0.45 * x - 0.8 * y if face_on else 0.7 * x - 0.6 * y) + 0.4 * up
    spread, directions = np.linalg.eigh(np.cov(points.T, bias=True))
    if view is not None:
        towards = rotations.unit("view", view)
    elif face_on and spread[0] < 1e-9 * spread[1] and spread[1] > 1e-9 * spread[2]:
        towards = directions[:, 0] * (1 if directions[:, 0] @ [1, -1.1, 1.2] > 0 else -1)
    towards = towards / np.linalg.norm(towards)
    right = np.cross(y if abs(up @ towards) > 0.999 else up, towards)
    right /= np.linalg.norm(right)
    return np.array([right, np.cross(towards, right), towards])
