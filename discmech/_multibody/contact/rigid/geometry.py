"""Where two shapes touch, on numbers or symbols.

A shape is a plane, a segment with a radius (a capsule, or with no length a sphere), a cylinder or a box. Each function
gives the distance between two of them, which is continuous and negative where they overlap, and a fixed number of
touches. A cylinder meets anything but a plane as the capsule within it.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ...rotations import cross

PLANE, CYLINDER, SEGMENT, BOX = KINDS = range(4)
#: The gap of a touch that is not there.
NONE = 1e100
#: Keeps quotients and roots finite where shapes are degenerate, as a sphere's segment is.
_TINY = 1e-100
#: Lengths that differ by this share of a box are equal.
_TIE = 1e-9


class Placed(NamedTuple):
    """`half` holds its half-lengths along the columns of `axes`. A plane's normal, and any other axis, is along z."""

    position: Any
    axes: Any
    half: Any
    radius: Any


class Touch(NamedTuple):
    """The `point` is midway between the surfaces, and the `normal` points from the first shape to the second."""

    gap: Any
    point: Any
    normal: Any


Meeting = tuple[Any, list[Touch]]


def _clip(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


def _sign(x: Any) -> Any:
    return np.where(x < 0, -1.0, 1.0)


def _nonzero(x: Any) -> Any:
    return x + _TINY * _sign(x)


def _either(condition: Any, first: Any, second: Any) -> list[Any]:
    return [np.where(condition, a, b) for a, b in zip(first, second, strict=True)]


def _best(scores: Any, choices: Any) -> list[Any]:
    """The highest score, and the entries of the first choice that has it."""
    best = [scores[0], *choices[0]]
    for score, choice in zip(scores[1:], choices[1:], strict=True):
        best = _either(score > best[0], [score, *choice], best)
    return best


def _nearest(touches: list[Touch]) -> Meeting:
    return -_best([-touch.gap for touch in touches], [()] * len(touches))[0], touches


def _on_plane(plane: Placed, centres: list[Any], radius: Any) -> Meeting:
    normal = plane.axes[:, 2]
    gaps = [(centre - plane.position) @ normal - radius for centre in centres]
    return _nearest([Touch(gap, x - (radius + gap / 2) * normal, normal) for gap, x in zip(gaps, centres, strict=True)])


def plane_segment(a: Placed, b: Placed) -> Meeting:
    return _on_plane(a, [b.position + side * b.half[2] * b.axes[:, 2] for side in (-1, 1)], b.radius)


def plane_cylinder(a: Placed, b: Placed) -> Meeting:
    """Besides the lowest point of each rim, three more of the lower one hold a cylinder that stands on its end.

    Those keep their places beside the lowest as it rolls. Points that turned with it would bump on the plane.
    """
    x, y, z = a.axes[:, 2] @ b.axes
    x = x + 1e-40  # where the rim lies flat, any of its points will do
    down, across = (b.axes[:, :2] @ np.stack(d) * (b.radius / np.sqrt(x**2 + y**2)) for d in ([-x, -y], [y, -x]))
    lower, upper = (b.position + side * _sign(z) * b.half[2] * b.axes[:, 2] for side in (-1, 1))
    return _on_plane(a, [lower + down, upper + down, lower - down, lower + across, lower - across], 0)


def plane_round(a: Placed, b: Placed, half_length: Any) -> Meeting:
    """The capsule b, or if that length is not zero, the cylinder with its axis and its radius."""
    cylinder = plane_cylinder(a, b._replace(half=np.hstack([0, 0, half_length])))
    distance, touches = plane_segment(a, b)
    touches += [touches[0]._replace(gap=NONE)] * (len(cylinder[1]) - len(touches))
    either = [Touch(*_either(half_length > 0, *pair)) for pair in zip(cylinder[1], touches, strict=True)]
    return np.where(half_length > 0, cylinder[0], distance), either


def _within(cylinder: Placed) -> Placed:
    """The capsule within it, or the sphere of its radius if it is too short for one."""
    return cylinder._replace(half=np.maximum(cylinder.half - cylinder.radius, 0))


def plane_box(a: Placed, b: Placed) -> Meeting:
    return _on_plane(a, [b.position + b.axes @ (b.half * np.array(signs)) for signs in product((-1, 1), repeat=3)], 0)


def _along_lines(offset: Any, u: Any, v: Any) -> Any:
    """How far along the unit vector u, from its origin, the line through `offset` along v comes nearest."""
    return (offset @ u - (u @ v) * (offset @ v)) / (1 - (u @ v) ** 2 + 1e-14)


def segment_segment(a: Placed, b: Placed) -> Meeting:
    """Besides the nearest points, the ends of the stretch that they share hold segments that lie side by side."""
    u, v, offset = a.axes[:, 2], b.axes[:, 2], b.position - a.position

    def facing(s: Any) -> Any:
        return offset + v * _clip((s * u - offset) @ v, -b.half[2], b.half[2])

    nearest = facing(_clip(_along_lines(offset, u, v), -a.half[2], a.half[2]))
    touches = []
    for target in (nearest, offset - b.half[2] * v, offset + b.half[2] * v):
        s = _clip(target @ u, -a.half[2], a.half[2])
        line = facing(s) - s * u
        # Where the segments cross, any direction across them will do.
        line = line + 1e-40 * (cross(u, v) + 1e-3 * a.axes[:, 0])
        distance = np.sqrt(line @ line)
        gap, normal = distance - a.radius - b.radius, line / distance
        touches.append(Touch(gap, a.position + s * u + (a.radius + gap / 2) * normal, normal))
    return _nearest(touches)


def _from_box(half: Any, x: Any) -> tuple[Any, Any]:
    """A point's signed distance from a box on the axes, and the direction away from the box."""
    outside = x - _clip(x, -half, half)
    distance = np.sqrt(outside @ outside + _TINY**2)
    depth, axis = _best(abs(x) - half, [(axis,) for axis in np.eye(3)])
    found = _either(depth > 0, [distance, outside / distance], [depth, axis * _sign(x)])
    return found[0], found[1]


def segment_box(a: Placed, b: Placed) -> Meeting:
    """Besides the nearest point, the ends of the stretch over the nearest face hold a segment that lies on it."""
    centre, u, length = (a.position - b.position) @ b.axes, a.axes[:, 2] @ b.axes, a.half[2]
    crossings = _clip(np.stack([-b.half - centre, b.half - centre]) / _nonzero(u), -length, length)

    # Along the segment the squared distance has a slope that rises, and is linear between the crossings.
    def slope(s: Any) -> Any:
        x = centre + s * u
        return (x - _clip(x, -b.half, b.half)) @ u

    low, high = -length, length
    for s in crossings.ravel():
        low, high = np.where((slope(s) <= 0) & (s > low), s, low), np.where((slope(s) >= 0) & (s < high), s, high)
    below, above = slope(low), slope(high)
    nearest = low + (high - low) * np.where(high > low, _clip(-below / (above - below + _TINY), 0, 1), 0.5)

    across = abs(_from_box(b.half, centre + nearest * u)[1]) > 0.7
    entries = np.where(across, -length, np.minimum(*crossings))
    exits = np.where(across, length, np.maximum(*crossings))
    touches = []
    for s in (nearest, np.max(entries), np.min(exits)):
        distance, away = _from_box(b.half, centre + s * u)
        gap, normal = distance - a.radius, -b.axes @ away
        touches.append(Touch(gap, a.position + s * a.axes[:, 2] + (a.radius + gap / 2) * normal, normal))
    return _nearest(touches)


def _face(box: Placed, scores: Any, towards: Any) -> list[Any]:
    """Of the face with the best score: its normal, on the side `towards`, its own two axes, and the half-lengths."""
    choices = [(*np.roll(box.axes, -k, axis=1).T, np.roll(box.half, -k)) for k in range(3)]
    _, normal, *rest = _best(scores, choices)
    return [normal * _sign(normal @ towards), *rest]


def _over_face(reference: Placed, other: Placed, scores: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    """A face's normal, and the gap and point at each corner of the part of the other box's face that is over it."""
    normal, *axes, half = _face(reference, scores, other.position - reference.position)
    facing, *edges, sizes = _face(other, abs(normal @ other.axes), -normal)
    frame, origin = np.stack([*axes, normal]), reference.position + half[0] * normal
    centre = frame @ (other.position + sizes[0] * facing - origin)
    u, v = (frame @ edge * size for edge, size in zip(edges, sizes[1:], strict=True))
    bounds, signs = half[1:] * (1 + _TIE), [(1, 1), (-1, 1), (-1, -1), (1, -1)]

    corners, found = [centre + i * u + j * v for i, j in signs], []
    for start, end in zip(corners, np.roll(np.stack(corners), -1, axis=0), strict=True):
        crossings = np.stack([-bounds - start[:2], bounds - start[:2]]) / _nonzero((end - start)[:2])
        first, last = np.maximum(np.max(np.minimum(*crossings)), 0), np.minimum(np.min(np.maximum(*crossings)), 1)
        # An edge's end is the next one's start, unless it has been cut off.
        for s, there in ((first, first <= last), (last, (first <= last) & (last < 1))):
            found.append((there, start + _clip(s, 0, 1) * (end - start)))
    for corner in half[1:] * np.array(signs):
        x, y = corner - centre[:2]
        i, j = np.stack([x * v[1] - y * v[0], y * u[0] - x * u[1]]) / (u[0] * v[1] - u[1] * v[0])
        found.append(((abs(i) <= 1) & (abs(j) <= 1), centre + i * u + j * v))
    return normal, [(np.where(there, x[2], NONE), origin + (x * np.array([1, 1, 0.5])) @ frame) for there, x in found]


def box_box(a: Placed, b: Placed) -> Meeting:
    """By the fifteen axes that can separate boxes. Apart, the distance along the best of them is a lower bound."""
    offset, cosines, tie = b.position - a.position, abs(a.axes.T @ b.axes), _TIE * (a.half.sum() + b.half.sum())
    faces = abs(offset @ a.axes) - a.half - cosines @ b.half, abs(offset @ b.axes) - b.half - a.half @ cosines
    second = np.max(faces[1]) > np.max(faces[0]) + tie
    reference, other = Placed(*_either(second, b, a)), Placed(*_either(second, a, b))
    normal, corners = _over_face(reference, other, np.where(second, faces[1], faces[0]))
    normal, by_faces = np.where(second, -normal, normal), np.maximum(np.max(faces[0]), np.max(faces[1]))

    gaps, choices = [], []
    for i, j in np.ndindex(3, 3):
        axis = cross(a.axes[:, i], b.axes[:, j])
        square = axis @ axis
        axis = axis * (_sign(axis @ offset) / np.sqrt(square + _TINY))
        gaps.append(
            np.where(square > 1e-10, axis @ offset - abs(axis @ a.axes) @ a.half - abs(axis @ b.axes) @ b.half, -NONE)
        )
        choices.append((axis, np.eye(3)[i], np.eye(3)[j]))
    by_edges, axis, i, j = _best(gaps, choices)
    on_a = a.position + a.axes @ (a.half * _sign(axis @ a.axes) * (1 - i))
    on_b = b.position - b.axes @ (b.half * _sign(axis @ b.axes) * (1 - j))
    s, t = _along_lines(on_b - on_a, a.axes @ i, b.axes @ j), _along_lines(on_a - on_b, b.axes @ j, a.axes @ i)
    crossed = (by_edges > by_faces + tie) & (abs(s) <= a.half @ i) & (abs(t) <= b.half @ j)
    edges = Touch(np.where(crossed, by_edges, NONE), on_a + s * (a.axes @ i) + by_edges / 2 * axis, axis)
    # Faces that are nearly flat on each other need their corners, though two edges cross, or the boxes would rock.
    steep = crossed & (axis @ normal < 0.95)
    touches = [Touch(np.where(steep, NONE, gap), point, normal) for gap, point in corners]
    return np.maximum(by_faces, by_edges), [edges, *touches]


#: The function for each pair of kinds, the lower kind first.
MEETINGS: dict[tuple[int, int], Callable[[Placed, Placed], Meeting]] = {
    (PLANE, SEGMENT): plane_segment,
    (PLANE, CYLINDER): plane_cylinder,
    (PLANE, BOX): plane_box,
    (CYLINDER, CYLINDER): lambda a, b: segment_segment(_within(a), _within(b)),
    (CYLINDER, SEGMENT): lambda a, b: segment_segment(_within(a), b),
    (CYLINDER, BOX): lambda a, b: segment_box(_within(a), b),
    (SEGMENT, SEGMENT): segment_segment,
    (SEGMENT, BOX): segment_box,
    (BOX, BOX): box_box,
}
