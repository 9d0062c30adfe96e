"""How far a point is outside a shape, and which way is out, in the shape's own axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def _plane(x: Any, size: Any, last: Any) -> tuple[Any, Any]:
    return x[2], np.eye(3)[2]


def _sphere(x: Any, size: Any, last: Any) -> tuple[Any, Any]:
    distance = np.sqrt(x @ x + 1e-300)
    return distance - size[0], x / distance


def _capsule(x: Any, size: Any, last: Any) -> tuple[Any, Any]:
    return _sphere(x - np.eye(3)[2] * np.clip(x[2], -size[1] / 2, size[1] / 2), size, last)


def _box(x: Any, size: Any, last: Any) -> tuple[Any, Any]:
    """A point leaves by the face that it came in through. Near an edge, another would soon be nearer."""
    beyond = abs(x) - size / 2
    most = np.max(beyond)
    face = np.select([beyond[0] == most, beyond[1] == most], np.eye(3)[:2], np.eye(3)[2])
    normal = np.where((most < 0) & (last @ last > 0), np.rint(last), np.where(x < 0, -face, face))
    return np.where(most < 0, normal @ x - abs(normal) @ size / 2, np.linalg.norm(np.maximum(beyond, 0))), normal


#: By a shape's kind: gives the gap and the outward normal from a point, the size, and the last normal or zeros.
NEAREST: dict[str, Callable[[Any, Any, Any], tuple[Any, Any]]] = {
    "plane": _plane,
    "sphere": _sphere,
    "capsule": _capsule,
    "box": _box,
}
