"""The joints of a `Mechanism`."""

from ._multibody.joints import (
    Cylindrical,
    Distance,
    Planar,
    Prismatic,
    Revolute,
    Screw,
    Spherical,
    Universal,
    Weld,
)

__all__ = [
    "Cylindrical",
    "Distance",
    "Planar",
    "Prismatic",
    "Revolute",
    "Screw",
    "Spherical",
    "Universal",
    "Weld",
]
