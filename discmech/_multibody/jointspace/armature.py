"""The former name of `regularisation`, until its last imports have moved."""

from .regularisation import spanning_tree

__all__ = ["spanning_tree"]
