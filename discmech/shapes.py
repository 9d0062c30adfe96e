"""The shapes that a `Body` is drawn with."""

from ._multibody.shapes import Box, Capsule, Sphere

__all__ = ["Box", "Capsule", "Sphere"]
