"""The catalogue. Each function returns a `Problem`."""

from ._catalogue.thesis import double_spherical_pendulum, rigid_body

__all__ = ["double_spherical_pendulum", "rigid_body"]
