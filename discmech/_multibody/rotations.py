"""Quaternions (w, x, y, z) and rotation matrices, on numbers or symbols. The components are the first axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _checks
from .._checks import Array
from .._errors import ModelError

IDENTITY = (1.0, 0.0, 0.0, 0.0)


def cross(a: Any, b: Any) -> Any:
    return np.stack([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def product(a: Any, b: Any) -> Any:
    real = a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3]
    return np.stack([real, *(a[0] * b[1:] + b[0] * a[1:] + cross(a[1:], b[1:]))])


def conjugate(q: Any) -> Any:
    return np.stack([q[0], *-q[1:]])


def rate(q: Any, omega: Any) -> Any:
    """dq/dt for an angular velocity in world axes."""
    return product(np.stack([0 * omega[0], *omega]), q) / 2


def angular_velocity(q: Any, q_rate: Any) -> Any:
    """In world axes. It is exact for a quaternion of any length."""
    return 2 * product(q_rate, conjugate(q))[1:] / (q * q).sum(axis=0)


def matrix(q: Any) -> Any:
    """The rotation, times |q|²."""
    w, x, y, z = q
    return np.stack(
        [
            np.stack([(w * w + x * x) - (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)]),
            np.stack([2 * (x * y + w * z), (w * w - x * x) + (y * y - z * z), 2 * (y * z - w * x)]),
            np.stack([2 * (x * z - w * y), 2 * (y * z + w * x), (w * w - x * x) - (y * y - z * z)]),
        ]
    )


def outer_square(R: Any) -> Any:
    """4 q qᵀ for the quaternion q of a rotation. Any nonzero column of it is a multiple of q."""
    trace = R[0, 0] + R[1, 1] + R[2, 2]
    axial = np.stack([R[2, 1] - R[1, 2], R[0, 2] - R[2, 0], R[1, 0] - R[0, 1]])
    rest = R + R.T + (1 - trace) * np.eye(3)
    return np.vstack([np.hstack([1 + trace, axial]), np.column_stack([axial, rest])])


def from_matrix(R: Any) -> Any:
    """A quaternion of the rotation. It changes sign where another of its components becomes the largest."""
    K = outer_square(R)
    best, largest = K[0], K[0, 0]
    for i in (1, 2, 3):
        best, largest = np.where(K[i, i] > largest, K[i], best), np.maximum(K[i, i], largest)
    return best * (0.5 / np.sqrt(largest))


def rotation_vector(R: Any) -> Any:
    """The axis times the angle, which is at most π. It is smooth at zero, and finite at π."""
    K = outer_square(R)
    best, largest = K[1], K[1, 1]
    for i in (2, 3):
        best, largest = np.where(K[i, i] > largest, K[i], best), np.maximum(K[i, i], largest)
    # Near π the first column vanishes, so the largest takes over, scaled to match it there.
    q = np.where(K[0, 0] > 0.01, K[0], best * (np.where(best[0] < 0, -0.1, 0.1) / np.sqrt(np.maximum(largest, 0.1))))
    length = np.sqrt(q[1:] @ q[1:] + 1e-60)
    # At small angles the quotient's derivatives cancel to nothing but rounding error, so arcsin's series takes over.
    square = q @ q
    s2 = q[1:] @ q[1:] / square
    series = (1 + s2 * (1 / 6 + s2 * (3 / 40 + s2 * 5 / 112))) / np.sqrt(square)
    return q[1:] * (2 * np.where(s2 < 1e-4, series, np.arctan2(length, q[0]) / length))


def from_rotation_vector(vector: Any) -> Any:
    vector = np.stack(list(vector))
    angle = np.sqrt(vector @ vector + 1e-60)
    return np.hstack([np.cos(angle / 2), np.sin(angle / 2) / angle * vector])


def unit(name: str, value: Any, size: int = 3) -> Array:
    """A caller's direction or quaternion, normalised."""
    vector = _checks.array(name, value, (size,))
    if not vector.any():
        raise ModelError(f"{name} must not be zero.")
    vector = vector / np.abs(vector).max()
    return _checks.frozen(vector / np.linalg.norm(vector))


def axes_about(z: Array) -> Array:
    """A rotation whose last column is z. Its first is the world axis after z's largest, made perpendicular."""
    x = np.eye(3)[(np.abs(z).argmax() + 1) % 3]
    x = x - (x @ z) * z
    x /= np.linalg.norm(x)
    return np.column_stack([x, cross(z, x), z])
