"""The catalogue. Each function returns a `Problem`."""

from ._catalogue.loops import andrews, bricard, double_four_bar
from ._catalogue.thesis import double_spherical_pendulum, rigid_body
from ._catalogue.trees import chain, four_particles, heavy_top, spacecraft, tree

__all__ = [
    "andrews",
    "bricard",
    "chain",
    "double_four_bar",
    "double_spherical_pendulum",
    "four_particles",
    "heavy_top",
    "rigid_body",
    "spacecraft",
    "tree",
]
