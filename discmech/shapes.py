"""The shapes of a `Body`, and of a mechanism's ground."""

from ._multibody.shapes import Box, Capsule, Cylinder, Plane, Sphere

__all__ = ["Box", "Capsule", "Cylinder", "Plane", "Sphere"]
