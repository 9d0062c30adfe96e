"""The distance and the touches of every pair of shapes, against a general optimiser."""

import numpy as np
import pytest
from scipy.optimize import lsq_linear
from scipy.spatial.transform import Rotation

from discmech._multibody.contact.rigid.geometry import (
    BOX,
    CYLINDER,
    MEETINGS,
    NONE,
    PLANE,
    SEGMENT,
    Placed,
    box_box,
    plane_cylinder,
    segment_box,
)

from support.examples import assert_close


def shape(kind, random):
    axes, position = Rotation.random(random_state=random).as_matrix(), 1.5 * random.normal(size=3)
    if kind == BOX:
        return Placed(position, axes, random.uniform(0.2, 1, 3), 0.0)
    return Placed(position, axes, np.array([0, 0, random.choice([0, 0.8])]), 0.3)


def apart(a, b):
    """The least distance between two shapes, and its direction, as a problem of bounded least squares."""
    half = np.concatenate([a.half, b.half])
    matrix, offset = np.hstack([-a.axes, b.axes]) * half, b.position - a.position
    line = offset + matrix @ lsq_linear(matrix, -offset, (-1, 1), method="bvls", tol=1e-15).x
    return np.linalg.norm(line) - a.radius - b.radius, line / (np.linalg.norm(line) or 1)


def point(x):
    return Placed(x, np.eye(3), np.zeros(3), 0.0)


@pytest.mark.parametrize("kinds", [kinds for kinds in MEETINGS if CYLINDER not in kinds])
def test_shapes_that_are_brought_together_touch_where_the_optimiser_says(kinds):
    random, tried = np.random.default_rng(0), 0
    while tried < 60:
        a, b = (shape(kind, random) for kind in kinds)
        solid = a
        if kinds[0] == PLANE:
            a, solid = a._replace(radius=0.0), Placed(a.position - 20 * a.axes[:, 2], a.axes, np.full(3, 20.0), 0.0)
        distance, direction = apart(solid, b)
        if distance < 0.01:
            continue
        tried += 1
        found = MEETINGS[kinds](a, b)[0]
        assert 0 < found <= distance + 1e-12 if kinds[0] == BOX else abs(found - distance) < 1e-12
        # Turned a little once they are close, boxes meet at a corner or across two edges, as they do in motion.
        for _ in range(30):
            b = b._replace(position=b.position - (distance - 1e-4) * direction)
            b = b._replace(axes=Rotation.from_rotvec(2e-5 * random.uniform(-1, 1, 3)).as_matrix() @ b.axes)
            distance, direction = apart(solid, b)
            if kinds[0] != BOX or abs(box_box(a, b)[0] - distance) < 1e-9:
                break
            b = b._replace(position=b.position + 0.02 * (a.position - b.position) + 0.1 * direction)
            distance, direction = apart(solid, b)
        found, touches = MEETINGS[kinds](a, b)
        nearest = min(touches, key=lambda touch: touch.gap)
        assert_close([found, nearest.gap], distance, 1e-9)
        assert_close(nearest.normal, direction, 1e-4)
        assert_close([apart(x, point(nearest.point))[0] for x in (solid, b)], distance / 2, 1e-9)


def test_a_cylinder_touches_a_plane_at_the_lowest_point_of_its_rims():
    random, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 20_000)
    for _ in range(20):
        plane, b = shape(PLANE, random), shape(CYLINDER, random)._replace(half=np.array([0, 0, 0.2]))
        rim = 0.3 * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
        points = b.position + np.vstack([rim + b.half, rim - b.half]) @ b.axes.T
        distance, touches = plane_cylinder(plane, b)
        assert_close(distance, ((points - plane.position) @ plane.axes[:, 2]).min(), 5e-9)
        for touch in touches:
            x, y, z = (touch.point + touch.gap / 2 * touch.normal - b.position) @ b.axes
            assert_close([np.hypot(x, y), abs(z)], [0.3, 0.2], 1e-14)


@pytest.mark.parametrize("other", [SEGMENT, BOX])
def test_a_cylinder_meets_other_shapes_as_the_capsule_within_it(other):
    random = np.random.default_rng(0)
    a, b = shape(CYLINDER, random)._replace(half=np.array([0, 0, 0.8])), shape(other, random)
    b = b._replace(position=a.position + 3 * a.axes[:, 2])
    assert_close(MEETINGS[CYLINDER, other](a, b)[0], apart(a._replace(half=np.array([0, 0, 0.5])), b)[0], 1e-12)


def corners(touches):
    return {tuple(np.round(touch.point[:2], 6) + 0.0) for touch in touches if touch.gap < NONE}


def test_flat_faces_touch_at_the_corners_of_what_they_share():
    below = Placed(np.zeros(3), np.eye(3), np.array([1.0, 1, 1]), 0.0)
    above = Placed(np.array([1.5, 0.5, 1.99]), np.eye(3), np.array([1.0, 1, 1]), 0.0)
    distance, touches = box_box(below, above)
    assert_close(distance, -0.01, 1e-15)
    assert corners(touches) == {(0.5, -0.5), (0.5, 1), (1, -0.5), (1, 1)}
    turned = above._replace(position=np.array([0, 0, 2.0]), axes=Rotation.from_euler("z", 45, degrees=True).as_matrix())
    assert {tuple(sorted(map(abs, x))) for x in corners(box_box(below, turned)[1])} == {(0.414214, 1)}
    assert len(corners(box_box(below, turned)[1])) == 8
    lying = Placed(np.array([1.0, 0, 1.2]), np.eye(3)[:, [1, 2, 0]], np.array([0, 0, 1.5]), 0.2)
    assert {(-0.5, 0), (1, 0)} <= corners(segment_box(lying, below)[1])
