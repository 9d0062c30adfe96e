"""How far the shapes of a `PointContact` overlap where its points cannot keep them apart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ...._checks import Array
from ...parts import Parts, Use
from ...shapes import Shape
from ..rigid.geometry import BOX, CYLINDER, PLANE, SEGMENT
from ..rigid.solids import OVERLAPS, form_of, placed, row_of
from .contacts import Contact, PointContact, corners
from .rims import rims

#: The share of the thinner shape's half-width by which two may overlap, beyond twice any point's depth: if the contact
#: acts between them, and if it leaves one of them out.
_CROSSED, _ENTERED = 0.5, 0.02
_ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False)
#: A function of two bodies, those bodies, and its parameters.
Depth = tuple[Any, tuple[int, ...], dict[str, Array]]


class Overlap(NamedTuple):
    use: Use
    contact: str
    allowed: float
    #: Whether the contact leaves out one of the two shapes.
    ignored: bool


def _deepest(kind: int, a: Any, b: Any, _points: Any, _shape: Any) -> Any:
    """The greatest depth of some points of the body a, in a box or cylinder of b."""
    shape = placed(b.position, b.rotation, _shape)
    x = (a.position - shape.position + _points @ a.rotation.T) @ shape.axes
    if kind == BOX:
        return np.max(np.min(shape.half - abs(x), axis=1))
    return np.max(np.minimum(shape.half[2] - abs(x[:, 2]), shape.radius - np.sqrt(x[:, 0] ** 2 + x[:, 1] ** 2)))


_DEEPEST = {kind: partial(_deepest, kind) for kind in (BOX, CYLINDER)}


def _outline(shape: Shape) -> Array:
    """A box's corners, or points round a cylinder's rims."""
    if shape.kind == "box":
        return corners(shape)
    return np.vstack(np.column_stack([np.ones_like(_ANGLES), np.cos(_ANGLES), np.sin(_ANGLES)]) @ rims(shape))


def _within(shape: Shape) -> tuple[int, Array]:
    """Its kind and its row of data, or for a cylinder those of the largest capsule inside it."""
    kind, row = form_of(shape)[0], np.array(row_of(shape))
    if kind != CYLINDER:
        return kind, row
    radius = row[14:].min()
    return SEGMENT, np.append(row[:14], [row[14] - radius, radius])


def _width(shape: Shape) -> float:
    kind, row = _within(shape)
    return np.inf if kind == PLANE else float(row[12:15].min() + row[15])


def _inside(points: Array, bodies: tuple[int, ...], shape: Shape) -> Depth:
    return _DEEPEST[form_of(shape)[0]], bodies, {"_points": points, "_shape": np.array(row_of(shape))}


def _depths(bodies: tuple[int, ...], shapes: tuple[Shape, Shape]) -> Iterator[Depth]:
    """Each is at most the overlap. That of a cylinder is known exactly only with a plane."""
    kinds = {form_of(shape)[0] for shape in shapes}
    forms = [(form_of(x)[0], np.array(row_of(x))) if PLANE in kinds else _within(x) for x in shapes]
    i, j = (0, 1) if forms[0][0] < forms[1][0] else (1, 0)
    rows = np.array([forms[i][1], forms[j][1]])
    yield OVERLAPS[forms[i][0], forms[j][0]], (bodies[i], bodies[j]), {"_shapes": rows}
    if CYLINDER in kinds and kinds <= {CYLINDER, BOX}:
        yield _inside(_outline(shapes[0]), bodies, shapes[1])
        yield _inside(_outline(shapes[1]), bodies[::-1], shapes[0])


def overlaps(parts: Parts, contacts: Mapping[str, Contact]) -> list[Overlap]:
    found: list[Overlap] = []
    acting: dict[frozenset[tuple[int, Shape]], tuple[str, tuple[int, ...], Shape, Shape]] = {}
    left_out: dict[frozenset[tuple[int, Shape]], tuple[str, tuple[int, ...], Shape, Shape]] = {}

    def add(name: str, depth: Depth, allowed: float, *, ignored: bool) -> None:
        function, bodies, parameters = depth
        use = Use(function, bodies, (), parameters, f"the contact {name!r}", len(found))
        found.append(Overlap(use, name, allowed, ignored))

    for name, contact in contacts.items():
        if not isinstance(contact, PointContact):
            continue
        bodies = parts.numbers(contact.bodies, (), name)[0]
        own, others = (parts.shapes[k] for k in bodies)
        if contact._points is not None:
            points = (contact._points - parts.centres[bodies[0]]) @ parts.rotations[bodies[0]]
            for other in (x for x in others if x.kind == "cylinder"):
                add(name, _inside(points, bodies, other), _ENTERED * _width(other), ignored=True)
            continue
        used = "box" if any(shape.kind == "box" for shape in own) else "cylinder"
        for shape, other in product((x for x in own if x.kind != "plane"), others):
            pairs = acting if shape.kind == used and other.kind != "cylinder" else left_out
            pairs.setdefault(frozenset(zip(bodies, (shape, other), strict=True)), (name, bodies, shape, other))

    for key, (name, bodies, shape, other) in (left_out | acting).items():
        if (ignored := key not in acting) or other.kind != "plane":
            allowed = (_ENTERED if ignored else _CROSSED) * min(_width(shape), _width(other))
            for depth in _depths(bodies, (shape, other)):
                add(name, depth, allowed, ignored=ignored)
    return found
