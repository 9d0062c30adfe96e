"""The joints of a `Mechanism`."""

from ._multibody.custom import Custom
from ._multibody.joints import (
    Cylindrical,
    Distance,
    Free,
    Planar,
    Prismatic,
    Revolute,
    Screw,
    Spherical,
    Universal,
    Weld,
)

__all__ = [
    "Custom",
    "Cylindrical",
    "Distance",
    "Free",
    "Planar",
    "Prismatic",
    "Revolute",
    "Screw",
    "Spherical",
    "Universal",
    "Weld",
]
